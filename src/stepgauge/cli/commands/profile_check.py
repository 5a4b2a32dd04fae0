"""Check that every function in a trace file exists, and suggest the new name of one that does not.

This imports the listed modules, in a separate process. It warns of entries that would break, or be missed, under
plain `nsys --python-functions-trace`. Exits with 1 if an entry does not resolve.
"""

from __future__ import annotations

import argparse
import sys

from stepgauge.cli.options import positive_float
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.profile_check import show_check
from stepgauge.trace.check import TIME_LIMIT_S, check_trace


def configure(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="a trace file, or a preset")
    parser.add_argument("--python", default=sys.executable, help="the program's interpreter (default: this one)")
    parser.add_argument(
        "--script", metavar="FILE", help="the program that entries of __main__ belong to; it is only read"
    )
    parser.add_argument("--skip_uninstalled", action="store_true", help="skip entries whose packages are not installed")
    parser.add_argument(
        "--timeout",
        type=positive_float,
        default=TIME_LIMIT_S,
        metavar="SECONDS",
        help=f"the limit on all the imports (default: {TIME_LIMIT_S:g})",
    )


def run(args: argparse.Namespace) -> int:
    check = check_trace(
        args.file, python=args.python, script=args.script, skip_uninstalled=args.skip_uninstalled, timeout=args.timeout
    )
    answer(args, check, lambda screen: show_check(screen, check), check.warnings)
    return 1 if check.failures else 0
