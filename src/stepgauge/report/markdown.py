"""A comparison as a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stepgauge.report import verdicts
from stepgauge.results.comparison import Comparison, MetricVerdict

MARKER = "<!-- stepgauge compare -->"
"""Lets a workflow find its earlier comment, and replace it."""

_LIMIT = 60_000  # GitHub refuses a comment of over 65,536 characters.
_LONGEST_TEXT = 400
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def markdown_report(comparison: Comparison) -> str:
    """The verdict and what needs attention, with every metric folded away below. Long lists are cut to fit."""
    most = 400
    while len(text := _render(comparison, most)) > _LIMIT:
        most //= 2
    return text


def escape(text: str) -> str:
    """Text that stays text: no markup, HTML, table cell, link or mention comes out of it."""
    text = "".join(letter if letter.isprintable() else " " for letter in text[:_LONGEST_TEXT])
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", text)
    text = re.sub(r"[&<>]", lambda match: _ENTITIES[match[0]], text)
    # Mentions and bare addresses are found after escapes are undone, so only a zero-width space stops them.
    return re.sub(r"@|:(?=//)|(?<=www)\.|#(?=\d)", r"\g<0>&#8203;", text)


def _render(comparison: Comparison, most: int) -> str:
    parts = [f"{MARKER}\n### Speed: {verdicts.headline(comparison)}"]
    if notable := verdicts.notable(comparison):
        parts.append(_table(notable, most))
    if findings := verdicts.findings(comparison):
        parts.append(_bullets(findings, most))
    if comparison.warnings:
        parts += ["**Take note**", _bullets(comparison.warnings, most)]
    parts += ["<details><summary>Every metric</summary>", _table(comparison.metrics, most), "</details>"]
    return "\n\n".join(parts) + "\n"


def _table(rows: Sequence[MetricVerdict], most: int) -> str:
    lines = [[title.removeprefix(">") for title in verdicts.COLUMNS]]
    lines.append(["--:" if title.startswith(">") else "---" for title in verdicts.COLUMNS])
    for row in rows[:most]:
        cell, metric, before, after, *figures, verdict = verdicts.cells(row)
        stressed = f"**{verdict}**" if row.verdict in ("broken", "regression") else verdict
        lines.append([*map(escape, (cell, metric, before, after)), *figures, stressed])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + _rest(len(rows) - most)


def _bullets(items: Sequence[str], most: int) -> str:
    return "\n".join(f"- {escape(item)}" for item in items[:most]) + _rest(len(items) - most)


def _rest(count: int) -> str:
    return f"\n\n{count:,} more are in the output of `--json`." if count > 0 else ""
