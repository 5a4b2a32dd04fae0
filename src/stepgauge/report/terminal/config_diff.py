"""Two runs' config differences."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from stepgauge.analyze.configs.diff import BEHAVIOUR, Change, ConfigDiff
from stepgauge.base import units
from stepgauge.base.trees import ABSENT
from stepgauge.report.terminal.screen import Screen

_LONGEST = 100


def show_config_diff(screen: Screen, diff: ConfigDiff) -> None:
    """Changes of behaviour, then keys that only one run has, then the rest."""
    screen.fields([("A", diff.run_a), ("B", diff.run_b)])
    changes = diff.changed + diff.only_a + diff.only_b
    sections = {
        "Changes of behaviour": [change for change in diff.changed if change.kind == BEHAVIOUR],
        "Only in A": [change for change in diff.only_a if change.kind == BEHAVIOUR],
        "Only in B": [change for change in diff.only_b if change.kind == BEHAVIOUR],
        "Paths, names, seeds and display": [change for change in changes if change.kind != BEHAVIOUR],
    }
    if not any(change.kind == BEHAVIOUR for change in changes):
        screen.heading("No change of behaviour." if changes else "No differences.")
    for title, section in sections.items():
        if section:
            screen.heading(f"{title} ({len(section)})")
            for change in section:
                screen.line(f"  {change.key}: {_sides(change)}")


def _sides(change: Change) -> str:
    texts = [_text(side) for side in (change.a, change.b) if side is not ABSENT]
    if len(texts) == 2 and max(map(len, texts)) > _LONGEST:  # Show two long values from where they part.
        alike = next((at for at, (a, b) in enumerate(zip(*texts, strict=False)) if a != b), min(map(len, texts)))
        start = max(0, alike - _LONGEST // 3)
        texts = [("..." if start else "") + text[start:] for text in texts]
    shown = " -> ".join(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..." for text in texts)
    where = "" if len(texts) == 2 or change.kind == BEHAVIOUR else f" (only in {'A' if change.b is ABSENT else 'B'})"
    return shown + where


def _text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return f"({units.count(_leaves(value), 'setting')})" if isinstance(value, Mapping) and len(text) > 60 else text


def _leaves(value: Any) -> int:
    return sum(map(_leaves, value.values())) if isinstance(value, Mapping) and value else 1
