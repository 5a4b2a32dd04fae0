"""The end of a training run."""

from __future__ import annotations

import shlex
from pathlib import Path

from stepgauge.base import units
from stepgauge.report.terminal.screen import Screen
from stepgauge.runs.trials import trial_reason


def show_training(
    screen: Screen,
    *,
    run_dir: str,
    task: str,
    iterations: int,
    env_steps: int,
    training_s: float,
    mean_reward: float | None,
    mean_length: float | None,
) -> None:
    """What was trained, where it is, and what to do next."""
    is_trial = trial_reason([Path(run_dir).name], iterations, None) is not None
    screen.line(f"Trained {task} for {units.count(iterations, 'iteration')} in {units.duration(training_s)}", "bold")
    screen.fields(
        [
            ("env steps", units.number(env_steps)),
            ("last episodes", f"return {units.number(mean_reward)}, length {units.number(mean_length)}"),
            ("run", run_dir),
            ("next", shlex.join(["stepgauge", "rank", run_dir, *["--allow_smoke"] * is_trial])),
        ]
    )
