"""Measure how fast a task steps under seeded random actions.

The rate is total env-steps over total time, with the device idle at both ends. The first step is timed apart.
"""

from __future__ import annotations

import argparse

from stepgauge.bench.figures import step_figures
from stepgauge.bench.options import StepOptions
from stepgauge.cli.bench_flags import add_bench_flags, add_sync_flag, answer_with, run_launches
from stepgauge.cli.options import add_kit_flag, add_simulator_flags, positive_int, whole_number
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.bench import show_step


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--num_frames",
        "--num_steps",
        type=positive_int,
        default=StepOptions.num_frames,
        metavar="N",
        help="steps to time (default: %(default)s)",
    )
    parser.add_argument(
        "--warmup_frames",
        "--warmup_steps",
        type=whole_number,
        default=StepOptions.warmup_frames,
        metavar="N",
        help="untimed steps after the first (default: %(default)s)",
    )
    parser.add_argument("--sync_each_step", action="store_true", help="wait for the device after every step")
    add_sync_flag(parser)
    add_bench_flags(parser)
    add_kit_flag(parser)
    add_simulator_flags(parser, num_envs=4096)


def run(args: argparse.Namespace) -> int:
    answer_with(args, run_launches("step", args), step_figures, show_step)
    return 0
