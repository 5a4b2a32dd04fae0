"""Loading a task's env and agent configs with the user's overrides.

Isaac Lab accepts a misspelt key in silence, so every override is checked here against the config.
"""

from __future__ import annotations

from typing import Any

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.protocols import TaskRequest
from stepgauge.sims.overrides import Override, apply_overrides, get_value, parse_overrides, set_value

ENV_ENTRY = "env_cfg_entry_point"

_SELECTORS = ("physics=", "renderer=", "presets=")


def load_for_3x(name: str, request: TaskRequest) -> tuple[Any, Any]:
    """The env config, and the agent config if it is needed."""
    from isaaclab_tasks.utils import resolve_task_config

    words = [word for word in request.overrides if word.startswith(_SELECTORS)]
    overrides = parse_overrides(word for word in request.overrides if word not in words)
    agent_entry = _agent_entry(name, request, overrides)

    def resolve() -> dict[str, Any]:
        try:
            env, agent = resolve_task_config(name, agent_entry, overrides=words)
        except ValueError as error:
            raise InputError(f"Isaac Lab cannot configure {name}: {error}".strip()) from error
        return {"env": env, "agent": agent}

    configs = resolve()
    plain = []
    for override in overrides:
        if (
            isinstance(override.value, str) and not override.adds
        ):  # It may name a preset, which only Isaac Lab can tell.
            get_value(configs[override.section], override.key, override.section)
            words.append(f"{override.section}.{'.'.join(override.key)}={override.value}")
            before, configs = configs, resolve()
            after = get_value(configs[override.section], override.key)
            if isinstance(after, str) and after == override.value:  # No preset, so it must suit the setting.
                set_value(before[override.section], override.key, override.value, override.section)
        else:
            plain.append(override)
    for section, config in configs.items():
        apply_overrides(config, plain, section)
    return configs["env"], configs["agent"]


def load_for_2x(name: str, request: TaskRequest) -> tuple[Any, Any]:
    """As `load_for_3x`. There are no presets."""
    from isaaclab_tasks.utils import load_cfg_from_registry, parse_env_cfg

    overrides = parse_overrides(request.overrides)
    agent_entry = _agent_entry(name, request, overrides)
    env = parse_env_cfg(name, device=request.device or "cuda:0", num_envs=request.num_envs)
    agent = load_cfg_from_registry(name, agent_entry) if agent_entry else None
    apply_overrides(env, overrides, "env")
    apply_overrides(agent, overrides, "agent")
    return env, agent


def _agent_entry(name: str, request: TaskRequest, overrides: list[Override]) -> str | None:
    """None unless the agent matters: loading its config imports the learner, which a benchmark should not pay for."""
    import gymnasium

    if not request.training and all(override.section != "agent" for override in overrides):
        return None
    entry = request.agent_entry_point
    registered = [key for key in gymnasium.spec(name).kwargs if key.endswith("_entry_point") and key != ENV_ENTRY]
    if entry not in gymnasium.spec(name).kwargs or entry == ENV_ENTRY:
        listing = f"Choose with --rl_library and --agent among: {', '.join(registered)}."
        fix = f"{did_you_mean(entry, registered) if request.agent else ''} {listing}".strip()
        raise InputError(f"{name} has no agent config {entry}.", fix if registered else f"Register it with a {entry}.")
    return entry
