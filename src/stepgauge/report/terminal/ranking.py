"""A ranking: the decision first, then the table that it rests on, and last the paths and commands to copy."""

from __future__ import annotations

import shlex
from collections import Counter

from stepgauge.base import units
from stepgauge.report.estimates import NO_SCENARIO, contract_text, estimate_parts, estimate_text
from stepgauge.report.recommendation import answer, by_standing, commands, evidence, headline, short_names, standing
from stepgauge.report.terminal.evaluation import show_disagreement, show_settings
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.ranking import Candidate, Ranking, Tiebreak, estimate_in

_ROWS_SHOWN = 15
_STYLES = {"best": "bold green", "tied": "green", "undertested": "yellow", "behind": "", "ruled out": "dim"}


def show_ranking(screen: Screen, ranking: Ranking, in_full: bool = False) -> None:
    """Unless `in_full`, long lists are cut short. The text file beside the result has them whole."""
    names = short_names(ranking)
    show_disagreement(screen, ranking.training_check, "The pick" if ranking.pick else "The best checkpoint")
    screen.line(headline(ranking), "bold green" if ranking.pick else "bold red")
    screen.fields(answer(ranking))
    direction = "lowest" if ranking.minimize else "highest"
    count = units.count(len(ranking.candidates), "checkpoint")
    screen.heading(f"{count} by {direction} {ranking.metric} in the search, with 95% intervals")
    for scenario, contract in ranking.contracts.items():
        screen.line(f"{scenario}: {contract_text(contract)}" if scenario else contract_text(contract), "dim")
    screen.line()
    shown = by_standing(ranking)[: None if in_full else _ROWS_SHOWN]
    _show_table(screen, ranking, names, shown)
    if statements := evidence(ranking):
        screen.heading("The pick in detail")
        screen.fields(statements)
    if ranking.tiebreak and not ranking.tiebreak.default:
        _show_tiebreak(screen, ranking.tiebreak, names)
    if behind := [(names[row.checkpoint], row.detail) for row in shown if row.detail]:
        screen.heading("Behind the pick")
        screen.fields(behind)
    if ruled_out := [one for one in ranking.candidates if one.reason]:
        screen.heading("Ruled out")
        ruled_out.sort(key=lambda one: one.estimate is None)
        _listing(screen, [(names[one.checkpoint], str(one.reason)) for one in ruled_out], in_full)
    if ranking.skipped:
        screen.heading("Skipped")
        repeats = Counter(one["reason"] for one in ranking.skipped)
        firsts = {one["reason"]: one["checkpoint"] for one in reversed(ranking.skipped)}
        for reason, times in repeats.items():
            subject = f"{firsts[reason]}{f' and {times - 1} more' if times > 1 else ''}: "
            screen.line(f"  {'' if firsts[reason] in reason else subject}{reason}")
    if ranking.recipes:
        _show_recipes(screen, ranking)
    leader = next((row for row in ranking.candidates if row.checkpoint == ranking.pick), ranking.candidates[0])
    show_settings(screen, ranking.restored, ranking.differences, in_full, leader.run)
    if ranking.disagreements:
        screen.heading("The training curves disagree with this ranking")
        for text in ranking.disagreements:
            screen.line(f"  {text}")
    screen.line()
    spent = f"{ranking.method}, {units.count(ranking.rollouts, 'new rollout')}. {ranking.ending}".strip()
    extras = [
        ("checkpoint", ranking.pick),
        *((label, shlex.join(words)) for label, words in commands(ranking).items()),
        ("search", spent if ranking.method != "saved" else None),
        ("plot", ranking.plot),
        ("result", ranking.path),
    ]
    screen.fields(pair for pair in extras if pair[1])


def _show_table(screen: Screen, ranking: Ranking, names: dict[str, str], shown: list[Candidate]) -> None:
    scenarios = list(ranking.contracts) if len(ranking.contracts) > 1 else []
    # The other headline figure, since one alone can be gamed.
    other = "success_rate" if ranking.metric == "mean_return" else "mean_return"
    others = [other] if any(one.scores.get(other) for one in shown) else []
    is_paired, has_gaps = any(one.behind_pick for one in shown), any(one.missing for one in shown)

    def row(one: Candidate) -> list[str]:
        return [
            names[one.checkpoint],
            *estimate_parts(one.estimate, ranking.is_rate),
            *(estimate_parts(one.scenarios[name], ranking.is_rate)[0] for name in scenarios),
            *([estimate_text(one.behind_pick, ranking.is_rate, signed=True) if one.behind_pick else ""] * is_paired),
            *(estimate_parts(estimate_in(one.scores, name), name == "success_rate")[0] for name in others),
            f"{one.episodes:,}",
            *[units.percent(one.missing)] * has_gaps,
            standing(one),
        ]

    columns = ["Checkpoint", f">{ranking.metric}", "Interval", *(f">{name or NO_SCENARIO}" for name in scenarios)]
    columns += [">Against the best"] * is_paired + [f">{name}" for name in others] + [">Episodes"]
    columns += [">With no value"] * has_gaps + ["Standing"]
    screen.table(columns, map(row, shown), (_STYLES[standing(one)] for one in shown))
    if len(shown) < len(ranking.candidates):
        screen.line(f"  and {len(ranking.candidates) - len(shown)} more, in the text file beside the result", "dim")


def _show_tiebreak(screen: Screen, tiebreak: Tiebreak, names: dict[str, str]) -> None:
    """One column for each finalist, so that the perturbations read downwards."""
    finalists = tiebreak.scores
    if not finalists[0].conditions:
        screen.heading(f"The tiebreak, by {'lowest' if tiebreak.minimize else 'highest'} {tiebreak.by}")
        screen.fields((names[one.checkpoint], estimate_text(one.estimate, tiebreak.is_rate)) for one in finalists)
        return
    screen.heading("The tiebreak: success under perturbations")
    rows = [
        [name, *(estimate_parts(one.conditions.get(name), True)[0] for one in finalists)]
        for name in finalists[0].conditions
    ]
    overall = ["all", *(estimate_parts(one.estimate, True)[0] for one in finalists)]
    columns = ["Perturbation", *(f">{names[one.checkpoint]}" for one in finalists)]
    episodes = ["episodes", *(f"{finalist.episodes:,}" for finalist in finalists)]
    screen.table(columns, [*rows, overall, episodes], [*[""] * len(rows), "bold", ""])


def _show_recipes(screen: Screen, ranking: Ranking) -> None:
    screen.heading("Recipes, by the interquartile mean of their runs' last ranked checkpoints")
    screen.table(
        ["Recipe", ">Seeds", f">{ranking.metric}", ">Against the best"],
        [
            (
                ", ".join(f"{key}={value}" for key, value in recipe.settings.items())[:100] or recipe.runs[0],
                len(recipe.runs),
                estimate_text(recipe.iqm, ranking.is_rate),
                estimate_text(recipe.behind_best, ranking.is_rate, signed=True) if recipe.behind_best else "",
            )
            for recipe in ranking.recipes
        ],
    )
    if min(len(recipe.runs) for recipe in ranking.recipes) < 10:
        screen.line("  With under ten seeds, bootstrap intervals run narrow.", "dim")


def _listing(screen: Screen, pairs: list[tuple[str, str]], in_full: bool) -> None:
    shown = pairs if in_full else pairs[:_ROWS_SHOWN]
    screen.fields(shown)
    if len(shown) < len(pairs):
        screen.line(f"  and {len(pairs) - len(shown)} more", "dim")
