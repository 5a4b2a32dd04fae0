"""The seam for describing a task to a controller.

A simulator's "handover" extension is `open_handover(env) -> Handover`. Its "nominal" extension, `make_nominal(task)`,
runs before the env is built, and switches off whatever draws gains, default poses or encoder offsets at random. Its
"joints" extension gives a `Handover` that leaves the env as it is, and of which only the joints' names are read.

An adapter says what it takes each term to be. `export` then rebuilds every term on a recorded trace, and marks as
undescribed whatever comes out differently. It tries to work out the undescribed terms from `state` and `all_targets`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.deploy.manifest import ActionTerm, ModelEntry, Motion, ObservationTerm, RobotJoints
from stepgauge.deploy.manifest import Drive as Drive
from stepgauge.deploy.manifest import DrivenJoint as DrivenJoint
from stepgauge.deploy.pipeline import Floats
from stepgauge.protocols import Array, Env


class Handover:
    """A task of which nothing is known. An adapter overrides whatever its simulator can tell, for N envs.

    Attributes:
        is_ground_level: Whether the height of `base_pos` is the height above the ground everywhere.
    """

    physics_dt: float | None = None
    is_ground_level = True

    def __init__(self, env: Env) -> None:
        """The env is to give observations free of noise and delay from here on."""
        self.env = env

    def robot(self) -> RobotJoints:
        """It is called after the trace has been recorded."""
        return RobotJoints()

    def observations(self, group: str) -> list[ObservationTerm]:
        """A group's terms in order, or none if it is not made of terms."""
        return []

    def actions(self) -> list[Drive]:
        return [(ActionTerm("actions", self.env.action_space.size), [])]

    def commands(self) -> dict[str, dict[str, list[float]]]:
        """For each command's column, the ranges that it is drawn from."""
        return {}

    def state(self) -> Mapping[str, Array]:
        """(N, width) for each raw quantity that the latest observations were built from, by its column's name."""
        return {}

    def targets(self, term: ActionTerm) -> Array:
        """(N, size): what the last step asked of a described term's joints."""
        raise NotImplementedError

    def all_targets(self) -> Mapping[str, Array]:
        """(N, all joints) for "position", "velocity" and "effort": what the last step asked of the robot."""
        return {}

    def vary_commands(self, velocity: Floats) -> None:
        """Make the next step's observations show this (N, 3) velocity command, and new draws of any other."""

    def may_be_constant(self, term: ObservationTerm) -> bool:
        """Whether a column of this term that never changes is a constant, and not something that was left at rest."""
        return False

    def motion(self) -> tuple[Motion, Path] | None:
        """The motion that the policy tracks, and the file that it was read from."""
        return None

    def converted_model(self, env: int) -> str | None:
        """The MJCF of `write_model` with all that the task drew for one env, so that its trace can check it.

        None if the model is the simulator's own, and no conversion can have gone wrong.
        """
        return None

    def write_model(self, folder: Path) -> ModelEntry | None:
        """Save the scene's MuJoCo model in a new folder, and return its `file` there and its robot's name `prefix`.

        Raises:
            Unavailable: There is such a model, but it cannot be saved.
        """
        return None


def on_host(array: Array) -> Floats:
    """A copy of any simulator's array."""
    array = getattr(array, "torch", array)
    return np.array(array.detach().cpu().numpy() if hasattr(array, "detach") else array, dtype=float)


def nominal(what: str, values: Array, shape: Sequence[int]) -> Any:
    """A number or each env's array as one env's lists of this `shape`, which all the envs must agree on."""
    array = on_host(values)
    rows = np.broadcast_to(array, (len(array) if array.ndim > len(shape) else 1, *shape))
    if not np.allclose(rows, rows[0], rtol=1e-6, atol=0, equal_nan=True):
        raise InputError(
            f"The task gives each env its own {what}, so there is no single value to export.",
            "Switch that randomisation off with an override, such as env.events.NAME=null.",
        )
    return rows[0].tolist()


def finite(values: Iterable[float]) -> list[float | None]:
    """With None for a bound that is none, or a gain that is not known."""
    return [float(value) if np.isfinite(value) else None for value in values]
