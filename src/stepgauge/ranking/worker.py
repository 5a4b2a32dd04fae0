"""The worker's side of `rank`: one launch of the simulator, which plays whatever the search asks of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.base.files import file_sha256
from stepgauge.evaluation.cache import CachePaths, RolloutCache
from stepgauge.evaluation.config import EvalConfig
from stepgauge.protocols import JobContext, Simulator
from stepgauge.ranking.config import RankConfig
from stepgauge.results.evaluation import CheckpointInfo
from stepgauge.runs.folder import checkpoint_iteration, run_of

if TYPE_CHECKING:
    from stepgauge.evaluation.evaluator import LoadedCheckpoint

SEARCH, HELD_OUT, SWEEP = "search", "held-out", "sweep"
"""What a whole batch can be for."""


class RankWorker:
    """Its methods take and return JSON data. The first one that is given a config builds the env for the launch.

    Args:
        context: The job's context.
        cache_paths: A `CachePaths`.
        rank_config: A `RankConfig`, whose names are checked as soon as the task can show them to be wrong.
        named: The files that the user named one by one, which may be TorchScript.
    """

    def __init__(
        self, context: JobContext, cache_paths: dict[str, Any], rank_config: dict[str, Any], named: list[str]
    ) -> None:
        plugins.require("torch", "rl", "Running a policy")
        self._context, self._named = context, named
        self._paths, self._rank_config = CachePaths(**cache_paths), RankConfig(**rank_config)
        self._simulator: Simulator | None = None
        self._cache: RolloutCache | None = None
        self._loaded: dict[str, LoadedCheckpoint] = {}
        self._reported = (0, 0)

    def check(
        self, configs: list[dict[str, Any]], checkpoints: list[str], baseline: str | None, planned: bool
    ) -> dict[str, Any]:
        """Find whatever is wrong without building an env. Returns a `Preflight`, and who the baseline is."""
        from stepgauge.agents.loading import open_policy
        from stepgauge.evaluation.preflight import preflight

        subject = None
        if baseline:
            policy = open_policy(baseline, activation=configs[0]["activation"], torchscript=baseline in self._named)
            run, iteration = run_of(baseline), checkpoint_iteration(baseline)
            subject = CheckpointInfo(
                baseline, policy.weights_hash, run.name, iteration, run.iterations, file_sha256(baseline)
            )
        files = list(dict.fromkeys([*checkpoints, *filter(None, [baseline])]))
        asked = [EvalConfig(**config) for config in configs]
        found = preflight(self._context, asked, files, self._named, self._simulator, planned)
        self._simulator = found.simulator
        return {
            "configs": found.configs,
            "groups": found.groups,
            "skipped": found.skipped,
            "baseline": subject and asdict(subject),
        }

    def open(self, config: dict[str, Any], checkpoints: list[str], baseline: str | None = None) -> dict[str, Any]:
        """Load the checkpoints for a race. Returns what the search must know of them and of the launch."""
        from stepgauge.agents.stacked import can_share

        cache, loaded, skipped = self._load(config, checkpoints, baseline)
        evaluator = cache.evaluator
        return {
            "subjects": [asdict(one.subject) for one in loaded],
            "notes": [one.notes for one in loaded],
            "differences": {one.subject.run: evaluator.differences(one) for one in loaded},
            "skipped": skipped,
            "can_share": can_share([one.policy for one in loaded]),
            "contract": evaluator.contract,
            "setup": asdict(evaluator.setup),
            "terms": evaluator.terms,
            "provenance": evaluator.provenance,
            "store": cache.store,
        }

    def play_shared(self, checkpoints: list[str], owner: list[int], seed: int, path: str, label: str) -> dict[str, Any]:
        """One rollout of a race among checkpoints that have been opened."""
        assert self._cache is not None, "call open first"
        self._cache.play_shared([self._loaded[one] for one in checkpoints], owner, seed, Path(path), label)
        return self._spent(self._cache)

    def play_whole_batches(
        self,
        config: dict[str, Any],
        checkpoints: list[str],
        purpose: str,
        seed: int = 0,
        baseline: str | None = None,
        reload: bool = False,
    ) -> dict[str, Any]:
        """A whole batch for each checkpoint. Returns the paths of the saved results, and what was skipped.

        Args:
            config: An `EvalConfig`.
            checkpoints: Those to play.
            purpose: `SEARCH`, `HELD_OUT` or `SWEEP`.
            seed: Draws the episodes, except in the search, which has the contract's.
            baseline: One that is not played now, but must fit this launch.
            reload: Whether to read again those that are already loaded.
        """
        for path in checkpoints if reload else ():
            self._loaded.pop(path, None)
        cache, loaded, skipped = self._load(config, checkpoints, baseline)
        where = f" in {config['scenario']}" if config["scenario"] else ""
        results = []
        for number, one in enumerate(loaded, 1):
            name = Path(one.subject.checkpoint).name
            count = f" ({number} of {len(loaded)})" if len(loaded) > 1 else ""
            if purpose == SEARCH:
                evaluation = cache.evaluate(one, f"Evaluating {name}{where}{count}")
                self._rank_config.criteria_for(evaluation.episodes)
            elif purpose == HELD_OUT:
                evaluation = cache.held_out(one, seed, f"Evaluating {name}{where} on held-out episodes")
            else:
                evaluation = cache.perturbed(
                    one, seed, cache.evaluator.default_sweep(), f"Perturbing {name}{where}{count}"
                )
            results.append(evaluation.path)
        return {"results": results, "skipped": skipped, **self._spent(cache)}

    def _load(
        self, config: dict[str, Any], checkpoints: Sequence[str], baseline: str | None
    ) -> tuple[RolloutCache, list[LoadedCheckpoint], list[dict[str, str]]]:
        from stepgauge.evaluation.evaluator import Evaluator

        if self._cache is None:
            files = [Path(path) for path in checkpoints]
            evaluator = Evaluator(self._context, EvalConfig(**config), files, self._named, self._simulator)
            # A task shows its episode metrics only as episodes end, so the names are checked again once some have.
            self._rank_config.criteria(evaluator.terms, offered=None)
            self._cache = RolloutCache(evaluator, self._paths)
        skipped = []
        for path in [*filter(None, [baseline]), *checkpoints]:
            try:
                if path not in self._loaded:
                    self._loaded[path] = self._cache.evaluator.load(Path(path), path in self._named)
            except InputError as error:
                if path == baseline:
                    raise
                skipped.append({"checkpoint": path, "reason": str(error)})
        return self._cache, [self._loaded[path] for path in checkpoints if path in self._loaded], skipped

    def _spent(self, cache: RolloutCache) -> dict[str, Any]:
        """What has been simulated since the last answer, and the launch's warnings so far."""
        (rollouts, env_steps), self._reported = self._reported, (cache.rollouts, cache.evaluator.env_steps)
        return {
            "rollouts": cache.rollouts - rollouts,
            "env_steps": cache.evaluator.env_steps - env_steps,
            "warnings": cache.evaluator.warnings,
        }


def call_once(context: JobContext, worker: dict[str, Any], method: str, arguments: dict[str, Any]) -> Any:
    """One call as a job of its own, for a cluster, where no worker stays up."""
    return getattr(RankWorker(context, **worker), method)(**arguments)
