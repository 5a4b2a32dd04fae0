"""Ranking evaluations that have been made, and refusing those that were made differently."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stepgauge.base.errors import Refusal
from stepgauge.base.trees import differences
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.decision import Confirm, DecisionInputs, decide
from stepgauge.ranking.standings import CandidateEpisodes, compare_whole_batches
from stepgauge.results.contract import Contract
from stepgauge.results.episodes import Episodes
from stepgauge.results.evaluation import CheckpointInfo, Evaluation, shared_differences
from stepgauge.results.ranking import Ranking


def rank_evaluations(
    evaluations: Sequence[Evaluation],
    rank_config: RankConfig,
    method: str,
    baseline: CheckpointInfo | None = None,
    confirm: Confirm | None = None,
) -> Ranking:
    """Rank whole-batch evaluations. See `DecisionInputs` for the last three arguments."""
    entries, contracts = line_up(evaluations)
    criteria = rank_config.criteria_for(Episodes.join([entry.episodes for entry in entries]))
    first = evaluations[0]
    standings = compare_whole_batches(entries, criteria)
    ranking = decide(
        standings, DecisionInputs(method, criteria, contracts, first.setup.steps_needed, baseline, confirm)
    )
    shown = [one for one in evaluations if one.subject.checkpoint == ranking.candidates[0].checkpoint]
    warnings = [*ranking.warnings, *(note for one in evaluations for note in one.notes)]
    if len({(one.setup.scenario, one.setup.code_hash) for one in evaluations}) > len(contracts):
        warnings.append("The task's source code or the installed packages were not the same in all these evaluations.")
    return replace(
        ranking,
        restored=shown[0].setup.restored,
        differences=shared_differences(shown),
        warnings=list(dict.fromkeys(warnings)),
    )


def line_up(evaluations: Sequence[Evaluation]) -> tuple[list[CandidateEpisodes], dict[str, Contract]]:
    """One entry for each checkpoint, from its last evaluation in each scenario, and each scenario's contract.

    Raises:
        Refusal: Two evaluations of one scenario have different contracts, or a checkpoint lacks a scenario.
    """
    firsts: dict[str, Evaluation] = {}
    by_checkpoint: dict[str, tuple[CheckpointInfo, dict[str, Evaluation]]] = {}
    for evaluation in evaluations:
        scenario, subject = evaluation.setup.scenario, evaluation.subject
        _require_same_contract(firsts.setdefault(scenario, evaluation), evaluation)
        earlier = by_checkpoint.get(subject.checkpoint, (subject, {}))[1]
        by_checkpoint[subject.checkpoint] = subject, {**earlier, scenario: evaluation}
    for first in firsts.values():  # Scenarios may differ in their config, and in nothing else.
        _require_same_contract(evaluations[0], first, free=("env_config_hash", "benchmark_steps"))
    entries = []
    for subject, by_scenario in by_checkpoint.values():
        if missing := [scenario for scenario in firsts if scenario not in by_scenario]:
            raise Refusal(
                f"The contracts differ in scenario: {subject.checkpoint} was tested in {_names(list(by_scenario))}, "
                f"and others in {_names(missing)}.",
                "Evaluate every checkpoint in the same scenarios, or name only the evaluations of one.",
            )
        sample = {scenario: by_scenario[scenario].episodes for scenario in firsts}
        entries.append(CandidateEpisodes(subject, sample, [str(by_scenario[scenario].path) for scenario in firsts]))
    return entries, {scenario: first.contract for scenario, first in firsts.items()}


def _require_same_contract(a: Evaluation, b: Evaluation, free: Sequence[str] = ()) -> None:
    found = [difference for difference in a.contract.differences(b.contract) if difference[0] not in free]
    names = [name for name, _, _ in found]
    if "seed" in names:
        found = [difference for difference in found if difference[0] != "episode_seed"]
    if "env_config_hash" in names and "task" not in names:
        settings = differences(a.setup.env_config, b.setup.env_config, ("env",))
        found += [(setting.key, setting.a, setting.b) for setting in settings][:3]
    if found:
        listing = "; ".join(f"{name} is {str(mine)[:80]} against {str(theirs)[:80]}" for name, mine, theirs in found)
        fix = "Give `rank` the checkpoints, to test them all alike, or name only evaluations that were made alike."
        raise Refusal(
            f"The contracts of {a.path} and {b.path} differ: {listing}.",
            "Score them all by the same terms with --success." if names == ["success_terms"] else fix,
        )


def _names(scenarios: Sequence[str]) -> str:
    return ", ".join(scenario or "no scenario" for scenario in scenarios)
