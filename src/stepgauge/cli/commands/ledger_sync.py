"""Look up each ongoing experiment's job in Slurm's queue, and update its status.

No row is closed or removed. If squeue fails, nothing changes.
"""

from __future__ import annotations

import argparse

from stepgauge.cli.ledger_flags import add_ledger_flags
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.ledger import show_entries
from stepgauge.report.terminal.screen import Screen
from stepgauge.workflows.ledger import sync


def configure(parser: Parser) -> None:
    add_ledger_flags(parser, named=False)


def run(args: argparse.Namespace) -> int:
    changed = sync(args.ledger_dir)

    def show(screen: Screen) -> None:
        show_entries(screen, "Changed", changed.ongoing, last="path")
        if not changed.ongoing:
            screen.line(f"No status changed in the ledger in {changed.folder}.")

    answer(args, changed, show, changed.warnings)
    return 0
