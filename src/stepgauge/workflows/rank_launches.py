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
from stepgauge.evaluation.contest import CONFIRMATION_ROLLOUTS, Venue, nothing_to_rank, require_budget
from stepgauge.evaluation.exam import Exam
from stepgauge.evaluation.reproduce import eval_command
from stepgauge.jobs.job import Job
from stepgauge.jobs.local import run_job
from stepgauge.protocols import Listener
from stepgauge.ranking.criteria import Wishes
from stepgauge.ranking.saved import line_up, rank_evaluations
from stepgauge.ranking.standings import Entry
from stepgauge.ranking.verdict import confirmation_seed
from stepgauge.results.contract import fingerprint
from stepgauge.results.evaluation import Evaluation, Subject, load_evaluation
from stepgauge.results.ranking import Ranking
from stepgauge.runs.folder import run_of

if TYPE_CHECKING:
    from stepgauge.jobs.slurm import SlurmOptions

_WORKER = "stepgauge.evaluation.contest"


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

    venue: Venue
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
                {**arguments, "venue": asdict(self.venue)},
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
        return Path(self.venue.folder, "slurm", fingerprint(stamps))


def rank_live(
    checkpoints: Sequence[Path], baseline: Path | None, exams: Sequence[Exam], wishes: Wishes, launcher: Launcher
) -> Ranking:
    """Evaluate checkpoints under one exam for each scenario, and rank them."""
    paths, incumbent = list(map(str, checkpoints)), str(baseline) if baseline else None
    if len(exams) > 1 or (launcher.slurm and wishes.method == "full"):
        ranking = _SplitRanking(paths, incumbent, exams, launcher).rank(wishes)
    else:
        arguments = {
            "checkpoints": paths,
            "baseline": incumbent,
            "exam": exams[0].to_json(),
            "wishes": wishes.to_json(),
        }
        ranking = Ranking.from_json(launcher.run("rank_in_one_launch", {"ranking": arguments})[0])
    launcher.finish()
    return ranking


class _SplitRanking:
    """The full method, with the search and the confirmation each spread over several launches."""

    def __init__(self, paths: list[str], baseline: str | None, exams: Sequence[Exam], launcher: Launcher) -> None:
        self._paths, self._baseline, self._exams, self._launcher = paths, baseline, exams, launcher
        self._peers = list({run_of(path): path for path in [*paths, *filter(None, [baseline])]}.values())
        self._skipped: dict[str, dict[str, str]] = {}
        self._rollouts = self._env_steps = 0

    def rank(self, wishes: Wishes) -> Ranking:
        everyone = list(dict.fromkeys([*self._paths, *filter(None, [self._baseline])]))
        needed = (len(everyone) + CONFIRMATION_ROLLOUTS) * len(self._exams)
        require_budget(wishes.budget, needed, "full", can_race=len(self._exams) == 1)
        evaluations = self._play("search", everyone, None)
        if self._baseline in self._skipped:
            raise nothing_to_rank([self._skipped[self._baseline]])
        incumbent = next((one.subject for one in evaluations if one.subject.checkpoint == self._baseline), None)
        field = [one for one in evaluations if one.subject.checkpoint in self._paths]
        if not (field := [one for one in field if one.subject.checkpoint not in self._skipped]):
            raise nothing_to_rank(list(self._skipped.values()))
        subjects = list(dict.fromkeys(one.subject for one in field))
        seed = confirmation_seed(field[0].contract, subjects, incumbent, wishes)
        ranking = rank_evaluations(field, wishes, "full", incumbent, lambda chosen: self._confirm(chosen, seed))
        return replace(
            ranking,
            reproduce=eval_command(ranking.pick, self._exams, ranking.contract, seed) if ranking.pick else [],
            skipped=list(self._skipped.values()),
            rollouts=self._rollouts,
            env_steps=self._env_steps,
            provenance=field[0].provenance,
        )

    def _confirm(self, subjects: Sequence[Subject], seed: int) -> list[Entry]:
        entries, _ = line_up(self._play("confirmation", [subject.checkpoint for subject in subjects], seed))
        by_path = {entry.subject.checkpoint: entry for entry in entries}
        return [by_path[subject.checkpoint] for subject in subjects]

    def _play(self, stage: str, paths: list[str], confirmation: int | None) -> list[Evaluation]:
        size = self._launcher.per_job if self._launcher.slurm else len(paths)
        calls = {
            " ".join(filter(None, (stage, exam.scenario, str(start // size + 1)))): {
                "checkpoints": paths[start : start + size],
                "peers": self._peers,
                "exam": exam.to_json(),
                "confirmation": confirmation,
            }
            for exam in self._exams
            for start in range(0, len(paths), size)
        }
        values = self._launcher.run("play_whole_batches", calls)
        for value in values:
            self._skipped |= {one["checkpoint"]: one for one in value["skipped"]}
            self._rollouts += value["rollouts"]
            self._env_steps += value["env_steps"]
        return [load_evaluation(path) for value in values for path in value["results"]]
