"""A ranking's recommendation in plain words, for every view to share."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from stepgauge.base import units
from stepgauge.report.estimates import estimate_parts, estimate_text, failure_text
from stepgauge.results.ranking import Candidate, PairedComparison, Ranking

STANDINGS = ("best", "tied", "undertested", "behind", "ruled out")
"""What tables call a row. "tied" and "undertested" are in the top group, but only the first is known to be close."""

_TIES_NAMED = 8


def short_names(ranking: Ranking) -> dict[str, str]:
    """Each checkpoint's path to a name just long enough to tell it from the others."""
    paths = [candidate.checkpoint for candidate in ranking.candidates]
    return distinct_names([*paths, ranking.comparison.comparator] if ranking.comparison else paths)


def distinct_names(paths: Sequence[str]) -> dict[str, str]:
    """Each path to as much of its end as tells it from the others."""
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
    return f"Keep the baseline, {name}." if ranking.decision == "keep_incumbent" else f"Recommended: {name}"


def standing(row: Candidate) -> str:
    """One of `STANDINGS`."""
    return "undertested" if row.undertested else {"pick": "best"}.get(row.standing, row.standing.replace("_", " "))


def by_standing(ranking: Ranking) -> list[Candidate]:
    """The candidates in the order of a table: by standing, and within each by score."""
    return sorted(ranking.candidates, key=lambda row: STANDINGS.index(standing(row)))


def evidence(ranking: Ranking) -> list[tuple[str, str]]:
    """What the answer rests on, as labelled statements."""
    if ranking.pick is None or ranking.comparison is None or ranking.pick_scores is None:
        return []
    names, comparison = short_names(ranking), ranking.comparison
    episodes = units.count(ranking.pick_scores["episodes"], "episode")
    score = f"{estimate_text(ranking.pick_estimate, ranking.is_rate)}, on {episodes}"
    score += " that the search never saw" if comparison.held_out else "; not held out, so likely a little optimistic"
    others = [
        row for row in ranking.candidates if row.checkpoint in ranking.top_group and row.checkpoint != ranking.pick
    ]
    ties = _listing([names[row.checkpoint] for row in others if not row.undertested])
    statements = [
        (ranking.metric, score),
        (f"against the {comparison.role}", _comparison_text(ranking, comparison, names)),
        ("shortfall", _shortfall_text(ranking)),
        (
            "tied with" if ranking.pick in ranking.top_group else "best of the rest",
            ties or ("" if others else "none: every other is clearly behind, or ruled out"),
        ),
        ("tiebreak", _tiebreak_text(ranking, names)),
        ("undertested", _undertested_text(ranking, sum(row.undertested for row in others))),
        ("gates met", ", ".join(ranking.gates)),
        ("leading failure", failure_text(ranking.pick_scores["leading_failure"])),
        ("weakest at", ranking.pick_scores.get("weakest") or ""),
        ("rare failures", unseen_text(ranking.unseen_rate) if ranking.unseen_rate else ""),
        ("launches", _launches_text(ranking)),
        ("checkpoint", ranking.pick),
        *((label, shlex.join(words)) for label, words in commands(ranking).items()),
    ]
    return [(label, text) for label, text in statements if text]


def commands(ranking: Ranking) -> dict[str, list[str]]:
    """The commands that a reader may want next, by their label among the `evidence`."""
    labelled = {"reproduce": ranking.reproduce, "to break the tie": ranking.break_ties}
    return {label: words for label, words in (labelled | {"to export it": _export_words(ranking)}).items() if words}


def _export_words(ranking: Ranking) -> list[str]:
    """The command that exports the pick as it was scored."""
    if ranking.pick is None or ranking.path is None or Path(ranking.pick).suffix.lower() == ".onnx":
        return []
    return ["stepgauge", "export", "--checkpoint", str(ranking.path), "-o", "bundle", *ranking.spec.code_words()]


def unseen_text(rate: float) -> str:
    """The caveat that goes beside a mean, given `stats.clusters.unseen_rate`."""
    return (
        f"an episode worse than any seen could be as common as 1 in {int(1 / rate):,} "
        f"({units.number(100 * rate, 2)}%), and no mean here allows for it"
    )


def _shortfall_text(ranking: Ranking) -> str:
    if ranking.shortfall is None or all(row.checkpoint == ranking.pick for row in ranking.candidates):
        return ""
    which = "checkpoint that is not ruled out" if any(row.reason for row in ranking.candidates) else "checkpoint"
    if ranking.shortfall == 0:
        return f"no other {which} is better, with 95% confidence"
    # Rounded up, since it is an upper bound.
    bound = ranking.shortfall * (100 if ranking.is_rate else 1)
    step = 10.0 ** (math.floor(math.log10(bound)) - 1)
    amount = units.number(math.ceil(bound / step) * step, 2) + " points" * ranking.is_rate
    return f"no other {which} is better by more than {amount}, with 95% confidence"


def _tiebreak_text(ranking: Ranking, names: dict[str, str]) -> str:
    if (tiebreak := ranking.tiebreak) is None:
        return ""
    winner, second = tiebreak.scores[:2]
    best, next_best = (estimate_parts(one.estimate, tiebreak.is_rate)[0] for one in (winner, second))
    by = f"{'the lowest ' * tiebreak.minimize}{tiebreak.by}"
    text = (
        f"{ranking.metric} could not tell {len(tiebreak.scores)} checkpoints apart, so {by} decided: "
        f"{best} for {names[winner.checkpoint]}, and next {next_best} for {names[second.checkpoint]}"
    )
    if tiebreak.lead and tiebreak.lead.low <= 0 <= tiebreak.lead.high:
        text += ", which is within chance"
    return text


def _undertested_text(ranking: Ranking, count: int) -> str:
    if not count:
        return ""
    flag = "--budget" if ranking.method == "race" else "--num_envs"
    was, them = ("was", "it") if count == 1 else ("were", "them")
    return f"{count} more {was} not tested enough to call close or to rule out. Raise {flag} to test {them}"


def _launches_text(ranking: Ranking) -> str:
    runs = "; ".join(", ".join(launch) for launch in ranking.launches)
    return runs and f"the runs' restored settings differ, so each played with its own, in the same world: {runs}"


def _listing(names: list[str]) -> str:
    """The first few checkpoints, with each folder named once."""
    by_folder: dict[str, list[str]] = {}
    for folder, file in map(os.path.split, names[:_TIES_NAMED]):
        by_folder.setdefault(folder, []).append(file)
    named = "; ".join(", ".join(files) + f" in {folder}" * bool(folder) for folder, files in by_folder.items())
    return f"{named} and {len(names) - _TIES_NAMED} more" if len(names) > _TIES_NAMED else named


def _comparison_text(ranking: Ranking, comparison: PairedComparison, names: dict[str, str]) -> str:
    challenger, comparator = names[comparison.challenger], names[comparison.comparator]
    if challenger == comparator:
        return f"it is the {comparison.role}"
    caveats = [f"{names[path]} {text}" for path, text in comparison.caveats.items()]
    if (difference := comparison.difference) is None:
        return "; ".join(caveats) or f"{challenger} has the same weights as {comparator}"
    is_clear = not difference.low <= 0 <= difference.high
    is_better = (difference.low > 0) != ranking.minimize
    verdict = "not clearly different from" if not is_clear else "better than" if is_better else "worse than"
    scores = (
        estimate_parts(one, ranking.is_rate)[0] for one in (comparison.challenger_score, comparison.comparator_score)
    )
    gap = estimate_text(difference, ranking.is_rate, signed=True)
    if caveats:  # The figures then leave out the episodes that decide it.
        return f"{challenger} against {comparator}: {' against '.join(scores)}, but {' and '.join(caveats)}"
    text = f"{challenger} is {verdict} {comparator}: {' against '.join(scores)}, a difference of {gap}"
    if comparison.gave_way:
        return f"{text}. So it gave way, and the score above is from further held-out episodes"
    if is_clear and comparison.comparator in ranking.top_group:
        tie = (
            "on held-out episodes; the search could not separate them"
            if comparison.held_out
            else "yet tied among so many"
        )
        return f"{text}, {tie}"
    return text
