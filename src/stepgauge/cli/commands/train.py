"""Train a policy into logs/<library>/<experiment>/<run>/, as Isaac Lab does."""

from __future__ import annotations

import argparse
from dataclasses import asdict

from stepgauge.cli.options import add_kit_flag, add_learner_flags, add_simulator_flags, positive_int, task_request
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.report.terminal.training import show_training
from stepgauge.workflows.train import train


def configure(parser: Parser) -> None:
    parser.add_argument(
        "--max_iterations",
        type=positive_int,
        metavar="N",
        help="how many policy updates to do (default: the agent's own)",
    )
    parser.add_argument(
        "--run_name", metavar="NAME", help="the end of the run folder's name, by which other commands find the run"
    )
    parser.add_argument("--log_root", default="logs", metavar="DIR", help="the folder above all runs (default: logs)")
    add_kit_flag(parser)
    add_learner_flags(parser)
    add_simulator_flags(parser, num_envs=None)


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as display:
        trained = train(
            task_request(args),
            max_iterations=args.max_iterations,
            run_name=args.run_name,
            log_root=args.log_root,
            timeout=args.timeout,
            listener=display,
        )
    answer(args, asdict(trained), lambda screen: show_training(screen, **asdict(trained)))
    return 0
