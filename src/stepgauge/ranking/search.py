"""The one path of a live ranking: check, search, break ties, evaluate on held-out episodes, decide.

It runs in the command's own process and plays nothing itself. Whether its `Launches` are one worker, several, or
jobs on Slurm makes no difference to the answer.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.files import file_sha256
from stepgauge.evaluation.cache import CachePaths
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.reproduce import eval_command
from stepgauge.ranking.config import HELD_OUT_ROLLOUTS, Criteria, RankConfig
from stepgauge.ranking.decision import DecisionInputs, decide, withdrawn
from stepgauge.ranking.held_out import EarlierEvidence, held_out_seeds
from stepgauge.ranking.launches import Call, Launches
from stepgauge.ranking.race import FIRST_STAGE_ENVS, RACE_FRACTION, ByScenario, RaceConfig, race
from stepgauge.ranking.saved import line_up, with_settings
from stepgauge.ranking.shared_rollouts import SharedRollouts
from stepgauge.ranking.standings import CandidateEpisodes, Standings, compare_whole_batches
from stepgauge.ranking.worker import HELD_OUT, SEARCH, SWEEP
from stepgauge.results.contract import Contract, derived_seed
from stepgauge.results.episodes import Episodes, Terms
from stepgauge.results.evaluation import CheckpointInfo, Evaluation, Setup, load_evaluation
from stepgauge.results.ranking import Ranking

FEWEST_FOR_A_RACE = 10

_CHANGED_FIX = "Repeat the command. The other checkpoints' episodes are reused."


@dataclass(frozen=True)
class _Searched:
    """What either method leaves: the standings, and each candidate's episodes as an evaluation in each scenario."""

    standings: Standings
    inputs: DecisionInputs
    evaluations: list[Evaluation]


class Search:
    """Ranks checkpoints under one `EvalConfig` for each scenario. Call `check`, and then `rank`.

    Args:
        configs: One for each scenario, with the task settled.
        rank_config: What "best" means.
        baseline: The checkpoint to beat, if any.
        paths: Where episodes are kept.
        evidence: The folders in which earlier rankings may have left held-out evaluations.
        launches: Plays the episodes.
    """

    def __init__(
        self,
        configs: Sequence[EvalConfig],
        rank_config: RankConfig,
        baseline: str | None,
        paths: CachePaths,
        evidence: Sequence[Path],
        launches: Launches,
    ) -> None:
        self._configs, self._rank_config, self._baseline_path = list(configs), rank_config, baseline
        self._paths, self._evidence, self._launches = paths, evidence, launches
        self._baseline: CheckpointInfo | None = None
        self._group: dict[str, int] = {}
        self._file_hashes: dict[str, set[str]] = {}
        self._seeds = (0, 0)
        self._keep_up = False
        self._rollouts = self._env_steps = 0
        self._warnings: list[str] = []
        self.skipped: dict[str, str] = {}

    def check(self, checkpoints: Sequence[str], planned: bool = False) -> bool:
        """Find every mistake that needs no env, and pin the curriculum. Returns whether any checkpoint can be read."""
        arguments = {"configs": self._configs, "checkpoints": checkpoints, "baseline": self._baseline_path}
        (found,) = self._run([Call("check", None, "check", {**arguments, "planned": planned})])
        self._configs = [EvalConfig(**config) for config in found["configs"]]
        self._group = {path: number for number, group in enumerate(found["groups"]) for path in group}
        self._baseline = found["baseline"] and CheckpointInfo(**found["baseline"])
        return any(path in self._group for path in checkpoints)

    def score(self, checkpoint: str) -> list[Evaluation]:
        """Read a checkpoint as it is now, and give it a whole batch in each scenario. The launches stay up for more."""
        self._keep_up = True
        self.skipped.pop(checkpoint, None)
        self._file_hashes.pop(checkpoint, None)
        return self._whole_batches([checkpoint], SEARCH, reload=True)

    def rank(self, checkpoints: Sequence[str]) -> Ranking:
        """The ranking of those of the checkpoints that can be played."""
        searched = self._race(self._playable(checkpoints)) or self._full(self._playable(checkpoints))
        ranking = with_settings(decide(searched.standings, searched.inputs), searched.evaluations)
        if ranking.pick and self._has_changed(ranking.pick):
            ranking = withdrawn(ranking, f"{ranking.pick} was the pick, but changed while it was ranked.", _CHANGED_FIX)
        reproduce = []
        if ranking.pick and ranking.comparison:
            own = (one for one in searched.evaluations if one.subject.checkpoint == ranking.pick)
            tested, seed = next(own, searched.evaluations[0]), self._seeds[ranking.comparison.gave_way]
            reproduce = eval_command(ranking.pick, self._configs, tested.contract, seed, tested.setup)
        return replace(
            ranking,
            reproduce=reproduce,
            skipped=[{"checkpoint": path, "reason": reason} for path, reason in self.skipped.items()],
            rollouts=self._rollouts,
            env_steps=self._env_steps,
            warnings=list(dict.fromkeys([*ranking.warnings, *self._warnings])),
            provenance=searched.evaluations[0].provenance,
        )

    def _playable(self, checkpoints: Sequence[str]) -> list[str]:
        if playable := [path for path in checkpoints if path not in self.skipped]:
            return playable
        reasons = "".join(f"\n  {reason}" for reason in list(self.skipped.values())[:3])
        skipped = [{"checkpoint": path, "reason": reason} for path, reason in self.skipped.items()]
        raise InputError(f"None of the checkpoints can be played on the task:{reasons}", details={"skipped": skipped})

    def _full(self, checkpoints: list[str]) -> _Searched:
        self._require_budget(len(checkpoints) + HELD_OUT_ROLLOUTS, "full")
        evaluations = self._whole_batches(checkpoints, SEARCH)
        self._playable(checkpoints)
        entries, contracts = line_up(evaluations)
        criteria = self._rank_config.criteria_for(Episodes.join([entry.episodes for entry in entries]))
        inputs = self._inputs("full", criteria, [one.subject for one in entries], contracts, evaluations[0].setup)
        standings = compare_whole_batches(entries, criteria, inputs.earlier.objections(criteria))
        return _Searched(standings, inputs, evaluations)

    def _race(self, checkpoints: list[str]) -> _Searched | None:
        """None if the full method is to be used."""
        config, scenarios = self._rank_config, [one.scenario for one in self._configs]
        groups = {self._group.get(path, 0) for path in checkpoints}
        if config.method == "race" and len(groups) > 1:
            raise InputError(
                f"A race shares one launch, and these runs need {len(groups)}, since their restored settings differ.",
                "Use --method full, or set the settings that differ with overrides.",
            )
        if config.method == "full" or (config.method == "auto" and len(groups) * len(scenarios) > 1):
            return None
        group, self._keep_up = min(groups), True
        arguments = {"checkpoints": checkpoints, "baseline": self._baseline_in(group)}
        opened = self._run(
            [Call(one.scenario, (one.scenario, group), "open", {**arguments, "config": one}) for one in self._configs]
        )
        checkpoints, first = self._playable(checkpoints), opened[0]
        contracts = {name: Contract.from_json(one["contract"]) for name, one in zip(scenarios, opened, strict=True)}
        contract = contracts[scenarios[0]]
        if (budget := self._race_budget(len(checkpoints), contract.num_envs, first["can_share"])) is None:
            return None
        subjects = [CheckpointInfo(**one) for one in first["subjects"] if one["checkpoint"] not in self.skipped]
        criteria = config.criteria(Terms.from_json(first["terms"]), offered=None)
        inputs = self._inputs("race", criteria, subjects, contracts, Setup(**first["setup"]))

        def play_and_save(files: Mapping[str, Path], owner: list[int], seed: int, label: str) -> None:
            shared = {"checkpoints": checkpoints, "owner": owner, "seed": seed, "label": label}
            self._run([Call(name, (name, group), "play_shared", {**shared, "path": at}) for name, at in files.items()])

        rules = [criteria.metric.name, config.minimize, list(config.gates), budget, config.margin]
        rules += [[one.env_config_hash for one in contracts.values()]] if len(contracts) > 1 else []
        stores = {name: Path(one["store"]) for name, one in zip(scenarios, opened, strict=True)}
        weights = [subject.weights_hash for subject in subjects]
        rollouts = SharedRollouts(stores, weights, rules, contract.episode_seed, self._paths.fresh, play_and_save)

        def play(owner: Any, is_replay: bool) -> ByScenario:
            rollout = rollouts(owner, is_replay)
            config.criteria_for(Episodes.join(list(rollout.values())))
            return rollout

        plan = RaceConfig(contract.num_envs, budget, rollouts.inherited(), inputs.earlier.objections(criteria))
        standings = race(subjects, play, criteria, plan, rollouts.rng)
        self._warnings += [note for notes in first["notes"] for note in notes]
        evaluations = [
            Evaluation(
                entry.subject,
                contracts[name],
                entry.sample[name],
                Setup(**one["setup"] | {"differences": one["differences"][entry.subject.run]}),
                provenance=one["provenance"],
            )
            for entry in standings.entries
            for name, one in zip(scenarios, opened, strict=True)
        ]
        return _Searched(standings, inputs, evaluations)

    def _race_budget(self, candidates: int, num_envs: int, can_share: bool) -> int | None:
        """The rollouts that a race may spend in each scenario before the held-out evaluation. None for no race."""
        config = self._rank_config
        default = max(math.ceil(candidates / 2), HELD_OUT_ROLLOUTS + 1)
        budget = (config.budget // len(self._configs) if config.budget else default) - HELD_OUT_ROLLOUTS
        if config.method == "auto":
            has_room = math.floor(RACE_FRACTION * budget) * num_envs >= FIRST_STAGE_ENVS * candidates
            pays = candidates >= FEWEST_FOR_A_RACE and has_room and can_share
            if not (budget < candidates if config.budget else pays):
                return None
        self._require_budget(HELD_OUT_ROLLOUTS + 1, "race")
        return budget

    def _require_budget(self, per_scenario: int, method: str) -> None:
        budget, needed = self._rank_config.budget, per_scenario * len(self._configs)
        if budget is not None and budget < needed:
            raise InputError(
                f"--budget is {budget}, and --method {method} needs {needed} rollouts here, held-out ones included.",
                "Raise --budget" + (", or use --method race." if method == "full" else "."),
            )

    def _inputs(
        self,
        method: str,
        criteria: Criteria,
        subjects: list[CheckpointInfo],
        contracts: Mapping[str, Contract],
        setup: Setup,
    ) -> DecisionInputs:
        contract, everyone = next(iter(contracts.values())), [*subjects, *filter(None, [self._baseline])]
        self._seeds = held_out_seeds(contract, subjects, self._baseline, self._rank_config)
        self._record(everyone)
        return DecisionInputs(
            method,
            criteria,
            contracts,
            setup.steps_needed,
            self._baseline,
            lambda chosen, attempt: self._entries(chosen, HELD_OUT, self._seeds[attempt]),
            lambda chosen: self._entries(chosen, SWEEP, derived_seed("sweep", contract.episode_seed)),
            EarlierEvidence.read([] if self._paths.fresh else self._evidence, everyone, contracts, self._seeds),
        )

    def _entries(self, subjects: Sequence[CheckpointInfo], purpose: str, seed: int) -> list[CandidateEpisodes]:
        paths = [subject.checkpoint for subject in subjects]
        evaluations = self._whole_batches(paths, purpose, seed)
        if lost := [path for path in paths if path in self.skipped]:
            raise Refusal(f"{lost[0]} cannot be played on {purpose} episodes: {self.skipped[lost[0]]}", _CHANGED_FIX)
        return line_up(evaluations)[0]

    def _whole_batches(self, paths: list[str], purpose: str, seed: int = 0, reload: bool = False) -> list[Evaluation]:
        """The evaluations of those that could be played in every scenario, in the order of `paths`."""
        calls: list[Call] = []
        for config in self._configs:
            for group in dict.fromkeys(self._group.get(path, 0) for path in paths):
                own = [path for path in paths if self._group.get(path, 0) == group]
                size = self._launches.batch_size or len(own)
                shared = {"config": config, "purpose": purpose, "seed": seed, "reload": reload}
                for start in range(0, len(own), size):
                    name = " ".join(filter(None, (purpose, config.scenario, str(len(calls) + 1))))
                    arguments = {
                        **shared,
                        "checkpoints": own[start : start + size],
                        "baseline": self._baseline_in(group),
                    }
                    calls.append(Call(name, (config.scenario, group), "play_whole_batches", arguments))
        evaluations = [load_evaluation(path) for value in self._run(calls) for path in value["results"]]
        self._record([one.subject for one in evaluations])
        place = {path: index for index, path in enumerate(paths) if path not in self.skipped}
        playable = [one for one in evaluations if one.subject.checkpoint in place]
        return sorted(playable, key=lambda one: place[one.subject.checkpoint])

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        values = self._launches.run(calls, self._keep_up)
        for value in values:
            self.skipped |= {one["checkpoint"]: one["reason"] for one in value.get("skipped", ())}
            self._rollouts += value.get("rollouts", 0)
            self._env_steps += value.get("env_steps", 0)
            self._warnings = list(dict.fromkeys([*self._warnings, *value.get("warnings", ())]))
        return values

    def _baseline_in(self, group: int) -> str | None:
        return self._baseline_path if self._group.get(self._baseline_path or "") == group else None

    def _record(self, subjects: Sequence[CheckpointInfo]) -> None:
        for subject in subjects:
            self._file_hashes.setdefault(subject.checkpoint, set()).add(subject.file_hash)

    def _has_changed(self, path: str) -> bool:
        """Whether any launch read other bytes than the file holds now."""
        with suppress(OSError):
            return self._file_hashes[path] != {file_sha256(path)}
        return True
