"""What the `bench` commands share: their flags, and the way from flags to an answer."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from stepgauge.bench.launches import Launches
from stepgauge.bench.options import OPTIONS, OpsOptions, StepOptions
from stepgauge.cli.options import comma_list, positive_int, task_request, whole_number
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.measure.backends.summary import summary_text
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.report.terminal.screen import Screen
from stepgauge.workflows.bench import bench


def add_bench_flags(parser: Parser, backend: str = "json") -> None:
    """The flags of every `bench` command."""
    group = parser.add_argument_group("results")
    group.add_argument(
        "--launches",
        type=positive_int,
        default=1,
        metavar="N",
        help="fresh processes to run, each one sample with a result of its own (default: 1)",
    )
    group.add_argument(
        "--benchmark_backend",
        "--benchmark_formatter",
        "--backend",
        type=comma_list,
        default=[backend],
        metavar="NAME[,NAME]",
        help=f"json, osmo, omniperf, schema or summary (default: {backend})",
    )
    group.add_argument("--output_path", "--output_dir", default=".", metavar="DIR", help="default: the working folder")


def add_sync_flag(parser: Parser) -> None:
    """`--measure_sync_step`."""
    parser.add_argument(
        "--measure_sync_step",
        action="store_true",
        help="wait for the device around every step and physics step, and time the two apart; it lowers the rate",
    )


def add_frame_flags(parser: Parser, defaults: StepOptions | OpsOptions, measured: str, warmup: str) -> None:
    """How many steps to measure and to warm up with, given the help for each."""
    for flags, kind, default, text in (
        (("--num_frames", "--num_steps"), positive_int, defaults.num_frames, measured),
        (("--warmup_frames", "--warmup_steps"), whole_number, defaults.warmup_frames, warmup),
    ):
        parser.add_argument(*flags, type=kind, default=default, metavar="N", help=f"{text} (default: {default})")


def run_launches(benchmark: str, args: argparse.Namespace) -> Launches:
    """Run a benchmark whose options are flags of the same names."""
    options = {slot.name: getattr(args, slot.name) for slot in fields(OPTIONS[benchmark])}
    with ProgressDisplay() as display:
        return bench(
            benchmark,
            task_request(args),
            options,
            launches=args.launches,
            backends=args.benchmark_backend,
            output_path=args.output_path,
            timeout=args.timeout,
            listener=display,
        )


def answer_with(
    args: argparse.Namespace,
    launches: Launches,
    figures: Callable[[Launches], dict[str, Any]],
    show: Callable[[Screen, Launches], None],
) -> None:
    """Print the `summary` back end's reports, which the worker could not, and then the answer."""
    if "summary" in args.benchmark_backend:
        for result in launches.results:
            print(summary_text(result), end="\n\n", file=sys.stderr if args.json else sys.stdout, flush=True)
    answer(args, figures(launches), lambda screen: show(screen, launches), launches.warnings)
