"""What the paths given to `rank` stand for, and which of it may be recommended."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from stepgauge.analyze.checkpoints.saved_evaluations import still_valid, without_reproductions
from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.files import StrPath, absolute_path
from stepgauge.results.evaluation import Evaluation, find_evaluations, load_evaluation
from stepgauge.results.store import SUFFIX
from stepgauge.runs.folder import Run, find_runs, open_run, run_of
from stepgauge.runs.layout import POLICY_SUFFIXES
from stepgauge.runs.trials import trial_reason

_NEEDS_EVALUATION = (
    "Training curves and configs cannot show which checkpoint is best; only evaluation can. "
    "Copy the run's model_*.pt files too, and rank them where the simulator is installed."
)
_TRIAL_FIX = "Rank a full training run, or pass --allow_smoke."

LedgerKind = Callable[[Path], str | None]
"""The kind of experiment that the ledger says a run's folder holds, if it lists it."""


@dataclass
class Candidates:
    """Checkpoints to evaluate, or else evaluations that were saved. `skipped` holds `{checkpoint, reason}`."""

    checkpoints: list[Path] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys(map(run_of, self.checkpoints)))

    def skip(self, path: StrPath, reason: str) -> None:
        self.skipped.append({"checkpoint": str(path), "reason": reason})

    def add_saved(self, folder: Path) -> None:
        """Take in the evaluations at or below a folder."""
        found, unreadable = find_evaluations(folder)
        self.evaluations += without_reproductions(found)
        for path, reason in unreadable.items():
            self.skip(path, reason)

    def drop_stale(self) -> None:
        """Keep only the evaluations of what each checkpoint holds now."""
        self.evaluations, reasons = still_valid(self.evaluations)
        for path, reason in reasons.items():
            self.skip(path, reason)

    def swap_for_saved(self) -> None:
        """Replace each checkpoint by the evaluations of it that are saved in its run."""
        for run in self.runs:
            self.add_saved(run.path)
        self.drop_stale()
        wanted, self.checkpoints = dict.fromkeys(map(str, self.checkpoints)), []
        self.evaluations = [one for one in self.evaluations if one.subject.checkpoint in wanted]
        settled = {one.subject.checkpoint for one in self.evaluations} | {one["checkpoint"] for one in self.skipped}
        for path in wanted:
            if path not in settled:
                self.skip(path, "it has no saved evaluation")


def gather(paths: Sequence[StrPath], saved_only: bool = False) -> Candidates:
    """Sort paths into checkpoints and saved evaluations. A folder stands for its checkpoints if it has any.

    Raises:
        Refusal: They hold only what training left besides its checkpoints.
    """
    if not paths:
        raise InputError("There is nothing to rank.", "Give run folders, checkpoints or saved evaluations.")
    candidates = Candidates()
    for given in paths:
        path = absolute_path(given)
        if path.suffix == SUFFIX:
            candidates.evaluations.append(load_evaluation(path))
        elif path.name.startswith("benchmark_report_"):
            stem = path.stem.removeprefix("benchmark_report_")
            candidates.evaluations.append(load_evaluation(path.with_name(f"evaluation_{stem}{SUFFIX}")))
        elif path.suffix in POLICY_SUFFIXES and not path.is_dir():
            if not os.path.lexists(path):
                raise InputError(f"There is no file {given}.", "Check the path.")
            candidates.checkpoints.append(path)
        elif path.is_file():
            candidates.skip(path, "it is neither a checkpoint nor a saved evaluation")
        else:
            _add_folder(candidates, path if path.is_dir() else open_run(given).path, saved_only)
    candidates.checkpoints = list(dict.fromkeys(candidates.checkpoints))
    candidates.drop_stale()
    if candidates.checkpoints and candidates.evaluations:
        raise InputError(
            "Checkpoints and saved evaluations cannot be ranked together.",
            "Give the checkpoints alone: evaluations that were saved beside them are reused where they are valid.",
        )
    if not candidates.checkpoints and not candidates.evaluations:
        first = candidates.skipped[0]
        raise Refusal(f"There is nothing to evaluate in {first['checkpoint']}: {first['reason']}.", _NEEDS_EVALUATION)
    return candidates


def drop_trial_runs(candidates: Candidates, ledger_kind: LedgerKind) -> None:
    """Move the checkpoints of smoke and diagnostic runs to `skipped`.

    Raises:
        Refusal: That leaves none.
    """
    reasons = {run: trial_reason(_names(run), run.iterations, ledger_kind(run.path)) for run in candidates.runs}
    before = len(candidates.skipped)
    for checkpoint in list(candidates.checkpoints):
        if reason := reasons[run_of(checkpoint)]:
            candidates.checkpoints.remove(checkpoint)
            candidates.skip(checkpoint, reason)
    # An evaluation that was made while its run was still training knows only how long that had been.
    subjects = sorted((one.subject for one in candidates.evaluations), key=lambda one: one.run_iterations or 0)
    furthest = {os.path.dirname(one.checkpoint): one for one in subjects}
    by_folder = {
        folder: trial_reason([one.run], one.run_iterations, ledger_kind(Path(folder)))
        for folder, one in furthest.items()
    }
    kept = []
    for evaluation in candidates.evaluations:
        subject = evaluation.subject
        if reason := by_folder[os.path.dirname(subject.checkpoint)]:
            candidates.skip(subject.checkpoint, reason)
        else:
            kept.append(evaluation)
    candidates.evaluations = kept
    if not candidates.checkpoints and not candidates.evaluations:
        raise Refusal(
            f"No checkpoint is recommended from a smoke or diagnostic run: {candidates.skipped[before]['reason']}.",
            _TRIAL_FIX,
            {"skipped": candidates.skipped},
        )


def run_to_watch(paths: Sequence[StrPath], ledger_kind: LedgerKind | None) -> Run:
    """The one run that `--watch` was given. Unless `ledger_kind` is None, one that is marked as a trial is refused."""
    if len(paths) != 1 or os.path.isfile(paths[0]):
        raise InputError("--watch follows one run.", "Give the run's folder or name, and start one command for each.")
    run = open_run(paths[0])
    if ledger_kind and (reason := trial_reason(_names(run), None, ledger_kind(run.path))):
        raise Refusal(f"No checkpoint is recommended from a smoke or diagnostic run: {reason}.", _TRIAL_FIX)
    return run


def _names(run: Run) -> list[str]:
    with suppress(InputError):
        return [run.name, str((run.agent_config() or {}).get("run_name") or "")]
    return [run.name]


def _add_folder(candidates: Candidates, folder: Path, saved_only: bool) -> None:
    by_run = {run: run.checkpoints for run in find_runs(folder)}
    checkpoints = [file for files in by_run.values() for file in files] or sorted(folder.glob("*.pt"))
    if checkpoints and not saved_only:
        candidates.checkpoints += checkpoints
        for run in (run for run, files in by_run.items() if not files):
            candidates.skip(run.path, "it holds no checkpoint")
        return
    before = len(candidates.evaluations), len(candidates.skipped)
    candidates.add_saved(folder)
    if len(candidates.evaluations) == before[0]:
        if not by_run and len(candidates.skipped) == before[1]:
            raise InputError(f"There is no run, checkpoint or saved evaluation in {folder}.", "Check the path.")
        candidates.skip(
            folder, "it holds no saved evaluation" if saved_only else "it holds no checkpoint and no evaluation"
        )
