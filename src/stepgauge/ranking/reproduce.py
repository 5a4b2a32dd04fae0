"""The `eval` command that plays a confirmation again."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from stepgauge.base.files import safe_name
from stepgauge.evaluation.config import EvalConfig
from stepgauge.results.contract import Contract


def eval_command(
    checkpoint: str, eval_configs: Sequence[EvalConfig], contract: Contract, episode_seed: int
) -> list[str]:
    """The words of a command that evaluates a checkpoint under these exams, one for each scenario."""
    eval_config = eval_configs[0]
    flags = {
        "--checkpoint": checkpoint,
        "--task": contract.task,
        "--num_envs": contract.num_envs,
        "--benchmark_steps": eval_config.benchmark_steps,
        "--episodes_per_env": contract.episodes_per_env if contract.episodes_per_env > 1 else None,
        "--seed": contract.seed,
        "--episode_seed": episode_seed if episode_seed != contract.seed else None,
        "--success": ",".join(eval_config.success) if eval_config.success else None,
        "--device": eval_config.device,
        "--activation": eval_config.activation,
    }
    words = ["stepgauge", "eval"]
    words += [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    words += [word for module in eval_config.imports for word in ("--import", module)]
    words += ["--enable_cameras"] * eval_config.enable_cameras + ["--no_restore"] * (not eval_config.restore)
    if not eval_config.scenario:
        return [*words, *eval_config.overrides]
    return [
        *words,
        *(
            word
            for one in eval_configs
            for word in ("--scenario", f"{safe_name(one.scenario)}:{shlex.join(one.overrides)}")
        ),
    ]
