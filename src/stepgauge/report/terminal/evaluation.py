"""An evaluation's scores, outcomes and terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base import units
from stepgauge.base.jsontext import plain
from stepgauge.report.estimates import (
    contract_text,
    estimate_parts,
    estimate_text,
    failure_text,
    key_metrics,
    training_text,
    with_unit,
)
from stepgauge.report.terminal.failures import show_failures
from stepgauge.report.terminal.robot import show_commands, show_joints_and_feet, worst_joint_field
from stepgauge.report.terminal.screen import Screen
from stepgauge.results.breakdown import PERTURBATION
from stepgauge.results.evaluation import Evaluation, Setup, shared_differences
from stepgauge.results.scores import Scores
from stepgauge.results.stage import stage_heading
from stepgauge.results.training_check import TrainingCheck, weightiest

_DIFFERENCES_SHOWN = 6
_METRICS_SHOWN = 10
_TERMS_SHOWN = 5


def show_evaluation(screen: Screen, evaluation: Evaluation, in_full: bool = False) -> None:
    """Unless `in_full`, it shows only the metrics, reward terms and config differences that matter most."""
    scores, contract, setup = evaluation.scores, evaluation.contract, evaluation.setup
    check = evaluation.training_check
    scenario = f", scenario {evaluation.spec.scenario}" if evaluation.spec.scenario else ""
    title = f"{Path(evaluation.subject.checkpoint).name} on {contract.task}{scenario}"
    show_disagreement(screen, check)
    screen.line(f"{title}: {units.count(scores.episodes, 'episode')}, with 95% intervals", "bold")
    if contract.success_terms:
        success = f"{estimate_text(scores.success_rate, is_rate=True)}, from {evaluation.success_source}"
    else:
        success = f"not defined; choose --success from {', '.join(evaluation.episodes.terms.names)}"
    screen.fields(
        [
            ("success rate", success),
            ("mean return", estimate_text(scores.mean_return)),
            ("mean length", estimate_text(scores.mean_length)),
            ("leading failure", failure_text(plain(scores.leading_failure))),
            *([("weakest at", scores.weakest)] if scores.weakest else []),
            *worst_joint_field(evaluation),
        ]
    )
    screen.line()
    screen.table(
        ["Outcome", ">Episodes", ">Fraction", "Interval"],
        [(name, f"{n:,}", *estimate_parts(scores.outcome_rates[name], True)) for name, n in scores.outcomes.items()],
        ["green" if name in contract.success_terms else "" for name in scores.outcomes],
    )
    for name in evaluation.episodes.terms.failures:
        if (rate := scores.term_rates.get(name)) != scores.outcome_rates.get(name):
            fired = f"{name} fired in {estimate_text(rate, True)}"
            screen.line(f"  {fired}, counting the episodes that are listed under another outcome", "dim")
    show_commands(screen, evaluation)
    show_failures(screen, evaluation, in_full)
    _show_metrics(screen, evaluation, in_full)
    show_joints_and_feet(screen, evaluation, in_full)
    _show_reward_terms(screen, scores, in_full)
    if in_full or contract.perturbations:
        _show_breakdown(screen, scores, in_full)
    show_curriculum(screen, setup)
    show_settings(screen, setup.restored, setup.differences, in_full, evaluation.subject.run)
    screen.line()
    screen.fields(
        [
            ("checkpoint", f"{evaluation.subject.checkpoint} (weights {evaluation.subject.weights_hash[:8]})"),
            ("contract", contract_text(contract)),
            *([] if check.status == "disagrees" else [("training", training_text(check))]),
            ("result", evaluation.path or "not saved; --output_path saves it"),
        ]
    )


def show_scenarios(screen: Screen, evaluations: Sequence[Evaluation]) -> None:
    """One checkpoint's evaluations side by side, a column for each scenario."""
    first = evaluations[0]
    scores = [evaluation.scores for evaluation in evaluations]
    title = f"{Path(first.subject.checkpoint).name} on {first.contract.task}"
    show_disagreement(screen, weightiest(evaluation.training_check for evaluation in evaluations))
    screen.line(f"{title}: {units.count(first.scores.episodes, 'episode')} per scenario, with 95% intervals", "bold")
    rows = [
        ["success rate", *(estimate_text(one.success_rate, True) for one in scores)],
        ["mean return", *(estimate_text(one.mean_return) for one in scores)],
        ["mean length", *(estimate_text(one.mean_length) for one in scores)],
    ]
    measured = dict.fromkeys(name for one in scores for name, estimate in one.episode_metrics.items() if estimate)
    for name in key_metrics(measured, first.spec.custom_metrics):
        label = with_unit(name, first.setup.metric_units)
        rows.append([label, *(estimate_text(one.episode_metrics.get(name)) for one in scores)])
    for name in dict.fromkeys(name for one in scores for name in one.outcomes):
        rates = (estimate_text(one.outcome_rates[name], True) if name in one.outcomes else "none" for one in scores)
        rows.append([f"ended as {name}", *rates])
    screen.table(["", *(f">{evaluation.spec.scenario}" for evaluation in evaluations)], rows)
    screen.heading("Leading failure")
    screen.fields(
        (evaluation.spec.scenario, failure_text(plain(one.leading_failure)))
        for evaluation, one in zip(evaluations, scores, strict=True)
    )
    if worst := [(each.spec.scenario, text) for each in evaluations for _, text in worst_joint_field(each)]:
        screen.heading("Worst joint")
        screen.fields(worst)
    for evaluation in evaluations:
        show_commands(screen, evaluation)
    show_curriculum(screen, first.setup)
    show_settings(screen, first.setup.restored, shared_differences(evaluations), run=first.subject.run)
    screen.heading("Results")
    screen.fields((evaluation.spec.scenario, evaluation.path) for evaluation in evaluations)


def _show_metrics(screen: Screen, evaluation: Evaluation, in_full: bool) -> None:
    setup, episodes, absent = evaluation.setup, evaluation.episodes, evaluation.absent_metrics
    measured = {name: one for name, one in evaluation.scores.episode_metrics.items() if name not in absent}
    shown = list(measured) if in_full else key_metrics(measured, evaluation.spec.custom_metrics)[:_METRICS_SHOWN]
    if not shown or not evaluation.scores.mean_return:
        return
    screen.heading("Means over an episode")
    for_some = {name: int(np.isfinite(episodes.metrics[name]).sum()) for name in shown}
    screen.fields(
        (
            with_unit(name, setup.metric_units),
            estimate_text(measured[name]) + f", from only {units.count(count, 'episode')}" * (count < len(episodes)),
        )
        for name, count in for_some.items()
    )
    if len(shown) < len(measured):
        screen.line(f"  and {len(measured) - len(shown)} more, in the text file beside the result and in --json", "dim")
    if in_full and absent:
        screen.heading("Not measured")
        screen.fields(absent.items())


def _show_reward_terms(screen: Screen, scores: Scores, in_full: bool) -> None:
    terms = sorted(
        ((name, one) for name, one in scores.reward_terms.items() if one), key=lambda one: -abs(one[1].value)
    )
    if len(terms) > 1:
        shown = terms if in_full or len(terms) <= _TERMS_SHOWN + 1 else terms[:_TERMS_SHOWN]
        pairs = [(name, estimate_text(one, signed=True)) for name, one in shown]
        if rest := terms[len(shown) :]:
            pairs.append((f"the other {len(rest)}", f"{sum(one.value for _, one in rest):+.3g}"))
        screen.heading("Return by reward term")
        screen.fields(pairs)


def _show_breakdown(screen: Screen, scores: Scores, in_full: bool) -> None:
    rate = "Success" if scores.success_rate else "Survival"
    for factor, groups in scores.breakdown.items():
        if in_full or factor == PERTURBATION:
            screen.line()
            screen.table(
                [factor.replace("_", " ").capitalize(), ">Episodes", f">{rate}", "Interval", ">Mean return"],
                [
                    (
                        one.label,
                        f"{one.episodes:,}",
                        *estimate_parts(one.success_rate or one.survival_rate, True),
                        estimate_text(one.mean_return),
                    )
                    for one in groups
                ],
            )


def show_disagreement(screen: Screen, check: TrainingCheck, subject: str = "It") -> None:
    """What is grossly off from training, to be read before any score. Nothing unless the check disagrees."""
    if check.status == "disagrees":
        screen.line(f"{subject} does not play as it did in training, so these scores may not be its own", "bold red")
        for finding in check.findings:
            screen.line(f"  {finding.message}")
        screen.line("  Check the task, the order of the joints, the activation and the normaliser.")
        screen.line()


def show_curriculum(screen: Screen, setup: Setup) -> None:
    """Each curriculum term, and where it was frozen. Nothing for a task that has none."""
    if setup.curriculum:
        screen.heading(stage_heading(setup.stage, setup.curriculum))
        screen.fields((term, entry["state"]) for term, entry in setup.curriculum.items())


def show_settings(
    screen: Screen,
    restored: Sequence[Mapping[str, Any]],
    differences: Sequence[Mapping[str, Any]],
    in_full: bool = False,
    run: str = "the run",
) -> None:
    """What was taken from the run's saved config, and where the task still differs from it."""
    if restored:
        screen.heading(f"Restored from the saved config of {run}")
        screen.fields((one["key"], f"{_side(one, 'run')} (the task has {_side(one, 'task')})") for one in restored)
    if differences:
        shown = differences if in_full else differences[:_DIFFERENCES_SHOWN]
        screen.heading(f"Tested with a value that differs from the saved config of {run}")
        screen.fields((one["key"], f"{_side(one, 'task')} (the run had {_side(one, 'run')})") for one in shown)
        if len(shown) < len(differences):
            screen.line(f"  and {len(differences) - len(shown)} more, listed by --json", "dim")


def _side(difference: Mapping[str, Any], side: str) -> str:
    if side not in difference:
        return "no such setting"
    value, other = difference[side], difference.get("run" if side == "task" else "task")
    if isinstance(value, Mapping) and isinstance(other, Mapping):  # Two poses, say: only where they part.
        parts = [f"{key} {item}" for key, item in value.items() if item != other.get(key, 0)]
        return ", ".join(parts[:3]) + f" and {len(parts) - 3} more" * (len(parts) > 3) or "no other value"
    text = f"a section of {len(value)} keys" if isinstance(value, Mapping) and len(value) > 3 else repr(value)
    return text if len(text) <= 50 else f"{text[:20]}...{text[-27:]}"
