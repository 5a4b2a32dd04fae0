"""Scoring a run's checkpoints as training writes them, and keeping the best so far where other programs can find it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from stepgauge.analyze.health.verdict import Health, read_health
from stepgauge.base import units
from stepgauge.base.errors import InputError, Refusal
from stepgauge.base.files import unique_token, write_text
from stepgauge.base.jsontext import dumps
from stepgauge.protocols import Listener
from stepgauge.ranking.config import RankConfig
from stepgauge.ranking.metrics import RankMetric
from stepgauge.ranking.saved import line_up
from stepgauge.ranking.search import Search
from stepgauge.ranking.standings import CandidateEpisodes
from stepgauge.ranking.trend import IMPROVING, Trend, trend
from stepgauge.report.estimates import estimate_text
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.episodes import Episodes
from stepgauge.results.ranking import Ranking
from stepgauge.results.scores import score
from stepgauge.runs.events import append_scalars, read_event_file
from stepgauge.runs.folder import Run
from stepgauge.runs.liveness import TrainingMonitor
from stepgauge.stats.intervals import Estimate

POLL_S = 1.0
"""Also how long a file must have stayed as it is before it is read."""
EVENT_FILE = "events.out.tfevents.0.stepgauge-eval"
"""TensorBoard reads it. Our own readers pass it by, on account of its ending."""

_POLLS_PER_HEALTH_CHECK = 30
"""Each check reads the whole log."""

_Stamp = tuple[int, int]


class Watch:
    """Follows one run until its training ends or the user presses Ctrl-C, and then ranks what it has scored.

    Args:
        run: The run. Nothing in it is written to, except the folders that every ranking uses.
        search: Plays the episodes, and keeps them, so that a restart plays nothing twice.
        config: What "best" means.
        folder: The ranking's folder, for `best.json`, the link and the scalars.
        listener: Hears each score, each change in the trend, and a training that fails.
        idle_s: See `TrainingMonitor`.
    """

    def __init__(
        self, run: Run, search: Search, config: RankConfig, folder: Path, listener: Listener, idle_s: float | None
    ) -> None:
        self._run, self._search, self._config, self._folder, self._listener = run, search, config, folder, listener
        self._monitor = TrainingMonitor(run, idle_s)
        self._seen: dict[Path, _Stamp] = {}
        self._tried: dict[Path, _Stamp] = {}
        self._entries: dict[Path, CandidateEpisodes] = {}
        self._lost: dict[Path, tuple[CandidateEpisodes, str]] = {}
        self._trend = Trend(None)
        self._metric: RankMetric
        self._is_checked = False
        self._health: Health | None = None
        self._health_due = 0.0

    def rank(self) -> Ranking:
        try:
            ending = self._follow()
            self._check_health(is_running=False)
        except KeyboardInterrupt:
            if not self._entries:
                raise
            ending = "Watching was interrupted."
            self._listener.note(f"Ranking {units.count(len(self._entries), 'checkpoint')}. Ctrl-C again gives up.")
        files = self._run.checkpoints
        self._forget({file: stamp for file in files if (stamp := _stamp(file))})
        for file in files:
            if file not in self._entries:
                self._search.skipped.setdefault(str(file), "it had not been scored as it is now when watching ended")
        if self._health and self._health.has_failed:
            ending += f" {self._health.summary}"
        if not files:
            raise Refusal(f"{self._run.path} holds no checkpoint. {ending}", "Check that it is the run's own folder.")
        ranking = self._with_losses(self._search.rank(list(map(str, files))))
        return replace(ranking, ending=ending if self._trend.state == IMPROVING else f"{ending} {self._trend.text}")

    def publish(self, ranking: Ranking) -> None:
        """Replace the best so far by the final answer, which may be that there is none."""
        row = next((one for one in ranking.candidates if one.checkpoint == ranking.pick), None)
        figures = {"metric": ranking.metric, "held_out": True, "result": ranking.path}
        self._write_best(ranking.pick, row.iteration if row else None, ranking.confirmation, figures)

    def _follow(self) -> str:
        """Returns why it stopped."""
        surroundings = None
        while True:
            ending = self._monitor.ending()  # Asked first, so that a file which is saved meanwhile is not missed.
            stamps = {file: stamp for file in self._run.checkpoints if (stamp := _stamp(file))}
            self._forget(stamps)
            # What a checkpoint lacked may have come: Isaac Lab saves Stable-Baselines3's normaliser only at the end.
            if surroundings != (surroundings := (ending is None, self._companions(stamps))):
                self._tried = {file: stamp for file, stamp in self._tried.items() if file in self._entries}
            new = [file for file in stamps if self._tried.get(file) != stamps[file]]
            still, self._seen = [file for file in new if self._seen.get(file) == stamps[file]], stamps
            if still and not self._is_checked:
                self._is_checked = self._search.check(list(map(str, still)), planned=ending is None)
            for file in still:
                if self._is_checked:
                    self._score(file, stamps[file])
                else:
                    self._tried[file] = stamps[file]
            if ending and not new:
                return ending
            if ending is None and time.monotonic() >= self._health_due:
                self._check_health(is_running=True)
            if not new:
                self._listener.progress(f"Waiting for the next checkpoint of {self._run.name}")
            time.sleep(POLL_S)

    def _check_health(self, is_running: bool) -> None:
        """Judge the training's log as `inspect` does, and say so when it has failed or a divergence has passed."""
        before, health = self._health, read_health(self._run, is_running)
        self._health, self._health_due = health, time.monotonic() + _POLLS_PER_HEALTH_CHECK * POLL_S
        if before and before.verdict == health.verdict:
            return
        if health.has_failed:
            self._listener.note(" ".join(filter(None, [health.summary, health.cause, health.advice])))
        elif before and before.has_failed:
            self._listener.note(f"What began at {before.unit} {before.onset:,} was a spike, and has passed.")
        if self._entries:
            self._judge()

    def _companions(self, checkpoints: Iterable[Path]) -> dict[Path, _Stamp | None]:
        """The files besides a checkpoint that loading it may need."""
        folders = {self._run.path, *(file.parent for file in checkpoints)}
        files = [*(file for folder in folders for file in folder.glob("*.pkl")), *self._run.path.glob("params/*")]
        return {file: _stamp(file) for file in files}

    def _forget(self, stamps: Mapping[Path, _Stamp]) -> None:
        """Drop the scores of files that are gone or have changed, and name the best of the rest."""
        stale = [file for file in self._entries if stamps.get(file) != self._tried[file]]
        if not stale:
            return
        best = self._trend.best
        for file in stale:
            self._lost[file] = self._entries.pop(file), "has changed" if file in stamps else "has been deleted"
            del self._tried[file]
        self._judge()
        for file in stale:
            if best is self._lost[file][0]:
                self._listener.note(f"{file.name}, the best so far, {self._lost[file][1]}. {self._leader_text()}")

    def _with_losses(self, ranking: Ranking) -> Ranking:
        """Add the checkpoints that were scored and can no longer be had, and say which of them led the pick."""
        kept = {entry.subject.weights_hash for entry in self._entries.values()}
        pick = next((row.estimate for row in ranking.candidates if row.checkpoint == ranking.pick), None)
        skipped = {row["checkpoint"]: row["reason"] for row in ranking.skipped}
        warnings, better = list(ranking.warnings), []
        for file, (entry, fate) in self._lost.items():
            # Training overwrites a file with no iteration in its name all along.
            if entry.subject.weights_hash in kept or (file in self._entries and entry.subject.iteration is None):
                continue
            criteria = self._config.criteria_for(entry.episodes)
            own = criteria.metric.estimate(entry.episodes)
            story = f"had a {ranking.metric} of {estimate_text(own, ranking.is_rate)}, and {fate} since"
            if file not in self._entries:
                skipped[str(file)] = f"it {story}. {skipped.get(str(file), '')}".strip(". ")
            if own and pick and criteria.sign * (own.value - pick.value) > 0 and not criteria.objection(entry.sample):
                better.append(str(file))
                warnings.append(f"{file.name} {story}. That is better than the pick, so restore it if you can.")
        rows = [{"checkpoint": path, "reason": reason} for path, reason in skipped.items()]
        return replace(ranking, skipped=rows, warnings=warnings, lost=better)

    def _score(self, file: Path, stamp: _Stamp) -> None:
        """A file that cannot be read is tried again once it, or a file that it may need, has changed."""
        evaluations = self._search.score(str(file))
        self._tried[file] = stamp
        if not evaluations:
            return
        (entry,), contracts = line_up(evaluations)
        self._entries[file] = entry
        self._log_scalars(entry, contracts)
        before, metric = self._trend, self._config.criteria_for(entry.episodes).metric
        self._metric = metric
        self._judge()
        scored = estimate_text(metric.estimate(entry.episodes), metric.is_rate)
        self._listener.note(f"{file.name}: {metric.name} {scored}. {self._leader_text()}")
        if self._trend.state != before.state:
            again = f"The run is improving again with {file.name}."
            self._listener.note(again if self._trend.state == IMPROVING else self._trend.text)

    def _judge(self) -> None:
        """Find the best of the checkpoints that are scored as they are now, and write it down."""
        in_order = [self._entries[file] for file in self._seen if file in self._entries]
        self._trend = trend(in_order, self._config) if in_order else Trend(None)
        figures = {"metric": self._metric.name, "held_out": False, "result": None}
        if (best := self._trend.best) is None:
            self._write_best(None, None, None, figures)
        else:
            estimate = self._metric.estimate(best.episodes)
            self._write_best(best.subject.checkpoint, best.subject.iteration, estimate, figures)

    def _leader_text(self) -> str:
        best = self._trend.best
        return f"The best so far is {Path(best.subject.checkpoint).name}." if best else "None can be recommended yet."

    def _write_best(
        self, checkpoint: str | None, iteration: int | None, estimate: Estimate | None, figures: dict[str, Any]
    ) -> None:
        links = [path for path in self._folder.glob("best.*") if path.is_symlink()]
        if checkpoint:
            link, draft = self._folder / f"best{Path(checkpoint).suffix}", self._folder / f".{unique_token()}.tmp"
            links = [path for path in links if path != link]
            try:  # Relative, so that it still holds when the run is copied.
                draft.symlink_to(os.path.relpath(os.path.realpath(checkpoint), self._folder))
                draft.replace(link)
            except OSError as error:
                self._listener.note(f"Cannot link {link}: {error.strerror}. best.json names the file.")
        for stale in links:
            stale.unlink()
        document = {
            "checkpoint": checkpoint,
            "iteration": iteration,
            **(estimate.to_json() if estimate else dict.fromkeys(("value", "low", "high"))),
            **figures,
            "scored": len(self._entries),
            "trend": self._trend.state,
            "health": self._health.verdict if self._health else None,
            "updated_at": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        }
        write_text(self._folder / "best.json", dumps(document, indent=2) + "\n")

    def _log_scalars(self, entry: CandidateEpisodes, contracts: dict[str, Contract]) -> None:
        """Scores under other contracts go to another folder, and a point that is already there is not repeated."""
        if (step := entry.subject.iteration) is None:
            return
        path = self._folder / f"eval_{fingerprint([one.hashed() for one in contracts.values()])[:8]}" / EVENT_FILE
        scalars = _scalars("Eval", entry.episodes)
        for scenario, episodes in entry.sample.items() if len(entry.sample) > 1 else ():
            scalars |= _scalars(f"Eval/{scenario}", episodes)
        with suppress(InputError, KeyError):
            if step in read_event_file(path, lambda tag: tag == "Eval/episodes").curves()["Eval/episodes"].step:
                return
        try:
            append_scalars(path, step, scalars)
        except OSError as error:
            self._listener.note(f"Cannot write the TensorBoard scalars to {path}: {error.strerror}.")


def _scalars(prefix: str, episodes: Episodes) -> dict[str, float]:
    scores = score(episodes)
    means = {"success_rate": scores.success_rate, "mean_return": scores.mean_return, "mean_length": scores.mean_length}
    figures = {name: one.value for name, one in (means | scores.episode_metrics).items() if one}
    figures |= {f"outcome/{name}": float(episodes.counts_as(name).mean()) for name in episodes.terms.names}
    return {f"{prefix}/{name}": value for name, value in {**figures, "episodes": len(episodes)}.items()}


def _stamp(file: Path) -> _Stamp | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_size, status.st_mtime_ns
    return None
