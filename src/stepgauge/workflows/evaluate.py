"""Scoring one checkpoint."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepgauge.agents.checkpoint import file_kind
from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath, absolute_path, writable_folder, write_text
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.folders import evaluation_folder, file_stem, new_subfolder, save_evaluation
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import run_job
from stepgauge.protocols import SILENT, JobContext, Listener
from stepgauge.report.terminal.evaluation import show_evaluation
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.evaluation import KIND, Evaluation, load_evaluation
from stepgauge.runs.folder import open_run, run_of
from stepgauge.runs.layout import POLICY_SUFFIXES


def evaluate(
    checkpoint: StrPath,
    *,
    output_path: StrPath | None = None,
    timeout: float | None = None,
    listener: Listener = SILENT,
    **flags: Any,
) -> Evaluation:
    """Score a checkpoint, as `stepgauge eval` does, and save the result.

    Args:
        checkpoint: A checkpoint or an exported policy. A run folder stands for its latest checkpoint.
        output_path: The folder to write into. By default, a new one beside the checkpoint.
        timeout: The limit on the simulator's wall time, in seconds.
        listener: Hears the progress.
        **flags: The fields of `EvalConfig`: `task`, `num_envs`, `benchmark_steps`, `seed`, `success`, `overrides`, ...
    """
    return evaluate_scenarios(checkpoint, None, output_path=output_path, timeout=timeout, listener=listener, **flags)[0]


def evaluate_scenarios(
    checkpoint: StrPath,
    scenarios: Mapping[str, Sequence[str]] | None,
    *,
    output_path: StrPath | None = None,
    timeout: float | None = None,
    listener: Listener = SILENT,
    **flags: Any,
) -> list[Evaluation]:
    """As `evaluate`, once for each named list of overrides. Each has its own launch, contract and saved result."""
    path = checkpoint_at(checkpoint)
    file_kind(path)  # Refuses a damaged file before a simulator is started for it.
    eval_config = EvalConfig(**flags).with_task_of([run_of(path)])
    folder = (new_subfolder(evaluation_folder(path)) if output_path is None else writable_folder(output_path)).resolve()
    evaluations = []
    for one in eval_config.in_scenarios(scenarios):
        stem = file_stem(path, one.scenario)
        arguments: dict[str, Any] = {
            "checkpoint": str(path),
            "eval_config": one.to_json(),
            "folder": str(folder),
            "stem": stem,
        }
        arguments["named"] = Path(checkpoint).is_file()
        log = folder / f"{KIND}_{stem}.log"
        try:
            saved = run_job(Job(f"{__name__}:work", arguments, str(log), timeout), listener)
        except InputError:  # The message says it all, so a mistyped flag need not litter the run.
            log.unlink(missing_ok=True)
            with suppress(OSError):
                for empty in (folder, folder.parent) if output_path is None else ():
                    empty.rmdir()
            raise
        evaluations.append(load_evaluation(saved))
        write_report(evaluations[-1])
    return evaluations


def rescore(saved: StrPath, success: Sequence[str] | None, output_path: StrPath | None = None) -> Evaluation:
    """Judge a saved evaluation's episodes by other success terms, with no simulator.

    The original is left as it is. The new scores are saved only if `output_path` is given.
    """
    evaluation = load_evaluation(saved).rescored(success)
    if output_path is None:
        return replace(evaluation, path=None)
    evaluation = save_evaluation(evaluation, writable_folder(output_path))
    write_report(evaluation)
    return evaluation


def checkpoint_at(path: StrPath) -> Path:
    """The absolute path of a checkpoint file, or of a run folder's latest."""
    given = absolute_path(path)
    if given.is_file():
        return given
    if not given.is_dir() and given.suffix in POLICY_SUFFIXES:
        beside = [other.name for other in run_of(given).checkpoints] if given.parent.is_dir() else []
        raise InputError(
            f"There is no file {path}.", f"The latest there is {beside[-1]}." if beside else "Check the path."
        )
    checkpoints = open_run(path).checkpoints
    if not checkpoints:
        raise InputError(f"{path} holds no checkpoint.", "Copy its model_*.pt files too.")
    return checkpoints[-1].absolute()


def write_report(evaluation: Evaluation) -> None:
    """Put the readable `benchmark_report_*.txt` beside a saved evaluation."""
    assert evaluation.path is not None
    text = io.StringIO()
    screen = Screen(text)
    show_evaluation(screen, evaluation, in_full=True)
    for warning in evaluation.warnings:
        screen.line(f"warning: {warning}")
    name = f"benchmark_report_{evaluation.path.stem.removeprefix(f'{KIND}_')}.txt"
    write_text(evaluation.path.with_name(name), text.getvalue())


def work(context: JobContext, checkpoint: str, named: bool, eval_config: dict[str, Any], folder: str, stem: str) -> str:
    """The worker's side of `evaluate`. Returns the saved result's path."""
    plugins.require("torch", "rl", "Running a policy")
    from stepgauge.evaluation.evaluator import Evaluator

    path, asked = Path(checkpoint), EvalConfig(**eval_config)
    evaluator = Evaluator(context, asked, [run_of(path)])
    loaded_checkpoint = evaluator.load(path, named)
    seed = evaluator.contract.episode_seed
    label = f"Evaluating {path.name}" + (f" in {asked.scenario}" if asked.scenario else "")
    episodes = evaluator.play(
        loaded_checkpoint.policy, seed, loaded_checkpoint.policy.clip_actions, evaluator.progress(label)
    )
    evaluation = evaluator.evaluation(loaded_checkpoint, episodes, seed)
    if asked.success is None:  # Some Gymnasium envs speak of success only once they have one.
        evaluation = evaluation.rescored(evaluator.env.success_terms)
    return str(save_evaluation(evaluation, Path(folder), stem).path)
