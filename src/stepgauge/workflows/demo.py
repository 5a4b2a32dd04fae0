"""The whole job on a built-in task: train, benchmark, profile, rank, film and report."""

from __future__ import annotations

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from stepgauge.analyze.benchmarks.summary import Launches
from stepgauge.base.errors import InputError, WorkloadError
from stepgauge.base.files import StrPath, writable_folder
from stepgauge.base.processes import own_python
from stepgauge.protocols import SILENT, Listener, TaskRequest
from stepgauge.results.ranking import Ranking
from stepgauge.workflows.bench import bench
from stepgauge.workflows.play import play
from stepgauge.workflows.profile_run import ProfileRun, profile_command
from stepgauge.workflows.rank import rank
from stepgauge.workflows.report.page import report
from stepgauge.workflows.train import TrainedRun, train

NUM_ENVS = 1024
MARGIN = 0.03
"""Among the checkpoints whose success rate is within this of the best, the demo picks the most robust."""


@dataclass(frozen=True)
class Demo:
    """What each step gave. There is no video on the quick demo, or without a renderer."""

    run: TrainedRun
    speed: Launches
    profile: ProfileRun
    ranking: Ranking
    video: Path | None
    page: Path


def demo(output_path: StrPath, quick: bool = False, listener: Listener = SILENT) -> Demo:
    """Run every step on the excavator, or on the cartpole if `quick`, writing under `output_path`."""
    folder = writable_folder(output_path).resolve()
    request = TaskRequest("Gauge-Cartpole" if quick else "Gauge-Excavator", NUM_ENVS)
    run = train(request, run_name="demo", log_root=folder / "logs", listener=listener)
    speed = bench("step", request, {"num_frames": 200}, output_path=folder / "benchmarks", listener=listener)
    profile = _profile_training(request.task, folder, listener)
    # Scraping the surface also ends as `close`, so success alone would not do for the excavator.
    gates = [] if quick else ["full>=0.3"]
    ranking = rank(run.run_dir, num_envs=NUM_ENVS, gates=gates, margin=MARGIN, tiebreak="robustness", listener=listener)
    video = None
    if ranking.pick and not quick:
        try:
            video = play(ranking.pick, video=folder / "dig.mp4", listener=listener).video
        except InputError as error:
            listener.note(f"There is no video. {error}")
    shown = [run.run_dir, speed.last.path, profile.path, video]
    page = folder / "report.html"
    report([path for path in shown if path], page)
    return Demo(run, speed, profile, ranking, video, page)


def _profile_training(task: str, folder: Path, listener: Listener) -> ProfileRun:
    listener.progress("Profiling three iterations of training")
    log_path = folder / "profile.log"
    with tempfile.TemporaryDirectory() as scratch, log_path.open("wb") as log:
        command = [*own_python(), "-m", "stepgauge", "train", "--task", task, "--num_envs", str(NUM_ENVS)]
        command += ["--max_iterations", "5", "--log_root", scratch]
        profile = profile_command(
            command, folder / "profile", skip=2, iterations=3, stdout=log, stderr=subprocess.STDOUT
        )
    if profile.exit_code in (130, 143):
        raise KeyboardInterrupt
    if profile.exit_code:
        raise WorkloadError("The training that was being profiled failed.", f"Its output is in {log_path}")
    return profile
