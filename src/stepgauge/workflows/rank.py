"""Ranking checkpoints, and recommending one."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.analyze.checkpoints.saved_evaluations import subject_named
from stepgauge.analyze.curves.disagreement import disagreements
from stepgauge.base import plugins
from stepgauge.base.errors import InputError, Refusal, require_positive
from stepgauge.base.files import StrPath, timestamp, unique_token, writable_folder, write_text
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.folders import ELSEWHERE
from stepgauge.protocols import SILENT, Listener
from stepgauge.ranking.candidates import Candidates, drop_trial_runs, gather
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.saved import rank_evaluations
from stepgauge.ranking.search import Launcher, rank_live
from stepgauge.ranking.seed_groups import compare_recipes
from stepgauge.ranking.worker import CachePaths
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
        metric, minimize, gates, method, budget, margin: See `RankConfig`.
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
        **flags: The fields of `EvalConfig`: `task`, `num_envs`, `benchmark_steps`, `seed`, `success`, `overrides`, ...

    Returns:
        The ranking. Where the episodes support no pick, its `pick` is None and its `refusal` says why.

    Raises:
        Refusal: There is nothing to evaluate, the contracts differ, or the runs were only trials.
    """
    eval_config = EvalConfig(**flags)
    rank_config = RankConfig(
        metric, minimize, [gates] if isinstance(gates, str) else list(gates), method, budget, margin
    )
    require_positive(per_job=per_job)
    if method == "race" and len(scenarios or ()) > 1:
        raise InputError("A race runs in one scenario.", "Use --method full to rank across several.")
    given = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    candidates = gather(given, saved)
    if not allow_smoke:
        drop_trial_runs(candidates, kind_of)
    runs = candidates.runs
    if runs and slurm is None:
        _fall_back_on_saved(candidates, eval_config, listener)
    folder = writable_folder(output_path or _default_folder(runs, candidates.evaluations), ELSEWHERE).resolve()
    stem = folder / f"ranking_{timestamp()}_{unique_token()}"

    if candidates.evaluations:
        ranking = _rank_saved(candidates, eval_config, rank_config, baseline, bool(scenarios))
    else:
        baseline_info = None if baseline is None else checkpoint_at(baseline)
        if baseline_info and not allow_smoke:  # Keeping it would be recommending it.
            drop_trial_runs(Candidates([baseline_info]), kind_of)
        named = [os.path.abspath(path) for path in (*given, baseline) if path and os.path.isfile(path)]
        cache_paths = CachePaths(str(folder), str(folder / "evaluations") if output_path else None, fresh, named)
        files = [*candidates.checkpoints, *filter(None, [baseline_info])]
        launcher = Launcher(cache_paths, stem, files, timeout, listener, slurm, per_job)
        eval_configs = eval_config.with_task_of(runs).in_scenarios(scenarios)
        ranking = rank_live(candidates.checkpoints, baseline_info, eval_configs, rank_config, launcher)
        for path in (path for candidate in ranking.candidates for path in candidate.results):
            write_report(load_evaluation(path))
    ranking = replace(ranking, skipped=candidates.skipped + ranking.skipped, recipes=compare_recipes(ranking))
    return _save(_checked_against_training(ranking, stem, listener), stem)


def _default_folder(runs: Sequence[Run], evaluations: Sequence[Evaluation]) -> Path:
    """In the run, if there is only one. Evaluations that were kept out of their run keep their ranking out too."""
    homes = list(runs) or list(dict.fromkeys(run_of(one.subject.checkpoint) for one in evaluations))
    is_inside = all(one.path and one.path.is_relative_to(homes[0].path) for one in evaluations)
    return homes[0].path / "ranking" if len(homes) == 1 and is_inside else Path("outputs", "ranking")


def _fall_back_on_saved(candidates: Candidates, eval_config: EvalConfig, listener: Listener) -> None:
    """On a machine that cannot evaluate the runs, swap their checkpoints for the evaluations that came with them."""
    task = None if eval_config.task else next((run.task for run in candidates.runs if run.task), None)
    owner = reserved_owner(task) if task else None
    if owner is not None and owner.version() is None:
        missing = f"{task} needs the simulator {owner.name}, which is not installed for {sys.executable}"
    elif task and not plugins.is_installed("torch"):
        missing = f"Running a policy needs torch, which is not installed for {sys.executable}"
    else:
        return
    candidates.swap_for_saved()
    if not candidates.evaluations:
        raise Refusal(
            f"{missing}, and no evaluation has been saved. Synced files alone cannot show which checkpoint is best.",
            "Install it (pip install '.[sim,rl]' for the built-in tasks), or rank where the run was trained.",
        )
    listener.note(f"{missing}, so the saved evaluations are ranked.")


def _rank_saved(
    candidates: Candidates,
    eval_config: EvalConfig,
    rank_config: RankConfig,
    baseline: StrPath | None,
    has_scenarios: bool,
) -> Ranking:
    evaluations = [evaluation.rescored(eval_config.success) for evaluation in candidates.evaluations]
    ranking = rank_evaluations(
        evaluations, rank_config, "saved", subject_named(baseline, evaluations) if baseline else None
    )
    ignored = eval_config.departures(ranking.contract)
    searching = {
        "method": rank_config.method == "race",
        "budget": rank_config.budget,
        "margin": rank_config.margin is not None,
    }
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
