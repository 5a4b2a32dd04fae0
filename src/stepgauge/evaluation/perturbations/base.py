"""The seam for perturbations."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from stepgauge.protocols import Step


class Perturbation:
    """A change to what a policy sees, what it does or the world that it acts in, at its own level in each env.

    One lives for a single rollout. It works on the simulator's device and never waits for it. This base class
    changes nothing, so a subclass overrides only the moments at which it acts.
    """

    def start(self) -> None:
        """The env has just been reset."""

    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        """What the policy is shown in place of these observation groups, which must be left as they are."""
        return observations

    def act(self, actions: Tensor) -> Tensor:
        """What the env is given in place of the policy's (N, size) actions. This is the last call before a step."""
        return actions

    def stepped(self, step: Step, done: Tensor) -> None:
        """The env has stepped, and the rollout is about to wait for the device. (N,) `done` marks what has ended."""

    def reset(self, done: Tensor) -> None:
        """The envs that (N,) `done` marks have started a new episode. It is called only when there are some."""

    def stop(self) -> None:
        """Undo whatever was done to the env."""
