"""The flags that `compare`, `ab` and `history` share."""

from __future__ import annotations

import argparse
from typing import Any

from stepgauge.cli.options import comma_list
from stepgauge.cli.parser import Parser


def share(text: str) -> float:
    """0.05, or 5%."""
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a fraction such as 0.05") from None


def add_change_flags(parser: Parser) -> None:
    """What counts as a change, and what counts as the same benchmark."""
    add = parser.add_argument
    add(
        "--threshold",
        type=share,
        default=0.05,
        metavar="FRACTION",
        help="the smallest change that counts (default: 0.05)",
    )
    add(
        "--vary",
        type=comma_list,
        action="extend",
        default=[],
        metavar="SETTING",
        help="allow this setting to differ, such as overrides or device",
    )


def add_gate_flags(parser: Parser) -> None:
    """The flags of a command that ends in a verdict."""
    add_change_flags(parser)
    parser.add_argument("--strict", action="store_true", help="exit with 1 on `inconclusive` too")
    parser.add_argument("--markdown", metavar="FILE", help="write a pull-request comment")
    parser.add_argument("--junit", metavar="FILE", help="write a JUnit report")
    parser.add_argument("--save", metavar="FILE", help="save the verdict as a result, for `stepgauge report`")


def gate_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_gate_flags`, as keyword arguments."""
    return {name: getattr(args, name) for name in ("threshold", "vary", "strict", "markdown", "junit", "save")}
