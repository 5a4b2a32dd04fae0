"""Choosing an episode of a saved evaluation, and setting up the very same test to see it again."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath, file_sha256
from stepgauge.evaluation.play.record import Ending
from stepgauge.evaluation.trust import require_confirmed
from stepgauge.results import robustness
from stepgauge.results.breakdown import condition_rows
from stepgauge.results.conditions import parse_conditions
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import Evaluation, load_evaluation
from stepgauge.results.scores import failure_names
from stepgauge.results.spec import EvalFlags, EvalSpec
from stepgauge.results.store import load_result

_FREE = ("device", "imports", "activation", "custom_metrics", "overrides")
"""What a replay may be given, although it differs from the evaluation's. The weights are checked by their hash."""


def row_of(episodes: Episodes, env: int, episode: int) -> int:
    """The row of one env's nth episode."""
    rows = np.flatnonzero((episodes["env"] == env) & (episodes["episode"] == episode))
    if not rows.size:
        raise InputError(
            f"The evaluation has no episode {episode} of env {env}.",
            f"Its envs go from 0 to {episodes['env'].max()}, and their episodes from 0 to {episodes['episode'].max()}.",
        )
    return int(rows[0])


def find_episode(saved: StrPath, choice: str, checkpoint: Path | None) -> tuple[Evaluation, Ending]:
    """The episode that a user means, and its rollout, in a saved evaluation or robustness sweep.

    In a sweep of several checkpoints it is one of `checkpoint`'s, or else of the first.
    """
    if Path(saved).is_dir() or load_result(saved, with_samples=False).kind != robustness.KIND:
        evaluation = load_evaluation(saved)
        return evaluation, choose_episode(evaluation.episodes, choice)
    swept = robustness.load_robustness(saved).checkpoints
    digest = file_sha256(checkpoint) if checkpoint else None
    own = next((one for one in swept if one.subject.file_hash == digest), swept[0])
    rollouts = [load_evaluation(Path(saved).parent / path) for path in own.rollouts]
    name, _, scenario = choice.partition("=")
    if name != robustness.SCENARIO:
        scenario = ""
    elif scenario not in (names := {one.spec.scenario for one in rollouts}):
        raise InputError(f"The sweep has no scenario {scenario!r}.", did_you_mean(scenario, names - {""}))
    rollouts = [one for one in rollouts if one.spec.scenario == scenario]
    row = _chosen_row(Episodes.join([one.episodes for one in rollouts]), "worst" if scenario else choice)
    number, row = divmod(row, len(rollouts[0].episodes))
    return rollouts[number], Ending.of(rollouts[number].episodes, row)


def choose_episode(episodes: Episodes, choice: str) -> Ending:
    """The episode that a user means by `worst`, `best`, an outcome, a condition, `ENV` or `ENV:EPISODE`.

    Failures are worse than successes, and then a lower return is worse. An outcome's name, or a condition such as
    `push=2`, gives its worst case.
    """
    return Ending.of(episodes, _chosen_row(episodes, choice))


def _chosen_row(episodes: Episodes, choice: str) -> int:
    if place := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", choice):
        return row_of(episodes, int(place[1]), int(place[2] or 0))
    if "=" in choice:
        dealt = condition_rows(episodes)
        if (condition := parse_conditions(choice)[0]) not in dealt:
            raise InputError(f"No episode met {condition}.", f"They met: {', '.join(map(str, dealt))}.")
        rows = np.lexsort((episodes["return"], episodes.survived))
        return int(rows[dealt[condition][rows] & ~episodes.unstarted[rows]][0])
    rows = np.lexsort((episodes["return"], episodes.succeeded))
    rows = rows[~episodes.unstarted[rows]]
    if choice in ("worst", "best"):
        ended = rows[~episodes.unfinished[rows]]
        rows = ended if ended.size else rows
        return int(rows[0 if choice == "worst" else -1])
    if not (matching := rows[((episodes.outcome == choice) | (failure_names(episodes) == choice))[rows]]).size:
        choices = ["worst", "best", *dict.fromkeys(episodes.outcome[rows])]
        listing = f"Give --episode one of {', '.join(choices)}, or an env's number."
        raise InputError(f"No episode ended as {choice!r}.", f"{did_you_mean(choice, choices)} {listing}".strip())
    return int(matching[0])


def has_kept_poses(evaluation: Evaluation, ending: Ending) -> bool:
    """Whether an episode can be shown as it was recorded."""
    row = row_of(evaluation.episodes, ending.env, ending.episode)
    kept = evaluation.kept.by_row.get(row) if evaluation.kept else None
    return kept is not None and kept.poses.size > 0


def replay_spec(evaluation: Evaluation, typed: EvalFlags) -> EvalSpec:
    """The spec that an evaluation was made under, given the flags that were typed for its replay."""
    stored, contract = evaluation.spec, evaluation.contract
    asked = replace(stored, **typed)
    names = [name for name in stored.differences(asked) if name not in _FREE]
    changes = [f"{name}={getattr(asked, name)}" for name in names]
    if changes := changes + [word for word in EvalSpec(**typed).overrides if word not in stored.overrides]:
        raise InputError(
            f"A replay keeps the evaluation's settings, so it cannot take {', '.join(changes)}.",
            "Leave that out, or play the checkpoint afresh without --replay.",
        )
    require_confirmed(stored, EvalSpec(**typed), f"Replaying {evaluation.path}")
    return replace(
        asked,
        benchmark_steps=contract.benchmark_steps,
        device=typed.get("device") or contract.device,
        overrides=stored.overrides,
        custom_metrics=typed.get("custom_metrics", ()),
    )
