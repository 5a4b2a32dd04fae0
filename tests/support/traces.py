"""Traces of a robot that exists only as numbers, and manifests for it."""

import numpy as np

from stepgauge.deploy.manifest import ActionTerm, Manifest, RobotJoints

JOINTS, POSE, CONTROL_DT = ["hip", "knee", "ankle", "wheel"], [0.1, -0.7853982, 0.35, 0.0], 0.02


def manifest_of(observations):
    robot = RobotJoints(JOINTS, POSE, [20.0] * 3 + [0.0], [0.5] * 4, [None] * 4, [None] * 4)
    return Manifest("Numbers", "none", CONTROL_DT, 0.005, *[[]] * 9, [ActionTerm("actions", 4)], observations, robot)


def moving_robot(random, lengths=(64, 64, 50, *[10] * 8)):
    """Episodes of these lengths, with float32 values. Positions drift smoothly, and the rest is noise."""
    rows = sum(lengths)

    def drifting(width):
        return np.vstack([random.normal(0, 0.05, (length, width)).cumsum(axis=0) for length in lengths])

    turns, directions = drifting(4) + np.array([1, 0, 0, 0]), random.normal(size=(rows, 3))
    sizes = np.exp(random.uniform(np.log(0.02), np.log(1.5), (rows, 1)))
    trace = {
        "episode_start": np.concatenate([np.arange(length) == 0 for length in lengths])[:, None],
        "joint_pos": drifting(4) + POSE,
        "joint_vel": random.normal(0, 4, (rows, 4)),
        "base_pos": drifting(3) + np.array([0, 0, 0.5]),
        "base_quat": turns / np.linalg.norm(turns, axis=1, keepdims=True),
        "base_lin_vel": random.normal(size=(rows, 3)),
        "base_ang_vel": random.normal(size=(rows, 3)),
        "command": sizes * directions / np.linalg.norm(directions, axis=1, keepdims=True),
        "actions": random.normal(size=(rows, 4)),
    }
    return {name: values.astype(np.float32).astype(float) for name, values in trace.items()}
