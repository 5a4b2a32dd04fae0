"""A progress bar on standard error, or one line a stage where that is not a terminal."""

from __future__ import annotations

import sys
import time

from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from stepgauge.report.terminal.screen import Screen, as_text, note

_LOG_INTERVAL_S = 30.0


class ProgressDisplay:
    """The `Listener` of the command line, as a context manager."""

    def __init__(self) -> None:
        self._screen = Screen(sys.stderr)
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=self._screen.console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,  # Drawing takes CPU from the benchmark.
        )
        self._live = self._screen.console.is_terminal
        self._task: TaskID | None = None
        self._label = ""
        self._logged_at = 0.0
        self._said: set[str] = set()

    def __enter__(self) -> ProgressDisplay:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def progress(self, label: str, done: float = 0, total: float | None = None) -> None:
        is_new, self._label = label != self._label, label
        if self._live:
            if is_new or self._task is None:
                if self._task is not None:
                    self._bar.remove_task(self._task)
                self._task = self._bar.add_task(as_text(label).plain, total=total)
            self._bar.update(self._task, completed=done, total=total)
        elif is_new or time.monotonic() - self._logged_at > _LOG_INTERVAL_S:
            self._logged_at = time.monotonic()
            self._screen.line(f"{label}: {done / total:.0%}" if total and not is_new else f"{label}...")

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            note(text)
