"""Measure how fast a task trains with rsl_rl. It leaves a normal run folder."""

from __future__ import annotations

import argparse

from stepgauge.bench.figures import train_figures
from stepgauge.bench.options import TrainOptions
from stepgauge.cli.bench_flags import add_bench_flags, answer_with, run_launches
from stepgauge.cli.options import add_simulator_flags, positive_int, whole_number
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.bench import show_train


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--max_iterations",
        type=positive_int,
        default=TrainOptions.max_iterations,
        metavar="N",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--warmup_iterations",
        type=whole_number,
        default=TrainOptions.warmup_iterations,
        metavar="N",
        help="first iterations to leave out of the rates (default: %(default)s)",
    )
    parser.add_argument("--run_name", help="added to the run folder's name")
    parser.add_argument("--log_root", default=TrainOptions.log_root, metavar="DIR", help="default: %(default)s")
    add_bench_flags(parser)
    add_simulator_flags(parser, num_envs=4096)


def run(args: argparse.Namespace) -> int:
    answer_with(args, run_launches("train", args), train_figures, show_train)
    return 0
