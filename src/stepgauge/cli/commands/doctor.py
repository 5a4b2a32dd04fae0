"""Show what is installed and usable, and what else is using the CPU or GPU. It changes nothing."""

from __future__ import annotations

import argparse

from stepgauge.base.jsontext import plain
from stepgauge.cli.commands.tasks import add_listing_flags
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.doctor import show_doctor
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.workflows.doctor import examine


def configure(parser: Parser) -> None:
    add_listing_flags(parser)


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as display:
        found = plain(examine(imports=args.imports, timeout=args.timeout, listener=display))
    answer(args, found, lambda screen: show_doctor(screen, found), found["warnings"])
    return 0
