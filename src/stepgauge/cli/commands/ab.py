"""Interleave launches of two shell commands, and judge B against A.

Launches come in pairs, each in random order, and are added until the verdict is clear or a limit is reached.
A command is judged by the benchmarks that it runs through stepgauge, or that it writes to the folder {output}.
Any other command is judged by its wall time. The exit codes are those of `compare`.
"""

from __future__ import annotations

import argparse

from stepgauge.base import units
from stepgauge.cli.gate_flags import add_gate_flags, gate_flags
from stepgauge.cli.options import positive_float, positive_int, whole_number
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.comparison import show_comparison
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.report.terminal.screen import Screen
from stepgauge.workflows.ab import ab

_OWN_FLAGS = ("min_launches", "max_launches", "max_time", "warmup", "timeout", "seed", "output_path")


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("--a", required=True, metavar="CMD", help="the baseline's command")
    add("--b", required=True, metavar="CMD", help="the candidate's command")
    add("--min_launches", type=positive_int, default=4, metavar="N", help="a side, before the first look (default: 4)")
    add("--max_launches", "--launches", type=positive_int, default=20, metavar="N", help="a side (default: 20)")
    add("--max_time", type=positive_float, metavar="SECONDS", help="start no new pair after this long")
    add("--warmup", type=whole_number, default=1, metavar="N", help="launches a side that are not counted (default: 1)")
    add("--timeout", type=positive_float, metavar="SECONDS", help="the limit on each launch")
    add("--seed", type=whole_number, metavar="N", help="for the order (default: a new one each time)")
    add("--output_path", default="outputs/ab", metavar="DIR", help="gets a new folder (default: outputs/ab)")
    add_gate_flags(parser)


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as display:
        test = ab(
            args.a, args.b, listener=display, **{name: getattr(args, name) for name in _OWN_FLAGS}, **gate_flags(args)
        )

    def show(screen: Screen) -> None:
        why = "the verdict was clear" if test.stopped == "clear" else f"that reached the {test.stopped}"
        screen.line(f"{units.count(len(test.order) // 2, 'launch', 'launches')} a side; {why}. Files: {test.folder}")
        screen.line()
        show_comparison(screen, test.comparison)

    answer(args, test, show, test.comparison.warnings)
    return int(test.comparison.failed)
