"""One live ranking as plain data: starting it here or on Slurm, and the command that asks it again with a tiebreak."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base.files import timestamp
from stepgauge.evaluation.cache import CachePaths
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.reproduce import eval_command
from stepgauge.protocols import JobContext, Listener
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.launches import Launches, LocalLaunches, SlurmLaunches, WorkerOptions
from stepgauge.ranking.metrics import ROBUSTNESS
from stepgauge.ranking.search import Search
from stepgauge.ranking.tiebreak import MOST_SWEPT
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.ranking import Ranking

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions


@dataclass(frozen=True)
class RankRequest:
    """Everything that a live ranking needs, with its paths made absolute.

    Attributes:
        paths: As the user gave them.
        checkpoints: What they stand for.
        named: The files that the user named one by one, which may be TorchScript.
        configs: One for each scenario.
        folder: The ranking's folder.
        evaluations_root: Where evaluations go instead of into their runs.
        evidence: The folders in which other rankings may have left held-out evaluations.
        timeout: The limit on each launch's wall time, in seconds.
    """

    paths: list[str]
    checkpoints: list[str]
    baseline: str | None
    named: list[str]
    configs: list[EvalConfig]
    rank_config: RankConfig
    folder: str
    evaluations_root: str | None
    evidence: list[str]
    fresh: bool
    timeout: float | None
    allow_smoke: bool

    def worker_options(self, log_stem: str) -> WorkerOptions:
        arguments = {"cache_paths": asdict(self._cache_paths), "rank_config": self.rank_config, "named": self.named}
        return WorkerOptions(arguments, log_stem, self.timeout)

    def search(self, launches: Launches) -> Search:
        evidence = list(map(Path, self.evidence))
        return Search(self.configs, self.rank_config, self.baseline, self._cache_paths, evidence, launches)

    def rank_on(self, launches: Launches) -> Ranking:
        search = self.search(launches)
        search.check(self.checkpoints)
        return search.rank(self.checkpoints)

    def tiebreak_command(self, ranking: Ranking) -> list[str]:
        """The same ranking with `--tiebreak robustness`, which reuses this one's search. Empty if nothing is tied."""
        if not _tied(ranking):
            return []
        config, evaluation = self.rank_config, ranking.reproduce[4:]  # The flags after `eval --checkpoint C`.
        if "--episode_seed" in evaluation:  # That one is the held-out evaluation's.
            del evaluation[(at := evaluation.index("--episode_seed")) : at + 2]
        flags = {
            "--method": None if config.method == "auto" else config.method,
            "--budget": config.budget,
            "--baseline": self.baseline,
            "--output_path": self.evaluations_root and self.folder,
            "--episode_seed": self.configs[0].episode_seed,
        }
        words = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
        return [*_command(self.paths, config), *words, *["--allow_smoke"] * self.allow_smoke, *evaluation]

    @property
    def _cache_paths(self) -> CachePaths:
        return CachePaths(self.folder, self.evaluations_root, self.fresh)


def rank_live(
    request: RankRequest, log_stem: str, listener: Listener, slurm: SlurmOptions | None = None, per_job: int = 8
) -> Ranking:
    """Evaluate the checkpoints and rank them. On Slurm the full method is spread over jobs, and a race is one job."""
    options, method = request.worker_options(log_stem), request.rank_config.method
    if slurm is None:
        with LocalLaunches(options, listener) as workers:
            return request.rank_on(workers)
    files = list(map(Path, [*request.checkpoints, *filter(None, [request.baseline])]))
    cluster = SlurmLaunches(options, listener, slurm, per_job, files)
    if method == "full" or (method == "auto" and len(request.configs) > 1):
        ranking = request.rank_on(cluster)
    else:
        (document,) = cluster.run_jobs(f"{__name__}:rank_on_node", {"ranking": {"request": asdict(request)}})
        ranking = Ranking.from_json(document)
    cluster.forget()
    return ranking


def rank_on_node(context: JobContext, request: dict[str, Any]) -> dict[str, Any]:
    """A whole ranking as one job, with workers of its own. Returns the ranking as JSON, with its provenance."""
    configs = [EvalConfig(**config) for config in request["configs"]]
    asked = replace(RankRequest(**request), configs=configs, rank_config=RankConfig(**request["rank_config"]))
    options = replace(asked.worker_options(str(Path(asked.folder, f"workers_{timestamp()}"))), command=context.command)
    with LocalLaunches(options, context) as workers:
        ranking = asked.rank_on(workers)
    return {**ranking.to_json(), "provenance": ranking.provenance}


def saved_tiebreak_command(ranking: Ranking, evaluations: Sequence[Evaluation], config: RankConfig) -> list[str]:
    """The command that breaks a tie among saved evaluations, where the simulator is. Empty if nothing is tied."""
    if not (tied := _tied(ranking)):
        return []
    own = {one.setup.scenario: one for one in evaluations if one.subject.checkpoint == tied[0]}
    configs = [
        EvalConfig(
            benchmark_steps=one.contract.benchmark_steps,
            success=one.contract.success_terms,
            overrides=one.setup.overrides,
            imports=one.setup.imports,
            enable_cameras=one.setup.enable_cameras,
            restore=one.setup.restore,
            activation=one.setup.activation,
            scenario=scenario,
            curriculum="start" if one.contract.curriculum == "start" else "trained",
            fixed_horizon=one.contract.fixed_horizon,
        )
        for scenario, one in own.items()
    ]
    first = next(iter(own.values()))
    evaluation = eval_command(tied[0], configs, first.contract, first.contract.episode_seed, first.setup)[4:]
    return [*_command(tied[:MOST_SWEPT], config), *evaluation]


def _tied(ranking: Ranking) -> list[str]:
    """The recommended checkpoint and those as good as it, unless there are none or the user's tiebreak has chosen."""
    close = [row.checkpoint for row in ranking.candidates if row.standing in ("pick", "tied") and not row.undertested]
    is_settled = ranking.tiebreak is not None and not ranking.tiebreak.default
    return close if ranking.decision == "recommend" and len(close) > 1 and not is_settled else []


def _command(paths: Sequence[str], config: RankConfig) -> list[str]:
    words = ["stepgauge", "rank", *paths, "--tiebreak", ROBUSTNESS]
    words += ["--metric", config.metric] if config.metric else []
    words += ["--minimize"] * config.minimize + [word for gate in config.gates for word in ("--gate", gate)]
    return words + ([] if config.margin is None else ["--margin", str(config.margin)])
