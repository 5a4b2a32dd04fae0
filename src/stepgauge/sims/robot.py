"""The seam for what a robot is. A simulator's "robot" extension is `open_robot(env) -> Robot`.

Robot metrics, the breakdown and the physical perturbations are written against it. Every tensor is on the
simulator's device, with N envs, J actuated joints and F feet, in SI units.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

FIXED_BASE = "the robot's base is fixed"
NO_COMMAND = "the task has no velocity command"
NO_GAINS = "no joint of the robot has a stiffness or a damping"
NO_CONTACT = "nothing in the task rests on the ground or is held"
_NO_PHYSICS_STEPS = "its simulator does not show the physics steps"


class Unavailable(Exception):
    """The task lacks what was asked for. The message says why, as a clause such as "it has no feet"."""


@dataclass(frozen=True)
class PhysicalParameter:
    """A part of the physics model that each env has its own (N, ...) values of. `read` gives a copy.

    Attributes:
        write_some: As `write`, for only the envs that an (N,) mask marks. It is worth giving where a write costs more
            than a copy. The other envs' values are always those that `read` gives.
    """

    read: Callable[[], Tensor]
    write: Callable[[Tensor], object]
    write_some: Callable[[Tensor, Tensor], object] | None = None

    @classmethod
    def within(cls, array: Callable[[], Tensor], *index: Any) -> PhysicalParameter:
        """`array()[:, *index]`, where `array` gives the simulator's own memory."""
        key = (slice(None), *index)
        return cls(lambda: array()[key].clone(), lambda values: array().__setitem__(key, values))


@dataclass(frozen=True)
class Terrain:
    """Where each env stands: its (N,) difficulty level, and its (N,) index into `type_names`."""

    levels: Tensor
    types: Tensor
    type_names: Sequence[str]


class Robot:
    """A robot of which nothing is known. An adapter overrides whatever its simulator can tell.

    Any method may raise `Unavailable`, and one that does not on its first call never does. Those under "Each step"
    are called after the reward is computed and before finished envs reset, and must not wait for the device.
    """

    def __init__(self, reason: str = "its simulator does not describe the robot") -> None:
        self._reason = reason

    # Each step.

    def reward_sums(self) -> Mapping[str, Tensor]:
        """(N,) for each reward term: its weighted sum over the episode so far."""
        raise Unavailable("the task does not keep its reward by term")

    def joint_torque(self) -> Tensor:
        """(N, J) as the actuators applied it."""
        raise Unavailable(self._reason)

    def joint_velocity(self) -> Tensor:
        """(N, J)."""
        raise Unavailable(self._reason)

    def joint_position(self) -> Tensor:
        """(N, J)."""
        raise Unavailable(self._reason)

    def base_velocity(self) -> Tensor:
        """(N, 3): forward, sideways and yaw, in the base's own frame."""
        raise Unavailable(self._reason)

    def ground_velocity(self) -> Tensor:
        """(N, 2): the base's horizontal velocity in the world."""
        raise Unavailable(self._reason)

    def velocity_command(self) -> Tensor:
        """(N, 3), like `base_velocity`."""
        raise Unavailable(NO_COMMAND)

    def feet(self) -> tuple[Tensor, Tensor]:
        """Each foot's (N, F, 2) horizontal velocity in the world, and (N, F) whether it is in contact."""
        raise Unavailable(self._reason)

    def physics_steps(self) -> tuple[Tensor, Tensor]:
        """(K, N, J) twice: the torque during each physics step of the last control step, and the speed after it.

        It is called only between `keep_physics_steps(True)` and `keep_physics_steps(False)`.
        """
        raise Unavailable(_NO_PHYSICS_STEPS)

    def keep_physics_steps(self, keep: bool) -> None:
        """Start or stop keeping what `physics_steps` gives, as a rollout begins or ends."""
        raise Unavailable(_NO_PHYSICS_STEPS)

    # As episodes start.

    def joint_names(self) -> Sequence[str]:
        """The J actuated joints, in the order of `joint_torque`."""
        raise Unavailable(self._reason)

    def foot_names(self) -> Sequence[str]:
        """The F feet, in the order of `feet`."""
        raise Unavailable(self._reason)

    def torque_unit(self) -> str:
        return "N m"

    def torque_limits(self) -> Tensor:
        """(N, J) or (1, J), and infinite where a joint has none."""
        raise Unavailable(self._reason)

    def joint_limits(self) -> Tensor:
        """The soft lower and upper limits, as (N, J, 2) or (1, J, 2). They are infinite where a joint has none."""
        raise Unavailable(self._reason)

    def mass(self) -> Tensor:
        """(N,) of the whole robot."""
        raise Unavailable(self._reason)

    def friction(self) -> Tensor:
        """(N,): the robot's coefficient of sliding friction, as the task has drawn it."""
        raise Unavailable(self._reason)

    def terrain(self) -> Terrain:
        raise Unavailable("the task has no terrain levels")

    # For `--command`.

    def command_ranges(self) -> Sequence[tuple[float, float]]:
        """The lowest and highest vx, vy and wz that the policy was trained on."""
        raise Unavailable("the task does not say what range its velocity command has")

    def hold_command(self, commands: Tensor | None) -> None:
        """Make these (N, 3) commands the task's own, or with None let it draw them again.

        It is called before a seeded reset. The commands hold from that reset's observations on, through every later
        episode, and `velocity_command` gives them.
        """
        self.velocity_command()
        raise Unavailable("its simulator cannot set the velocity command")

    # For perturbations.

    def pusher(self) -> Callable[[Tensor], object]:
        """A function that adds an (N, 2) horizontal velocity to the base, and leaves envs with zeros untouched."""
        raise Unavailable(self._reason)

    def contact_friction(self) -> Sequence[PhysicalParameter]:
        """The parameters that, all set to one number, make it the coefficient of the robot's contacts."""
        raise Unavailable(self._reason)

    def base_mass(self) -> PhysicalParameter:
        """(N,). Writing it leaves the centre of mass and the inertia, as a point mass at that centre would."""
        raise Unavailable(self._reason)

    def gains(self) -> Sequence[PhysicalParameter]:
        """The parameters that, all multiplied by one factor, multiply every stiffness and damping by it."""
        raise Unavailable(self._reason)


class PhysicsStepLog:
    """The last `count` physics steps of a robot whose simulator calls `add` after each."""

    def __init__(self, robot: Robot, count: int) -> None:
        self._robot = robot
        self._torques, self._speeds = deque["Tensor"](maxlen=count), deque["Tensor"](maxlen=count)

    def add(self) -> None:
        """`joint_torque` and `joint_velocity` must give copies."""
        self._torques.append(self._robot.joint_torque())
        self._speeds.append(self._robot.joint_velocity())

    def stacked(self) -> tuple[Tensor, Tensor]:
        """As `Robot.physics_steps`."""
        import torch

        return torch.stack(tuple(self._torques)), torch.stack(tuple(self._speeds))


def torque_unit(sliding: Sequence[bool]) -> str:
    """The unit of the joints' efforts, given which of them slide."""
    return "N" if all(sliding) else "N m or N" if any(sliding) else "N m"
