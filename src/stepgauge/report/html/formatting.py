"""Figures, paths and settings as the cells and words that several sections share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepgauge.base import units
from stepgauge.base.files import StrPath
from stepgauge.report.estimates import contract_text, estimate_parts, scenarios_text
from stepgauge.report.html.blocks import Axis, Block, Cell, Fold, Slice, Text, series_tone
from stepgauge.results.contract import Contract
from stepgauge.stats.intervals import Estimate

_VALUE_WIDTH = 160


def near_path(path: StrPath) -> str:
    """Relative to the current folder if it lies there, since a report's readers have their own checkouts."""
    full, here = Path(path), Path.cwd()
    return str(full.relative_to(here)) if full.is_relative_to(here) and here != here.parent else os.fspath(path)


def estimate_cell(estimate: Estimate | None, is_rate: bool = False, signed: bool = False) -> Cell:
    value, interval = estimate_parts(estimate, is_rate, signed)
    return Cell(value, interval, estimate.value if estimate else None)


def axis_over(estimates: Iterable[Estimate | None], is_rate: bool) -> Axis:
    axis = Axis.over(estimates)
    ends = estimate_parts(Estimate(axis.low, axis.low, axis.high), is_rate)[1].split(" to ")
    return replace(axis, ends=(ends[0], ends[1]))


def count_cell(amount: float) -> Cell:
    return Cell(units.number(amount) if amount % 1 else f"{int(amount):,}", order=amount)


def time_cell(seconds: float) -> Cell:
    return Cell(units.duration(seconds), order=seconds)


def bar_cell(fraction: float, tone: str, label: str) -> Cell:
    return Cell(slices=[Slice(label, fraction, tone, units.percent(fraction))])


def time_slices(seconds: Mapping[str, float], tones: Mapping[str, str] | None = None) -> list[Slice]:
    """The parts of a span of time. Without `tones`, each takes the colour of its position."""
    total = sum(seconds.values())
    return [
        Slice(name, s / total, tones[name] if tones else series_tone(at), f"{units.duration(s)}, {s / total:.0%}")
        for at, (name, s) in enumerate(seconds.items())
        if s > 0
    ]


def value_text(value: Any) -> str:
    """A config value, with the middle of a long one left out."""
    text = value if isinstance(value, str) and value.strip() else repr(value)
    return text if len(text) <= _VALUE_WIDTH else f"{text[: _VALUE_WIDTH // 2]} \u2026 {text[-_VALUE_WIDTH // 2 :]}"


def contracts_text(contracts: Mapping[str, Contract]) -> str:
    """The first scenario's contract, and the names of all. Provenance has how they differ."""
    text = contract_text(next(iter(contracts.values())))
    return f"{text}; {scenarios_text(list(contracts))}" if any(contracts) else text


def listing(names: Sequence[str], limit: int) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def warning_blocks(warnings: Iterable[str], shown: int = 3) -> list[Block]:
    """The first few in view, and the rest folded."""
    texts = [Text(text, "warn") for text in dict.fromkeys(warnings)]
    rest = texts[shown:]
    return [*texts[:shown], *([Fold(units.count(len(rest), "more warning"), rest)] if rest else [])]


def moment(created_at: str) -> str:
    """A result's time, which is in UTC, to the minute."""
    return f"{created_at[:16].replace('T', ' ')} UTC" if created_at else ""
