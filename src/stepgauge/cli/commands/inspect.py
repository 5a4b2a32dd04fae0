"""Show what a run folder or a checkpoint holds, and what is wrong with it. Nothing in it is executed.

It says whether the training was sound, diverged, collapsed, never learned or stopped early, and names the last sound
checkpoint. A folder of runs gets a line for each.

  stepgauge inspect logs
  stepgauge inspect logs/rsl_rl/ant/2026-01-05_09-30-00
  stepgauge inspect logs/rsl_rl/ant/2026-01-05_09-30-00/exported/policy.onnx
"""

from __future__ import annotations

import argparse

from stepgauge.cli.options import add_import_flag
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.inventory import show_inventories
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.workflows.inspect import inspect_path


def configure(parser: Parser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a run's folder or name, a folder of runs, or one of a run's files"
    )
    add_import_flag(parser)


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as listener:
        inventories = inspect_path(args.path, listener, imports=args.imports)
    problems = [problem for inventory in inventories for problem in inventory.problems]
    answer(args, {"runs": inventories, "problems": problems}, lambda screen: show_inventories(screen, inventories))
    return 0
