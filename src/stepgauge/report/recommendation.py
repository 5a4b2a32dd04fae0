"""A ranking's recommendation in plain words, for every view to share."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path

from stepgauge.base import units
from stepgauge.report.estimates import estimate_parts, estimate_text, failure_text, training_text
from stepgauge.results.ranking import Candidate, PairedComparison, Ranking

STANDINGS = ("best", "tied", "undertested", "behind", "ruled out")
"""What tables call a row. "tied" and "undertested" are in the top group, but only the first is shown to be close."""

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


def answer(ranking: Ranking) -> list[tuple[str, str]]:
    """The pick's score and how sure the pick is, as labelled statements. Empty if there is no pick."""
    if ranking.pick is None or ranking.comparison is None or ranking.pick_scores is None:
        return []
    score = f"{estimate_text(ranking.pick_estimate, ranking.is_rate)}, on "
    score += units.count(ranking.pick_scores["episodes"], "episode")
    if ranking.comparison.held_out:
        score += " that the search never saw"
    else:
        score += "; not held out, so likely a little optimistic"
    sureness = _sureness(ranking)
    if ranking.skipped and not ranking.lost:
        sureness += f" But {units.count(len(ranking.skipped), 'file')} could not be scored, as listed below."
    return [(ranking.metric, score), ("how sure", sureness)]


def evidence(ranking: Ranking) -> list[tuple[str, str]]:
    """What the `answer` rests on, as labelled statements."""
    if ranking.pick is None or ranking.comparison is None or ranking.pick_scores is None:
        return []
    names, comparison, check = short_names(ranking), ranking.comparison, ranking.training_check
    others = [row for row in ranking.candidates if row.standing == "tied" and row.checkpoint != ranking.pick]
    tied = _listing([names[row.checkpoint] for row in others if not row.undertested])
    if tied and ranking.margin is not None:
        tied += f", shown to be within {_amount(ranking.margin, ranking)} of the search's leader"
    statements = [
        (f"against the {comparison.role}", _comparison_text(ranking, comparison, names)),
        ("tied with" if ranking.pick in ranking.top_group else "best of the rest", tied),
        ("tiebreak", _tiebreak_text(ranking, names)),
        ("undertested", _undertested_text(ranking, sum(row.undertested for row in others))),
        ("training", "" if check.status == "disagrees" else training_text(check)),
        ("gates met", ", ".join(ranking.gates)),
        ("leading failure", failure_text(ranking.pick_scores["leading_failure"])),
        ("weakest at", ranking.pick_scores.get("weakest") or ""),
        ("rare failures", unseen_text(ranking.unseen_rate) if ranking.unseen_rate else ""),
        ("launches", _launches_text(ranking)),
    ]
    return [(label, text) for label, text in statements if text]


def commands(ranking: Ranking) -> dict[str, list[str]]:
    """The commands that a reader may want next, by their label."""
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


def _sureness(ranking: Ranking) -> str:
    """One sentence on how much better than the pick any other checkpoint could be."""
    which = "checkpoint that is not ruled out" if any(row.reason for row in ranking.candidates) else "checkpoint"
    if ranking.skipped:
        which = which.replace("checkpoint", "ranked checkpoint")
    if ranking.lost:
        lost = ", ".join(Path(path).name for path in ranking.lost)
        return f"It is only the best of those that are left: {lost} scored better, and can no longer be loaded."
    if all(row.checkpoint == ranking.pick for row in ranking.candidates):
        return "It is the only checkpoint that was ranked."
    if ranking.shortfall is None:
        return "The episodes do not show how much better another checkpoint could be."
    if ranking.shortfall == 0:
        return f"No other {which} is better, with 95% confidence."
    step = 10.0 ** (math.floor(math.log10(ranking.shortfall)) - 1)
    bound = math.ceil(ranking.shortfall / step) * step  # Rounded up, since it is an upper bound.
    return f"No other {which} is better by more than {_amount(bound, ranking)}, with 95% confidence."


def _amount(difference: float, ranking: Ranking) -> str:
    if not ranking.is_rate:
        return units.number(difference, 2)
    points = float(f"{100 * difference:.2g}")
    return "1 point" if points == 1 else f"{points:g} points"


def _tiebreak_text(ranking: Ranking, names: dict[str, str]) -> str:
    if (tiebreak := ranking.tiebreak) is None:
        if not (ranking.asked and ranking.asked.tiebreak) or ranking.margin is None:
            return ""
        margin = _amount(ranking.margin, ranking)
        return f"none, since no other was shown to be within {margin} of the leader. A wider --margin admits more"
    winner, second = tiebreak.scores[:2]
    best, next_best = (estimate_parts(one.estimate, tiebreak.is_rate)[0] for one in (winner, second))
    by = f"the lowest {tiebreak.by}" if tiebreak.minimize else tiebreak.by
    scores = f"{best} for {names[winner.checkpoint]}, against {next_best} for {names[second.checkpoint]}"
    if not tiebreak.clear:
        return f"none of {len(tiebreak.scores)} tied was clearly the best by {by}, so the leader stayed: {scores}"
    return f"{by} decided among {len(tiebreak.scores)} tied checkpoints: {scores}"


def _undertested_text(ranking: Ranking, count: int) -> str:
    if not count:
        return ""
    flag = "--budget" if ranking.method == "race" else "--num_envs"
    was, them = ("was", "it") if count == 1 else ("were", "them")
    return f"{count} more {was} not tested enough to call tied or behind. Raise {flag} to test {them}"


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
    if is_clear and not comparison.held_out and comparison.comparator in ranking.top_group:
        return f"{text}, which is not enough to rule it out among so many"
    return text
