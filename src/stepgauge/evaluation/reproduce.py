"""The `eval` command that plays a confirmation again."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from stepgauge.base.files import safe_name
from stepgauge.evaluation.exam import Exam
from stepgauge.results.contract import Contract


def eval_command(checkpoint: str, exams: Sequence[Exam], contract: Contract, episode_seed: int) -> list[str]:
    """The words of a command that evaluates a checkpoint under these exams, one for each scenario."""
    exam = exams[0]
    flags = {
        "--checkpoint": checkpoint,
        "--task": contract.task,
        "--num_envs": contract.num_envs,
        "--benchmark_steps": exam.benchmark_steps,
        "--episodes_per_env": contract.episodes_per_env if contract.episodes_per_env > 1 else None,
        "--seed": contract.seed,
        "--episode_seed": episode_seed if episode_seed != contract.seed else None,
        "--success": ",".join(exam.success) if exam.success else None,
        "--device": exam.device,
        "--activation": exam.activation,
    }
    words = ["stepgauge", "eval"]
    words += [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    words += [word for module in exam.imports for word in ("--import", module)]
    words += ["--enable_cameras"] * exam.enable_cameras + ["--no_restore"] * (not exam.restore)
    if not exam.scenario:
        return [*words, *exam.overrides]
    return [
        *words,
        *(word for one in exams for word in ("--scenario", f"{safe_name(one.scenario)}:{shlex.join(one.overrides)}")),
    ]
