"""Configs in each format. Their layouts follow the code that writes and reads them in each project."""

import shutil

import numpy as np
import pytest
import yaml

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.deploy.values import is_rounding

MOTORS = [2, 3, 0, 1, 7, 6, 5, 4]
SWAP = [1, 0, 2, 3, 4, 5, 6, 7]


def short(values):
    return [float(f"{value:.3g}") for value in values]


def by_motor(values):
    return [values[MOTORS.index(motor)] for motor in range(8)]


def unitree(own):
    names = (
        "base_lin_vel",
        "base_ang_vel",
        "projected_gravity",
        "velocity_commands",
        "joint_pos_rel",
        "joint_vel_rel",
        "last_action",
    )
    action = {"clip": None, "joint_names": [".*"], "scale": short(own["action_scale"]), "joint_ids": None}
    return {
        "joint_ids_map": list(MOTORS),
        "step_dt": 0.02,
        **{key: by_motor(short(own[key])) for key in ("stiffness", "damping")},
        "default_joint_pos": short(own["default_joint_pos"]),
        "actions": {"JointPositionAction": {**action, "offset": short(own["action_offset"])}},
        "observations": {
            name: {
                "params": {},
                "clip": None,
                "scale": term.get("scale", [1.0] * (term["size"] // 3)),
                "history_length": 3,
            }
            for name, term in zip(names, own["observations"], strict=True)
        },
    }


def rl_sar(own):
    config = {
        "observations": ["lin_vel", "ang_vel", "gravity_vec", "commands", "dof_pos", "dof_vel", "actions"],
        "observations_history": [2, 1, 0],
        "observations_history_priority": "term",
        "clip_obs": 100.0,
        "clip_actions_lower": [-100] * 8,
        "clip_actions_upper": [100] * 8,
        "num_of_dofs": 8,
        "wheel_indices": [],
        "rl_kp": short(own["stiffness"]),
        "rl_kd": short(own["damping"]),
        "action_scale": [0.25, 0.18] * 4,
        "lin_vel_scale": 1.0,
        "ang_vel_scale": 0.2,
        "dof_pos_scale": 1.0,
        "dof_vel_scale": 0.05,
        "commands_scale": [1.0] * 3,
        "default_dof_pos": own["default_joint_pos"],
        "joint_mapping": list(MOTORS),
    }
    return {"ant/lab": config}


@pytest.fixture
def own(walker):
    return yaml.safe_load((walker / "policy.yaml").read_text())


@pytest.fixture
def compare(walker, own, tmp_path):
    """Verify a config after changing the value at one dotted key."""
    base = {"ant": {"dt": 0.005, "decimation": 4, "joint_names": by_motor(own["joint_names"])}}
    (tmp_path / "base.yaml").write_text(yaml.safe_dump(base))
    (tmp_path / "lab").mkdir()

    def run(config, key=None, change=None):
        if key:
            parent, _, last = key.rpartition(".")
            section = lookup(config, parent) if parent else config
            section[last] = change(section.get(last)) if callable(change) else change
        (tmp_path / "lab/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return stepgauge.verify(walker, config=tmp_path / "lab/config.yaml")

    return run


def times(factor):
    return lambda values: (factor * np.array(values)).tolist()


def swapped(values):
    return [values[at] for at in SWAP[: len(values)]]


@pytest.mark.parametrize("form", [dict, unitree, rl_sar])
def test_rounding_and_a_joint_map_are_no_mismatch(own, compare, form):
    found = compare(form(own))
    assert found.findings == []
    assert all(word in found.checked[0] for word in ("control rate", "stiffness", "action_scale", "scales", "history"))


@pytest.mark.parametrize(
    ("form", "key", "change", "kind", "cause"),
    [
        (dict, "joint_names", swapped, "joint_order", "joints 0 and 1 are swapped"),
        (dict, "joint_names", lambda names: names[1:], "joint_order", "drives 8 joints"),
        (dict, "action_scale", times(0.5), "action_scale", "the action scale is 0.5 of the bundle's."),
        (dict, "action_scale", 0.25, "action_scale", "for front_left_knee"),
        (dict, "default_joint_pos", times(0), "default_pose", "left out"),
        (dict, "damping", times(2), "gains", "the damping is 2 times"),
        (dict, "control_dt", 0.01, "control_rate", "100 Hz"),
        (dict, "observations", swapped, "observation_order", "are base_ang_vel, base_lin_vel,"),
        (dict, "observations", lambda terms: terms[1:], "observation_order", "are base_ang_vel, projected"),
        (dict, "observations.5.scale", None, "observation_scale", "joint_vel, the scale is 20 times"),
        (dict, "observations.5.joints", swapped, "joint_order", "joint_vel, joints 0 and 1"),
        (dict, "observations.1.source", "world_ang_vel", "velocity_frame", "world_ang_vel"),
        (dict, "observations.0.mount_pos", None, "velocity_frame", "mount_pos"),
        (dict, "actions.0.control", "velocity", "control_mode", "under velocity control"),
        (dict, "normalizer", None, "normalizer", "not the one"),
        (unitree, "joint_ids_map", list(range(8)), "joint_order", "going by stiffness and damping, joints 4 and 5"),
        (unitree, "stiffness", times(0.9), "gains", "the stiffness is 0.9 of"),
        (unitree, "step_dt", 0.0167, "control_rate", "59.88 Hz"),
        (unitree, "actions.JointPositionAction.offset", times(-1), "default_pose", "(-0.11 against 0.11)"),
        (unitree, "actions.JointPositionAction.clip", [[-0.1, 0.1]] * 8, "clipping", "target_clip"),
        (unitree, "observations.use_gym_history", True, "history_order", "frame by frame"),
        (unitree, "observations.last_action.history_length", 1, "history_order", "length is 1"),
        (
            rl_sar,
            "ant/lab.joint_mapping",
            list(range(8)),
            "joint_order",
            "joints 0-1 and 2-3 are swapped, as are 4 and 7",
        ),
        (rl_sar, "ant/lab.observations_history", [0, 1, 2], "history_order", "newest frame first"),
        (rl_sar, "ant/lab.ang_vel_scale", 0.25, "observation_scale", "ang_vel, the scale is 1.25 times"),
        (rl_sar, "ant/lab.decimation", 2, "control_rate", "100 Hz"),
        (rl_sar, "ant/lab.clip_actions_upper", [0.1] * 8, "clipping", "action_clip"),
    ],
)
def test_each_mistake_is_named(own, compare, form, key, change, kind, cause):
    (finding,) = compare(form(own), key, change).findings
    assert finding.kind == kind
    assert cause in finding.message


def test_numbers_may_be_in_quotes(own, compare):
    assert compare(unitree(own), "joint_ids_map", [str(motor) for motor in MOTORS]).findings == []


def test_lists_that_moved_with_their_names_are_one_mistake(own, compare):
    moved = {key: swapped(own[key]) for key in ("joint_names", "default_joint_pos", "action_scale", "stiffness")}
    assert [one.kind for one in compare(moved).findings] == ["joint_order"]


def test_what_is_not_stated_is_unchecked(own, compare, tmp_path):
    assert "The stiffness: the config does not state it." in compare({"control_dt": 0.02}).unchecked
    (tmp_path / "base.yaml").unlink()
    unchecked = compare(rl_sar(own)).unchecked
    assert [line.partition(":")[0] for line in unchecked[:2]] == ["The control rate", "The joints' names"]


def test_mjlab_s_metadata(walker, own, tmp_path):
    onnx = pytest.importorskip("onnx")

    def verify(**changes):
        lists = {"joint_stiffness": own["stiffness"], "joint_damping": own["damping"]}
        lists |= {key: own[key] for key in ("default_joint_pos", "action_scale")}
        metadata = {key: ",".join(f"{value:.3f}" for value in values) for key, values in lists.items()}
        metadata |= {
            "joint_names": ",".join(own["joint_names"]),
            "observation_names": "base_lin_vel,base_ang_vel,projected_gravity,command,joint_pos,joint_vel,actions",
            "observation_terms_scale": "1.000,0.200;0.200;0.200,1.000,1.000,1.000,0.050,1.000",
            "observation_terms_clip": ",".join(["-inf;inf"] * 7),
            "observation_terms_history_length": ",".join(["3.000"] * 7),
        }
        model = onnx.load(shutil.copy(walker / "policy.onnx", tmp_path))
        onnx.helper.set_model_props(model, metadata | changes)
        onnx.save(model, tmp_path / "policy.onnx")
        return stepgauge.verify(walker, config=tmp_path / "policy.onnx")

    assert verify().findings == []
    assert verify().unchecked[0] == "The control rate: the config does not state it."
    assert [one.kind for one in verify(action_scale="0.5").findings] == ["action_scale"]
    assert "without naming them" in verify(joint_damping="1.000,2.000").unchecked[-1]
    with pytest.raises(InputError, match="known format"):
        stepgauge.verify(walker, config=walker / "policy.onnx")


@pytest.mark.parametrize(
    ("form", "key", "change", "message"),
    [
        (dict, "stiffness", ["high"] * 8, "stiffness is not a list of numbers"),
        (dict, "stiffness", [None] * 8, "stiffness is not a list of numbers"),
        (dict, "control_dt", 0, "the control period is 0"),
        (unitree, "joint_ids_map", [*range(7), 12], "stiffness has 8 entries, and entry 12"),
        (lambda own: {"seed": 1}, None, None, "known format"),
    ],
)
def test_a_bad_config_is_refused(own, compare, form, key, change, message):
    with pytest.raises(InputError, match=message):
        compare(form(own), key, change)


def test_what_counts_as_rounding():
    assert all(is_rounding(given, 40.179238, 3) for given in (40.179, 40.2, 40))
    assert all(is_rounding(given, 0.0745, 2) for given in (0.075, 0.074, 0.07))
    assert is_rounding(0.0167, 1 / 60, 9)
    assert not any(
        is_rounding(*case) for case in ((0.02, 1 / 60, 9), (0.5, 0.5475, 2), (100, 104, 3), (40.1, 40.179, 3))
    )
