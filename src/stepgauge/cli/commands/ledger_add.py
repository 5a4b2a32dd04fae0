"""Add a pending or running experiment to docs/EXPERIMENTS_ONGOING.md."""

from __future__ import annotations

import argparse

from stepgauge.cli.ledger_flags import add_cell_flags, add_ledger_flags, cell_values, experiment_name
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.ledger import show_entry
from stepgauge.workflows.ledger import add


def configure(parser: Parser) -> None:
    add_ledger_flags(parser, named=True)
    add_cell_flags(parser)


def run(args: argparse.Namespace) -> int:
    added = add(experiment_name(args), cell_values(args), args.ledger_dir)
    done = f"Added {added.ongoing[0]['name']} to the ledger in {added.folder}"
    answer(args, added, lambda screen: show_entry(screen, done, added.ongoing[0]), added.warnings)
    return 0
