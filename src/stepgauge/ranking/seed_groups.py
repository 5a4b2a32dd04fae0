"""Comparing ways to train, where each was run with several seeds."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.base.trees import ABSENT, canonical_text, differences, lookup, without
from stepgauge.results.ranking import Ranking, Recipe
from stepgauge.runs.folder import Run, run_of
from stepgauge.stats.seeds import bootstrap_iqm, interquartile_mean

_NOT_OF_THE_RECIPE = (
    "*.seed",
    "*.device",
    "*.log_dir",
    "*.usd_dir",
    "agent.run_name",
    "agent.experiment_name",
    "agent.logger",
    "agent.wandb*",
    "agent.neptune*",
    "agent.save_interval",
)


def compare_recipes(ranking: Ranking) -> list[Recipe]:
    """The recipes among a ranking's runs, best first. Empty unless some recipe has more than one run.

    Each run stands for its last checkpoint. Its best one would favour the runs that saved most often, and
    hide those that diverged: a last checkpoint with no score takes the worst.
    """
    candidates, minimize, is_rate = ranking.candidates, ranking.minimize, ranking.is_rate
    last = {run_of(one.checkpoint): one for one in sorted(candidates, key=lambda one: one.iteration or 0)}
    values = [one.estimate.value for one in candidates if one.estimate]
    if len(last) < 2 or not values:
        return []
    worst = 0.0 if is_rate and not minimize else (max if minimize else min)(values)
    finals = {run: one.estimate.value if one.estimate else worst for run, one in last.items()}
    configs: dict[str, dict[str, Any]] = {}
    members: dict[str, list[Run]] = {}
    seen = set()
    for run in sorted(finals, key=lambda run: run.path):
        if config := _recipe_of(run):
            key = canonical_text(config)
            # A copy of a run, or a rerun that came out the same, is no further seed.
            if (trial := (key, repr((run.agent_config() or {}).get("seed")), last[run].weights_hash)) not in seen:
                seen.add(trial)
                configs[key] = config
                members.setdefault(key, []).append(run)
    if all(len(runs) == 1 for runs in members.values()):
        return []
    scores = {key: [finals[run] for run in runs] for key, runs in members.items()}
    order = sorted(scores, key=lambda key: float(interquartile_mean(scores[key])), reverse=not minimize)
    telling = dict.fromkeys(one.key for key in order for one in differences(configs[order[0]], configs[key]))
    rng = np.random.default_rng(0)
    return [
        Recipe(
            runs=[run.name for run in members[key]],
            scores=scores[key],
            settings={name: value for name in telling if (value := lookup(configs[key], name, ABSENT)) is not ABSENT},
            iqm=bootstrap_iqm(scores[key], rng),
            behind_best=None if key == order[0] else bootstrap_iqm(scores[key], rng, minus=scores[order[0]]),
        )
        for key in order
    ]


def _recipe_of(run: Run) -> dict[str, Any] | None:
    with suppress(InputError):
        if agent := run.agent_config():
            return without({"env": run.env_config() or {}, "agent": agent}, _NOT_OF_THE_RECIPE)
    return None
