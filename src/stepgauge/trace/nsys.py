"""Running NVIDIA's Nsight Systems."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.trace.probe.plan import CAPTURE_RANGE, OWN_DOMAIN


def cautions(warnings: Sequence[str], windowed: bool) -> list[str]:
    """What to add to a new report's own warnings."""
    lost = (
        "Nsight Systems loses the last ranges of a process that is killed or calls os._exit. Keep only some iterations "
        "with --iterations, or use the built-in recorder, which loses none."
    )
    private = (
        "An Nsight Systems report and its export hold every environment variable, tokens included, and the machine's "
        "process list. Take care whom you share them with."
    )
    # It also says this whenever a capture ends before the program does.
    was_cut_short = not windowed and any("Not all NVTX events" in warning for warning in warnings)
    return [lost, private] if was_cut_short else [private]


def find_nsys(purpose: str, otherwise: str) -> str:
    """The path of `nsys`, or an error that says where to get it and what works without it."""
    found = shutil.which("nsys")
    if found is None:
        raise InputError(
            f"{purpose} needs Nsight Systems, and there is no `nsys` on the PATH.",
            f"Install it from https://developer.nvidia.com/nsight-systems. {otherwise}",
        )
    return found


def launcher(report: Path, windowed: bool, flags: Sequence[str]) -> list[str]:
    """The words to put before a command. `flags` are the user's own, and replace ours of the same name."""
    options = {"--trace": "nvtx,cuda", "--sample": "none", "--cpuctxsw": "none", "--force-overwrite": "true"}
    if windowed:
        options |= {
            "--capture-range": "nvtx",
            "--nvtx-capture": f"{CAPTURE_RANGE}@{OWN_DOMAIN}",
            "--capture-range-end": "stop",  # The default would kill the program there.
        }
    for flag in flags:
        options.pop(flag.partition("=")[0], None)
    return [
        find_nsys("--nsys", "Without --nsys the built-in recorder is used, which needs no NVIDIA software."),
        "profile",
        *(f"{name}={value}" for name, value in options.items()),
        f"--output={str(report.absolute()).replace('%', '%%')}",  # It would expand %p and the like.
        *flags,
    ]


def export(report: Path, database: Path) -> Path:
    """Export a report to SQLite."""
    program = find_nsys(f"Reading {report}", "Or give its .sqlite export, or a trace from the built-in recorder.")
    flags = ["--type=sqlite", "--force-overwrite=true", "--quiet=true", f"--output={database.absolute()}"]
    done = subprocess.run([program, "export", *flags, report.absolute()], capture_output=True, check=False)
    if done.returncode != 0 or not database.is_file():
        said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())[-400:]
        raise InputError(
            f"Nsight Systems could not export {report}: {said}",
            "The report must be whole, and `nsys` at least as new as the one that wrote it.",
        )
    return database
