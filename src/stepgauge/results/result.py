"""The one record that every benchmark, evaluation and ranking is saved as."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from stepgauge.results.measurements import TestPhase


@dataclass
class Result:
    """What was measured, under which settings, and by what.

    Attributes:
        kind: "benchmark", "evaluation", "ranking", and so on.
        name: The benchmark's name, or what was evaluated.
        settings: What was asked for. Two results compare only when their settings are equal.
        provenance: The versions, hardware, git state and command. Never the environment.
        phases: Named measurements, which the benchmark back ends show.
        data: Whatever else this kind of result records, as JSON data.
        samples: Raw observations by name, each a flat list of numbers, booleans or text.
        warnings: What a reader should know before trusting the figures.
        complete: False when the work stopped early.
        path: The file that it was last read from or saved to. Not stored.
    """

    kind: str
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    phases: list[TestPhase] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    samples: dict[str, list[Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    complete: bool = True
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    created_at: str = field(default_factory=lambda: datetime.now(timezone.utc).isoformat())
    path: Path | None = field(default=None, compare=False)
