"""The task of runs that are scored without `--task`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stepgauge.base.errors import InputError, Refusal
from stepgauge.evaluation.trust import require_installed
from stepgauge.results.spec import EvalSpec
from stepgauge.runs.folder import Run


def with_task_of(spec: EvalSpec, runs: Sequence[Run]) -> EvalSpec:
    """The spec with its task settled: as given, or else the one that all the runs name."""
    if spec.task is not None:
        return spec
    named = {run.task: run for run in runs if run.task}
    if not named:
        raise InputError(
            f"{runs[0].path} does not say which task it was trained on. mjlab and Isaac Lab 2.x do not save that.",
            "Name it with --task. `stepgauge tasks` lists the names.",
        )
    if len({task.removesuffix("-v0") for task in named}) > 1:
        (a, run_a), *_, (b, run_b) = sorted(named.items())
        raise Refusal(
            f"The contracts differ in task: {a} for {run_a.name}, and {b} for {run_b.name}.",
            "Rank each task's runs on their own, or test them all on one with --task.",
        )
    task, run = next(iter(named.items()))
    require_installed(task, run.path, spec.imports)
    return replace(spec, task=task)
