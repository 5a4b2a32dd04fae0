"""How fast the robot went under each command that was held."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepgauge.base.jsontext import JsonRecord
from stepgauge.results.breakdown import GroupJudge, command_rows
from stepgauge.results.commands import AXES, Command
from stepgauge.results.episodes import ACHIEVED, Episodes
from stepgauge.results.scores import episode_mean
from stepgauge.stats.intervals import Estimate

SETTLING_S = 2.0
"""The start of an episode that the achieved velocity leaves out. It is never more than half of the episode."""


@dataclass(frozen=True)
class CommandScore(JsonRecord):
    """The episodes of one command.

    Attributes:
        success_rate: None if the task defines no success.
        survival_rate: Of the episodes that ended with no failure.
        achieved: The mean vx, vy and wz, signed and in the base's own frame, once the robot has had time to settle.
    """

    command: Command
    episodes: int
    success_rate: Estimate | None
    survival_rate: Estimate | None
    mean_return: Estimate | None
    achieved: dict[str, Estimate | None]


def command_scores(episodes: Episodes, commands: Sequence[str]) -> list[CommandScore]:
    """The score of each of these commands that some episode met, in their order."""
    judge, met, measured = GroupJudge(episodes), command_rows(episodes), episodes.metrics
    scores = []
    for command in map(Command.parse, dict.fromkeys(commands)):
        if command not in met:
            continue
        group = judge.score(str(command), met[command])
        achieved: dict[str, Estimate | None] = dict.fromkeys(AXES)
        for axis in AXES:
            if ACHIEVED + axis in measured:
                achieved[axis] = episode_mean(episodes, measured[ACHIEVED + axis], met[command])
        scores.append(
            CommandScore(command, group.episodes, group.success_rate, group.survival_rate, group.mean_return, achieved)
        )
    return scores
