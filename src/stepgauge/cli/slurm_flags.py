"""`--slurm` and the flags that go with it."""

from __future__ import annotations

import argparse
import math
import re
import shlex
from typing import TYPE_CHECKING, Any

from stepgauge.base.errors import InputError
from stepgauge.cli.options import positive_int, whole_number
from stepgauge.cli.parser import Parser

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions


def slurm_minutes(text: str) -> int:
    """A time limit in any of sbatch's spellings, rounded up to minutes."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())
    if match:
        parts = [int(part) for part in match[2].split(":")]
        scales = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = int(match[1] or 0) * 86400 + sum(part * scale for part, scale in zip(parts, scales, strict=False))
        if seconds:
            return math.ceil(seconds / 60)
    raise argparse.ArgumentTypeError(f"{text!r} is not a time limit such as 90, 1:30:00 or 2-12")


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} has a quote that is not closed") from error


def _sbatch_flag(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.lstrip("-").partition("=")
    return name.replace("_", "-"), value if equals else True


# Flag, the field of `SlurmOptions` that it sets, and its arguments.
_FLAGS: list[tuple[str, str, dict[str, Any]]] = [
    ("--partition", "partition", {"metavar": "NAME", "help": "the partition to use (default: the cluster's)"}),
    ("--account", "account", {"metavar": "NAME", "help": "the account to charge (default: your own)"}),
    ("--gpus", "gpus", {"metavar": "N", "type": whole_number, "help": "GPUs for each job (default: 0)"}),
    ("--cpus", "cpus", {"metavar": "N", "type": positive_int, "help": "CPUs for each job (default: Slurm's)"}),
    ("--mem", "memory", {"metavar": "SIZE", "help": "memory for each job, such as 32G"}),
    (
        "--time",
        "minutes",
        {
            "metavar": "LIMIT",
            "type": slurm_minutes,
            "help": "each job's time limit, in minutes or H:MM:SS (default: 60)",
        },
    ),
    (
        "--launcher",
        "launcher",
        {
            "metavar": "WORDS",
            "type": _words,
            "help": "words to put before Python on the node, such as 'apptainer exec --nv lab.sif'",
        },
    ),
    ("--python", "python", {"metavar": "PATH", "help": "the interpreter on the nodes (default: this one)"}),
    (
        "--sbatch",
        "sbatch",
        {
            "metavar": "FLAG=VALUE",
            "type": _sbatch_flag,
            "action": "append",
            "help": "any other flag of sbatch, such as qos=high (repeatable)",
        },
    ),
    (
        "--max_parallel",
        "max_parallel",
        {"metavar": "N", "type": positive_int, "help": "how many jobs may run at once (default: 256)"},
    ),
    (
        "--retries",
        "retries",
        {"metavar": "N", "type": whole_number, "help": "how often to resubmit a job that Slurm ended (default: 2)"},
    ),
    ("--no_wait", "wait", {"action": "store_false", "help": "submit and exit; repeat the command to get the results"}),
]


def add_slurm_flags(parser: Parser) -> None:
    """The flags of a command that can run its jobs on a cluster."""
    group = parser.add_argument_group("Slurm")
    group.add_argument("--slurm", action="store_true", help="run the jobs as a Slurm array")
    for flag, field, arguments in _FLAGS:
        group.add_argument(flag, dest=f"slurm_{field}", default=None, **arguments)


def slurm_options(args: argparse.Namespace) -> SlurmOptions | None:
    """What the flags of `add_slurm_flags` ask for. None without `--slurm`."""
    given = {field: value for _, field, _ in _FLAGS if (value := getattr(args, f"slurm_{field}")) is not None}
    if not args.slurm:
        for flag, field, _ in _FLAGS:
            if field in given:
                raise InputError(f"{flag} only applies to Slurm.", f"Add --slurm, or leave out {flag}.")
        return None
    from stepgauge.jobs.slurm import SlurmOptions

    return SlurmOptions(**{**given, "sbatch": dict(given.get("sbatch", ()))})
