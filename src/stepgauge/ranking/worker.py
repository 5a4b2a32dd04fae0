"""The worker's side of `rank`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.reproduce import eval_command
from stepgauge.protocols import JobContext
from stepgauge.ranking.config import Criteria, RankConfig
from stepgauge.ranking.decision import DecisionInputs, decide, held_out_seed
from stepgauge.ranking.race import FIRST_STAGE_ENVS, RACE_FRACTION, RaceConfig, race
from stepgauge.ranking.standings import CandidateEpisodes, Standings, compare_whole_batches
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo, Evaluation

if TYPE_CHECKING:
    from stepgauge.evaluation.cache import RolloutCache
    from stepgauge.evaluation.evaluator import LoadedCheckpoint

HELD_OUT_ROLLOUTS = 2
_FEWEST_FOR_A_RACE = 10


@dataclass(frozen=True)
class CachePaths:
    """Where a ranking keeps its rollouts (see `RolloutCache`), and which files the user `named` one by one."""

    folder: str
    evaluations_root: str | None = None
    fresh: bool = False
    named: Sequence[str] = ()


def rank_in_one_launch(
    context: JobContext,
    checkpoints: list[str],
    baseline: str | None,
    eval_config: dict[str, Any],
    rank_config: dict[str, Any],
    cache_paths: dict[str, Any],
) -> dict[str, Any]:
    """Search, confirm and decide. Returns the ranking as JSON, with its provenance."""
    wanted = RankConfig(**rank_config)
    cache, loaded, skipped = _open(context, checkpoints, [baseline] if baseline else [], eval_config, cache_paths)
    evaluator = cache.evaluator
    field = [loaded[path] for path in checkpoints if path in loaded]
    if not field:
        raise nothing_to_rank(skipped)
    baseline_info = loaded[baseline].subject if baseline else None
    # A task shows its episode metrics only as episodes end, so the names are checked again once some have.
    criteria = wanted.criteria(evaluator.terms, offered=None)
    method, budget = _plan(wanted, field, evaluator.contract.num_envs)
    standings = _race(cache, field, wanted, criteria, budget) if method == "race" else _sweep(cache, field, wanted)

    seed = held_out_seed(evaluator.contract, [one.subject for one in field], baseline_info, wanted)

    def confirm(subjects: Sequence[CheckpointInfo]) -> list[CandidateEpisodes]:
        return [_entry(cache.confirm(loaded[subject.checkpoint], seed)) for subject in subjects]

    scenario = evaluator.config.scenario
    ranking = decide(
        standings,
        DecisionInputs(
            method, criteria, {scenario: evaluator.contract}, evaluator.setup.steps_needed, baseline_info, confirm
        ),
    )
    shown = loaded[ranking.pick or ranking.candidates[0].checkpoint]
    ranking = replace(
        ranking,
        reproduce=eval_command(ranking.pick, [evaluator.config], evaluator.contract, seed, evaluator.setup)
        if ranking.pick
        else [],
        restored=evaluator.setup.restored,
        differences=evaluator.differences(shown),
        skipped=skipped,
        rollouts=cache.rollouts,
        env_steps=evaluator.env_steps,
        warnings=list(
            dict.fromkeys([*ranking.warnings, *evaluator.warnings, *(n for one in field for n in one.notes)])
        ),
    )
    return {**ranking.to_json(), "provenance": evaluator.provenance}


def play_whole_batches(
    context: JobContext,
    checkpoints: list[str],
    peers: list[str],
    eval_config: dict[str, Any],
    cache_paths: dict[str, Any],
    confirmation: int | None = None,
) -> dict[str, Any]:
    """One part of a ranking that takes several launches: a whole batch for each of some checkpoints.

    Args:
        context: The job's context.
        checkpoints: Those to play.
        peers: One checkpoint of every run in the ranking, so that all the launches set the task up alike.
        exam: An `EvalConfig`.
        venue: A `CachePaths`.
        confirmation: The episode seed, if this is the confirmation.
    """
    cache, loaded, skipped = _open(context, checkpoints, [], eval_config, cache_paths, peers)
    evaluations = [
        cache.evaluate(one, _label(one, index, len(loaded)))
        if confirmation is None
        else cache.confirm(one, confirmation)
        for index, one in enumerate(loaded.values())
    ]
    return {
        "results": [evaluation.path for evaluation in evaluations],
        "skipped": skipped,
        "rollouts": cache.rollouts,
        "env_steps": cache.evaluator.env_steps,
    }


def nothing_to_rank(skipped: Sequence[dict[str, str]]) -> InputError:
    """The error for when every checkpoint was skipped."""
    reasons = "".join(f"\n  {one['reason']}" for one in skipped[:3])
    return InputError(f"None of the checkpoints can be played on the task:{reasons}", details={"skipped": skipped})


def _open(
    context: JobContext,
    checkpoints: Sequence[str],
    required: Sequence[str],
    eval_config: dict[str, Any],
    cache_paths: dict[str, Any],
    peers: Sequence[str] = (),
) -> tuple[RolloutCache, dict[str, LoadedCheckpoint], list[dict[str, str]]]:
    plugins.require("torch", "rl", "Running a policy")
    from stepgauge.evaluation.cache import RolloutCache
    from stepgauge.evaluation.evaluator import Evaluator

    place = CachePaths(**cache_paths)
    files = [Path(path) for path in (*peers, *checkpoints, *required)]
    evaluator = Evaluator(context, EvalConfig(**eval_config), files, place.named)
    loaded = {path: evaluator.load(Path(path), path in place.named) for path in required}
    skipped = []
    for path in checkpoints:
        try:
            loaded[path] = loaded.get(path) or evaluator.load(Path(path), path in place.named)
        except InputError as error:
            skipped.append({"checkpoint": path, "reason": str(error)})
    evaluations_root = Path(place.evaluations_root) if place.evaluations_root else None
    return RolloutCache(evaluator, Path(place.folder), evaluations_root, place.fresh), loaded, skipped


def _plan(rank_config: RankConfig, field: Sequence[LoadedCheckpoint], num_envs: int) -> tuple[str, int]:
    """The method, and the rollouts that a race may spend before the confirmation."""
    from stepgauge.agents.stacked import can_share

    whole = len(field) + HELD_OUT_ROLLOUTS
    budget = (rank_config.budget or max(math.ceil(len(field) / 2), HELD_OUT_ROLLOUTS + 1)) - HELD_OUT_ROLLOUTS
    method = rank_config.method
    if method == "auto" and rank_config.budget is not None:
        method = "full" if rank_config.budget >= whole else "race"
    elif method == "auto":
        has_room = math.floor(RACE_FRACTION * budget) * num_envs >= FIRST_STAGE_ENVS * len(field)
        pays = len(field) >= _FEWEST_FOR_A_RACE and has_room and can_share([one.policy for one in field])
        method = "race" if pays else "full"
    require_budget(rank_config.budget, whole if method == "full" else HELD_OUT_ROLLOUTS + 1, method)
    return method, budget


def require_budget(budget: int | None, needed: int, method: str, can_race: bool = True) -> None:
    """Refuse a budget that a method cannot keep to."""
    if budget is not None and budget < needed:
        raise InputError(
            f"--budget is {budget}, and --method {method} needs {needed} rollouts here, confirmation included.",
            "Raise --budget" + (", or use --method race." if method == "full" and can_race else "."),
        )


def _sweep(cache: RolloutCache, field: Sequence[LoadedCheckpoint], rank_config: RankConfig) -> Standings:
    entries = []
    for index, loaded_checkpoint in enumerate(field):
        entries.append(_entry(cache.evaluate(loaded_checkpoint, _label(loaded_checkpoint, index, len(field)))))
        criteria = rank_config.criteria_for(entries[-1].episodes)
    return compare_whole_batches(entries, criteria)


def _race(
    cache: RolloutCache, field: Sequence[LoadedCheckpoint], rank_config: RankConfig, criteria: Criteria, budget: int
) -> Standings:
    contract = cache.evaluator.contract
    rules = [criteria.metric.name, rank_config.minimize, list(rank_config.gates), budget, rank_config.margin]
    rollouts = cache.open_race(field, rules)

    def play(owner: Any) -> Episodes:
        episodes = rollouts(owner)
        rank_config.criteria_for(episodes)
        return episodes

    race_config = RaceConfig(contract.num_envs, contract.episodes_per_env, budget, rank_config.margin)
    standings = race([one.subject for one in field], play, criteria, race_config, rollouts.rng, rollouts.inherited())
    scenario = cache.evaluator.config.scenario
    return replace(
        standings, entries=[CandidateEpisodes(entry.subject, {scenario: entry.episodes}) for entry in standings.entries]
    )


def _entry(evaluation: Evaluation) -> CandidateEpisodes:
    return CandidateEpisodes(
        evaluation.subject, {evaluation.setup.scenario: evaluation.episodes}, [str(evaluation.path)]
    )


def _label(loaded_checkpoint: LoadedCheckpoint, index: int, total: int) -> str:
    return f"Evaluating {Path(loaded_checkpoint.subject.checkpoint).name} ({index + 1} of {total})"
