"""List the ongoing and the finished experiments."""

from __future__ import annotations

import argparse

from stepgauge.cli.ledger_flags import add_ledger_flags
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.ledger import show_entries
from stepgauge.report.terminal.screen import Screen
from stepgauge.workflows.ledger import list_entries


def configure(parser: Parser) -> None:
    add_ledger_flags(parser, named=False)


def run(args: argparse.Namespace) -> int:
    entries = list_entries(args.ledger_dir)

    def show(screen: Screen) -> None:
        show_entries(screen, "Ongoing", entries.ongoing, last="intention")
        if entries.ongoing and entries.finished:
            screen.line()
        show_entries(screen, "Finished", entries.finished, last="result")
        if not entries.ongoing and not entries.finished:
            screen.line(f"No experiments in {entries.folder}. `stepgauge ledger add NAME` adds one.")

    answer(args, entries, show, entries.warnings)
    return 0
