"""Put results, profiles and runs on one HTML page that needs no network and opens with the answer.

Given a folder of runs, the page is a leaderboard. It reads files only.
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
    add("paths", nargs="+", metavar="PATH", help="runs, results, benchmark files, profiles, videos, or folders of them")
    add("-o", "--output", default="report.html", metavar="FILE.html", help="default: report.html")
    add("--title", help="default: the names of the tasks")
    add("--no_video", action="store_true", help="leave out the videos found in folders")


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as display:
        page = report(args.paths, args.output, title=args.title, video=not args.no_video, listener=display)

    def show(screen: Screen) -> None:
        screen.line(f"Wrote {page.path} ({units.size(page.bytes)})", "bold")
        screen.fields((one["label"], f"{one['title']}  {one['figure']}".strip()) for one in page.answers)

    answer(args, page, show, page.warnings)
    return 0
