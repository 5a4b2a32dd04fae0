"""How a command hands over its answer."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from stepgauge.base.jsontext import dumps
from stepgauge.report.terminal.screen import Screen, warn


def answer(
    args: argparse.Namespace, document: Any, show: Callable[[Screen], None], warnings: Iterable[str] = ()
) -> None:
    """Print `document` under `--json`, and otherwise call `show`. Warnings go to standard error either way."""
    if args.json:
        print(dumps(document, indent=2))
    else:
        show(Screen())
    for warning in warnings:
        warn(warning)
