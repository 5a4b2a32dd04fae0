"""A report's rankings and evaluations, each tied to its run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stepgauge.analyze.checkpoints.saved_evaluations import still_valid
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import plain
from stepgauge.ranking.saved import later_evidence
from stepgauge.report.html.data import CheckpointScores, ReportData
from stepgauge.report.html.formatting import near_path
from stepgauge.results import evaluation, ranking
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.ranking import Ranking
from stepgauge.results.result import Result
from stepgauge.results.store import find_results, load_result
from stepgauge.runs.folder import Run
from stepgauge.runs.origin import evaluated_run, is_overwritten, ranked_runs
from stepgauge.runs.sources import short_names
from stepgauge.workflows.report.files import Files
from stepgauge.workflows.report.moves import current_evaluation, current_ranking

_SHARED_RANKINGS = Path("outputs", "ranking")


def read_scores(files: Files, report_data: ReportData) -> dict[Run, str]:
    """Fill in the rankings and evaluations, and return the name on the report of each run, given or only scored."""
    newest: dict[object, tuple[Result, list[tuple[Run, CheckpointScores]]]] = {}
    changed: set[str] = set()
    for result in sorted([*files.results, *_across(files.runs)], key=lambda one: one.created_at, reverse=True):
        try:
            if evaluations := list(_evaluations(result, files, changed)):
                newest.setdefault(_terms(evaluations), (result, evaluations))
        except InputError as error:
            if result.path in files.inputs:
                raise
            report_data.warnings.append(error.problem)
        except OSError as error:
            report_data.warnings.append(f"Left out {result.path}: cannot read {error.filename}.")
    # Training overwrites some files all along. Their old scores are no loss once the file has been scored again.
    changed -= {one.checkpoint for _, evaluations in newest.values() for _, one in evaluations}
    report_data.warnings += [
        f"{file} has changed since it was evaluated, so it has no score." for file in sorted(changed)
    ]

    runs = list(dict.fromkeys([*files.runs, *(run for _, evaluations in newest.values() for run, _ in evaluations)]))
    names = dict(zip(runs, short_names(list(runs)), strict=True))
    ranked = {_test(*pair) for _, evaluations in newest.values() for pair in evaluations if pair[1].ranking}
    for result, evaluations in newest.values():
        if own := evaluations[0][1].ranking:
            report_data.rankings.append(own)
        elif _test(*evaluations[0]) in ranked:
            continue  # The ranking was made from it.
        report_data.evaluations += [replace(one, run=names[run]) for run, one in evaluations]
        report_data.results[Path(result.path or "")] = result
    report_data.evaluations.sort(key=lambda one: (0, "", 0) if one.ranking else (1, one.run, -(one.iteration or 0)))
    return names


def _evaluations(result: Result, files: Files, changed: set[str]) -> Iterator[tuple[Run, CheckpointScores]]:
    """Each with its run, which has no name on the report yet. An overwritten checkpoint is added to `changed`."""
    if result.kind == ranking.KIND:
        own = current_ranking(result, files.runs)
        homes = ranked_runs(own, files.runs)
        against = later_evidence(own, {run.path for run in homes.values()})
        own = replace(own, warnings=[*_file_warnings(own, homes), *against, *own.warnings])
        for one in own.candidates:
            for scenario, contract in own.contracts.items():
                scores = dict(one.scenario_scores.get(scenario) or one.scores)
                scored = CheckpointScores("", one.checkpoint, one.iteration, scenario, contract, scores, own)
                yield homes[one.checkpoint], replace(scored, metric_units=own.metric_units)
    elif result.kind == evaluation.KIND and result.path:
        saved = current_evaluation(Evaluation.from_result(load_result(result.path)), files.runs)
        about = saved.subject.checkpoint, saved.subject.iteration, saved.spec.scenario, saved.contract
        stale = [f"{checkpoint} has changed since it was evaluated." for checkpoint in still_valid([saved])[1]]
        if stale and result.path not in files.inputs:
            changed.add(saved.subject.checkpoint)
        else:
            missing = ["The checkpoint's file is missing."] * (not Path(saved.subject.checkpoint).exists())
            warnings, metrics = (*stale, *missing, *saved.warnings), (saved.setup.metric_units, saved.absent_metrics)
            scored = CheckpointScores("", *about, plain(saved.scores), None, warnings, *metrics)
            yield evaluated_run(saved, files.runs), scored


def _file_warnings(own: Ranking, homes: dict[str, Run]) -> list[str]:
    """What has become of the ranked files. People prune checkpoints, so only the pick's absence matters."""
    warnings = []
    if own.pick and not Path(own.pick).is_file():
        warnings.append(f"The pick's file is missing: {near_path(own.pick)}. Copy it there, or rank what is left.")
    if changed := [one.checkpoint for one in own.candidates if is_overwritten(one, homes[one.checkpoint])]:
        which = "The pick's file has" if own.pick in changed else "Some of the ranked files have"
        warnings.append(f"{which} changed since this ranking was made. Rank again.")
    return warnings


def _test(run: Run, scored: CheckpointScores) -> object:
    return run, Path(scored.checkpoint).name, scored.scenario, scored.contract


def _terms(evaluations: list[tuple[Run, CheckpointScores]]) -> object:
    """Equal for two results of which the newer replaces the older."""
    if own := evaluations[0][1].ranking:
        return frozenset(run for run, _ in evaluations), frozenset(own.contracts.items()), own.metric, own.minimize
    return _test(*evaluations[0])


def _across(runs: list[Run]) -> Iterator[Result]:
    """Rankings of these runs that `rank` saved outside them, under the working folder that it had then.

    That is looked for here and in every folder above the runs, so that it does not matter where `report` is run.
    """
    folders = dict.fromkeys([Path.cwd(), *(folder for run in runs for folder in run.path.parents)] if runs else [])
    for path in (path for folder in folders for path in find_results(folder / _SHARED_RANKINGS)):
        with suppress(InputError):
            if (result := load_result(path, with_samples=False)).kind == ranking.KIND:
                among = ranked_runs(current_ranking(result, runs), runs).values()
                if set(among) <= set(runs):
                    yield result
