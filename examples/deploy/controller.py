"""Run a bundle's policy in plain MuJoCo, and log what `stepgauge verify` checks.

It needs NumPy, PyYAML, ONNX Runtime and MuJoCo, and knows nothing of the robot but what the bundle says:

    python controller.py BUNDLE --command 0.8 0 0 --seconds 10 --log log.npz
    stepgauge verify BUNDLE --log log.npz
"""

import argparse
from collections import deque
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import yaml


def into_frame(quaternion, vector):
    """A vector as seen from the frame that a w, x, y, z quaternion stands for."""
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, np.asarray(quaternion, dtype=float))
    return matrix.reshape(3, 3).T @ vector


def clip(values, bounds):
    low, high = np.array(bounds, dtype=float).T  # A bound of null becomes NaN, which fmax and fmin pass over.
    return np.fmin(np.fmax(values, low), high)


class Controller:
    """From the robot's state to joint targets, once for each control step."""

    def __init__(self, bundle, manifest):
        self.manifest = manifest
        self.session = onnxruntime.InferenceSession(str(bundle / "policy.onnx"))
        shapes = manifest["recurrent_state"]
        self.memory = {name: np.zeros([size or 1 for size in shape], np.float32) for name, shape in shapes.items()}
        self.histories = [deque(maxlen=term["history"]) for term in manifest["observations"]]
        self.actions = np.zeros(len(manifest["joint_names"]))

    def read(self, term, state):
        source, mount = term["source"], term.get("mount_quat", [1, 0, 0, 0])
        if keys := term.keys() & {"components", "lags", "history_start", "scaled_clip"}:
            raise SystemExit(f"This controller cannot read {term['name']}, which has {', '.join(sorted(keys))}.")
        if source in ("joint_pos", "joint_vel"):
            return state[source][[self.manifest["robot"]["joint_names"].index(name) for name in term["joints"]]]
        if source == "projected_gravity":
            return into_frame(mount, into_frame(state["base_quat"], [0, 0, -1]))
        if source == "base_ang_vel":
            return into_frame(mount, state["base_ang_vel"])
        if source == "base_lin_vel":
            lever = term.get("mount_pos", [0, 0, 0])
            return into_frame(mount, state["base_lin_vel"] + np.cross(state["base_ang_vel"], lever))
        if source in ("last_action", "command"):
            return self.actions if source == "last_action" else state["command"]
        raise SystemExit(f"This controller cannot read {term['name']}, whose source is {source}.")

    def observe(self, state):
        for term, history in zip(self.manifest["observations"], self.histories, strict=True):
            frame = self.read(term, state) - np.array(term.get("offset", 0.0))
            frame = clip(frame, term.get("clip", [None, None])) * term.get("scale", 1.0)
            history.extend([frame] * (1 if history else history.maxlen))
        frames = [np.array(history) for history in self.histories]
        interleaved = self.manifest["observations"][0]["interleaved"]
        return np.hstack(frames if interleaved else [one.ravel() for one in frames]).ravel().astype(np.float32)

    def act(self, observations):
        actions, *memory = self.session.run(None, {"obs": observations[None], **self.memory})
        self.actions, self.memory = actions[0], dict(zip(self.memory, memory, strict=True))
        return self.actions

    def targets(self, actions):
        settings = self.manifest
        scaled = np.array(settings["action_scale"]) * clip(actions, settings["action_clip"])
        return clip(settings["action_offset"] + scaled, settings["target_clip"])


class Robot:
    """Stands in for the hardware: encoders, an IMU, and a PD law for each joint that runs at the physics rate."""

    def __init__(self, bundle, manifest):
        robot, model = manifest["robot"], manifest["model"]
        self.model = mujoco.MjModel.from_xml_path(str(bundle / model["file"]))
        self.model.opt.timestep = manifest["physics_dt"]
        self.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)  # The torques are ours.
        self.data = mujoco.MjData(self.model)
        joints = [self.model.joint(model["prefix"] + name) for name in robot["joint_names"]]
        self.positions, self.dofs = [one.qposadr[0] for one in joints], [one.dofadr[0] for one in joints]
        self.driven = [robot["joint_names"].index(name) for name in manifest["joint_names"]]
        self.control = np.array([term["control"] for term in manifest["actions"] for _ in range(term["size"])])
        self.held = np.nan_to_num(np.array(robot["held_joint_pos"], dtype=float))
        self.stiffness, self.damping = np.array(robot["stiffness"]), np.array(robot["damping"])
        self.stiffness[self.driven], self.damping[self.driven] = manifest["stiffness"], manifest["damping"]
        self.limits = [(limit and -limit, limit) for limit in robot["effort_limit"]]
        self.floats = self.model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE
        if self.model.nkey:
            mujoco.mj_resetDataKeyframe(self.model, self.data, 0)
        self.data.qpos[self.positions] = robot["default_joint_pos"]

    def state(self):
        qpos, qvel = self.data.qpos.copy(), self.data.qvel.copy()
        state = {"time": self.data.time, "joint_pos": qpos[self.positions], "joint_vel": qvel[self.dofs]}
        if self.floats:
            state |= {"base_pos": qpos[:3], "base_quat": qpos[3:7], "base_ang_vel": qvel[3:6]}
            state["base_lin_vel"] = into_frame(qpos[3:7], qvel[:3])
        return state

    def step(self, targets):
        """One physics step. Returns the torques of the driven joints."""
        wanted = {"position": self.held.copy(), "velocity": 0 * self.held, "effort": 0 * self.held}
        for joint, control, target in zip(self.driven, self.control, targets, strict=True):
            wanted[control][joint] = target
        torques = wanted["effort"] + self.stiffness * (wanted["position"] - self.data.qpos[self.positions])
        torques = clip(torques + self.damping * (wanted["velocity"] - self.data.qvel[self.dofs]), self.limits)
        self.data.qfrc_applied[self.dofs] = torques
        mujoco.mj_step(self.model, self.data)
        return torques[self.driven]


def run(controller, robot, command, seconds, on_step=lambda robot: None):
    """Returns the log, with one row for each control step."""
    period, rows = controller.manifest["control_dt"], []
    for _ in range(round(seconds / period)):
        state = {**robot.state(), "command": np.array(command, dtype=float)}
        observations = controller.observe(state)
        actions = controller.act(observations)
        targets = controller.targets(actions)
        torques = [robot.step(targets) for _ in range(round(period / robot.model.opt.timestep))]
        outputs = {"observations": observations, "actions": actions, "joint_targets": targets}
        rows.append({**state, **outputs, "joint_torques": torques[0]})
        on_step(robot)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--command", type=float, nargs=3, default=[0.8, 0, 0], metavar=("VX", "VY", "YAW_RATE"))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--log", default="log.npz")
    args = parser.parse_args()
    manifest = yaml.safe_load((args.bundle / "policy.yaml").read_text("utf-8"))
    log = run(Controller(args.bundle, manifest), Robot(args.bundle, manifest), args.command, args.seconds)
    np.savez(args.log, **log)
    print(f"Wrote {len(log['time'])} steps to {args.log}.")
    if "base_pos" in log:
        forward, sideways, _ = log["base_lin_vel"].mean(axis=0)
        print(f"Mean velocity {forward:.2f} m/s forward and {sideways:.2f} m/s sideways.")
        print(f"The base was never lower than {log['base_pos'][:, 2].min():.2f} m.")


if __name__ == "__main__":
    main()
