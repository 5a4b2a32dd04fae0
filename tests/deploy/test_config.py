"""Configs in each format. Their layouts follow the code that writes and reads them in each project."""

import shutil

import numpy as np
import pytest
import yaml

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.deploy.values import is_rounding, wrong_places
from support.configs import edit_terms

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


@pytest.fixture(scope="module")
def zero_start(walker, tmp_path_factory):
    """The walker, trained with a history that starts from zeros as rl_sar's does."""
    folder = shutil.copytree(walker, tmp_path_factory.mktemp("zeros") / "walker")
    edit_terms(folder, history_start="zeros")
    return folder


@pytest.fixture
def compare(walker, zero_start, own, tmp_path):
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
        bundle = zero_start if "ant/lab" in config else walker
        return stepgauge.verify(bundle, config=tmp_path / "lab/config.yaml")

    return run


def times(factor):
    return lambda values: (factor * np.array(values)).tolist()


def swapped(values):
    return [values[at] for at in SWAP[: len(values)]]


@pytest.mark.parametrize("form", [dict, unitree, rl_sar])
def test_rounding_and_a_joint_map_are_no_mismatch(own, compare, form):
    found = compare(form(own))
    assert (found.verdict, found.findings) == ("match", [])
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
        (dict, "policy_sha256", "0" * 64, "network", "policy_sha256 is not"),
        (dict, "robot.stiffness", times(2), "gains", "robot, the stiffness is 2 times"),
        (dict, "robot.effort_limit", times(0.5), "clipping", "the effort limit is 0.5 of"),
        (dict, "robot.velocity_at", "center_of_mass", "velocity_frame", "velocity_at"),
        (dict, "recurrent_state", {"h_in": [1, None, 4]}, "recurrent_state", "not the bundle's"),
        (dict, "observations.2.history_start", "zeros", "history_start", "starts as zeros"),
        (dict, "observations.2.lags", [4, 2, 0], "history_order", "the ages [4, 2, 0]"),
        (dict, "observations.2.components", [1, 0, 2], "observation_order", "columns 1, 0, 2"),
        (dict, "observations.1.mount_quat", [0, 1, 0, 0], "imu_mounting", "mount_quat"),
        (dict, "observations.3.column", "command_other", "unexplained", "column is not"),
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
    assert verify(joint_names=",".join(swapped(own["joint_names"]))).findings[0].kind == "joint_order"
    assert "without naming them" in verify(joint_damping="1.000,2.000").not_understood[0]
    assert verify(joint_armature="0.01").not_understood[0].startswith("joint_armature")
    assert stepgauge.verify(walker, config=walker / "policy.onnx").compared == ["network"]


@pytest.mark.parametrize(
    ("form", "key", "change", "message"),
    [
        (dict, "stiffness", ["high"] * 8, "stiffness is not a list of numbers"),
        (dict, "stiffness", [None] * 8, "stiffness is not a list of numbers"),
        (dict, "control_dt", 0, "the control period is 0"),
        (unitree, "stiffness", lambda gains: gains[:7], "stiffness has 7 entries, and entry 7"),
        (unitree, "joint_ids_map", [*range(7), 0], "joint_ids_map has 0 twice"),
        (unitree, "observations.last_action.history_length", 10_001, "over the limit of 10,000"),
        (rl_sar, "ant/lab.rl_kd", [1.0], r"config.yaml, line \d+: ant/lab.rl_kd has 1 entries"),
        (dict, "observations.0.source", "base_lin_vell", "not a known source"),
        (dict, "joint_names", [f"j{joint}" for joint in range(1001)], "limit of 1,000 joints"),
        (rl_sar, "ant/lab.observations", ["actions"] * 1001, "limit of 1,000 observation terms"),
        (lambda own: dict.fromkeys(range(1001), 0), None, None, "limit of 1,000 keys"),
        (lambda own: {}, None, None, "is empty"),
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


@pytest.mark.parametrize(
    ("given", "wrong"),
    [
        ([2.6, 6.3, 0.9], []),
        ([2.56, 6.31, 0.907], []),
        ([2.56, 6.31, 0.91], []),
        ([2.558, 6.309, 0.9], [2]),
        ([2.6, 6.309, 0.907], [0]),
        ([2.6, 6.3, 1.0], [2]),
        ([3, 6, 1], [0, 2]),
        ([2.6, 7.123, 0.9], [1]),
    ],
)
def test_gains_are_judged_by_the_digits_of_their_whole_list(given, wrong):
    assert wrong_places(given, [2.558, 6.309, 0.907], 3, share=0.05) == wrong


def test_rl_sar_starts_its_history_from_zeros(walker, own, tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(rl_sar(own)))
    (finding,) = stepgauge.verify(walker, config=tmp_path / "config.yaml").findings
    assert finding.kind == "history_start"
    assert "starts as zeros, and the bundle's as copies of its first frame" in finding.message


@pytest.mark.parametrize(
    ("form", "key", "change", "named"),
    [
        (lambda own: {"control_dt": None}, None, None, "control_dt: it has no value"),
        (lambda own: {"control_dt": 0.02, "action_scales": 5.0}, None, None, "Did you mean action_scale?"),
        (lambda own: {"stifness": 1.0}, None, None, "Did you mean stiffness?"),
        (lambda own: {"control_dt": 0.004, "policy_dt": 0.02}, None, None, "policy_dt"),
        (dict, "stiffness", None, "stiffness: it has no value"),
        (dict, "observations.0.sacle", [2.0] * 3, "observations.0.sacle"),
        (dict, "robot.armature", [0.01] * 8, "robot.armature"),
        (unitree, "observations.last_action.histroy", 3, "observations.last_action.histroy"),
        (unitree, "observations.base_ang_vel.params.delay", 2, "observations.base_ang_vel.params.delay"),
        (unitree, "joint_ids_map", [2, 3, 0, 1, 12, 6, 5, 4], "leaves none for motor 12"),
        (rl_sar, "ant/lab.action_scale_wheel", 5.0, "ant/lab.action_scale_wheel"),
        (rl_sar, "ant/lab.num_observations", 45, "the terms add up to 36"),
        (rl_sar, "ant/lab.observations", lambda names: [*names[:-1], "my_term"], "my_term: nothing shows"),
        (rl_sar, "ant/lab.joint_names", [f"m{motor}" for motor in range(8)], "other names"),
    ],
)
def test_what_is_not_understood_is_named_and_is_no_match(own, compare, form, key, change, named):
    found = compare(form(own), key, change)
    assert found.verdict == "inconclusive"
    assert named in " ".join(found.not_understood)


def test_the_headline_says_how_much_a_match_covers(walker, cli, tmp_path):
    def headline(text, expect):
        (tmp_path / "part.yaml").write_text(text)
        return cli("verify", walker, "--config", tmp_path / "part.yaml", expect=expect).out.splitlines()[0]

    assert headline("control_dt: 0.02", 0) == "Match in 1 of the bundle's 14 parts"
    assert headline((walker / "policy.yaml").read_text(), 0) == "Match in all 14 parts of the bundle"
    assert headline("task: Walker", 1) == "Inconclusive: the input covers none of the bundle's 14 parts"
    assert headline("control_dt: 0.02\nstifness: 1", 1).startswith("Inconclusive: some of the input")
