"""The worker's side of `rank`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.evaluation.exam import Exam
from stepgauge.evaluation.reproduce import eval_command
from stepgauge.protocols import JobContext
from stepgauge.ranking.criteria import Criteria, Wishes
from stepgauge.ranking.race import FIRST_STAGE_ENVS, RACE_SHARE, Course, race
from stepgauge.ranking.standings import Entry, Standings, compare_whole_batches
from stepgauge.ranking.verdict import Hearing, confirmation_seed, decide
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import Evaluation, Subject
from stepgauge.runs.folder import run_of

if TYPE_CHECKING:
    from stepgauge.evaluation.arena import Arena
    from stepgauge.evaluation.testbed import Contestant

CONFIRMATION_ROLLOUTS = 2
_FEWEST_FOR_A_RACE = 10


@dataclass(frozen=True)
class Venue:
    """Where a ranking keeps its rollouts (see `Arena`), and which files the user `named` one by one."""

    folder: str
    shelf_root: str | None = None
    fresh: bool = False
    named: Sequence[str] = ()


def rank_in_one_launch(
    context: JobContext,
    checkpoints: list[str],
    baseline: str | None,
    exam: dict[str, Any],
    wishes: dict[str, Any],
    venue: dict[str, Any],
) -> dict[str, Any]:
    """Search, confirm and decide. Returns the ranking as JSON, with its provenance."""
    wanted = Wishes(**wishes)
    arena, loaded, skipped = _open(context, checkpoints, [baseline] if baseline else [], exam, venue)
    bed = arena.testbed
    field = [loaded[path] for path in checkpoints if path in loaded]
    if not field:
        raise nothing_to_rank(skipped)
    incumbent = loaded[baseline].subject if baseline else None
    # A task shows its episode metrics only as episodes end, so the names are checked again once some have.
    criteria = wanted.criteria(bed.terms, offered=None)
    method, budget = _plan(wanted, field, bed.contract.num_envs)
    standings = _race(arena, field, wanted, criteria, budget) if method == "race" else _sweep(arena, field, wanted)

    seed = confirmation_seed(bed.contract, [one.subject for one in field], incumbent, wanted)

    def confirm(subjects: Sequence[Subject]) -> list[Entry]:
        return [_entry(arena.confirm(loaded[subject.checkpoint], seed)) for subject in subjects]

    scenario = bed.exam.scenario
    ranking = decide(
        standings, Hearing(method, criteria, {scenario: bed.contract}, bed.setup.steps_needed, incumbent, confirm)
    )
    shown = loaded[ranking.pick or ranking.candidates[0].checkpoint]
    ranking = replace(
        ranking,
        reproduce=eval_command(ranking.pick, [bed.exam], bed.contract, seed) if ranking.pick else [],
        restored=bed.setup.restored,
        differences=bed.differences(shown),
        skipped=skipped,
        rollouts=arena.rollouts,
        env_steps=bed.env_steps,
        warnings=list(dict.fromkeys([*ranking.warnings, *bed.warnings, *(n for one in field for n in one.notes)])),
    )
    return {**ranking.to_json(), "provenance": bed.provenance}


def play_whole_batches(
    context: JobContext,
    checkpoints: list[str],
    peers: list[str],
    exam: dict[str, Any],
    venue: dict[str, Any],
    confirmation: int | None = None,
) -> dict[str, Any]:
    """One part of a ranking that takes several launches: a whole batch for each of some checkpoints.

    Args:
        context: The job's context.
        checkpoints: Those to play.
        peers: One checkpoint of every run in the ranking, so that all the launches set the task up alike.
        exam: An `Exam`.
        venue: A `Venue`.
        confirmation: The episode seed, if this is the confirmation.
    """
    arena, loaded, skipped = _open(context, checkpoints, [], exam, venue, peers)
    evaluations = [
        arena.evaluate(one, _label(one, index, len(loaded)))
        if confirmation is None
        else arena.confirm(one, confirmation)
        for index, one in enumerate(loaded.values())
    ]
    return {
        "results": [evaluation.path for evaluation in evaluations],
        "skipped": skipped,
        "rollouts": arena.rollouts,
        "env_steps": arena.testbed.env_steps,
    }


def nothing_to_rank(skipped: Sequence[dict[str, str]]) -> InputError:
    """The error for when every checkpoint was skipped."""
    reasons = "".join(f"\n  {one['reason']}" for one in skipped[:3])
    return InputError(f"None of the checkpoints can be played on the task:{reasons}", details={"skipped": skipped})


def _open(
    context: JobContext,
    checkpoints: Sequence[str],
    required: Sequence[str],
    exam: dict[str, Any],
    venue: dict[str, Any],
    peers: Sequence[str] = (),
) -> tuple[Arena, dict[str, Contestant], list[dict[str, str]]]:
    plugins.require("torch", "rl", "Running a policy")
    from stepgauge.evaluation.arena import Arena
    from stepgauge.evaluation.testbed import Testbed

    runs = dict.fromkeys(run_of(path) for path in (*peers, *checkpoints, *required))
    testbed = Testbed(context, Exam(**exam), list(runs))
    place = Venue(**venue)
    loaded = {path: testbed.load(Path(path), path in place.named) for path in required}
    skipped = []
    for path in checkpoints:
        try:
            loaded[path] = loaded.get(path) or testbed.load(Path(path), path in place.named)
        except InputError as error:
            skipped.append({"checkpoint": path, "reason": str(error)})
    shelf_root = Path(place.shelf_root) if place.shelf_root else None
    return Arena(testbed, Path(place.folder), shelf_root, place.fresh), loaded, skipped


def _plan(wishes: Wishes, field: Sequence[Contestant], num_envs: int) -> tuple[str, int]:
    """The method, and the rollouts that a race may spend before the confirmation."""
    from stepgauge.agents.stacked import can_share

    whole = len(field) + CONFIRMATION_ROLLOUTS
    budget = (wishes.budget or max(math.ceil(len(field) / 2), CONFIRMATION_ROLLOUTS + 1)) - CONFIRMATION_ROLLOUTS
    method = wishes.method
    if method == "auto" and wishes.budget is not None:
        method = "full" if wishes.budget >= whole else "race"
    elif method == "auto":
        has_room = math.floor(RACE_SHARE * budget) * num_envs >= FIRST_STAGE_ENVS * len(field)
        pays = len(field) >= _FEWEST_FOR_A_RACE and has_room and can_share([one.policy for one in field])
        method = "race" if pays else "full"
    require_budget(wishes.budget, whole if method == "full" else CONFIRMATION_ROLLOUTS + 1, method)
    return method, budget


def require_budget(budget: int | None, needed: int, method: str, can_race: bool = True) -> None:
    """Refuse a budget that a method cannot keep to."""
    if budget is not None and budget < needed:
        raise InputError(
            f"--budget is {budget}, and --method {method} needs {needed} rollouts here, confirmation included.",
            "Raise --budget" + (", or use --method race." if method == "full" and can_race else "."),
        )


def _sweep(arena: Arena, field: Sequence[Contestant], wishes: Wishes) -> Standings:
    entries = []
    for index, contestant in enumerate(field):
        entries.append(_entry(arena.evaluate(contestant, _label(contestant, index, len(field)))))
        criteria = wishes.criteria_for(entries[-1].episodes)
    return compare_whole_batches(entries, criteria)


def _race(arena: Arena, field: Sequence[Contestant], wishes: Wishes, criteria: Criteria, budget: int) -> Standings:
    contract = arena.testbed.contract
    rules = [criteria.metric.name, wishes.minimize, list(wishes.gates), budget, wishes.margin]
    rollouts = arena.open_race(field, rules)

    def play(owner: Any) -> Episodes:
        episodes = rollouts(owner)
        wishes.criteria_for(episodes)
        return episodes

    course = Course(contract.num_envs, contract.episodes_per_env, budget, wishes.margin)
    standings = race([one.subject for one in field], play, criteria, course, rollouts.rng, rollouts.inherited())
    scenario = arena.testbed.exam.scenario
    return replace(standings, entries=[Entry(entry.subject, {scenario: entry.episodes}) for entry in standings.entries])


def _entry(evaluation: Evaluation) -> Entry:
    return Entry(evaluation.subject, {evaluation.setup.scenario: evaluation.episodes}, [str(evaluation.path)])


def _label(contestant: Contestant, index: int, total: int) -> str:
    return f"Evaluating {Path(contestant.subject.checkpoint).name} ({index + 1} of {total})"
