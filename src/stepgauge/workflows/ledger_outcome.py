"""What the saved rankings and evaluations say about an experiment, in words that fit a cell of the ledger."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepgauge.analyze.checkpoints.saved_evaluations import still_valid
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, absolute_path
from stepgauge.ranking.saved import later_evidence
from stepgauge.report.estimates import estimate_text, scenarios_text
from stepgauge.report.recommendation import answer, headline, short_names, standing
from stepgauge.results.evaluation import Evaluation, find_evaluations
from stepgauge.results.ranking import KIND as RANKING
from stepgauge.results.ranking import Candidate, Ranking, find_rankings
from stepgauge.results.store import load_result
from stepgauge.runs.folder import Run, find_runs, run_of
from stepgauge.runs.ledger.ledger import Ledger
from stepgauge.runs.ledger.lookup import closeness, local_path
from stepgauge.runs.origin import evaluated_run, is_overwritten, ranked_runs


@dataclass
class Outcome:
    """`text` is empty when nothing has evaluated the runs, and `advice` then says how to."""

    runs: list[Run]
    text: str = ""
    files: list[StrPath] = field(default_factory=list)
    advice: str = ""
    warnings: list[str] = field(default_factory=list)


def from_root(path: StrPath, ledger: Ledger) -> str:
    """A path inside the project as relative to it, so that it holds in every clone. Any other text stays as it is."""
    full = absolute_path(path)
    if not os.path.exists(full):
        return os.fspath(path)
    return full.relative_to(ledger.root).as_posix() if full.is_relative_to(ledger.root) else str(full)


def runs_of(values: Mapping[str, str], ledger: Ledger) -> list[Run]:
    """The runs that a row is about: those under its path, or else those under `logs/` that have its name."""
    path = local_path(values, ledger)
    if path and path.is_file():
        return [run_of(path)]
    runs = find_runs(path or ledger.root / "logs")
    matches = {run: closeness(values, ledger, run.path) for run in runs}
    best = max(matches.values(), default=0)
    if best == 0 and path and not values["run_name"]:
        return runs  # A sweep.
    return [run for run in runs if matches[run] == best > 0]


def find_outcome(values: Mapping[str, str], ledger: Ledger, elsewhere: Sequence[StrPath] = ()) -> Outcome:
    """The latest ranking of a row's runs alone and the latest against others, or else their latest evaluation."""
    outcome = Outcome(runs_of(values, ledger))
    places = [*(run.path for run in outcome.runs), ledger.root / "outputs" / "ranking", Path("outputs", "ranking")]
    rankings, evaluations = _read([*(place for place in places if place.is_dir()), *map(Path, elsewhere)])

    def ours(home: Run) -> bool:
        return home in outcome.runs if outcome.runs else closeness(values, ledger, home.path) > 0

    latest: dict[bool, tuple[Ranking, list[Candidate]]] = {}
    for ranking in rankings:
        homes = ranked_runs(ranking, outcome.runs)
        if not (own := [one for one in ranking.candidates if one.estimate and ours(homes[one.checkpoint])]):
            continue
        quoted = next((one for one in own if one.checkpoint == ranking.pick), own[0])
        if is_overwritten(quoted, homes[quoted.checkpoint]):
            outcome.warnings.append(f"{ranking.path} is not quoted: {quoted.checkpoint} has changed since.")
        else:
            against = later_evidence(ranking, {run.path for run in homes.values()})
            ranking = replace(ranking, warnings=[*against, *ranking.warnings])
            latest[not all(map(ours, set(homes.values())))] = ranking, own
    scored = [one for one in evaluations if one.scores.mean_return and ours(evaluated_run(one, outcome.runs))]
    scored = still_valid(scored)[0]
    if latest:
        _describe_rankings(outcome, [latest[against_others] for against_others in sorted(latest)])
    elif scored:
        outcome.text = _evaluation_text(scored[-1])
        outcome.files = [scored[-1].subject.checkpoint, *filter(None, [scored[-1].path])]
    elif outcome.runs:
        folders = shlex.join(os.path.relpath(run.path) for run in outcome.runs)
        outcome.advice = f"Run `stepgauge rank {folders}` first; if its result is saved elsewhere, give --evidence."
    else:
        outcome.advice = "Its run was not found here: give --path RUN, after `stepgauge rank RUN`."
    return outcome


def _read(places: list[Path]) -> tuple[list[Ranking], list[Evaluation]]:
    rankings: list[Ranking] = []
    evaluations: list[Evaluation] = []
    for place in dict.fromkeys(Path(os.path.abspath(place)) for place in places):
        if not place.exists():
            raise InputError(f"There is no {place}.", "Give --evidence a saved ranking or evaluation, or its folder.")
        if place.is_dir():
            rankings += find_rankings(place)
            evaluations += find_evaluations(place)[0]
        elif (result := load_result(place)).kind == RANKING:
            rankings.append(Ranking.from_result(result))
        else:
            evaluations.append(Evaluation.from_result(result))
    return sorted(rankings, key=lambda one: one.created_at), sorted(evaluations, key=lambda one: one.created_at)


def _describe_rankings(outcome: Outcome, rankings: list[tuple[Ranking, list[Candidate]]]) -> None:
    sentences = []
    for ranking, own in rankings:
        sentences.append(" ".join([_ranking_text(ranking, own), *_conditions(ranking)]))
        picked = [one.checkpoint for one in own if one.checkpoint == ranking.pick]
        outcome.files += [*picked, *filter(None, [ranking.path, ranking.plot])]
    outcome.text = "\n".join(sentences)
    ranked = {Path(one.checkpoint).name for _, own in rankings for one in own}
    ranked |= {Path(one["checkpoint"]).name for ranking, _ in rankings for one in ranking.skipped}
    for run in outcome.runs:
        if run.checkpoints and run.checkpoints[-1].name not in ranked:
            outcome.warnings.append(f"{run.checkpoints[-1]} was not part of the ranking that the ledger now quotes.")


def _ranking_text(ranking: Ranking, own: list[Candidate]) -> str:
    verdict = headline(ranking).rstrip(".")
    if any(one.checkpoint == ranking.pick for one in own):
        return f"{verdict}; {ranking.metric} {dict(answer(ranking))[ranking.metric]}."
    best = own[0]
    place = f"ruled out: {best.reason}" if best.reason else standing(best)
    score = f"{ranking.metric} {estimate_text(best.estimate, ranking.is_rate)} in the search"
    return f"{verdict}. The best here was {short_names(ranking)[best.checkpoint]}, with {score} ({place})."


def _conditions(ranking: Ranking) -> list[str]:
    """The sentences without which a verdict would be taken for more than it is."""
    terms = [f"by lowest {ranking.metric}"] * ranking.minimize
    terms += [f"in {scenarios_text(list(ranking.contracts))}"] * any(ranking.contracts)
    terms += [f"gated on {', '.join(ranking.gates)}"] * bool(ranking.gates)
    return [f"Ranked {'; '.join(terms)}."] * bool(terms) + [f"Warning: {text}" for text in ranking.warnings]


def _evaluation_text(evaluation: Evaluation) -> str:
    scores = evaluation.scores
    rate = f"success_rate {estimate_text(scores.success_rate, is_rate=True)}, " if scores.success_rate else ""
    scenario = f" in scenario {evaluation.spec.scenario}" if evaluation.spec.scenario else ""
    return (
        f"Not ranked. {Path(evaluation.subject.checkpoint).name} was evaluated last{scenario}: "
        f"{rate}mean_return {estimate_text(scores.mean_return)}, on {scores.episodes:,} episodes."
    )
