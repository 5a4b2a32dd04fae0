"""Sweeping checkpoints across perturbations, to find where each breaks."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stepgauge.agents.checkpoint import file_kind
from stepgauge.base import units
from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import StrPath, timestamp, unique_token, writable_folder, write_text
from stepgauge.evaluation.cache import CachePaths
from stepgauge.evaluation.config import EvalConfig, EvalFlags
from stepgauge.evaluation.folders import ELSEWHERE
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import run_job
from stepgauge.protocols import SILENT, Listener
from stepgauge.ranking.launches import SlurmLaunches, WorkerOptions
from stepgauge.report.plots.robustness import write_robustness_png
from stepgauge.report.terminal.robustness import show_robustness
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.breakdown import GroupJudge, condition_rows
from stepgauge.results.conditions import CONTROL, Condition
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import Evaluation, load_evaluation
from stepgauge.results.robustness import (
    SCENARIO,
    UNPERTURBED,
    Robustness,
    Sweep,
    SweptCheckpoint,
    level_score,
    perturbation_sweeps,
    scenario_sweep,
)
from stepgauge.results.scores import episode_warnings
from stepgauge.results.store import SUFFIX, save_result
from stepgauge.runs.folder import run_of
from stepgauge.stats.intervals import wilson
from stepgauge.workflows.evaluate import checkpoint_at, tidied_on_bad_input

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from stepgauge.jobs.slurm import SlurmOptions

MOST_EPISODES_PER_LEVEL = 100_000
_TARGET = "stepgauge.evaluation.sweep:sweep_launch"
_RunJobs = Callable[[Mapping[str, dict[str, Any]]], list[Any]]


def robustness(
    checkpoints: StrPath | Sequence[StrPath],
    *,
    threshold: float = 0.9,
    episodes_per_level: int = 64,
    scenarios: Mapping[str, Sequence[str]] | None = None,
    fresh: bool = False,
    output_path: StrPath | None = None,
    timeout: float | None = None,
    slurm: SlurmOptions | None = None,
    per_job: int = 8,
    listener: Listener = SILENT,
    **flags: Unpack[EvalFlags],
) -> Robustness:
    """Score checkpoints at every level of every perturbation, as `stepgauge robustness` does, and save the sweep.

    Args:
        checkpoints: Checkpoints, exported policies or bundles. A run folder stands for its latest whole checkpoint.
        threshold: The success rate that must hold.
        episodes_per_level: The fewest episodes that each level gets. Spare envs give it more.
        scenarios: Named lists of overrides. Each is one more condition, played in a launch of its own.
        fresh: Reuse no saved episodes.
        output_path: The folder to write into. By default it is `robustness` in the run.
        timeout: The limit on each launch's wall time, in seconds.
        slurm: Run the launches on Slurm.
        per_job: Checkpoints in each Slurm job.
        listener: Receives progress and notes. By default nothing is shown.
        **flags: The fields of `EvalConfig`. Without `perturb`, every perturbation that the task supports is swept.
    """
    require_positive(episodes_per_level=episodes_per_level, per_job=per_job)
    if not 0 < threshold < 1:
        raise InputError(f"The threshold is {threshold:g}.", "Give --threshold a rate between 0 and 1, such as 0.9.")
    if episodes_per_level > MOST_EPISODES_PER_LEVEL:
        raise InputError(
            f"--episodes_per_level is {episodes_per_level:,}.", f"Give {MOST_EPISODES_PER_LEVEL:,} at most."
        )
    given, notes = [checkpoints] if isinstance(checkpoints, (str, os.PathLike)) else list(checkpoints), list[str]()
    if not (files := list(dict.fromkeys(checkpoint_at(path, notes) for path in given))):
        raise InputError("There is no checkpoint to sweep.", "Name one with --checkpoint.")
    for file in files:
        file_kind(file)  # Refuses a damaged file before a simulator is started for it.
    runs = list(dict.fromkeys(map(run_of, files)))
    config = EvalConfig(**flags).with_task_of(runs)
    plain = replace(config, perturb=())
    configs = [plain, *(plain.in_scenarios(scenarios) if scenarios else ())]

    home = runs[0].path if len(runs) == 1 else Path("outputs")
    folder = writable_folder(output_path or home / "robustness", ELSEWHERE).resolve()
    stem = folder / f"robustness_{timestamp()}_{unique_token()}"
    shared = {
        "named": [os.path.abspath(path) for path in given if os.path.isfile(path)],
        "episodes_per_level": episodes_per_level,
        "cache_paths": asdict(CachePaths(str(folder), fresh=fresh)),
    }
    if slurm is None:

        def run_here(jobs: Mapping[str, dict[str, Any]]) -> list[Any]:
            return [run_job(Job(_TARGET, job, f"{stem}.log", timeout), listener) for job in jobs.values()]

        with tidied_on_bad_input(Path(f"{stem}.log"), made_folder=False):
            launches = _launch(run_here, configs, files, config.perturb, shared, None)
    else:
        cluster = SlurmLaunches(WorkerOptions({}, str(stem), timeout), listener, slurm, per_job, files)
        launches = _launch(
            lambda jobs: cluster.run_jobs(_TARGET, jobs), configs, files, config.perturb, shared, per_job
        )
        cluster.forget()
    return _finish(launches, files, threshold, notes, stem, listener)


def _launch(
    run: _RunJobs,
    configs: Sequence[EvalConfig],
    files: Sequence[Path],
    perturb: Sequence[str],
    shared: dict[str, Any],
    per_job: int | None,
) -> list[dict[str, Any]]:
    """The first launch checks everything and settles the levels, so that all the others test the same ones."""
    everything = {"configs": configs, "checkpoints": files, "perturb": perturb, "most": per_job}
    (first,) = run({"sweep": {**shared, **everything}})
    jobs: dict[str, dict[str, Any]] = {}
    for config in first["configs"]:
        conditions = [str(CONTROL)] if config["scenario"] else first["conditions"]
        for group in first["groups"]:
            left = [path for path in group if config["scenario"] or path not in first["results"]]
            for start in range(0, len(left), size := per_job or len(group)):
                own = {"configs": [config], "checkpoints": left[start : start + size], "perturb": conditions}
                jobs[f"sweep {len(jobs) + 2} {config['scenario']}".strip()] = {**shared, **own}
    return [first, *(run(jobs) if jobs else ())]


def _finish(
    launches: Sequence[dict[str, Any]],
    files: Sequence[Path],
    threshold: float,
    notes: list[str],
    stem: Path,
    listener: Listener,
) -> Robustness:
    played: dict[str, dict[str, list[Evaluation]]] = {str(file): {} for file in files}
    for launch in launches:
        for checkpoint, paths in launch["results"].items():
            played[checkpoint][launch["configs"][0]["scenario"]] = list(map(load_evaluation, paths))
    first, swept, sweeps = launches[0], [], list[Sweep]()
    for checkpoint, by_scenario in played.items():
        tables = {name: Episodes.join([one.episodes for one in own]) for name, own in by_scenario.items()}
        episodes, sample = tables.pop(""), by_scenario[""][0]
        unperturbed = condition_rows(episodes)[CONTROL]
        control = replace(level_score(episodes, unperturbed, UNPERTURBED, UNPERTURBED, threshold), control=True)
        step_dt = next(one["step_dt"] for one in launches if checkpoint in one["results"])
        sweeps += perturbation_sweeps(checkpoint, episodes, first["unperturbed"], step_dt, threshold)
        sweeps += [scenario_sweep(checkpoint, control, tables, threshold)] if tables else []
        overall = GroupJudge(episodes).rate(~unperturbed) if not np.all(unperturbed) else None
        rollouts = [os.path.relpath(str(one.path), stem.parent) for own in by_scenario.values() for one in own]
        swept.append(SweptCheckpoint(sample.subject, control, overall, rollouts))
        about = episode_warnings(Episodes.join([episodes, *tables.values()]), *_budget(sample))
        if control.verdict == "fails":
            about.append("It is under the threshold with no perturbation at all, so that is its breaking point.")
        notes = [*notes, *(note for own in by_scenario.values() for one in own for note in one.notes)]
        notes += [f"{Path(checkpoint).name}: {text}" if len(files) > 1 else text for text in about]

    fewest = min((level.episodes for sweep in sweeps for level in sweep.levels), default=swept[0].control.episodes)
    if (perfect := wilson(fewest, fewest)) and perfect.low < threshold:
        notes.append(
            f"With {units.count(fewest, 'episode')} a level, not even a perfect score shows that "
            f"{units.percent(threshold)} holds. Raise --episodes_per_level."
        )
    found = Robustness(
        threshold,
        sample.success_source or "reaching the time limit, since the task has no success signal",
        replace(played[str(files[0])][""][0].contract, perturbations=()),
        swept,
        sweeps,
        first["skipped"],
        sum(launch["rollouts"] for launch in launches),
        _replay_command(sweeps, sample, f"{stem}{SUFFIX}"),
        warnings=list(dict.fromkeys(notes)),
    )
    try:
        found = replace(found, plot=write_robustness_png(found, Path(f"{stem}.png")) if sweeps else None)
    except InputError as error:
        listener.note(f"The sweep was not plotted. {error}")
    found = replace(found, result=save_result(found.to_result(sample.provenance), f"{stem}{SUFFIX}"))
    text = io.StringIO()
    show_robustness(Screen(text), found)
    write_text(f"{stem}.txt", text.getvalue() + "".join(f"warning: {warning}\n" for warning in found.warnings))
    return found


def _budget(evaluation: Evaluation) -> tuple[int, int | None]:
    return evaluation.contract.benchmark_steps, evaluation.setup.steps_needed


def _replay_command(sweeps: Sequence[Sweep], sample: Evaluation, result: str) -> list[str]:
    """Shows the worst episode at the first breaking point that was found."""
    for sweep in sweeps:
        if (level := sweep.breaking_level) and not level.control:
            is_scenario = sweep.perturbation == SCENARIO
            which = f"{SCENARIO}={level.level}" if is_scenario else Condition(sweep.perturbation, float(level.level))
            words = ["stepgauge", "play", "--replay", result, "--episode", str(which)]
            words += ["--checkpoint", sweep.checkpoint] * (len({one.checkpoint for one in sweeps}) > 1)
            words += ["--task", sample.contract.task] * (":" in sample.contract.task)
            return [*words, *(word for module in sample.setup.imports for word in ("--import", module))]
    return []
