"""Start-up whitelists: for each phase, the `fnmatch` patterns to report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from stepgauge.base.errors import InputError, did_you_mean, near_names
from stepgauge.base.files import StrPath, read_text
from stepgauge.base.yamlfile import parse_yaml
from stepgauge.bench.clock import PHASES

DEFAULT = "default"
"""In place of a path: the whitelist that ships for the task's simulator."""

MOST_PATTERNS = 1000

_SHIPPED = Path(__file__).with_name("whitelists")
_MOST_BYTES = 2**20
_EXAMPLE = 'Give each phase a list of quoted patterns, such as  first_step: ["warp.*:launch"]'


def read_whitelist(path: StrPath) -> dict[str, list[str]]:
    """Each listed phase's patterns, without repeats."""
    document = parse_yaml(read_text(path, _MOST_BYTES), str(path))
    if document is None:
        raise InputError(f"{path} lists no phase.", _EXAMPLE)
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a mapping from phases to patterns.", _EXAMPLE)
    whitelist = {}
    for phase, patterns in document.items():
        if phase not in PHASES:
            fix = did_you_mean(str(phase), PHASES, f"The phases are {', '.join(PHASES)}.")
            raise InputError(f"{path}: there is no phase {phase!r}.", fix)
        if patterns is None:  # All of its lines are commented out.
            continue
        patterns = [patterns] if isinstance(patterns, str) else patterns
        if not isinstance(patterns, list) or not all(isinstance(item, str) and item.strip() for item in patterns):
            raise InputError(f"{path}: {phase} is not a list of patterns.", _EXAMPLE)
        if len(patterns) > MOST_PATTERNS:
            raise InputError(f"{path}: {phase} has over {MOST_PATTERNS:,} patterns.", "Join some with wildcards.")
        whitelist[phase] = list(dict.fromkeys(pattern.strip() for pattern in patterns))
    return whitelist


def default_whitelist(simulator: str) -> dict[str, list[str]]:
    """The whitelist that ships for a simulator."""
    path = _SHIPPED / f"{simulator}.yaml"
    if not path.is_file():
        raise InputError(f"No whitelist ships for {simulator}.", "Give --whitelist_config a file of your own.")
    return read_whitelist(path)


def unmatched_warning(phase: str, pattern: str, labels: Mapping[str, Sequence[str]]) -> str:
    """Say that a pattern matched nothing, with the phases where it does match or else the names that are near."""
    problem = f"The whitelist pattern {pattern!r} matched nothing in {phase}, so its 0.0 is not a time."
    if elsewhere := [name for name, ran in labels.items() if any(fnmatchcase(label, pattern) for label in ran)]:
        return f"{problem} It matches in {' and '.join(elsewhere)}."
    near = _near_labels(pattern, labels[phase])
    return f"{problem} Near names: {', '.join(near)}." if near else f"{problem} Nothing that ran has a near name."


def _near_labels(pattern: str, labels: Sequence[str]) -> list[str]:
    """Wildcards spoil a comparison of whole labels, so either half that matches narrows the search first."""
    module, _, function = pattern.rpartition(":")
    in_module = [label for label in labels if fnmatchcase(label, f"{module or '*'}:*")]
    if in_module:
        by_function = {label.rpartition(":")[2]: label for label in in_module}
        return [by_function[name] for name in near_names(function, by_function)]
    same_function = [label for label in labels if fnmatchcase(label, f"*:{function}")]
    return near_names(pattern, same_function or labels)
