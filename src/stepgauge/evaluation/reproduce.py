"""The `eval` command that plays an evaluation again."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from stepgauge.base.files import safe_name
from stepgauge.evaluation.config import EvalConfig
from stepgauge.results.contract import Contract
from stepgauge.results.evaluation import Setup


def eval_command(
    checkpoint: str, configs: Sequence[EvalConfig], contract: Contract, episode_seed: int, setup: Setup
) -> list[str]:
    """The words of a command that evaluates a checkpoint under these configs, one for each scenario.

    The curriculum's stage is spelt out, since the run may train on, or the stage may have been another run's.
    """
    config, terms = configs[0], setup.curriculum.values()
    counts_steps = config.curriculum != "start" and any(term["kind"] == "steps" for term in terms)
    curriculum = (setup.stage["steps"] or 0) if counts_steps else config.curriculum
    levels = [term["override"] for term in terms if term["override"] and config.curriculum != "start"]
    flags = {
        "--checkpoint": checkpoint,
        "--task": contract.task,
        "--num_envs": contract.num_envs,
        "--benchmark_steps": config.benchmark_steps,
        "--episodes_per_env": contract.episodes_per_env if contract.episodes_per_env > 1 else None,
        "--seed": contract.seed,
        "--episode_seed": episode_seed if episode_seed != contract.seed else None,
        "--success": ",".join(config.success) if config.success else None,
        "--curriculum": None if curriculum == "trained" else curriculum,
        "--device": config.device,
        "--activation": config.activation,
    }
    repeated = {
        "--import": config.imports,
        "--custom_metric": config.custom_metrics,
        "--perturb": contract.perturbations,
    }
    switches = {
        "--enable_cameras": config.enable_cameras,
        "--no_restore": not config.restore,
        "--fixed_horizon": config.fixed_horizon,
    }
    words = ["stepgauge", "eval"]
    words += [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    words += [word for flag, values in repeated.items() for value in values for word in (flag, value)]
    words += [flag for flag, is_on in switches.items() if is_on]
    if not config.scenario:
        return [*words, *dict.fromkeys([*levels, *config.overrides])]
    scenarios = [f"{safe_name(one.scenario)}:{shlex.join(one.overrides)}" for one in configs]
    return [*words, *(word for scenario in scenarios for word in ("--scenario", scenario)), *levels]
