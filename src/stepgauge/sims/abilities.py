"""Optional abilities of an `Env` that evaluation uses. An env has one if it has the method, and needs none of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Stage:
    """Where a curriculum is to be frozen.

    Attributes:
        name: "trained", "start", or "steps" for a step count that the user chose.
        steps: The value of the env's step counter. None if the run does not tell it.
        logged: What training logged at that point under `Curriculum/`, by the rest of the tag.
    """

    name: str = "start"
    steps: int | None = 0
    logged: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class CurriculumTerm:
    """One part of a task that changes as training goes on, and where it has been frozen.

    Attributes:
        kind: "steps" if it follows the step counter, "performance" if it follows the policy's results in all envs,
            "levels" if each env has a level of its own, and "starts" if it chooses how episodes begin.
        state: Where it stands, in words.
        value: The same as plain data: a number, a list, or numbers by name.
        warning: Why this may not be the world that the policy was trained in.
        override: The override that puts it in the same place whichever run is evaluated.
    """

    name: str
    kind: str
    state: str
    value: object = None
    warning: str | None = None
    override: str | None = None


@runtime_checkable
class HasCurriculum(Protocol):
    def freeze_at(self, stage: Stage, overrides: Sequence[str]) -> list[CurriculumTerm]:
        """Move the curriculum to a stage and keep it there. It must not undo any of the user's `key=value` overrides.

        Evaluation calls this once, in place of `freeze_curriculum`.
        """


@runtime_checkable
class ShowsLastStep(Protocol):
    def before_reset(self, callback: Callable[[], object]) -> None:
        """Call `callback` in every step from now on, after the reward is computed and before finished envs reset."""


@runtime_checkable
class EndsOnRequest(Protocol):
    def time_out_next_step(self) -> None:
        """Make the next step the last of every episode, as if each had reached the task's time limit."""


@runtime_checkable
class ResetsLate(Protocol):
    resets_late: bool
    """True if an env that ends shows its last observation, and spends the next step on its reset. That step ignores
    the action, gives no reward, and belongs to no episode."""


@runtime_checkable
class ReportsSuccess(Protocol):
    """An env whose task says which episodes succeeded, apart from how they ended."""

    success_source: str | None
    """Where the task's own success comes from, in words. None if it has none."""
    signal_terms: Sequence[str]
    """Those of `terms` that describe an episode without ending it."""
    warnings: Sequence[str]
    """What has come to light that a reader of the scores must be told."""
