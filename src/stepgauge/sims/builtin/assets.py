"""The built-in simulator's counterparts of an asset's writers and properties.

Built-in tasks have no asset classes: they index the live arrays of a `mujoco.batch.Batch`. So that is what is timed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from stepgauge.protocols import Array, Task
from stepgauge.sims.assets import PROPERTY, AssetRequest, Assets, Call

_POSITIONS, _VELOCITIES = int(mujoco.mjtStage.mjSTAGE_POS), int(mujoco.mjtStage.mjSTAGE_VEL)
_BOX = '<geom type="box" size="0.05 0.05 0.05"/>'


def open_assets(task: Task, request: AssetRequest, close_later: Callable[[Callable[[], object]], None]) -> Assets:
    """The calls of each component, built one component at a time."""
    calls = (call for component in request.components for call in _calls(component, request))
    return Assets("cpu", "mujoco", lambda: None, calls)


class BatchAsset:
    """The free bodies and hinges of one model, in each of a batch's simulations.

    Args:
        batch: A `Batch`, or a stand-in for one.
        roots: How many free bodies the model begins with.
        part: What a free body is called: "root", or "body" in a collection.
    """

    def __init__(self, batch: Any, roots: int, part: str) -> None:
        self._batch = batch
        qpos, qvel = batch.bind("qpos"), batch.bind("qvel")
        pose, velocity = qpos[:, : 7 * roots], qvel[:, : 6 * roots]
        self.writable = {
            f"write_{part}_pose_to_sim": pose,
            f"write_{part}_velocity_to_sim": velocity,
            "set_external_force_and_torque": batch.bind("xfrc_applied")[:, 1:],
            "set_masses": batch.expand("body_mass")[:, 1:],
        }
        self.readable: dict[str, tuple[Array, int | None]] = {
            f"{part}_pose_w": (pose, None),
            f"{part}_vel": (velocity, None),
        }
        for name, field, stage in (("body_pos_w", "xpos", _POSITIONS), ("body_com_vel", "cvel", _VELOCITIES)):
            self.readable[name] = batch.bind(field)[:, 1:], stage
        if batch.model.nu:
            position, speed = qpos[:, 7 * roots :], qvel[:, 6 * roots :]
            self.readable |= {"joint_pos": (position, None), "joint_vel": (speed, None)}
            self.writable |= {
                "write_joint_position_to_sim": position,
                "write_joint_velocity_to_sim": speed,
                "write_joint_damping_to_sim": batch.expand("dof_damping")[:, 6 * roots :],
                "set_joint_effort_target": batch.bind("ctrl"),
            }

    def write(self, name: str, values: Array, envs: Any) -> None:
        """Write the rows of the envs that a list, an index array or a mask selects."""
        self.writable[name][envs] = values
        if name == "set_masses":  # MuJoCo derives other constants from them.
            self._batch.set_const(envs)

    def read(self, name: str) -> Array:
        """A copy of the property, computed first if it is not part of the state."""
        array, stage = self.readable[name]
        if stage is not None:
            self._batch.forward(stage=stage)
        return array.copy()


class _StandIn:
    """Takes the place of a batch and of its arrays, and does nothing."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def _itself(self, *args: object, **kwargs: object) -> _StandIn:
        return self

    bind = expand = forward = set_const = copy = __getitem__ = __setitem__ = _itself


def _calls(component: str, request: AssetRequest) -> Iterator[Call]:
    is_collection, count = component == "rigid_object_collection", request.num_instances
    roots, part = (request.num_bodies, "body") if is_collection else (1, "root")
    model = _model(roots, request.num_joints if component == "articulation" else 0)
    asset = BatchAsset(_StandIn(model) if request.mock else Batch(model, count), roots, part)
    selections = {"numpy_list": list(range(count)), "numpy_array": np.arange(count), "numpy_mask": np.ones(count, bool)}
    for name, defaults in BatchAsset(Batch(model, 1, 1), roots, part).writable.items():
        values = np.repeat(defaults, count, axis=0)
        for mode, envs in selections.items():
            yield Call(component, name, mode, partial(partial, asset.write, name, values, envs))
    for name in asset.readable:
        yield Call(component, name, PROPERTY, partial(partial, asset.read, name))


def _model(roots: int, joints: int) -> Any:
    chain = "".join(f'<body pos="0.12 0 0"><joint name="j{n}" axis="0 1 0"/>{_BOX}' for n in range(joints))
    bodies = "".join(f'<body pos="0 {n} 1"><freejoint/>{_BOX}{chain}{"</body>" * joints}</body>' for n in range(roots))
    motors = "".join(f'<motor joint="j{n}"/>' for n in range(joints))
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><option><flag contact="disable"/></option>'
        f"<worldbody>{bodies}</worldbody><actuator>{motors}</actuator></mujoco>"
    )
