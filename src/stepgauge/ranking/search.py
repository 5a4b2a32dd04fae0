"""Starting the simulator for a ranking: once, or once for each scenario and share of the checkpoints."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import units
from stepgauge.base.errors import Refusal
from stepgauge.base.files import safe_name
from stepgauge.evaluation.config import EvalConfig
from stepgauge.evaluation.reproduce import eval_command
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import run_job
from stepgauge.protocols import Listener
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.decision import held_out_seed
from stepgauge.ranking.saved import line_up, rank_evaluations
from stepgauge.ranking.standings import CandidateEpisodes
from stepgauge.ranking.worker import HELD_OUT_ROLLOUTS, CachePaths, nothing_to_rank, require_budget
from stepgauge.results.contract import fingerprint
from stepgauge.results.evaluation import CheckpointInfo, Evaluation, load_evaluation
from stepgauge.results.ranking import Ranking
from stepgauge.runs.folder import run_of

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions

_WORKER = "stepgauge.ranking.worker"


class StillQueued(Refusal):
    """The jobs are on Slurm, and the caller chose not to wait for them."""


@dataclass
class Launcher:
    """Runs a ranking's jobs here, one after another, or on Slurm.

    Attributes:
        venue: Where the rollouts are kept.
        log_stem: The path of the log, less its suffix.
        files: The checkpoints. Slurm's outcomes are kept for as long as none of them changes.
        per_job: Checkpoints in each Slurm job of the full method.
    """

    cache_paths: CachePaths
    log_stem: Path
    files: Sequence[Path]
    timeout: float | None
    listener: Listener
    slurm: SlurmOptions | None = None
    per_job: int = 8

    def run(self, function: str, calls: Mapping[str, dict[str, Any]]) -> list[Any]:
        """The values of a worker function, given its arguments by job name."""
        jobs = {
            name: Job(
                f"{_WORKER}:{function}",
                {**arguments, "cache_paths": asdict(self.cache_paths)},
                f"{self.log_stem}{'_' + safe_name(name) if self.slurm else ''}.log",
                self.timeout,
            )
            for name, arguments in calls.items()
        }
        if self.slurm is None:
            return [run_job(job, self.listener) for job in jobs.values()]
        from stepgauge.jobs.slurm import run_on_slurm

        reports = run_on_slurm(jobs, self._state(), self.slurm, self.listener).values()
        if waiting := sum(report.pending for report in reports):
            raise StillQueued(
                f"{units.count(waiting, 'job')} of the ranking: queued or running.",
                "Repeat the command to collect.",
                {"pending": waiting},
            )
        for report in reports:
            if report.error:
                raise report.error
        return [report.value for report in reports]

    def finish(self) -> None:
        """Forget Slurm's outcomes, so that the next ranking asks the task again whether its episodes still hold."""
        if self.slurm:
            shutil.rmtree(self._state(), ignore_errors=True)

    def _state(self) -> Path:
        stamps = [(str(file), file.lstat().st_size, file.lstat().st_mtime_ns) for file in self.files]
        return Path(self.cache_paths.folder, "slurm", fingerprint(stamps))


def rank_live(
    checkpoints: Sequence[Path],
    baseline: Path | None,
    eval_configs: Sequence[EvalConfig],
    rank_config: RankConfig,
    launcher: Launcher,
) -> Ranking:
    """Evaluate checkpoints under one exam for each scenario, and rank them."""
    paths, baseline_info = list(map(str, checkpoints)), str(baseline) if baseline else None
    if len(eval_configs) > 1 or (launcher.slurm and rank_config.method == "full"):
        ranking = _SplitRanking(paths, baseline_info, eval_configs, launcher).rank(rank_config)
    else:
        arguments = {
            "checkpoints": paths,
            "baseline": baseline_info,
            "eval_config": eval_configs[0].to_json(),
            "rank_config": rank_config.to_json(),
        }
        ranking = Ranking.from_json(launcher.run("rank_in_one_launch", {"ranking": arguments})[0])
    launcher.finish()
    return ranking


class _SplitRanking:
    """The full method, with the search and the confirmation each spread over several launches."""

    def __init__(
        self, paths: list[str], baseline: str | None, eval_configs: Sequence[EvalConfig], launcher: Launcher
    ) -> None:
        self._paths, self._baseline, self._eval_configs, self._launcher = paths, baseline, eval_configs, launcher
        self._peers = list({run_of(path): path for path in [*paths, *filter(None, [baseline])]}.values())
        self._skipped: dict[str, dict[str, str]] = {}
        self._rollouts = self._env_steps = 0

    def rank(self, rank_config: RankConfig) -> Ranking:
        everyone = list(dict.fromkeys([*self._paths, *filter(None, [self._baseline])]))
        needed = (len(everyone) + HELD_OUT_ROLLOUTS) * len(self._eval_configs)
        require_budget(rank_config.budget, needed, "full", can_race=len(self._eval_configs) == 1)
        evaluations = self._play("search", everyone, None)
        if self._baseline in self._skipped:
            raise nothing_to_rank([self._skipped[self._baseline]])
        baseline_info = next((one.subject for one in evaluations if one.subject.checkpoint == self._baseline), None)
        field = [one for one in evaluations if one.subject.checkpoint in self._paths]
        if not (field := [one for one in field if one.subject.checkpoint not in self._skipped]):
            raise nothing_to_rank(list(self._skipped.values()))
        subjects = list(dict.fromkeys(one.subject for one in field))
        seed = held_out_seed(field[0].contract, subjects, baseline_info, rank_config)
        ranking = rank_evaluations(
            field, rank_config, "full", baseline_info, lambda chosen: self._confirm(chosen, seed)
        )
        return replace(
            ranking,
            reproduce=eval_command(ranking.pick, self._eval_configs, ranking.contract, seed, field[0].setup)
            if ranking.pick
            else [],
            skipped=list(self._skipped.values()),
            rollouts=self._rollouts,
            env_steps=self._env_steps,
            provenance=field[0].provenance,
        )

    def _confirm(self, subjects: Sequence[CheckpointInfo], seed: int) -> list[CandidateEpisodes]:
        entries, _ = line_up(self._play("confirmation", [subject.checkpoint for subject in subjects], seed))
        by_path = {entry.subject.checkpoint: entry for entry in entries}
        return [by_path[subject.checkpoint] for subject in subjects]

    def _play(self, stage: str, paths: list[str], confirmation: int | None) -> list[Evaluation]:
        size = self._launcher.per_job if self._launcher.slurm else len(paths)
        calls = {
            " ".join(filter(None, (stage, eval_config.scenario, str(start // size + 1)))): {
                "checkpoints": paths[start : start + size],
                "peers": self._peers,
                "eval_config": eval_config.to_json(),
                "confirmation": confirmation,
            }
            for eval_config in self._eval_configs
            for start in range(0, len(paths), size)
        }
        values = self._launcher.run("play_whole_batches", calls)
        for value in values:
            self._skipped |= {one["checkpoint"]: one for one in value["skipped"]}
            self._rollouts += value["rollouts"]
            self._env_steps += value["env_steps"]
        return [load_evaluation(path) for value in values for path in value["results"]]
