"""Which run a saved result is about, although the run may have been copied or renamed since."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Sequence
from pathlib import Path

from stepgauge.runs.folder import Run, run_of


def origin_of(checkpoint: str, saved_at: Path | None, runs: Sequence[Run]) -> Run:
    """The one of `runs` that a checkpoint named in a result belongs to, or else the run that it was in at the time.

    Args:
        checkpoint: Its path as the result has it.
        saved_at: Where the result is now.
        runs: The runs at hand.
    """
    then = run_of(checkpoint)
    if then in runs:
        return then
    namesakes = [run for run in runs if run.name == then.name]
    holding = [run for run in runs if saved_at and run.path in Path(os.path.abspath(saved_at)).parents]
    if then.path.exists():
        linked = [run for run in runs if run.path.samefile(then.path)]
        copies = [run for run in holding if run in namesakes or _holds_copy(run, Path(checkpoint))]
        return next(iter(linked or copies), then)
    # A result in a run's folder may also score another run's checkpoint, as a baseline.
    renamed = [run for run in holding if Path(checkpoint).name in (file.name for file in run.checkpoints)]
    found = [run for run in namesakes if run in holding] or namesakes or renamed
    return found[0] if len(found) == 1 else then


def _holds_copy(run: Run, checkpoint: Path) -> bool:
    own = run.path / checkpoint.name
    return own.is_file() and checkpoint.is_file() and filecmp.cmp(own, checkpoint, shallow=False)
