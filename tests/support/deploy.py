"""The example controller with mistakes planted in it, and a small bundle with everything that they can go wrong in."""

import copy
import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from stepgauge.base.files import file_sha256
from stepgauge.deploy.manifest import ActionTerm, Manifest, Normalizer, ObservationTerm, RobotJoints

EXAMPLE = Path(__file__).parents[2] / "examples/deploy/controller.py"
_spec = importlib.util.spec_from_file_location("controller", EXAMPLE)
example = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(example)

KINDS = (
    *("joint_order", "action_scale", "default_pose", "gains", "control_rate", "observation_order"),
    *("observation_scale", "history_order", "quaternion_order", "normalizer", "velocity_frame", "unexplained"),
)


class Faulty(example.Controller):
    """It swaps the first `swapped` joints with the next as many, halves the action scale, and so on."""

    def __init__(self, bundle, kinds, swapped):
        manifest = yaml.safe_load((bundle / "policy.yaml").read_text())
        terms = {term["source"]: term for term in manifest["observations"]}
        self.kinds, self.order = kinds, np.arange(len(manifest["joint_names"]))
        if "joint_order" in kinds:
            self.order[: 2 * swapped] = np.roll(self.order[: 2 * swapped], swapped)
            for term in (terms["joint_pos"], terms["joint_vel"]):
                term["joints"] = [term["joints"][at] for at in self.order]
        if "action_scale" in kinds:
            manifest["action_scale"] = [0.5 * one for one in manifest["action_scale"]]
        if "default_pose" in kinds:
            for pose in (manifest["action_offset"], terms["joint_pos"]["offset"]):
                pose[3] += 0.1
        if "gains" in kinds:
            manifest["stiffness"] = [0.7 * one for one in manifest["stiffness"]]
        if "control_rate" in kinds:
            manifest["control_dt"] *= 2
        if "observation_order" in kinds:
            manifest["observations"].insert(0, manifest["observations"].pop())
        if "observation_scale" in kinds:
            terms["joint_vel"]["scale"] = 0.25 * np.array(terms["joint_vel"].get("scale", 1.0))
        super().__init__(bundle, manifest)

    def read(self, term, state):
        if "quaternion_order" in self.kinds:
            state = {**state, "base_quat": np.roll(state["base_quat"], -1)}
        values = super().read(term, state)
        if "velocity_frame" in self.kinds and term["source"] == "base_ang_vel":
            return example.into_frame(np.roll(state["base_quat"], "quaternion_order" in self.kinds), values)
        return np.tanh(values * 3) if "unexplained" in self.kinds and term["source"] == "base_lin_vel" else values

    def observe(self, state):
        observations = super().observe(state)
        if "history_order" in self.kinds:
            return np.hstack([np.array(history)[::-1].ravel() for history in self.histories]).astype(np.float32)
        return observations

    def act(self, observations):
        if "normalizer" in self.kinds:
            mean, divisor = (np.float32(self.manifest["normalizer"][key]) for key in ("mean", "divisor"))
            observations = (observations - mean) / divisor
        return super().act(observations)

    def targets(self, actions):
        return super().targets(actions)[self.order]


def drive(bundle, *kinds, seconds=2.0, command=(0.8, 0.1, 0.2), swapped=2):
    """The log of the example controller, with these mistakes."""
    controller = Faulty(bundle, kinds, swapped)
    return example.run(controller, example.Robot(bundle, controller.manifest), command, seconds)


def walker_bundle(folder, interleaved=False):
    """The built-in ant under position control, with an IMU, a history and a normaliser. Its policy makes it twitch.

    Its trace is recorded by the example controller, which shares no code with `verify`.
    """
    import mujoco
    import torch

    from stepgauge.agents.graph import write_graph
    from stepgauge.agents.network import Network
    from stepgauge.agents.policy import NetworkPolicy, Origin
    from stepgauge.sims.builtin.modelfile import model_text

    (folder / "model").mkdir(parents=True)
    (folder / "model/scene.xml").write_text(model_text("ant.xml"))
    model = mujoco.MjModel.from_xml_string(model_text("ant.xml"))
    names = [model.joint(at).name for at in range(1, model.njnt)]
    pose, stiffness = [0.11, 0.21, -0.12, 0.22, 0.13, 0.23, -0.14, 0.24], [20.123, 30.456] * 4
    damping, imu = [0.5123, 0.7456] * 4, {"mount_pos": [0.05, 0.0, -0.02], "mount_quat": [1.0, 0.0, 0.0, 0.0]}
    frames = [
        ObservationTerm("base_lin_vel", 3, "base_lin_vel", **imu),
        ObservationTerm("base_ang_vel", 3, "base_ang_vel", scale=[0.2] * 3, **imu),
        ObservationTerm("projected_gravity", 3, "projected_gravity"),
        ObservationTerm("velocity_commands", 3, "command", column="command"),
        ObservationTerm("joint_pos", 8, "joint_pos", joints=names, offset=pose),
        ObservationTerm("joint_vel", 8, "joint_vel", joints=copy.copy(names), scale=[0.05] * 8),
        ObservationTerm("actions", 8, "last_action", first_action=0),
    ]
    terms = [replace(term, size=3 * term.size, history=3, interleaved=interleaved) for term in frames]
    size, generator = sum(term.size for term in terms), torch.Generator().manual_seed(0)
    shapes = {"dense0.weight": (size, 32), "dense0.bias": (1, 32), "dense1.weight": (32, 8), "dense1.bias": (1, 8)}
    tensors = {name: 0.25 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    tensors |= {"mean": 0.1 * torch.randn(1, size, generator=generator)}
    tensors |= {"divisor": 0.3 + torch.rand(1, size, generator=generator)}
    policy = NetworkPolicy(Origin(folder, torch.device("cpu")), Network(tensors, 2, "tanh"))
    write_graph(policy, {"policy": (size,)}, folder / "policy.onnx")
    free = [[None, None]] * 8
    manifest = Manifest(
        *("Walker", "builtin", 0.02, 0.005, names, pose, [0.2543, 0.1754] * 4, pose, stiffness, damping),
        *(free, free, [0.0] * 8, [ActionTerm("joint_pos", 8, "position")], terms),
        RobotJoints(names, pose, stiffness, damping, [15.0] * 8, [None] * 8),
        model={"file": "model/scene.xml", "prefix": ""},
        policy_sha256=file_sha256(folder / "policy.onnx"),
        normalizer=Normalizer(tensors["mean"][0].tolist(), tensors["divisor"][0].tolist()),
    )
    (folder / "policy.yaml").write_text(manifest.to_yaml())
    trace = drive(folder, seconds=1.2, command=(0.3, -0.2, 0.5))
    np.savez(folder / "reference.npz", **{name: one for name, one in trace.items() if name != "joint_torques"})
    return folder
