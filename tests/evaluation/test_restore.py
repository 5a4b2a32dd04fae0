"""Restoring a manager-based config, given as the dicts that Isaac Lab saves."""

import copy

import pytest

from stepgauge.evaluation.restore import mismatches, other_differences, restore
from stepgauge.sims.overrides import set_value


def term(name):
    return {"func": f"mdp:{name}", "scale": None, "history_length": 0}


CONFIG = {
    "sim": {"dt": 0.005, "device": "cpu"},
    "decimation": 4,
    "observations": {"policy": {"enable_corruption": False, "pos": term("pos"), "vel": term("vel")}},
    "actions": {"joints": {"class_type": "mdp:Position", "scale": {"hip": 0.25, "knee": 0.5}}},
    "rewards": {"alive": {"func": "mdp:alive", "weight": 1.0}},
}


class DictTask:
    policy_settings = ("decimation", "sim.dt", "observations", "actions")
    incidental_settings = ("sim.device",)

    def __init__(self):
        self.data = copy.deepcopy(CONFIG)

    def config(self):
        return copy.deepcopy(self.data)

    def set(self, key, value):
        set_value(self.data, key, value)


def outcome(change, overrides=()):
    """The task after restoring a run that differs by `change`, the keys restored, and the keys left."""
    saved, task = copy.deepcopy(CONFIG), DictTask()
    change(saved)
    restored = [difference.key for difference in restore(task, saved, overrides)]
    return task, restored, [difference.key for difference in mismatches(task, saved, overrides)]


def group(config):
    return config["observations"]["policy"]


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (lambda saved: saved.update(decimation=2), "decimation"),
        (lambda saved: saved["sim"].update(dt=0.01, device="cuda:0"), "sim.dt"),
        (lambda saved: group(saved)["vel"].update(scale=0.05), "observations.policy.vel.scale"),
        (lambda saved: group(saved).pop("vel"), "observations.policy.vel"),
        (lambda saved: group(saved).update(vel=None), "observations.policy.vel"),
        (lambda saved: saved["actions"]["joints"].update(scale=0.3), "actions.joints.scale"),
        (lambda saved: saved["actions"]["joints"]["scale"].pop("knee"), "actions.joints.scale.knee"),
        (lambda saved: saved["actions"]["joints"]["scale"].update(ankle=1.0), "actions.joints.scale.ankle"),
    ],
)
def test_plain_values_are_restored(change, key):
    assert outcome(change)[1:] == ([key], [])


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (lambda saved: group(saved).update(height=term("scan")), "observations.policy.height"),
        (lambda saved: group(saved)["vel"].update(func="os:system"), "observations.policy.vel.func"),
        (lambda saved: group(saved).update(pos=group(saved).pop("pos")), "observations.policy.(order)"),
    ],
)
def test_code_and_order_are_never_restored(change, key):
    task, restored, left = outcome(change)
    assert (task.data, restored, left) == (CONFIG, [], [key])


@pytest.mark.parametrize(
    "change",
    [lambda saved: group(saved)["vel"].pop("history_length"), lambda saved: group(saved)["vel"].update(old=None)],
)
def test_an_option_that_one_version_lacks_is_no_mismatch(change):
    assert outcome(change)[1:] == ([], [])


def test_an_override_outranks_the_saved_config():
    task, restored, left = outcome(lambda saved: saved.update(decimation=2), ["env.decimation=4"])
    assert (task.data["decimation"], restored, left) == (4, [], [])


def test_rewards_stay_the_tasks_and_are_listed():
    saved, task = copy.deepcopy(CONFIG), DictTask()
    saved["rewards"]["alive"]["weight"] = 2.0
    assert restore(task, saved, ()) == []
    assert [(one.key, one.a, one.b) for one in other_differences(task, saved)] == [("rewards.alive.weight", 1.0, 2.0)]
