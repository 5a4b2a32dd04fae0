"""Ranking checkpoints, and recommending one."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.analyze.checkpoints.lineup import Lineup, drop_trial_runs, gather
from stepgauge.analyze.checkpoints.recipes import compare_recipes
from stepgauge.analyze.checkpoints.saved_evaluations import subject_named
from stepgauge.analyze.curves.disagreement import disagreements
from stepgauge.base import plugins
from stepgauge.base.errors import InputError, Refusal, require_positive
from stepgauge.base.files import StrPath, timestamp, unique_token, writable_folder, write_text
from stepgauge.evaluation.contest import Venue
from stepgauge.evaluation.exam import Exam
from stepgauge.evaluation.shelf import ELSEWHERE
from stepgauge.protocols import SILENT, Listener
from stepgauge.ranking.criteria import Wishes
from stepgauge.ranking.saved import rank_evaluations
from stepgauge.report.terminal.ranking import show_ranking
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.evaluation import Evaluation, load_evaluation
from stepgauge.results.ranking import Ranking
from stepgauge.results.store import SUFFIX, save_result
from stepgauge.runs.folder import Run, run_of
from stepgauge.runs.ledger.lookup import kind_of
from stepgauge.sims.registry import reserved_owner
from stepgauge.workflows.curves import plot_ranking
from stepgauge.workflows.evaluate import checkpoint_at, write_report
from stepgauge.workflows.rank_launches import Launcher, rank_live

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions


def rank(
    paths: StrPath | Sequence[StrPath],
    *,
    metric: str | None = None,
    minimize: bool = False,
    gates: Sequence[str] = (),
    method: str = "auto",
    budget: int | None = None,
    margin: float | None = None,
    baseline: StrPath | None = None,
    scenarios: Mapping[str, Sequence[str]] | None = None,
    saved: bool = False,
    allow_smoke: bool = False,
    fresh: bool = False,
    output_path: StrPath | None = None,
    timeout: float | None = None,
    slurm: SlurmOptions | None = None,
    per_job: int = 8,
    listener: Listener = SILENT,
    **flags: Any,
) -> Ranking:
    """Rank checkpoints, as `stepgauge rank` does, and save the ranking.

    Args:
        paths: Run folders, checkpoints or saved evaluations.
        metric, minimize, gates, method, budget, margin: See `Wishes`.
        baseline: The incumbent checkpoint, which is kept unless the pick beats it.
        scenarios: Named lists of overrides. They weigh equally, and a gate must hold in each.
        saved: Rank the evaluations saved in the folders, and start no simulator.
        allow_smoke: Accept smoke and diagnostic runs.
        fresh: Reuse no saved episodes.
        output_path: Write everything here, and nothing into the runs.
        timeout: The limit on each launch's wall time, in seconds.
        slurm: Run the launches on Slurm.
        per_job: Checkpoints in each Slurm job of the full method.
        listener: Hears the progress.
        **flags: The fields of `Exam`: `task`, `num_envs`, `benchmark_steps`, `seed`, `success`, `overrides`, ...

    Returns:
        The ranking. Where the episodes support no pick, its `pick` is None and its `refusal` says why.

    Raises:
        Refusal: There is nothing to evaluate, the contracts differ, or the runs were only trials.
    """
    exam = Exam(**flags)
    wishes = Wishes(metric, minimize, [gates] if isinstance(gates, str) else list(gates), method, budget, margin)
    require_positive(per_job=per_job)
    if method == "race" and len(scenarios or ()) > 1:
        raise InputError("A race runs in one scenario.", "Use --method full to rank across several.")
    given = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    lineup = gather(given, saved)
    if not allow_smoke:
        drop_trial_runs(lineup, kind_of)
    runs = lineup.runs
    if runs and slurm is None:
        _fall_back_on_saved(lineup, exam, listener)
    folder = writable_folder(output_path or _default_folder(runs, lineup.evaluations), ELSEWHERE).resolve()
    stem = folder / f"ranking_{timestamp()}_{unique_token()}"

    if lineup.evaluations:
        ranking = _rank_saved(lineup, exam, wishes, baseline, bool(scenarios))
    else:
        incumbent = None if baseline is None else checkpoint_at(baseline)
        if incumbent and not allow_smoke:  # Keeping it would be recommending it.
            drop_trial_runs(Lineup([incumbent]), kind_of)
        named = [os.path.abspath(path) for path in (*given, baseline) if path and os.path.isfile(path)]
        venue = Venue(str(folder), str(folder / "evaluations") if output_path else None, fresh, named)
        files = [*lineup.checkpoints, *filter(None, [incumbent])]
        launcher = Launcher(venue, stem, files, timeout, listener, slurm, per_job)
        exams = exam.with_task_of(runs).in_scenarios(scenarios)
        ranking = rank_live(lineup.checkpoints, incumbent, exams, wishes, launcher)
        for path in (path for candidate in ranking.candidates for path in candidate.results):
            write_report(load_evaluation(path))
    ranking = replace(ranking, skipped=lineup.skipped + ranking.skipped, recipes=compare_recipes(ranking))
    return _save(_checked_against_training(ranking, stem, listener), stem)


def _default_folder(runs: Sequence[Run], evaluations: Sequence[Evaluation]) -> Path:
    """In the run, if there is only one. Evaluations that were kept out of their run keep their ranking out too."""
    homes = list(runs) or list(dict.fromkeys(run_of(one.subject.checkpoint) for one in evaluations))
    is_inside = all(one.path and one.path.is_relative_to(homes[0].path) for one in evaluations)
    return homes[0].path / "ranking" if len(homes) == 1 and is_inside else Path("outputs", "ranking")


def _fall_back_on_saved(lineup: Lineup, exam: Exam, listener: Listener) -> None:
    """On a machine that cannot evaluate the runs, swap their checkpoints for the evaluations that came with them."""
    task = None if exam.task else next((run.task for run in lineup.runs if run.task), None)
    owner = reserved_owner(task) if task else None
    if owner is not None and owner.version() is None:
        missing = f"{task} needs the simulator {owner.name}, which is not installed for {sys.executable}"
    elif task and not plugins.is_installed("torch"):
        missing = f"Running a policy needs torch, which is not installed for {sys.executable}"
    else:
        return
    lineup.swap_for_saved()
    if not lineup.evaluations:
        raise Refusal(
            f"{missing}, and no evaluation has been saved. Synced files alone cannot show which checkpoint is best.",
            "Install it (pip install '.[sim,rl]' for the built-in tasks), or rank where the run was trained.",
        )
    listener.note(f"{missing}, so the saved evaluations are ranked.")


def _rank_saved(lineup: Lineup, exam: Exam, wishes: Wishes, baseline: StrPath | None, has_scenarios: bool) -> Ranking:
    evaluations = [evaluation.rescored(exam.success) for evaluation in lineup.evaluations]
    ranking = rank_evaluations(evaluations, wishes, "saved", subject_named(baseline, evaluations) if baseline else None)
    ignored = exam.departures(ranking.contract)
    searching = {"method": wishes.method == "race", "budget": wishes.budget, "margin": wishes.margin is not None}
    if ignored := ignored + [name for name, is_set in {"scenarios": has_scenarios, **searching}.items() if is_set]:
        ranking.warnings.append(f"Saved evaluations are ranked as they were made. Ignored: {', '.join(ignored)}.")
    return ranking


def _checked_against_training(ranking: Ranking, folder: Path, listener: Listener) -> Ranking:
    """Say where the curves disagree, and draw the evaluations over them. No trouble here may cost the ranking."""
    try:
        ranking = replace(ranking, disagreements=disagreements(ranking))
        if ranking.disagreements:
            plot = plot_ranking([run_of(ranking.candidates[0].checkpoint)], ranking, folder)
            ranking = replace(ranking, plot=str(plot))
    except InputError as error:  # No warning of the ranking's, which would cast doubt on the pick.
        listener.note(f"The evaluation was not drawn over the training curves. {error}")
    return ranking


def _save(ranking: Ranking, stem: Path) -> Ranking:
    result = ranking.to_result()
    ranking = replace(ranking, path=save_result(result, f"{stem}{SUFFIX}"), created_at=result.created_at)
    text = io.StringIO()
    show_ranking(Screen(text), ranking, in_full=True)
    write_text(f"{stem}.txt", text.getvalue() + "".join(f"warning: {warning}\n" for warning in ranking.warnings))
    return ranking
