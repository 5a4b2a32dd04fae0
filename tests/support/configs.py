"""A small bundle whose trace is worked out by hand, and a right config for it in each format."""

import numpy as np
import yaml

from stepgauge.base.files import file_sha256
from stepgauge.deploy.manifest import ActionTerm, Manifest, ObservationTerm, RobotJoints

JOINTS = ["left_hip", "right_hip", "left_knee", "right_knee"]
MOTORS = [0, 2, 1, 3]
"""The motor of each joint."""
POSE, STIFFNESS, DAMPING = [0.1, -0.2, 0.7, 0.8], [40.0, 41.0, 90.0, 91.0], [2.558, 2.558, 0.907, 6.309]
STEPS = 60


def write_linear_graph(file, inputs, seed=0, bound=None):
    """A network of one layer, which clips its actions if given a bound. Returns its weights."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    weights = np.random.default_rng(seed).normal(0, 0.1, (inputs, 4)).astype(np.float32)
    constants = {"weights": weights, "low": np.float32(-(bound or 1e9)), "high": np.float32(bound or 1e9)}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["obs", "weights"], ["raw"]),
            helper.make_node("Clip", ["raw", "low", "high"], ["actions"]),
        ],
        "policy",
        [helper.make_tensor_value_info("obs", TensorProto.FLOAT, ["batch", inputs])],
        [helper.make_tensor_value_info("actions", TensorProto.FLOAT, ["batch", 4])],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), file)
    return weights


def biped_bundle(folder, period=0.8, bound=None):
    """Four joints, observed as unitree_rl_gym's script does it. The base stays upright."""
    folder.mkdir(parents=True)
    weights, random = write_linear_graph(folder / "policy.onnx", 23, bound=bound), np.random.default_rng(1)
    trace = {
        "joint_pos": POSE + random.normal(0, 0.2, (STEPS, 4)),
        "joint_vel": random.normal(0, 2, (STEPS, 4)),
        "base_ang_vel": random.normal(0, 1, (STEPS, 3)),
        "base_quat": np.tile([1.0, 0, 0, 0], (STEPS, 1)),
        "command": np.tile([0.5, -0.1, 0.3], (STEPS, 1)),
    }
    observations, actions = [], [np.zeros(4)]
    for step in range(STEPS):
        now, angle = {name: values[step] for name, values in trace.items()}, 2 * np.pi * step * 0.02 / period
        base = [0.25 * now["base_ang_vel"], [0, 0, -1], now["command"] * [2, 2, 0.25]]
        joints = [now["joint_pos"] - POSE, 0.05 * now["joint_vel"], actions[-1]]
        observations.append(np.concatenate([*base, *joints, [np.sin(angle), np.cos(angle)]]))
        actions.append(np.clip(observations[-1] @ weights, -(bound or 1e9), bound or 1e9))
    trace |= {"observations": np.array(observations), "actions": np.array(actions[1:])}
    np.savez(folder / "reference.npz", **trace, joint_targets=POSE + 0.25 * trace["actions"])
    terms = [
        ObservationTerm("base_ang_vel", 3, "base_ang_vel", scale=[0.25] * 3),
        ObservationTerm("projected_gravity", 3, "projected_gravity"),
        ObservationTerm("velocity_commands", 3, "command", column="command", scale=[2, 2, 0.25]),
        ObservationTerm("joint_pos", 4, "joint_pos", joints=JOINTS, offset=POSE),
        ObservationTerm("joint_vel", 4, "joint_vel", joints=JOINTS, scale=[0.05] * 4),
        ObservationTerm("actions", 4, "last_action", first_action=0),
        ObservationTerm("gait_phase", 2, "clock", period=period, phase=[0.0, 0.25]),
    ]
    free = [[None, None]] * 4
    manifest = Manifest(
        *("Biped", "builtin", 0.02, 0.005, JOINTS, POSE, [0.25] * 4, POSE, STIFFNESS, DAMPING, free, free, [0.0] * 4),
        *([ActionTerm("joint_pos", 4, "position")], terms),
        RobotJoints(JOINTS, POSE, STIFFNESS, DAMPING, [30.0] * 4, [None] * 4),
        commands={"command": {"lin_vel_x": [-1.0, 1.0], "lin_vel_y": [-0.5, 0.5], "ang_vel_z": [-1.0, 1.0]}},
        policy_sha256=file_sha256(folder / "policy.onnx"),
    )
    (folder / "policy.yaml").write_text(manifest.to_yaml())
    return folder


def edit_manifest(folder, **values):
    manifest = yaml.safe_load((folder / "policy.yaml").read_text())
    (folder / "policy.yaml").write_text(yaml.safe_dump(manifest | values, sort_keys=False))


def edit_terms(folder, only=None, **values):
    """Set keys of a bundle's observation terms, or of the one with the name `only`."""
    terms = yaml.safe_load((folder / "policy.yaml").read_text())["observations"]
    edit_manifest(folder, observations=[term | values if only in (None, term["name"]) else term for term in terms])


def by_motor(values):
    return [values[MOTORS.index(motor)] for motor in range(4)]


def gym_mujoco():
    return {
        "policy_path": "motion.pt",
        "xml_path": "scene.xml",
        "simulation_duration": 60.0,
        "cmd_init": [0.5, 0, 0],
        "simulation_dt": 0.002,
        "control_decimation": 10,
        "num_actions": 4,
        "num_obs": 23,
        "kps": list(STIFFNESS),
        "kds": list(DAMPING),
        "default_angles": list(POSE),
        "action_scale": 0.25,
        "ang_vel_scale": 0.25,
        "dof_pos_scale": 1.0,
        "dof_vel_scale": 0.05,
        "cmd_scale": [2.0, 2.0, 0.25],
    }


def gym_real():
    """It also holds a waist, which is motor 2."""
    shared = {
        key: value for key, value in gym_mujoco().items() if not key.startswith(("sim", "control", "xml", "cmd_i"))
    }
    waist = {"arm_waist_joint2motor_idx": [2], "arm_waist_kps": [300], "arm_waist_kds": [3], "arm_waist_target": [0.3]}
    return shared | waist | {"control_dt": 0.02, "leg_joint2motor_idx": [4, 3, 1, 0], "max_cmd": [0.8, 0.5, 1.0]}


def unitree_lab():
    scales = {
        "base_ang_vel": [0.25] * 3,
        "projected_gravity": [1.0] * 3,
        "velocity_commands": [2.0, 2.0, 0.25],
        "joint_pos_rel": [1.0] * 4,
        "joint_vel_rel": [0.05] * 4,
        "last_action": [1.0] * 4,
        "gait_phase": [1.0] * 2,
    }
    terms = {name: {"params": {}, "clip": None, "scale": scale, "history_length": 1} for name, scale in scales.items()}
    terms["gait_phase"]["params"] = {"period": 0.8}
    ranges = {"lin_vel_x": [-0.5, 1.0], "lin_vel_y": [-0.3, 0.3], "ang_vel_z": [-0.2, 0.2], "heading": None}
    action = {"clip": None, "joint_names": [".*"], "scale": [0.25] * 4, "offset": list(POSE), "joint_ids": None}
    return {
        "joint_ids_map": list(MOTORS),
        "step_dt": 0.02,
        "default_joint_pos": list(POSE),
        "stiffness": by_motor(STIFFNESS),
        "damping": by_motor([2.6, 2.6, 0.9, 6.3]),
        "commands": {"base_velocity": {"ranges": ranges}},
        "actions": {"JointPositionAction": action},
        "observations": terms,
    }


def rl_sar():
    """With a history of two frames and a wheel, so it is not the bundle's."""
    settings = {
        "dt": 0.005,
        "decimation": 4,
        "num_of_dofs": 4,
        "joint_mapping": list(MOTORS),
        "wheel_indices": [3],
        "observations": ["commands", "dof_pos", "actions"],
        "num_observations": 11,
        "clip_obs": 1.5,
        "observations_history": [0, 1],
        "observations_history_priority": "time",
        "clip_actions_lower": [-1, -1, -1, -0.5],
        "clip_actions_upper": [1, 1, 1, 0.5],
        "rl_kp": [40, 41, 90, 0],
        "rl_kd": list(DAMPING),
        "torque_limits": [20, 21, 22, 23],
        "action_scale": [0.25, 0.25, 0.25, 5],
        "default_dof_pos": list(POSE),
        "commands_scale": [2.0, 2.0, 0.25],
        "dof_pos_scale": 1.0,
        "lin_vel_scale": 2.0,
    }
    return {"biped/lab": settings}
