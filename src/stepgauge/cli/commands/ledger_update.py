"""Change cells of an ongoing experiment's row. An empty value clears a cell, and --set name=NEW renames it."""

from __future__ import annotations

import argparse

from stepgauge.cli.ledger_flags import add_cell_flags, add_ledger_flags, cell_values, experiment_name
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.ledger import show_entry
from stepgauge.workflows.ledger import update


def configure(parser: Parser) -> None:
    add_ledger_flags(parser, named=True)
    add_cell_flags(parser)


def run(args: argparse.Namespace) -> int:
    changed = update(experiment_name(args), cell_values(args), args.ledger_dir)
    entry = changed.ongoing[0]
    answer(args, changed, lambda screen: show_entry(screen, f"Updated {entry['name']}", entry), changed.warnings)
    return 0
