"""The account of an evaluation's failures."""

from __future__ import annotations

import shlex

from stepgauge.base import units
from stepgauge.report.failures import CAVEAT, failure_facts, failure_title, plot_path, replay_words
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.evaluation import Evaluation

_KINDS_SHOWN = 2


def show_failures(screen: Screen, evaluation: Evaluation, in_full: bool = False) -> None:
    """Unless `in_full`, it shows the commonest kind, and the next only if something is known of it."""
    accounts = evaluation.failures
    if not accounts:
        return
    shown = accounts if in_full else [accounts[0], *(other for other in accounts[1:_KINDS_SHOWN] if other.leading)]
    for account in shown:
        screen.heading(failure_title(account))
        facts = failure_facts(account, in_full)
        if evaluation.path and account is accounts[0]:
            facts.append(("watch", shlex.join(replay_words(evaluation))))
            if plot_path(evaluation.path).is_file():
                facts.append(("plot", str(plot_path(evaluation.path))))
        screen.fields(facts)
    if others := len(accounts) - len(shown):
        screen.line(
            f"  and {units.count(others, 'rarer kind')}, in the text file beside the result and in --json", "dim"
        )
    if in_full:
        screen.line(f"  {CAVEAT}", "dim")
