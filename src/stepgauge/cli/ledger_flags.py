"""The flags that the `ledger` commands share."""

from __future__ import annotations

import argparse
from datetime import date

from stepgauge.base.errors import InputError
from stepgauge.cli.parser import Parser

_CELLS = {
    "run_name": ("NAME", "the run's folder name, with or without its timestamp"),
    "task": ("TASK", "the task that it trains on"),
    "kind": ("KIND", "training (for a new row, the default), smoke, diagnostic, or a word of your own"),
    "date": ("YYYY-MM-DD", "in UTC (for a new row, today)"),
    "status": ("STATUS", "pending (for a new row, the default), running, or words of your own"),
    "intention": ("TEXT", "what it is meant to find out"),
    "job_id": ("ID", "its Slurm job, for `ledger sync`"),
    "wandb": ("URL", "its W&B page"),
    "path": ("DIR", "the run's folder"),
}


def add_ledger_flags(parser: Parser, *, named: bool) -> None:
    """`--ledger_dir`, and for a command about one experiment its name."""
    if named:
        parser.add_argument("experiment", nargs="?", metavar="NAME", help="the experiment's name")
        parser.add_argument("--name", help="the same as NAME")
    parser.add_argument(
        "--ledger_dir", metavar="DIR", help="the ledger's folder (default: docs/, here or in a folder above)"
    )


def add_cell_flags(parser: Parser) -> None:
    """A flag for each field of an ongoing row, and one for the user's own columns."""
    group = parser.add_argument_group("the experiment's row")
    for key, (metavar, text) in _CELLS.items():
        group.add_argument(f"--{key}", type=_day if key == "date" else str, metavar=metavar, help=text)
    group.add_argument(
        "--set",
        action="append",
        default=[],
        type=_pair,
        metavar="COLUMN=TEXT",
        help="fill in any column, including one of your own (repeatable)",
    )


def experiment_name(args: argparse.Namespace) -> str:
    if (args.experiment is None) == (args.name is None):
        raise InputError("The command needs one experiment's name.", "Give it first, or as --name.")
    return str(args.name if args.experiment is None else args.experiment)


def cell_values(args: argparse.Namespace) -> dict[str, str]:
    """What the flags of `add_cell_flags` set."""
    return dict(args.set) | {key: getattr(args, key) for key in _CELLS if getattr(args, key) is not None}


def _day(text: str) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-03-31") from None


def _pair(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals or not column.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=TEXT")
    return column.strip(), value
