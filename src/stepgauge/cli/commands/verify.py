"""Check a controller's settings or its log against a bundle, and name the mistake. It exits with 0 only on a match.

It needs no simulator and no torch. With neither --config nor --log, it replays the bundle's own reference trace, which
shows that the copy is whole and that this machine's ONNX Runtime gives the same actions.
"""

from __future__ import annotations

import argparse

from stepgauge.cli.options import positive_float
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.deploy import show_verification
from stepgauge.workflows.verify import TOLERANCE, verify


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="the folder that `stepgauge export` wrote")
    add(
        "--config",
        metavar="FILE",
        help="the controller's settings: a policy.yaml, a config of unitree_rl_gym, unitree_rl_lab, "
        "unitree_rl_mjlab or rl_sar, or an ONNX file",
    )
    add(
        "--log",
        metavar="FILE",
        help="the controller's log: an .npz or CSV file with any of the columns of reference.npz",
    )
    add(
        "--tolerance",
        type=positive_float,
        default=TOLERANCE,
        metavar="X",
        help=f"how far a logged value may be off beyond its rounding; raise it for float16 (default: {TOLERANCE:g})",
    )


def run(args: argparse.Namespace) -> int:
    verification = verify(args.bundle, config=args.config, log=args.log, tolerance=args.tolerance)
    answer(args, verification, lambda screen: show_verification(screen, verification), verification.warnings)
    return 0 if verification.verdict == "match" else 1
