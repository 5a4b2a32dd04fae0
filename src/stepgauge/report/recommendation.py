"""A ranking's recommendation in plain words, for every view to share."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from stepgauge.base import units
from stepgauge.report.estimates import estimate_text, failure_text
from stepgauge.results.ranking import PairedComparison, Ranking

_TIES_NAMED = 8


def short_names(ranking: Ranking) -> dict[str, str]:
    """Each checkpoint's path to a name just long enough to tell it from the others."""
    paths = [candidate.checkpoint for candidate in ranking.candidates]
    paths += [ranking.comparison.comparator] if ranking.comparison else []
    parts = {path: Path(path).parts for path in paths}
    depth = 1 if len({one[:-1] for one in parts.values()}) == 1 else 2
    while len({one[-depth:] for one in parts.values()}) < len(parts):
        depth += 1
    return {path: os.path.join(*one[-depth:]) for path, one in parts.items()}


def headline(ranking: Ranking) -> str:
    """The answer in one sentence."""
    if ranking.pick is None:
        return "No checkpoint is recommended."
    name = short_names(ranking)[ranking.pick]
    return f"Keep the incumbent, {name}." if ranking.decision == "keep_incumbent" else f"Recommended: {name}"


def evidence(ranking: Ranking) -> list[tuple[str, str]]:
    """What the answer rests on, as labelled statements."""
    if ranking.pick is None or ranking.comparison is None or ranking.pick_scores is None:
        return []
    names, comparison = short_names(ranking), ranking.comparison
    episodes = units.count(ranking.pick_scores["episodes"], "episode")
    if comparison.held_out:
        score = f"{estimate_text(ranking.confirmation, ranking.is_rate)}, on {episodes} that the search never saw"
    else:
        own = comparison.comparator_score if ranking.decision == "keep_incumbent" else comparison.challenger_score
        score = f"{estimate_text(own, ranking.is_rate)}, on {episodes}; not held out, so likely a little optimistic"
    ties = [names[path] for path in ranking.top_group if path != ranking.pick]
    statements = [
        (ranking.metric, score),
        (
            "tied with" if ranking.pick in ranking.top_group else "best of the rest",
            _listing(ties) + _loose_ties(ranking) or "none: every other is clearly behind, or ruled out",
        ),
        (f"against the {comparison.role}", _comparison_text(ranking, comparison, names)),
        ("gates met", ", ".join(ranking.gates)),
        ("leading failure", failure_text(ranking.pick_scores["leading_failure"])),
        ("checkpoint", ranking.pick),
        ("reproduce", shlex.join(ranking.reproduce)),
    ]
    return [(label, text) for label, text in statements if text]


def _loose_ties(ranking: Ranking) -> str:
    """To follow the list of ties, where the table's own intervals seem to break some of them."""
    best = ranking.candidates[0].estimate
    tied = [one.estimate for one in ranking.candidates if one.standing == "tied" and one.estimate]
    apart = sum(one.low > best.high if ranking.minimize else one.high < best.low for one in tied) if best else 0
    if not apart:
        return ""
    return f" ({apart} scored well behind the best, on too few episodes to be dropped from among so many)"


def _listing(names: list[str]) -> str:
    """The first few checkpoints, with each folder named once."""
    by_folder: dict[str, list[str]] = {}
    for folder, file in map(os.path.split, names[:_TIES_NAMED]):
        by_folder.setdefault(folder, []).append(file)
    named = "; ".join(", ".join(files) + f" in {folder}" * bool(folder) for folder, files in by_folder.items())
    return f"{named} and {len(names) - _TIES_NAMED} more" if len(names) > _TIES_NAMED else named


def _comparison_text(ranking: Ranking, comparison: PairedComparison, names: dict[str, str]) -> str:
    challenger, comparator, difference = (
        names[comparison.challenger],
        names[comparison.comparator],
        comparison.difference,
    )
    if difference is None:
        return (
            f"it is the {comparison.role}"
            if challenger == comparator
            else f"{challenger} has the same weights as {comparator}"
        )
    if difference.low <= 0 <= difference.high:
        verdict = "not clearly different from"
    else:
        verdict = "better than" if (difference.low > 0) != ranking.minimize else "worse than"
    text = f"{challenger} is {verdict} {comparator}: {estimate_text(difference, ranking.is_rate, signed=True)}"
    if not difference.low <= 0 <= difference.high and comparison.comparator in ranking.top_group:
        tie = (
            "on fresh episodes; the search left them tied" if comparison.held_out else "yet tied, with so many compared"
        )
        return f"{text}, {tie}"
    return text
