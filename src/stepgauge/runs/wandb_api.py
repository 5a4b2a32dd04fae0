"""A run on a W&B server, through the wandb package and the user's own login."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.base.plugins import installed_version, require
from stepgauge.runs.logs import Log, TagFilter
from stepgauge.runs.wandb_file import add_row

_NAME = r"([\w-][\w.-]*)"
_BARE = re.compile(f"{_NAME}/{_NAME}/{_NAME}")
_EXPLICIT = re.compile(rf"(?:wandb:(?://)?|https?://[^/]+/)([^/]+)/([^/]+)/(?:runs/)?{_NAME}(?:[/?#].*)?")
_LOCAL_FOLDERS = ("logs", "runs", "outputs", "wandb", "rsl_rl")


@dataclass(frozen=True)
class RemoteRun:
    """`entity/project/run`."""

    address: str

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    def history(self, wanted: TagFilter | None = None) -> Log:
        """Every row, page by page. `run.history()` would give only a sample of 500."""
        log = Log(f"W&B run {self.address}", wanted)
        with self._connect() as run:
            last_step, reached = run.lastHistoryStep, None  # Asked first, since a running run goes on.
            for row in run.scan_history():  # Naming keys here would drop each row that lacks one of them.
                add_row(log, row)
                reached = row.get("_step", last_step)
        if last_step > (-1 if reached is None else reached):
            problem = (
                f"{log.source} has a history up to step {last_step:,}, but wandb {installed_version('wandb')} returned "
                + ("none of it" if reached is None else f"nothing after step {reached:,.0f}")
                + ". Versions 0.27.1 and 0.27.2 do that for resumed runs and others that skip steps."
            )
            fix = "Run `pip install --upgrade wandb`, or give the run's local wandb/run-* folder."
            if reached is None:
                raise InputError(problem, fix)
            log.warnings.append(f"{problem} {fix}")
        if not log.spans:
            log.notes.append(f"{log.source} holds no history.")
        return log

    def config(self) -> dict[str, Any]:
        with self._connect() as run:
            return dict(run.config)

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        wandb = require("wandb", "wandb", f"There is no local run {self.address}, and reading it from W&B")
        try:
            yield wandb.Api().run(self.address)
        except Exception as error:  # wandb raises its own errors, ValueError, and those of its HTTP client.
            raise InputError(
                f"Cannot read the W&B run {self.address}: {str(error).rstrip('.')}.",
                "Check entity/project/run and `wandb login`. For a run on this machine, give its folder.",
            ) from error


def remote_run(text: str, guess: bool = False) -> RemoteRun | None:
    """The run that `wandb:entity/project/run` or a run's URL names.

    With `guess`, also a bare `entity/project/run`, unless it looks like a mistyped path: that must not go to a server.
    """
    match = _EXPLICIT.fullmatch(text)
    if not match and guess and (bare := _BARE.fullmatch(text)):
        match = None if bare[1] in _LOCAL_FOLDERS or os.path.lexists(bare[1]) else bare
    return RemoteRun("/".join(match.groups())) if match else None
