"""How far a run's training got, in the unit that curricula count: steps of each env."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.runs.folder import Run, checkpoint_iteration


def steps_trained(run: Run, others: Sequence[Path] = ()) -> int | None:
    """The env's step counter when the run's last whole checkpoint was saved. None if nothing tells.

    Args:
        run: The run.
        others: Files of the run to consult if it has no checkpoint under the usual names.
    """
    numbered = [file for file in run.checkpoints if checkpoint_iteration(file) is not None]
    for file in [*reversed(numbered), *others]:
        with suppress(InputError):
            content = read_checkpoint(file) if file_kind(file) == "checkpoint" else {}
            if isinstance(counter := lookup(content.get("infos"), "env_state.common_step_counter"), int):
                return counter  # mjlab saves it.
            iteration = content.get("iter") or checkpoint_iteration(file)
            per_iteration = (run.agent_config() or {}).get("num_steps_per_env")
            if isinstance(iteration, int) and isinstance(per_iteration, int):
                return (iteration + 1) * per_iteration
    return None


def steps_planned(run: Run) -> int | None:
    """The value that the step counter is going to have when training ends. None if the agent config does not tell."""
    agent = run.agent_config() or {}
    iterations, per_iteration = agent.get("max_iterations"), agent.get("num_steps_per_env")
    if not (isinstance(iterations, int) and isinstance(per_iteration, int)):
        return None
    numbers = [number for file in run.checkpoints if (number := checkpoint_iteration(file)) is not None]
    return (iterations + (min(numbers, default=0) if agent.get("resume") else 0)) * per_iteration
