"""Move an experiment to docs/EXPERIMENTS_RUN.md, with the result of its ranking.

Exits with 1 for a training run that has no evaluation, unless it is closed as failed or abandoned.
"""

from __future__ import annotations

import argparse

from stepgauge.cli.ledger_flags import add_ledger_flags, experiment_name
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.ledger import show_entry
from stepgauge.workflows.ledger import ENDINGS, close


def configure(parser: Parser) -> None:
    add_ledger_flags(parser, named=True)
    add = parser.add_argument
    add("--status", choices=ENDINGS, default="finished", help="how it ended (default: finished)")
    add("--result", default="", metavar="TEXT", help="words of your own, put after the ranking's result")
    add(
        "--artefact",
        "--artifact",
        action="append",
        default=[],
        metavar="PATH",
        help="a file or link to list in the row (repeatable)",
    )
    add("--path", metavar="DIR", help="the run's folder, if the row lacks it")
    add("--evidence", action="append", default=[], metavar="PATH", help="a ranking or evaluation saved elsewhere")


def run(args: argparse.Namespace) -> int:
    closed = close(
        experiment_name(args),
        args.status,
        result=args.result,
        artefacts=args.artefact,
        path=args.path,
        evidence=args.evidence,
        ledger_dir=args.ledger_dir,
    )
    entry = closed.finished[0]
    answer(args, closed, lambda screen: show_entry(screen, f"Closed {entry['name']}", entry), closed.warnings)
    return 0
