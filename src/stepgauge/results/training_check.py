"""Whether a checkpoint plays as it did in training, and the figures of its inputs from which that is partly judged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stepgauge.base.jsontext import JsonRecord

CheckStatus = Literal["agrees", "disagrees", "unchecked"]
FindingKind = Literal["episode_length", "return", "reward_term", "input"]


@dataclass(frozen=True)
class TrainingFinding(JsonRecord):
    """One figure that is grossly off what training left.

    Attributes:
        name: The reward term or the input. For the other kinds, the kind in words.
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


def weightiest(checks: Iterable[TrainingCheck]) -> TrainingCheck:
    """The first of these checks that disagrees, or else the first that agrees, or else the first."""
    order = ("disagrees", "agrees", "unchecked")
    return min(checks, key=lambda check: order.index(check.status))
