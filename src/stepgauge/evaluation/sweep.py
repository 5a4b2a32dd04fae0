"""The worker's side of `robustness`: one launch, which plays every level for each of some checkpoints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.evaluation.cache import CachePaths, RolloutCache
from stepgauge.evaluation.config import EvalConfig
from stepgauge.protocols import JobContext
from stepgauge.results.conditions import CONTROL, PERTURBATIONS, Condition, parse_conditions
from stepgauge.results.contract import derived_seed
from stepgauge.results.robustness import rotations

if TYPE_CHECKING:
    from stepgauge.evaluation.evaluator import Evaluator


def sweep_launch(
    context: JobContext,
    configs: list[dict[str, Any]],
    checkpoints: list[str],
    named: list[str],
    perturb: list[str],
    episodes_per_level: int,
    cache_paths: dict[str, Any],
    most: int | None = None,
) -> dict[str, Any]:
    """Check every config and checkpoint, and then sweep those that can share the first config's launch.

    Args:
        context: The job's context.
        configs: `EvalConfig`s.
        checkpoints: The files to check.
        named: Those that the user named one by one, which may be TorchScript.
        perturb: The conditions. Without any, the task's default sweep is played.
        episodes_per_level: The fewest episodes that each condition gets.
        cache_paths: A `CachePaths`.
        most: How many checkpoints to play at most.

    Returns:
        The paths of each played checkpoint's rollouts, and all that further launches need to do the same.
    """
    plugins.require("torch", "rl", "Running a policy")
    from stepgauge.evaluation.evaluator import Evaluator
    from stepgauge.evaluation.preflight import preflight

    checked = preflight(context, [EvalConfig(**one) for one in configs], checkpoints, named)
    checked.require_all()
    config, own = checked.configs[0], [Path(path) for path in checked.groups[0][:most]]
    evaluator = Evaluator(context, config, own, named, checked.simulator)
    loaded = [evaluator.load(path, str(path) in named) for path in own]
    conditions, skipped = _settled(evaluator, parse_conditions(perturb))
    unperturbed = {one.name: evaluator.dealer.unperturbed_level(one.name) for one in conditions if one != CONTROL}

    cache, first_seed = RolloutCache(evaluator, CachePaths(**cache_paths)), evaluator.contract.episode_seed
    plan = rotations(len(conditions), evaluator.env.num_envs, math.ceil(episodes_per_level / config.episodes_per_env))
    rollouts: dict[str, list[Path | None]] = {}
    for checkpoint in loaded:
        name = Path(checkpoint.subject.checkpoint).name
        for number, dealt in enumerate(plan):
            label = f"Evaluating {name} in {config.scenario}" if config.scenario else f"Perturbing {name}"
            label += f" (rollout {number + 1} of {len(plan)})" * (len(plan) > 1)
            seed = derived_seed("robustness", first_seed, number) if number else first_seed
            played = cache.perturbed(checkpoint, seed, [conditions[index] for index in dealt], label)
            rollouts.setdefault(checkpoint.subject.checkpoint, []).append(played.path)
    return {
        "results": rollouts,
        "rollouts": cache.rollouts,
        "configs": checked.configs,
        "groups": checked.groups,
        "conditions": list(map(str, conditions)),
        "skipped": skipped,
        "unperturbed": unperturbed,
        "step_dt": evaluator.env.step_dt,
    }


def _settled(evaluator: Evaluator, asked: Sequence[Condition]) -> tuple[list[Condition], dict[str, str]]:
    """The control and every condition that can be applied, and why each other perturbation cannot."""
    asked = asked or [Condition(name) for name in PERTURBATIONS]
    skipped = evaluator.dealer.skipped(dict.fromkeys(one.name for one in asked))
    if not (possible := [one for one in asked if one.name not in skipped]):
        name, reason = next(iter(skipped.items()))
        raise InputError(
            f"{name} cannot be applied to this task: {reason}.", "Leave out --perturb to sweep all that can be."
        )
    settled = evaluator.dealer.settle(possible)
    changing = [one for one in settled if one != CONTROL and one.level != PERTURBATIONS[one.name].neutral]
    return [CONTROL, *changing], skipped
