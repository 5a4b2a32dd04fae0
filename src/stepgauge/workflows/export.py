"""Handing a checkpoint to a controller."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepgauge.agents.checkpoint import file_kind
from stepgauge.base import plugins
from stepgauge.base.errors import InputError, Refusal, require_positive
from stepgauge.base.files import StrPath, absolute_path, file_sha256, unique_token, write_text
from stepgauge.deploy.bundle import load_bundle, staged_bundle
from stepgauge.deploy.layout import README
from stepgauge.deploy.manifest import Manifest
from stepgauge.evaluation.config import EvalConfig
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import run_job
from stepgauge.protocols import SILENT, JobContext, Listener
from stepgauge.report.bundle import SavedScores, bundle_readme
from stepgauge.results import evaluation, ranking, robustness
from stepgauge.results.store import SUFFIX, find_results, load_result
from stepgauge.runs.folder import Run, run_of
from stepgauge.runs.origin import ranked_runs
from stepgauge.workflows.evaluate import checkpoint_at, tidied_on_bad_input

MOST_STEPS = 10_000


@dataclass(frozen=True)
class Export:
    """What `export` wrote.

    Attributes:
        max_action_error: The largest difference between the graph's actions and the checkpoint's, on the trace.
        steps: The length of the reference trace.
    """

    bundle: Path
    checkpoint: Path
    max_action_error: float
    steps: int
    manifest: Manifest
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        """The document that `export --json` prints."""
        own = {key: value for key, value in vars(self).items() if key != "manifest"}
        return {**own, "sha256": self.manifest.policy_sha256, "undescribed": self.manifest.undescribed}


def export(
    checkpoint: StrPath,
    output: StrPath,
    *,
    force: bool = False,
    steps: int = 200,
    task: str | None = None,
    num_envs: int = 4,
    seed: int = 0,
    device: str | None = None,
    overrides: Sequence[str] = (),
    imports: Sequence[str] = (),
    enable_cameras: bool = False,
    restore: bool = True,
    activation: str | None = None,
    timeout: float | None = None,
    listener: Listener = SILENT,
) -> Export:
    """Write a checkpoint's bundle, as `stepgauge export` does.

    Args:
        checkpoint: A checkpoint, a run folder for its latest one, or a saved ranking for its pick.
        output: The bundle's folder. It appears whole or not at all.
        force: Replace a bundle that is already there.
        steps: The most steps to record in the reference trace.
        num_envs: How many episodes are played. The longest becomes the trace.
        task, seed, device, overrides, imports, enable_cameras, restore, activation: As in `EvalConfig`.
        timeout: The limit on the simulator's wall time, in seconds.
        listener: Receives progress and notes. By default nothing is shown.

    Raises:
        Refusal: The ranking has no pick, or the graph does not act as the checkpoint does.
    """
    require_positive(steps=steps)
    if steps > MOST_STEPS:
        raise InputError(f"--steps is {steps:,}.", f"Give {MOST_STEPS:,} at most.")
    notes: list[str] = []
    ranked = ranking.load_ranking(checkpoint) if Path(checkpoint).suffix == SUFFIX else None
    path = _pick(ranked) if ranked else checkpoint_at(checkpoint, notes)
    if file_kind(path) == "onnx":
        raise InputError(f"{path} is already an export.", "Give the checkpoint that it was exported from.")
    for module in ("onnx", "onnxruntime"):
        plugins.require(module, "onnx", "Exporting a policy")
    config = EvalConfig(
        task=task,
        num_envs=max(2, num_envs),  # A setting that differs between two envs is known to be drawn at random.
        benchmark_steps=steps,
        seed=seed,
        device=device,
        overrides=overrides,
        imports=imports,
        enable_cameras=enable_cameras,
        restore=restore,
        activation=activation,
    ).with_task_of([_RankedRun(run_of(path).path, ranked.contract.task) if ranked else run_of(path)])
    folder, log = absolute_path(output), Path(tempfile.gettempdir(), f"stepgauge-export-{unique_token()}.log")
    with staged_bundle(folder, force) as scratch, tidied_on_bad_input(log, made_folder=False):
        arguments = {
            "checkpoint": str(path),
            "named": not ranked and Path(checkpoint).is_file(),
            "config": config.to_json(),
            "folder": str(scratch),
        }
        done = run_job(Job(f"{__name__}:work", arguments, str(log), timeout), listener)
        bundle = load_bundle(scratch)
        manifest, length, error = bundle.manifest, len(bundle.reference["actions"]), done["max_action_error"]
        write_text(scratch / README, bundle_readme(manifest, length, error, _saved_scores(path, manifest, ranked)))
    log.unlink(missing_ok=True)
    return Export(folder, path, error, length, manifest, notes + done["warnings"])


def work(context: JobContext, checkpoint: str, named: bool, config: dict[str, Any], folder: str) -> dict[str, Any]:
    """The worker's side of `export`."""
    plugins.require("torch", "rl", "Running a policy")
    from stepgauge.evaluation.export import write_bundle

    return write_bundle(context, checkpoint, named, EvalConfig(**config), Path(folder))


@dataclass(frozen=True)
class _RankedRun(Run):
    """A run whose task is the one that it was ranked on."""

    task: str | None = None


def _pick(ranked: ranking.Ranking) -> Path:
    """The file that a ranking chose, also if its run has been moved since with the ranking in it."""
    if ranked.pick is None:
        why = (ranked.refusal or {}).get("problem", "")
        raise Refusal(f"{ranked.path} recommends no checkpoint. {why}".strip(), "Name one with --checkpoint.")
    then = Path(ranked.pick)
    around = [Run(folder) for folder in absolute_path(ranked.path or ".").parents[:3]]
    home = ranked_runs(ranked, around)[ranked.pick]
    file = home.path / then.relative_to(run_of(then).path) if home in around else then
    if not file.is_file():
        raise InputError(f"The ranking's pick, {then}, is no longer there.", "Say where it is now with --checkpoint.")
    if next(one.file_hash for one in ranked.candidates if one.checkpoint == ranked.pick) not in ("", file_sha256(file)):
        raise Refusal(f"{file} has changed since it was ranked.", "Rank the run again.")
    return file


def _saved_scores(checkpoint: Path, manifest: Manifest, given: ranking.Ranking | None) -> SavedScores:
    """The newest result of each kind in the checkpoint's run that is about these very weights, on this task."""
    weights, headers = manifest.source["weights_hash"], []
    for path in find_results(run_of(checkpoint).path):
        with suppress(InputError):
            headers.append(load_result(path, with_samples=False))
    found = SavedScores(ranking=given)
    for header in sorted(headers, key=lambda one: one.created_at, reverse=True):
        with suppress(InputError, LookupError):
            if header.settings["task"] != manifest.task:
                continue
            if header.kind == evaluation.KIND and not found.evaluation and header.path:
                if header.data["subject"]["weights_hash"] == weights and not header.data["setup"]["scenario"]:
                    found.evaluation = evaluation.load_evaluation(header.path)
            elif header.kind == ranking.KIND and not found.ranking:
                ranked = ranking.Ranking.from_result(header)
                if any(one.weights_hash == weights and one.checkpoint == ranked.pick for one in ranked.candidates):
                    found.ranking = ranked
            elif header.kind == robustness.KIND and not found.sweeps:
                swept = robustness.Robustness.from_result(header)
                own = {one.subject.checkpoint for one in swept.checkpoints if one.subject.weights_hash == weights}
                found.sweeps, found.threshold = [one for one in swept.sweeps if one.checkpoint in own], swept.threshold
    return found
