"""Watch a checkpoint: in a window where there is a display, and otherwise as an MP4 or a GIF.

With --replay it shows one episode of a saved evaluation. A failure that was kept is shown as it was recorded. Any other
episode is simulated again, and the command exits with 1 if it ends differently.
"""

from __future__ import annotations

import argparse
import re
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.cli.eval_flags import add_eval_flags, typed_flags
from stepgauge.cli.options import positive_float, positive_int, whole_number
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.play import show_playback
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.results.spec import FLAGS
from stepgauge.workflows.play import play, replay

_SPEC_FLAGS = [name for name in FLAGS if name not in ("benchmark_steps", "episodes_per_env", "scenario")]


def configure(parser: Parser) -> None:
    parser.add_argument("--checkpoint", metavar="PATH", help="a checkpoint, an export, or a run folder for its latest")
    parser.add_argument(
        "--video",
        metavar="FILE",
        help="film to this .mp4 or .gif (default: open a window, or with no display write an MP4 in the run's folder)",
    )
    parser.add_argument(
        "--steps",
        "--benchmark_steps",
        type=positive_int,
        metavar="N",
        help="how many steps to show (default: one episode for a video, and no end for a window)",
    )
    parser.add_argument("--env_index", type=whole_number, metavar="N", help="the env to watch (default: 0)")
    parser.add_argument("--size", type=_size, metavar="WxH", help="a frame's size in pixels (default: 640x480)")
    parser.add_argument("--speed", type=positive_float, metavar="X", help="a multiple of real time (default: 1)")
    parser.add_argument(
        "--replay", metavar="RESULT", help="a saved evaluation or sweep, to see one of its episodes again"
    )
    parser.add_argument(
        "--episode",
        metavar="WHICH",
        help="what to replay: worst (the default), best, an outcome, a condition such as push=2, ENV or ENV:EPISODE",
    )
    parser.add_argument(
        "--simulate", action="store_true", help="simulate the replayed episode from its start, even if it was kept"
    )
    add_eval_flags(parser, _SPEC_FLAGS, {"num_envs": 1})


def run(args: argparse.Namespace) -> int:
    showing = {name: getattr(args, name) for name in ("video", "steps", "size", "speed", "timeout")}
    flags: dict[str, Any] = {name: value for name, value in showing.items() if value is not None} | typed_flags(args)
    if args.replay and args.env_index is not None:
        raise InputError("A replay watches the env of its episode.", f"Choose that with --episode {args.env_index}.")
    if args.episode and not args.replay:
        raise InputError("--episode chooses among the episodes of an evaluation.", "Name one with --replay RESULT.")
    if args.simulate and not args.replay:
        raise InputError("--simulate says how to replay an episode.", "Name an evaluation with --replay RESULT.")
    if not (args.checkpoint or args.replay):
        raise InputError("There is nothing to play.", "Give --checkpoint PATH, or --replay RESULT.")
    with ProgressDisplay() as display:
        if args.replay:
            flags |= {"checkpoint": args.checkpoint, "simulate": args.simulate}
            shown = replay(args.replay, args.episode or "worst", listener=display, **flags)
        else:
            shown = play(args.checkpoint, env_index=args.env_index or 0, listener=display, **flags)
    answer(args, shown, lambda screen: show_playback(screen, shown), shown.warnings)
    return 1 if shown.reproduced is False else 0


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)\s*[xX,]\s*(\d+)", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 640x480")
    return int(sides[1]), int(sides[2])
