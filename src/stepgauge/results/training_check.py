"""Whether a checkpoint plays as it did in training, and the figures of its inputs from which that is partly judged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stepgauge.base.jsontext import JsonRecord

CheckStatus = Literal["agrees", "disagrees", "unchecked"]
FindingKind = Literal["episode_length", "outcome", "return", "reward_term", "input"]


@dataclass(frozen=True)
class TrainingFinding(JsonRecord):
    """One figure that is grossly off what training left.

    Attributes:
        name: The outcome, the reward term or the input. For the other kinds, the kind in words.
        trained, played: The figure in training and in the evaluation, in the unit that `message` gives.
        message: The finding in a sentence.
    """

    kind: FindingKind
    name: str
    trained: float
    played: float
    message: str


@dataclass(frozen=True)
class TrainingCheck(JsonRecord):
    """What was played, held against the run's curves and its normaliser.

    Attributes:
        status: "agrees" only if something that could have disagreed was compared.
        findings: What is grossly off, the most telling first. There are some only if it "disagrees".
        compared: What was compared, in words, such as "episode length".
        reason: Why it is "unchecked".
    """

    status: CheckStatus = "unchecked"
    findings: list[TrainingFinding] = field(default_factory=list)
    compared: list[str] = field(default_factory=list)
    reason: str = ""

    @property
    def explanation(self) -> str:
        """The findings in sentences."""
        return " ".join(finding.message for finding in self.findings)


def weightiest(checks: Iterable[TrainingCheck]) -> TrainingCheck:
    """The first of these checks that disagrees, or else the first that agrees, or else the first."""
    order = ("disagrees", "agrees", "unchecked")
    return min(checks, key=lambda check: order.index(check.status))


@dataclass(frozen=True)
class InputFigures(JsonRecord):
    """A policy's inputs as they were played, beside its normaliser's statistics. Each list has an entry an input.

    The lists are empty if the run left no such statistics.

    Attributes:
        iteration: For an export or a bundle, that of the checkpoint which it was made from, if that is known.
        normaliser: The name of the file that the statistics of training are from.
        envs: How many envs played. Only the first episode of each counts.
        distance: An input's root mean square departure from `trained_mean` over an episode, in units of
            `trained_spread`. It is the most that over half of the envs reached, and about 1 for one as in training.
    """

    iteration: int | None = None
    normaliser: str = ""
    envs: int = 0
    names: list[str] = field(default_factory=list)
    trained_mean: list[float] = field(default_factory=list)
    trained_spread: list[float] = field(default_factory=list)
    played_mean: list[float] = field(default_factory=list)
    played_spread: list[float] = field(default_factory=list)
    distance: list[float] = field(default_factory=list)
