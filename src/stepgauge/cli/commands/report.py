"""Put runs, results, bundles, profiles and videos into one HTML report that opens with the answer.

The report needs no network. Given several runs, it starts with a leaderboard. Without --clip it only reads files, so it
needs no simulator and no torch.
"""

from __future__ import annotations

import argparse

from stepgauge.base import units
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.report.terminal.screen import Screen
from stepgauge.workflows.report.page import report


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "paths", nargs="+", metavar="PATH", help="runs, results, bundles, profiles or videos, or folders that hold them"
    )
    add("-o", "--output", default="report.html", metavar="FILE.html", help="the file to write (default: report.html)")
    add("--title", help="the report's title (default: the names of the tasks)")
    add("--no_video", action="store_true", help="leave out the videos that are found in folders")
    add("--clip", action="store_true", help="film the leading failure for the report, which starts its simulator")


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as display:
        written = report(
            args.paths, args.output, title=args.title, video=not args.no_video, clip=args.clip, listener=display
        )

    def show(screen: Screen) -> None:
        screen.line(f"Wrote {written.path} ({units.size(written.bytes)})", "bold")
        screen.fields((one["label"], f"{one['title']}  {one['figure']}".strip()) for one in written.answers)

    answer(args, written, show, written.warnings)
    return 0
