"""Show how two runs' configs differ, with changes of behaviour first.

stepgauge diff --run-a baseline --run-b low_friction
stepgauge diff --run-a logs/rsl_rl/ant/2026-01-05_09-30-00 --run-b my-team/walking/3kq9x1ab --contains reward
"""

from __future__ import annotations

import argparse

from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.config_diff import show_config_diff
from stepgauge.workflows.diff import diff_runs


def configure(parser: Parser) -> None:
    for flag in ("--run-a", "--run-b"):
        parser.add_argument(
            flag, required=True, metavar="RUN", help="a run's folder or name, a YAML file, or W&B's entity/project/run"
        )
    parser.add_argument(
        "--contains", action="append", default=[], metavar="TEXT", help="only keys that contain this (repeatable)"
    )
    parser.add_argument("--log_root", metavar="FOLDER", help="where to look for names (default: logs, then here)")


def run(args: argparse.Namespace) -> int:
    diff = diff_runs(args.run_a, args.run_b, args.contains, args.log_root)
    answer(args, diff, lambda screen: show_config_diff(screen, diff), diff.warnings)
    return 0
