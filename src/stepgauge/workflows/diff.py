"""The differences between two runs' configs."""

from __future__ import annotations

from collections.abc import Sequence

from stepgauge.analyze.configs.diff import ConfigDiff, diff_settings
from stepgauge.base.files import StrPath
from stepgauge.runs.configs import read_settings
from stepgauge.runs.sources import location, open_source


def diff_runs(
    run_a: StrPath, run_b: StrPath, contains: Sequence[str] = (), log_root: StrPath | None = None
) -> ConfigDiff:
    """Compare two runs, each given as a folder, a name, a YAML file or a W&B address.

    Args:
        run_a: The run to compare against.
        run_b: The other.
        contains: Keep only the keys that contain one of these.
        log_root: Where to look for names. By default `logs/`, and then the current folder.
    """
    a, b = open_source(run_a, log_root), open_source(run_b, log_root)
    return diff_settings(read_settings(a), read_settings(b), (location(a), location(b)), contains)
