"""The policy that a saved result is about, and the saved scores that hold for an exported one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.files import absolute_path, file_sha256
from stepgauge.evaluation.requests import Exported
from stepgauge.results import evaluation, ranking, robustness
from stepgauge.results.contract import Contract
from stepgauge.results.evaluation import CheckpointInfo, Evaluation, load_evaluation
from stepgauge.results.ranking import Ranking
from stepgauge.results.robustness import Robustness
from stepgauge.results.spec import EvalSpec
from stepgauge.results.store import find_results, load_result
from stepgauge.results.training_check import TrainingCheck
from stepgauge.runs.folder import Run, run_of
from stepgauge.runs.origin import origins


@dataclass(frozen=True)
class ScoredPolicy:
    """A ranking's pick, or the one checkpoint of an evaluation or a sweep, with all that it was scored under.

    Attributes:
        result: The result's file.
        file: Where the checkpoint is now.
        specs, contracts: By scenario.
        policy_hash: As in `Setup`. Empty in a result that was stored without one.
    """

    result: Path
    file: Path
    subject: CheckpointInfo
    specs: dict[str, EvalSpec]
    contracts: dict[str, Contract]
    policy_hash: str
    training_check: TrainingCheck


@dataclass
class SavedScores:
    """What earlier commands found out about one policy in one world.

    Attributes:
        ranking: One that picked it.
        sweep: Cut down to this checkpoint.
        checks: Against training, from every ranking and evaluation that holds.
    """

    ranking: Ranking | None = None
    evaluation: Evaluation | None = None
    sweep: Robustness | None = None
    checks: list[TrainingCheck] = field(default_factory=list)


def scored_policy(result: Path) -> ScoredPolicy:
    """Open a saved ranking, evaluation or sweep, and find its checkpoint.

    Raises:
        Refusal: The ranking has no pick, or the file has changed since.
    """
    header = load_result(result, with_samples=False)
    if header.kind == ranking.KIND:
        ranked = Ranking.from_result(header)
        if (pick := ranked.picked) is None:
            why = (ranked.refusal or {}).get("problem", "")
            raise Refusal(f"{result} recommends no checkpoint. {why}".strip(), "Name one with --checkpoint.")
        file = _where_it_is_now(pick, result, {row.checkpoint: row.file_hash for row in ranked.candidates})
        return ScoredPolicy(
            result, file, pick, ranked.specs, ranked.contracts, ranked.policy_hash, ranked.training_check
        )
    if header.kind == robustness.KIND:
        swept = Robustness.from_result(header).checkpoints
        if len(swept) > 1:
            raise InputError(f"{result} is a sweep of {len(swept)} checkpoints.", "Name one with --checkpoint.")
        played = load_evaluation(result.parent / swept[0].rollouts[0])
        played = replace(
            played, spec=replace(played.spec, perturb=()), contract=replace(played.contract, perturbations=())
        )
    else:
        played = load_evaluation(result)
    scenario, file = played.spec.scenario, _where_it_is_now(played.subject, result, {})
    specs, contracts = {scenario: played.spec}, {scenario: played.contract}
    return ScoredPolicy(result, file, played.subject, specs, contracts, played.setup.policy_hash, played.training_check)


def saved_scores(checkpoint: Path, weights_hash: str, exported: Exported, given: Path | None) -> SavedScores:
    """The results that are about these very weights under the settings that were exported.

    The `given` result comes first. Of those in the checkpoint's run, a test of whole episodes by the task's own
    success comes before any other, and then the newer before the older.
    """
    rankings, evaluations, sweeps = list[Ranking](), list[Evaluation](), list[Robustness]()
    headers = []
    for path in dict.fromkeys([*filter(None, [given]), *find_results(run_of(checkpoint).path)]):
        with suppress(InputError):
            headers.append(load_result(path, with_samples=False))
    for header in sorted(headers, key=lambda header: (header.path == given, header.created_at), reverse=True):
        with suppress(InputError, LookupError, TypeError):
            if header.kind == ranking.KIND:
                ranked = Ranking.from_result(header)
                if ranked.picked and ranked.picked.weights_hash == weights_hash and _holds(ranked.contracts, exported):
                    rankings.append(ranked)
            elif header.kind == evaluation.KIND and header.path:
                is_own = header.data["subject"]["weights_hash"] == weights_hash
                if is_own and _is_same_test(Contract.from_json(header.settings), exported):
                    evaluations.append(load_evaluation(header.path))
            elif header.kind == robustness.KIND:
                swept = Robustness.from_result(header)
                own = [row.subject.checkpoint for row in swept.checkpoints if row.subject.weights_hash == weights_hash]
                if own and _is_same_world(swept.contract, exported):
                    sweeps.append(
                        replace(swept, sweeps=[sweep for sweep in swept.sweeps if sweep.checkpoint == own[0]])
                    )

    def preference(scored: Ranking | Evaluation) -> tuple[bool, bool, bool]:
        spec, contract = scored.spec, scored.contract
        is_whole = contract.benchmark_steps >= (exported.setup.steps_needed or 0)
        is_usual = is_whole and spec.success in (None, exported.contract.success_terms)
        return scored.path == given, not contract.commands, is_usual

    scores: list[Ranking | Evaluation] = [*rankings, *evaluations]
    best = max(scores, key=preference, default=None)
    return SavedScores(
        best if isinstance(best, Ranking) else None,
        best if isinstance(best, Evaluation) else None,
        next(iter(sweeps), None),
        [scored.training_check for scored in scores],
    )


def _holds(contracts: dict[str, Contract], exported: Exported) -> bool:
    """A ranking in several scenarios holds if it is the one that was exported, and none of them has changed."""
    if len(contracts) == 1:
        return _is_same_test(next(iter(contracts.values())), exported)
    return exported.scenario_hashes == {name: contract.env_config_hash for name, contract in contracts.items()}


def _is_same_test(contract: Contract, exported: Exported) -> bool:
    is_perturbed_alike = contract.perturbations == tuple(exported.spec.perturb)
    return is_perturbed_alike and _is_same_world(contract, exported)


def _is_same_world(contract: Contract, exported: Exported) -> bool:
    of_the_world = {"task", "env_config_hash", "simulator", "physics", "files_hash"}
    if exported.setup.curriculum:
        of_the_world.add("curriculum")
    return not any(name in of_the_world for name, _, _ in contract.differences(exported.contract))


def _where_it_is_now(subject: CheckpointInfo, result: Path, others: dict[str, str]) -> Path:
    """The checkpoint's file, also if its run has been moved since with the result in it."""
    then = Path(subject.checkpoint)
    around = [Run(folder) for folder in absolute_path(result).parents[:3]]
    home = origins(others | {subject.checkpoint: subject.file_hash}, result, around)[subject.checkpoint]
    file = home.path / then.relative_to(run_of(then).path) if home in around else then
    if not file.is_file():
        raise InputError(f"{then}, which {result} is about, is no longer there.", "Copy it there, or score it again.")
    if subject.file_hash not in ("", file_sha256(file)):
        raise Refusal(f"{file} has changed since it was scored.", "Rank or evaluate it again.")
    return file
