"""Mistakes in a controller's log are named, and nothing else is."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("mujoco")
pytest.importorskip("onnxruntime")

from stepgauge.base.errors import InputError
from stepgauge.deploy.bundle import load_bundle
from support.deploy import KINDS, drive, walker_bundle

CAUSES = {
    "joint_order": "the joint_vel observation and the joint targets, joints 0-1 and 2-3 are swapped.",
    "action_scale": "the action scale is 0.5 of the bundle's.",
    "default_pose": "rear_left_knee (0.32 against 0.22).",
    "gains": "the stiffness is 0.7 of the bundle's.",
    "control_rate": "the control rate is 25 Hz, and the bundle's is 50 Hz.",
    "observation_order": "in the order actions, base_lin_vel, base_ang_vel,",
    "observation_scale": "In the joint_vel observation, the scale is 0.25 of the bundle's.",
    "history_order": "newest frame first",
    "quaternion_order": "In the projected_gravity observation",
    "normalizer": "applied twice",
    "velocity_frame": "turned into the base's frame twice",
    "unexplained": "In the base_lin_vel observation, columns 0-8 differ",
}


def said(found):
    return [(one.kind, one.message) for one in found.findings]


def only(columns, *names):
    return {name: columns[name] for name in names}


@pytest.mark.parametrize("kind", KINDS)
def test_each_mistake_alone_is_named(walker, check, kind):
    (finding,) = check(drive(walker, kind)).findings
    assert finding.kind == kind
    assert CAUSES[kind] in finding.message


@pytest.mark.parametrize("pair", [*zip(KINDS[:6], KINDS[6:], strict=True), KINDS[:2], KINDS[:3:2]])
def test_two_at_once_are_both_named(walker, check, pair):
    assert {one.kind for one in check(drive(walker, *pair, seconds=1)).findings} == set(pair)


def test_correct_logs_in_float32_raise_no_finding(walker, check):
    random = np.random.default_rng(0)
    for _ in range(10):
        log = drive(walker, seconds=0.6, command=random.uniform(-1, 1, 3))
        found = check({name: values.astype(np.float32) for name, values in log.items()})
        assert (found.findings, len(found.checked)) == ([], 7)


def test_a_log_may_begin_in_the_middle_of_a_run_and_hold_several(own_run, check):
    assert said(check({name: values[20:] for name, values in own_run.items()})) == []
    twice = {name: np.concatenate([values, values]) for name, values in own_run.items()}
    assert said(check(twice)) == []
    starts = np.arange(100) % 50 == 0
    assert said(check({**twice, "episode_start": starts})) == []
    unbroken = {**twice, "time": 0.02 * np.arange(100)}
    assert {one.kind for one in check(unbroken).findings} == {"unexplained"}


def test_a_clock_that_jumps_back_need_not_be_a_reset(own_run, check):
    assert said(check({**own_run, "time": own_run["time"] % 0.5})) == []


def test_one_wrong_value_is_found(own_run, check):
    log = {**own_run, "joint_targets": own_run["joint_targets"].copy()}
    log["joint_targets"][31, 5] += 0.002
    (finding,) = check(log).findings
    assert (finding.kind, finding.stage, finding.columns) == ("unexplained", "target", ["joint_targets_5"])
    assert "by up to 0.002 in 1 of 50 steps, first at row 31" in finding.message
    assert said(check(log, tolerance=0.01)) == []


def test_a_nan_is_never_a_match(own_run, check):
    log = only(own_run, "observations", "actions")
    log["actions"] = np.where(np.arange(50)[:, None] == 49, np.nan, log["actions"])
    assert "not finite" in check(log).findings[0].message


def test_outputs_alone_are_taken_to_be_on_the_reference_inputs(reference, check):
    swapped = reference["actions"][:, [1, 0, 2, 3, 4, 5, 6, 7]]
    assert said(check({"actions": swapped})) == [("joint_order", "In the actions, joints 0 and 1 are swapped.")]
    assert said(check(only(reference, "joint_targets"))) == []
    assert [one.kind for one in check({"joint_targets": reference["joint_targets"] + 0.1}).findings] == ["default_pose"]
    observations = reference["observations"].copy()
    observations[:, 9:18] *= 5
    found = check({"observations": observations, "actions": reference["actions"]})
    assert said(found) == [("observation_scale", "In the base_ang_vel observation, the scale is 5 times the bundle's.")]


def test_what_a_log_lacks_is_listed_as_unchecked(own_run, check):
    found = check(only(own_run, "observations", "actions"))
    assert found.verdict == "match"
    assert [line.partition(":")[0] for line in found.unchecked] == [
        "The control rate",
        "The observations base_lin_vel, base_ang_vel, projected_gravity, velocity_commands, joint_pos and joint_vel",
        "Action to joint target",
        "The gains",
        "The wiring",
    ]
    with pytest.raises(InputError, match="Nothing in the log can be checked"):
        check(only(own_run, "observations"))


def test_the_normaliser_may_be_missing_or_applied_before_the_log(walker, own_run, check):
    bundle = load_bundle(walker)
    mean, divisor = np.array(bundle.manifest.normalizer.mean), np.array(bundle.manifest.normalizer.divisor)
    log = {name: values for name, values in own_run.items() if name not in ("actions", "joint_targets")}
    assert "already been applied" in said(check({**log, "observations": (log["observations"] - mean) / divisor}))[0][1]
    reference = bundle.reference
    bare = bundle.act(reference["observations"] * divisor + mean, np.arange(60))
    found = check({"observations": reference["observations"], "actions": bare})
    assert said(found) == [("normalizer", "In the actions, the network is run without its normaliser.")]


def test_a_history_may_be_laid_out_the_other_way(walker, own_run, check, tmp_path):
    other = walker_bundle(tmp_path / "interleaved", interleaved=True)
    assert said(check(drive(other, seconds=1), other)) == []
    ((kind, message),) = said(check(own_run, other))
    assert (kind, message[21:]) == (
        "history_order",
        "the history is laid out term by term, and the bundle's frame by frame.",
    )


@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        (lambda targets, pose: targets - pose, "default_pose", "the default pose is left out"),
        (lambda targets, pose: targets.clip(-0.3, 0.3), "clipping", "within -0.3 to 0.3"),
        (lambda targets, pose: np.vstack([pose, targets[:-1]]), "unexplained", "one step late"),
        (
            lambda targets, pose: pose + (targets - pose) * ([-1] + [1] * 7),
            "joint_sign",
            "the sign is flipped for front_left_hip",
        ),
        (lambda targets, pose: np.roll(targets, 1, axis=1), "joint_order", "in the order 7, 0-6"),
    ],
)
def test_other_mistakes_in_the_targets(walker, own_run, check, change, kind, cause):
    targets = change(own_run["joint_targets"], np.array(load_bundle(walker).manifest.default_joint_pos))
    ((found, message),) = said(check({"actions": own_run["actions"], "joint_targets": targets}))
    assert found == kind
    assert cause in message


def test_gains_may_be_logged_and_noisy_torques_raise_no_finding(walker, own_run, check):
    stiffness = np.array(load_bundle(walker).manifest.stiffness)
    assert said(check({**own_run, "stiffness": stiffness.round(1)})) == []
    assert said(check({**own_run, "stiffness": 2 * stiffness}))[0][1].endswith("the stiffness is 2 times the bundle's.")
    noise = np.random.default_rng(0).normal(0, 2, own_run["joint_torques"].shape)
    found = check({**own_run, "joint_torques": own_run["joint_torques"] + noise})
    assert said(found) == []
    assert "not enough to estimate them" in found.unchecked[0]


def test_time_may_jitter_and_be_in_other_units(own_run, check):
    log = {name: values for name, values in own_run.items() if name != "time"}
    jittered = own_run["time"] + np.random.default_rng(0).uniform(0, 0.004, 50)
    assert said(check({**log, "time_ms": 1000 * jittered})) == []
    found = check({**log, "timestamp": 1.7e18 + 1e9 * jittered})
    assert (found.verdict, found.checked[1]) == ("match", "It was read with timestamp as time, the time as ns.")
    assert [one.kind for one in check({**log, "time": 500 * jittered}).findings] == ["control_rate"]


def test_the_command_needs_no_torch_and_no_simulator_and_exits_with_one(walker, tmp_path):
    np.savez(tmp_path / "log.npz", **drive(walker, "action_scale", seconds=0.4))
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'mujoco', 'gymnasium', 'onnx']));"
        "from stepgauge.cli.main import main; sys.exit(main())"
    )
    words = ["verify", walker, "--log", tmp_path / "log.npz", "--config", walker / "policy.yaml"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "Mismatch: 1 finding"), done.stderr
