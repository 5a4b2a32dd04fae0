"""One live ranking as plain data, and starting it here or on Slurm."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base.files import timestamp
from stepgauge.base.jsontext import JsonRecord
from stepgauge.evaluation.launches import Launches, LocalLaunches, SlurmLaunches
from stepgauge.evaluation.requests import WorkerOptions
from stepgauge.protocols import JobContext, Listener
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.search import Search
from stepgauge.results.ranking import Ranking
from stepgauge.results.spec import EvalSpec

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions


@dataclass(frozen=True)
class RankRequest(JsonRecord):
    """Everything that a live ranking needs, with its paths made absolute.

    Attributes:
        specs: One for each scenario.
        options: Those of its workers.
        evidence: The folders in which other rankings may have left held-out evaluations.
        timeout: The limit on each launch's wall time, in seconds.
    """

    checkpoints: list[str]
    baseline: str | None
    specs: list[EvalSpec]
    rank_config: RankConfig
    options: WorkerOptions
    evidence: list[Path]
    timeout: float | None

    def search(self, launches: Launches) -> Search:
        assert self.options.cache is not None
        return Search(self.specs, self.rank_config, self.baseline, self.options.cache.fresh, self.evidence, launches)

    def rank_on(self, launches: Launches) -> Ranking:
        search = self.search(launches)
        search.check(self.checkpoints)
        return search.rank(self.checkpoints)


def rank_live(
    request: RankRequest, log: Path, listener: Listener, slurm: SlurmOptions | None = None, per_job: int = 8
) -> Ranking:
    """Evaluate the checkpoints and rank them. On Slurm the full method is spread over jobs, and a race is one job."""
    if slurm is None:
        with LocalLaunches(request.options, log, listener, request.timeout) as workers:
            return request.rank_on(workers)
    files, method = (
        list(map(Path, [*request.checkpoints, *filter(None, [request.baseline])])),
        request.rank_config.method,
    )
    with SlurmLaunches(request.options, log, listener, request.timeout, slurm, per_job, files) as cluster:
        if method == "full" or (method == "auto" and len(request.specs) > 1):
            return request.rank_on(cluster)
        arguments = {"request": request.to_json(), "folder": str(log.parent)}
        return Ranking.from_json(cluster.run_jobs(f"{__name__}:rank_on_node", {"ranking": arguments})[0])


def rank_on_node(context: JobContext, request: dict[str, Any], folder: str) -> dict[str, Any]:
    """A whole ranking as one job, with workers of its own. Returns the ranking as JSON, with its provenance."""
    asked, log = RankRequest.from_json(request), Path(folder, f"workers_{timestamp()}.log")
    with LocalLaunches(asked.options, log, context, asked.timeout, context.command) as workers:
        ranking = asked.rank_on(workers)
    return {**ranking.to_json(), "provenance": ranking.provenance}
