"""Which stage of its curriculum a task is tested at, and what that stage is called in a contract."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from stepgauge.agents.progress import steps_planned, steps_trained
from stepgauge.base.errors import InputError
from stepgauge.protocols import Env
from stepgauge.runs.folder import BundleRun, Run, run_of
from stepgauge.runs.scalars import read_folder
from stepgauge.sims.abilities import CurriculumTerm, HasCurriculum, Stage

_TAG = "Curriculum/"


def find_stage(asked: str | int, checkpoints: Sequence[Path], planned: bool = False) -> Stage:
    """The stage that `--curriculum` means.

    For several runs, "trained" is the furthest that any of them reached or, if `planned`, is going to reach.
    """
    if asked == "start":
        return Stage()
    files: dict[Run, list[Path]] = {}
    for checkpoint in checkpoints:
        files.setdefault(run_of(checkpoint), []).append(checkpoint)
    if planned and asked == "trained":
        return Stage("trained", max(filter(None, map(steps_planned, files)), default=None))
    exported: dict[Run, Stage] = {
        run: Stage(**run.bundle.manifest.source["stage"]) for run in files if isinstance(run, BundleRun)
    }
    reached = {run: exported[run].steps if run in exported else steps_trained(run, own) for run, own in files.items()}
    run = max(reached, key=lambda run: reached[run] or 0)
    if isinstance(asked, str):
        return exported.get(run) or Stage("trained", reached[run], _logged(run, 1.0))
    total = reached[run]
    return Stage("steps", asked, _logged(run, asked / total) if total and asked <= total else {})


def freeze(env: Env, stage: Stage, overrides: Sequence[str]) -> list[CurriculumTerm]:
    """Freeze an env's curriculum at a stage, or wherever it stands if the env cannot move it."""
    if isinstance(env, HasCurriculum):
        return env.freeze_at(stage, overrides)
    env.freeze_curriculum()
    return []


def stage_label(stage: Stage, terms: Sequence[CurriculumTerm]) -> str:
    """What about a stage makes a difference to this task.

    The step count is left out where nothing reads it, so that episodes stay comparable as a run trains on.
    """
    if stage.name == "start":
        return "start"
    parts = [f"step {stage.steps or 0}"] if any(term.kind == "steps" for term in terms) else []
    return ", ".join(parts + [f"{term.name} at {term.value:g}" for term in terms if term.override]) or "trained"


def _logged(run: Run, fraction: float) -> dict[str, float]:
    """The value of each curriculum curve at a fraction of the way through training."""
    with suppress(InputError):
        for attempt in read_folder(run.path, lambda tag: _TAG in tag).attempts[-1:]:
            values = {
                tag.partition(_TAG)[2]: float(np.interp(fraction * curve.step[-1], curve.step, curve.value))
                for tag, curve in attempt.curves.items()
                if len(curve.step)
            }
            return {name: value for name, value in values.items() if np.isfinite(value)}
    return {}
