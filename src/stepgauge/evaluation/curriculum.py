"""Which stage of its curriculum a task is tested at, and what that stage is called in a contract and a command."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from stepgauge.agents.progress import Progress, last_progress, steps_planned
from stepgauge.base.errors import InputError
from stepgauge.protocols import Env
from stepgauge.results.stage import spell_stage, stage_parts
from stepgauge.runs.folder import BundleRun, Run, run_of
from stepgauge.runs.logs import Curve
from stepgauge.runs.scalars import read_folder
from stepgauge.sims.abilities import CurriculumTerm, HasCurriculum, Stage
from stepgauge.sims.overrides import get_value, parse_overrides

_TAG = "Curriculum/"
_LAST_STEP = 10_000_000
"""The step counter at `last`: beyond a training's schedules, and still exact in single precision."""


def find_stage(asked: str | int, checkpoints: Sequence[Path], planned: bool = False) -> Stage:
    """The stage that `--curriculum` means.

    For several runs, "trained" is the furthest that any of them reached or, if `planned`, is going to reach.
    """
    if asked == "start":
        return Stage()
    if asked == "last":
        return Stage("last", _LAST_STEP)
    steps, chosen = stage_parts(asked)
    files: dict[Run, list[Path]] = {}
    for checkpoint in checkpoints:
        files.setdefault(run_of(checkpoint), []).append(checkpoint)
    stage = _furthest([_stage_of(run, own, steps, planned) for run, own in files.items()])
    if asked == "trained":
        return stage
    stage = replace(stage, name="levels", chosen={**stage.chosen, **chosen})
    return stage if steps is None else replace(stage, name="steps", steps=steps)


def freeze(
    env: Env, stage: Stage, overrides: Sequence[str], config_with: Callable[[Sequence[str]], Mapping[str, object]]
) -> list[CurriculumTerm]:
    """Freeze an env's curriculum at a stage, or wherever it stands if the env cannot move it.

    Args:
        env: The env, which was built with `overrides`.
        stage: From `find_stage`.
        overrides: The user's. Each wins over the curriculum for its own setting, and for no other.
        config_with: Gives the task's config under other overrides. It is called only if some of them set numbers.

    Raises:
        InputError: The stage gives a level to a term that has none.
        Refusal: The stage cannot be known, or cannot be reached.
    """
    if not isinstance(env, HasCurriculum):
        env.freeze_curriculum()
        return []
    terms = env.freeze_at(replace(stage, replaced=_replaced_values(overrides, config_with)), overrides)
    known = [tag for term in terms for tag in term.levels]
    switched_off = {override.key[1:] for override in parse_overrides(overrides) if override.key[0] == "curriculum"}
    for tag in stage.chosen:
        if terms and tag not in known and not switched_off & {(), (tag.partition("/")[0],)}:
            raise InputError(
                f"The task has no curriculum term {tag} that follows the policy's results.",
                f"Give a level to {' or '.join(known)}." if known else "Give --curriculum a step count, start or last.",
            )
    return terms


def stage_label(stage: Stage, terms: Sequence[CurriculumTerm]) -> str:
    """What about a stage makes a difference to this task.

    The step count is left out where nothing reads it, so that episodes stay comparable as a run trains on.
    """
    if stage.name == "start":
        return "start"
    parts = [f"step {stage.steps or 0}"] if _counts_steps(terms) else []
    for term in terms:
        for tag, level in term.levels.items():
            parts.append(f"{tag} at {term.value if isinstance(term.value, (int, float)) else level:g}")
    parts += [f"{term.name} overridden" for term in terms if term.kind == "override"]
    return ", ".join(parts) or "trained"


def pinned(asked: str | int, stage: Stage, terms: Sequence[CurriculumTerm]) -> str | int:
    """The value of `--curriculum` that gives exactly this stage for any run or bundle, however long it trains on."""
    if stage.name == "start":
        return "start"
    levels = {tag: level for term in terms for tag, level in term.levels.items()}
    spelt = spell_stage(stage.steps if _counts_steps(terms) else None, levels)
    return "last" if asked == "last" and spelt != "trained" else spelt


def _counts_steps(terms: Sequence[CurriculumTerm]) -> bool:
    return any(term.kind == "steps" for term in terms)


def _replaced_values(
    overrides: Sequence[str], config_with: Callable[[Sequence[str]], Mapping[str, object]]
) -> dict[str, object]:
    """What the task itself has for each number or list that the user overrode. Other words may choose presets."""
    numeric = {
        word: override.key
        for word, override in zip(overrides, parse_overrides(overrides), strict=True)
        if override.section == "env" and len(override.key) > 1 and isinstance(override.value, (int, float, list))
    }
    if not numeric:
        return {}
    config = config_with([word for word in overrides if word not in numeric])
    values = {}
    for key in numeric.values():
        with suppress(InputError):  # The override added it.
            values[".".join(key)] = get_value(config, key)
    return values


def _stage_of(run: Run, files: Sequence[Path], steps: int | None, planned: bool) -> Stage:
    """Where one run stood at its last checkpoint, with the levels of an earlier step count if one is given."""
    if isinstance(run, BundleRun):
        return Stage.from_json(run.bundle.manifest.source["stage"])
    progress = last_progress(run, files)
    if planned and (end := steps_planned(run)) is not None and end > (progress.steps or 0):
        return Stage("trained", end, trained_steps=progress.steps or 0)  # No curve tells where its levels will end.
    place = np.inf if progress.number is None else progress.number
    if steps is not None and progress.steps and steps < progress.steps and progress.number is not None:
        place -= (progress.steps - steps) / (progress.steps_per_number or progress.steps / (progress.number + 1))
    curves = {tag: _up_to(curve, place) for tag, curve in _level_curves(run).items()}
    return Stage(
        "trained",
        progress.steps,
        {tag: float(curve.value[-1]) for tag, curve in curves.items()},
        steady=[tag for tag, curve in curves.items() if _ends_steady(curve)],
        logged_between=_steps_of_last_points(list(curves.values()), progress),
        trained_steps=progress.steps,
    )


def _furthest(stages: Sequence[Stage]) -> Stage:
    """The longest run's stage, with the others' levels beside it. Only the task knows which way its levels go."""
    longest, *others = sorted(stages, key=lambda stage: stage.steps or 0, reverse=True)
    if not others:
        return longest
    if any(map(_is_planned, stages)):
        return Stage("trained", longest.steps, trained_steps=max(stage.trained_steps or 0 for stage in stages))
    levels = [levels for stage in others for levels in (stage.chosen or stage.logged, *stage.logged_by_others)]
    moving = {tag for stage in stages for tag in stage.logged if tag not in stage.steady}
    steady = sorted({tag for stage in stages for tag in stage.steady} - moving)
    return replace(longest, logged_by_others=[*longest.logged_by_others, *levels], steady=steady)


def _is_planned(stage: Stage) -> bool:
    return stage.name == "trained" and stage.trained_steps not in (None, stage.steps)


def _level_curves(run: Run) -> dict[str, Curve]:
    """The run's curves under `Curriculum/`, whatever its library puts before that, without what is not finite."""
    curves: dict[str, Curve] = {}
    with suppress(InputError):
        for attempt in read_folder(run.path, lambda tag: _TAG in tag).attempts[-1:]:
            finite = {tag: curve.where(np.isfinite(curve.value)) for tag, curve in attempt.curves.items()}
            curves = {tag.partition(_TAG)[2]: curve for tag, curve in finite.items() if len(curve)}
    # A term may log a measurement, such as the tracking error, beside a level that it raises in steps.
    measured = {tag for tag, curve in curves.items() if _keeps_turning(curve)}
    stepped = {tag.partition("/")[0] for tag, curve in curves.items() if tag not in measured and np.ptp(curve.value)}
    return {tag: curve for tag, curve in curves.items() if tag not in measured or tag.partition("/")[0] not in stepped}


def _keeps_turning(curve: Curve) -> bool:
    directions = np.sign(np.diff(curve.value))
    directions = directions[directions != 0]
    return bool(len(directions) > 8 and np.mean(directions[1:] != directions[:-1]) > 0.25)


def _ends_steady(curve: Curve) -> bool:
    return len(curve) > 1 and math.isclose(curve.value[-1], curve.value[-2], rel_tol=1e-5)


def _up_to(curve: Curve, place: float) -> Curve:
    """The points that were logged by then, or else the first."""
    return curve.where(curve.step <= max(place, curve.step[0]))


def _steps_of_last_points(curves: Sequence[Curve], progress: Progress) -> list[int] | None:
    """The values of the step counter between which the curves' last points were averaged."""
    if not curves or progress.steps is None or progress.number is None or not progress.steps_per_number:
        return None
    first = min(int(curve.step[-2]) if len(curve) > 1 else -1 for curve in curves)
    last = max(int(curve.step[-1]) for curve in curves)
    if last > progress.number:
        return None
    behind = [(progress.number - end) * progress.steps_per_number for end in (first, last)]
    return [max(round(progress.steps - steps), 0) for steps in behind]
