"""Which run a saved result is about, although the run may have been copied or renamed since."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.results.ranking import load_ranking
from stepgauge.runs import layout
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
    found = [run for run in namesakes if run in holding] or namesakes
    if not found and saved_at and holding and not _ranks_several_runs(saved_at):
        found = [run for run in holding if run == _home_of(saved_at)]  # It was renamed.
    return found[0] if len(found) == 1 else then


def _ranks_several_runs(saved_at: Path) -> bool:
    """A ranking in a run's folder may also score another run's checkpoint, as a baseline."""
    with suppress(InputError):
        return len({os.path.dirname(one.checkpoint) for one in load_ranking(saved_at).candidates}) > 1
    return False


def _home_of(saved_at: Path) -> Run | None:
    """The nearest run around a result, since one run may lie inside another."""
    around = Path(os.path.abspath(saved_at)).parents
    return next((Run(layout.owner(folder)) for folder in around if layout.is_run(folder)), None)


def _holds_copy(run: Run, checkpoint: Path) -> bool:
    own = run.path / checkpoint.name
    return own.is_file() and checkpoint.is_file() and filecmp.cmp(own, checkpoint, shallow=False)
