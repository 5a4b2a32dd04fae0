"""Benchmarking any command. No simulator runs in this process, so there is no worker."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from stepgauge.analyze.benchmarks.summary import Launches
from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import StrPath, safe_name
from stepgauge.bench.command import measure
from stepgauge.bench.recording import LaunchBenchmark
from stepgauge.measure.backends.registry import backend_names
from stepgauge.measure.backends.schema import require_bundle
from stepgauge.measure.secrets import redact


def bench_command(
    command: Sequence[str],
    *,
    name: str | None = None,
    launches: int = 1,
    backends: str | Sequence[str] | None = None,
    output_path: StrPath = ".",
    interval: float = 0.25,
    timeout: float | None = None,
    stdout: int | None = None,
) -> Launches:
    """Run a command `launches` times, or until it fails. Each result's `data["exit_code"]` tells.

    Args:
        command: The program and its arguments. No shell reads them.
        name: What results are matched by in a comparison, in place of the command's own words.
        launches: How many times to run it.
        backends: The default is "json".
        output_path: The folder for the results and the back ends' files.
        interval: Seconds between samples of its resources.
        timeout: Each launch's limit in seconds.
        stdout: A file descriptor for its standard output, if not this process's own.
    """
    require_positive(launches=launches, interval=interval, timeout=timeout)
    if not command or shutil.which(command[0]) is None:
        program = command[0] if command else ""
        raise InputError(
            f"{program!r} is not a program that can be run.",
            "Check its name. A script needs its interpreter before it, and a pipe or VAR=value needs `sh -c '...'`.",
        )
    if "schema" in backend_names(backends or "json"):
        require_bundle("benchmark_command")
    shown = shlex.join(redact(command))
    done = Launches()
    for _ in range(launches):
        with LaunchBenchmark(
            "benchmark_command",
            backends,
            output_path,
            output_prefix=f"benchmark_command_{safe_name(name or Path(command[0]).name)}",
            workflow_metadata={"command": shown, **({"name": name} if name else {})},
            settings={"workflow": "command", "command": name or shown},
        ) as recording:
            code = measure(recording, command, interval, timeout, stdout)
        done.add(recording.result_path, recording.finalize())
        if code != 0:
            break
    return done
