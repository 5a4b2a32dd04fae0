"""Which run a saved result is about, although the run may have been copied, renamed or trained again since."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stepgauge.base.files import file_sha256
from stepgauge.results.evaluation import Evaluation, evaluation_folder_name
from stepgauge.results.ranking import Candidate, Ranking
from stepgauge.runs import layout
from stepgauge.runs.folder import Run, run_of


def where_it_is_now(evaluation: Evaluation) -> Evaluation:
    """An evaluation in a run's folder is of that run's checkpoint, wherever the run was when it was made."""
    then = Path(evaluation.subject.checkpoint)
    folder = Path(os.path.abspath(evaluation.path)).parent.parent if evaluation.path else None
    if (
        folder is None
        or folder.name != evaluation_folder_name(then)
        or not (here := folder.parent / then.name).exists()
    ):
        return evaluation
    return replace(evaluation, subject=replace(evaluation.subject, checkpoint=str(here), run=folder.parent.name))


def evaluated_run(evaluation: Evaluation, runs: Sequence[Run]) -> Run:
    """The one of `runs` that an evaluation is about, or else the run that its checkpoint was in at the time."""
    subject = evaluation.subject
    return _origin({Path(subject.checkpoint): subject.file_hash}, evaluation.path, runs, alone=True)


def ranked_runs(ranking: Ranking, runs: Sequence[Run]) -> dict[str, Run]:
    """As `evaluated_run`, for each of a ranking's checkpoints."""
    return origins({one.checkpoint: one.file_hash for one in ranking.candidates}, ranking.path, runs)


def origins(hashes: Mapping[str, str], saved_at: Path | None, runs: Sequence[Run]) -> dict[str, Run]:
    """The same for the checkpoints of any result, given their paths as it has them, with their files' hashes."""
    folders: dict[str, dict[Path, str]] = {}
    for path, digest in hashes.items():
        folders.setdefault(os.path.dirname(path), {})[Path(path)] = digest
    homes = {folder: _origin(files, saved_at, runs, len(folders) == 1) for folder, files in folders.items()}
    return {path: homes[os.path.dirname(path)] for path in hashes}


def is_overwritten(candidate: Candidate, run: Run) -> bool:
    """Whether the run holds another file under that name than the one that was ranked. A missing file is not."""
    then = Path(candidate.checkpoint)
    digest = _digest(then if run_of(then) == run else run.path / then.name) if candidate.file_hash else None
    return digest not in (None, candidate.file_hash)


def _origin(files: dict[Path, str], saved_at: Path | None, runs: Sequence[Run], alone: bool) -> Run:
    """The run that some checkpoints of one folder belong to.

    Args:
        files: Their paths as the result has them, with their hashes.
        saved_at: Where the result is now.
        runs: The runs at hand.
        alone: Whether the result is about no other run, so that the run around it must be theirs.
    """
    then = run_of(next(iter(files)))
    if then in runs:
        return then
    namesakes = [run for run in runs if run.path.name == then.path.name]
    holding = [run for run in runs if saved_at and run.path in Path(os.path.abspath(saved_at)).parents]
    if then.path.exists():
        linked = [run for run in runs if run.path.samefile(then.path)]
        copies = [run for run in holding if run in namesakes or any(_holds_copy(run, file) for file in files)]
        return next(iter(linked or copies), then)
    found = [run for run in namesakes if run in holding] or namesakes
    if not found and saved_at and alone:
        found = [run for run in holding if run == _home_of(saved_at)]
    found = found or [run for run in runs if _holds_these(run, files)]
    return found[0] if len(found) == 1 else then


def _home_of(saved_at: Path) -> Run | None:
    """The nearest run around a result, since one run may lie inside another."""
    around = Path(os.path.abspath(saved_at)).parents
    return next((Run(layout.owner(folder)) for folder in around if layout.is_run(folder)), None)


def _holds_copy(run: Run, checkpoint: Path) -> bool:
    own = run.path / checkpoint.name
    return own.is_file() and checkpoint.is_file() and filecmp.cmp(own, checkpoint, shallow=False)


def _holds_these(run: Run, files: dict[Path, str]) -> bool:
    """Judged by the latest one that it has, since runs from one seed may begin with the very same file."""
    present = [file for file in files if (run.path / file.name).is_file()]
    latest = max(present, key=lambda file: layout.checkpoint_iteration(file) or 0, default=None)
    return latest is not None and _digest(run.path / latest.name) == files[latest]


def _digest(file: Path) -> str | None:
    with suppress(OSError):
        return file_sha256(file)
    return None
