"""Write a checkpoint's bundle: an ONNX graph, a manifest for the controller, a reference trace and a README.

The manifest is read from the running env, with the run's settings restored. The bundle is written only if the graph
gives the same actions as the checkpoint on the reference trace.
"""

from __future__ import annotations

import argparse

from stepgauge.cli.eval_flags import add_restore_flags
from stepgauge.cli.options import add_simulator_flags, positive_int
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.deploy import show_export
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.workflows.export import export

_FLAGS = "force steps task num_envs seed device overrides imports enable_cameras restore activation timeout"


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--checkpoint",
        required=True,
        metavar="PATH",
        help="a checkpoint, a run for its latest checkpoint, or a ranking's .result file for its pick",
    )
    add("-o", "--output", required=True, metavar="DIR", help="the bundle's folder")
    add("--force", action="store_true", help="replace a bundle that is already there")
    add(
        "--steps",
        "--benchmark_steps",
        type=positive_int,
        default=200,
        metavar="N",
        help="the most steps to record; the longest of --num_envs episodes becomes the reference trace (default: 200)",
    )
    add_restore_flags(parser)
    add_simulator_flags(parser, num_envs=4, seed=0, default_task="the run's own")


def run(args: argparse.Namespace) -> int:
    with ProgressDisplay() as display:
        flags = {name: getattr(args, name) for name in _FLAGS.split()}
        done = export(args.checkpoint, args.output, listener=display, **flags)
    shown = done.bundle, done.manifest, done.steps, done.max_action_error
    answer(args, done, lambda screen: show_export(screen, *shown), done.warnings)
    return 0
