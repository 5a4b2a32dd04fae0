"""Plot training curves from TensorBoard event files or W&B, each figure with a CSV of every point.

The core figure shows the fraction and the count of each outcome, the reward, the episode length, the value loss and
the std. The run's saved evaluations are drawn over them, and so is the onset of a training that failed. It is drawn
unless you ask for something else.

  stepgauge curves --run-dir logs/rsl_rl/ant/2026-01-05_09-30-00 --plot-core
  stepgauge curves --run-dir baseline --run-dir low_friction --regex '^Loss/'
  stepgauge curves --run-dir logs/rsl_rl/ant --group --x env_steps
  stepgauge curves --run-dir my-team/walking/3kq9x1ab --list-tags
"""

from __future__ import annotations

import argparse

from stepgauge.analyze.curves.axis import AXES
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.curves import show_curves
from stepgauge.report.terminal.screen import note
from stepgauge.workflows.curves import DEFAULT_FOLDER, DEFAULT_SMOOTHING, list_tags, plot_curves


def configure(parser: Parser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="the same as --run-dir")
    for flag, metavar, text in (
        ("--run-dir", "RUN", "a run's folder or name, a folder of runs, or W&B's entity/project/run (repeatable)"),
        ("--event-file", "FILE", "one event file or .wandb file, read by itself (repeatable)"),
        ("--tags", "TAG", "draw these tags in custom_progression.png"),
        ("--regex", "PATTERN", "draw the tags that match this regular expression"),
    ):
        parser.add_argument(flag, action="extend", nargs="+", default=[], metavar=metavar, help=text)
    parser.add_argument("--plot-core", action="store_true", help="draw the core figure, core_progression.png")
    parser.add_argument("--list-tags", action="store_true", help="list the tags and their steps")
    parser.add_argument(
        "--x",
        choices=list(AXES),
        help="the x axis (default: iterations, or env_steps if the runs differ in batch size)",
    )
    parser.add_argument(
        "--group", action="store_true", help="draw the runs that differ only in their seed as their mean, in a band"
    )
    parser.add_argument("--out-dir", metavar="FOLDER", help=f"where to write (default: {DEFAULT_FOLDER}/<run>)")
    parser.add_argument("--title", help="the figure's title (default: the runs' names)")
    parser.add_argument(
        "--smoothing",
        type=float,
        default=DEFAULT_SMOOTHING,
        metavar="FRACTION",
        help="the moving average's width as a fraction of the curve; 0 for none (default: %(default)s)",
    )
    parser.add_argument("--no-follow-resumes", action="store_true", help="leave out the runs that a run resumed from")


def run(args: argparse.Namespace) -> int:
    runs = args.runs + args.run_dir + args.event_file
    custom = bool(args.tags or args.regex)
    if args.list_tags and not (args.plot_core or custom):
        curves = list_tags(runs, not args.no_follow_resumes)
    else:
        curves = plot_curves(
            runs,
            args.out_dir,
            core=args.plot_core or not custom,
            tags=args.tags,
            patterns=args.regex,
            title=args.title,
            smoothing=args.smoothing,
            follow_resumes=not args.no_follow_resumes,
            x=args.x,
            group=args.group,
        )
    for text in curves.notes:
        note(text)
    listed = curves.recordings if args.list_tags else []
    answer(args, curves, lambda screen: show_curves(screen, listed, curves.files), curves.warnings)
    return 0
