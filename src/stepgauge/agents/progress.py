"""How far a run's training got, in the unit that curricula count: steps of each env."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.base.errors import InputError
from stepgauge.base.trees import lookup
from stepgauge.runs import libraries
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
            if (steps := _steps_at(file, run)) is not None:
                return steps
    return None


def steps_planned(run: Run) -> int | None:
    """The value that the step counter is going to have when training ends. None if the agent config does not tell."""
    agent = run.agent_config() or {}
    library = libraries.library_of_config(agent) or "rsl_rl"
    env = run.env_config() or {}
    iterations = libraries.iterations_planned(library, agent, lookup(env, "scene.num_envs") or env.get("num_envs"))
    per_iteration = libraries.rollout_length(library, agent)
    if iterations is None or per_iteration is None:
        return None
    numbers = [number for file in run.checkpoints if (number := checkpoint_iteration(file)) is not None]
    return (iterations + (min(numbers, default=0) if agent.get("resume") else 0)) * per_iteration


def _steps_at(file: Path, run: Run) -> int | None:
    content = read_checkpoint(file) if file_kind(file) == "checkpoint" else {}
    if isinstance(counter := lookup(content.get("infos"), "env_state.common_step_counter"), int):
        return counter  # mjlab saves it.
    library = run.library or "rsl_rl"
    number = content.get("iter") or checkpoint_iteration(file)
    if not isinstance(number, int):
        return None
    if library == "skrl":
        return number
    if library == "sb3":
        num_envs = libraries.saved_counters(file).get("n_envs")
        return number // num_envs if num_envs else None
    per_iteration = libraries.rollout_length(library, run.agent_config() or {})
    return (number + (library == "rsl_rl")) * per_iteration if per_iteration else None
