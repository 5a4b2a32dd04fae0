"""How well a model predicts a bundle's reference trace, one control step at a time."""

from __future__ import annotations

from contextlib import closing

import numpy as np

from stepgauge.deploy.manifest import Manifest
from stepgauge.deploy.pipeline import Columns, rotate
from stepgauge.sims.mujoco.env import BASE_COLUMNS, MujocoEnv
from stepgauge.sims.mujoco.physics import Simulations

_MOST_STEPS = 200


def one_step_error(env: MujocoEnv, manifest: Manifest, trace: Columns) -> float | None:
    """The median over steps of the joints' RMS error in speed. None if the trace lacks the state, or has other joints.

    Each step starts from the trace's state and targets, so a mistake in the observations cannot show. The median
    passes over the pushes in a trace.
    """
    world, own = env.world, env.manifest
    columns = ("joint_pos", "joint_vel", "joint_targets", *(() if world.base is None else BASE_COLUMNS))
    is_alike = set(own.joint_names) == set(manifest.joint_names) and manifest.control_dt
    if not (is_alike and all(column in trace for column in columns) and len(trace["joint_pos"]) > 1):
        return None
    shared = [name for name in own.robot.joint_names if name in manifest.robot.joint_names]
    ours, theirs = ([robot.joint_names.index(name) for name in shared] for robot in (own.robot, manifest.robot))
    rows = np.arange(min(len(trace["joint_pos"]) - 1, _MOST_STEPS))
    substeps = max(1, round((manifest.control_dt or 0) / world.model.opt.timestep))
    with closing(Simulations(world, len(rows), substeps, env.config.physics.threads)) as copies:
        copies.qpos[:] = world.pose
        copies.qpos[:, world.positions[ours]] = trace["joint_pos"][np.ix_(rows, theirs)]
        copies.qvel[:, world.dofs[ours]] = trace["joint_vel"][np.ix_(rows, theirs)]
        if world.base is not None:
            position, turn, velocity, spin = (trace[column][rows] for column in BASE_COLUMNS)
            if manifest.robot.velocity_at == "center_of_mass":
                velocity = velocity - np.cross(spin, world.model.body_ipos[world.base])
            copies.qpos[:, world.base_position : world.base_position + 7] = np.hstack([position, turn])
            copies.qvel[:, world.base_dof : world.base_dof + 6] = np.hstack([rotate(turn, velocity), spin])
        order = [manifest.joint_names.index(name) for name in own.joint_names]
        copies.ctrl[:, world.controls[: len(order)]] = trace["joint_targets"][np.ix_(rows, order)]
        copies.step(rows)
        error = copies.qvel[:, world.dofs[ours]] - trace["joint_vel"][np.ix_(rows + 1, theirs)]
    return float(np.median(np.sqrt(np.square(error).mean(axis=1))))
