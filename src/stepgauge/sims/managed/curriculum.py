"""Moving the curriculum of an Isaac Lab or mjlab env to a stage, and keeping it there."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from stepgauge.base.errors import InputError
from stepgauge.sims.abilities import CurriculumTerm, Stage
from stepgauge.sims.managed.terms import all_terms, do_nothing, mentions, methods_of, term_configs, uses
from stepgauge.sims.overrides import get_value, parse_overrides, set_value

_COUNTER = "common_step_counter"
_START_SAMPLERS = ("SinglePushCurriculum", "PourResetDatasetCurriculum")
"""Isaac Lab's curriculum terms that draw each episode's start, and so have to go on running."""
_LOG_TOLERANCE = 0.05
_NO_STEP_COUNT = (
    "follows the step counter, and the run does not record how far that got, so it is frozen at its start. "
    "Set it with --curriculum STEPS, where STEPS is iterations times steps per env."
)


def terrain_of(env: Any) -> Any:
    """The env's terrain if it is a grid of levels and types, and otherwise None."""
    candidates = (getattr(env.scene, "terrain", None), getattr(env, "_terrain", None))
    return next((one for one in candidates if getattr(one, "terrain_origins", None) is not None), None)


def stop_curriculum(env: Any) -> None:
    """Keep every curriculum term and terrain level as it is now."""
    if (manager := getattr(env, "curriculum_manager", None)) is not None:
        samplers = [one for one in term_configs(manager).values() if type(one.func).__name__ in _START_SAMPLERS]

        def draw_starts(env_ids: Any = None) -> None:
            for config in samplers:
                config.func(env, slice(None) if env_ids is None else env_ids, **config.params)

        manager.compute = draw_starts
    if hasattr(env.cfg, "curriculum_freeze"):  # The pouring task's own switch to uniform starts.
        env.cfg.curriculum_freeze = True
    if (terrain := terrain_of(env)) is not None:  # Direct envs promote and demote by calling it themselves.
        terrain.update_env_origins = do_nothing


def set_stage(env: Any, stage: Stage, overrides: Sequence[str]) -> list[CurriculumTerm]:
    """Apply each term of a stopped curriculum once, as it would act at a stage. The env must have been reset."""
    setattr(env, _COUNTER, stage.steps or 0)
    meant = {key: copy.deepcopy(value) for key, value in _live_settings(env, overrides)}
    configs = term_configs(getattr(env, "curriculum_manager", None))
    typed = {override.key for override in parse_overrides(overrides)}
    terms = [_apply(env, name, config, stage, typed) for name, config in configs.items()]
    terms += [*_outside_the_manager(env, stage), *_uniform_starts(env)]
    for key, value in _live_settings(env, overrides):
        if repr(value) != repr(meant[key]):
            set_value(_live_section(env, key[0]), key[1:], meant[key])
            state = f"{meant[key]} by your override, where the curriculum would give {value}"
            terms.append(CurriculumTerm(f"env.{'.'.join(key)}", "override", state, _plain(meant[key])))
    if stage.steps is None:
        return [_warned(term, _NO_STEP_COUNT) if term.kind == "steps" else term for term in terms]
    return terms


def _apply(env: Any, name: str, config: Any, stage: Stage, typed: set[tuple[str, ...]]) -> CurriculumTerm:
    term, params = config.func, config.params
    code = [term, *(value for value in params.values() if callable(value))]
    if hasattr(term, "difficulty_frac") and "max_difficulty" in params:
        return _set_difficulty(name, term, params, stage, ("curriculum", name, "params", "init_difficulty") in typed)
    if hasattr(term, "_difficulty_levels"):
        lowest, count = params["min_difficulty"], params["max_difficulty"] - params["min_difficulty"]
        if stage.name != "start":
            term._difficulty_levels[:] = lowest + _spread(env.num_envs, count, term._difficulty_levels.device)
        return _levels(name, term._difficulty_levels)
    if mentions(term, "update_env_origins") and terrain_of(env) is not None:
        return _set_terrain(env, name, stage)
    if type(term).__name__ in _START_SAMPLERS:
        return CurriculumTerm(name, "starts", "starts are drawn without regard to earlier episodes")

    value = term(env, torch.arange(env.num_envs, device=env.device), **params)
    if value is None and getattr(term, "_get_fn", None):  # Isaac Lab's terms that rewrite a setting return nothing.
        value = term._get_fn()
    value = _plain(value)
    follows_results = any(mentions(one, "_episode_sums") for one in code)
    follows_counter = any(mentions(one, _COUNTER) for one in code) and not follows_results
    applied = CurriculumTerm(name, "steps" if follows_counter else "performance", _in_words(value), value)
    if stage.name == "start" or any(mentions(one, "difficulty_frac") for one in code):
        return applied
    return _checked_against_the_log(applied, stage)


def _set_difficulty(name: str, term: Any, params: Mapping[str, Any], stage: Stage, is_typed: bool) -> CurriculumTerm:
    """One difficulty for all envs, from which later terms interpolate gravity, noise and the like."""
    first, most = params.get("init_difficulty", 0), max(params["max_difficulty"], 1)
    key, warning = f"env.curriculum.{name}.params.init_difficulty", None
    if stage.name == "start" or is_typed or first >= most:
        level = float(first)
    elif name in stage.logged:
        level = round(stage.logged[name] * most, 2)
        if level < (1 - _LOG_TOLERANCE) * most:
            warning = (
                f"reached only difficulty {level:g} of {most:g} in training, and the policy is tested there. "
                f"To test it at the full difficulty, add {key}={most:g}."
            )
    else:
        level = float(most)
        warning = (
            f"rises with the policy's success, and the run has no Curriculum/{name} curve to tell how far it got. "
            f"It is tested at its maximum of {most:g}. To choose the level, add {key}=LEVEL."
        )
    term.difficulty_frac = np.float64(level / most)  # Some tasks call `item` on what they derive from it.
    if hasattr(term, "set_state"):
        term.set_state(torch.full_like(term.get_state(), level))
    frozen = CurriculumTerm(name, "performance", f"difficulty {level:g} of {most:g}", level, None, f"{key}={level:g}")
    return _warned(frozen, warning) if warning else frozen


def _set_terrain(env: Any, name: str, stage: Stage) -> CurriculumTerm:
    """Terrain types follow the env index in blocks, so cycling through the levels gives each type all of them."""
    terrain = terrain_of(env)
    if stage.name != "start":
        terrain.terrain_levels[:] = _spread(env.num_envs, len(terrain.terrain_origins), terrain.terrain_levels.device)
        terrain.env_origins[:] = terrain.terrain_origins[terrain.terrain_levels, terrain.terrain_types]
    return _levels(name, terrain.terrain_levels)


def _spread(num_envs: int, levels: int, device: torch.device) -> torch.Tensor:
    """A level for each env. Fewer envs than levels still span them from the first to the last."""
    used = torch.linspace(0, levels - 1, min(num_envs, levels), device=device).round().long()
    return used[torch.arange(num_envs, device=device) % len(used)]


def _levels(name: str, levels: torch.Tensor) -> CurriculumTerm:
    lowest, highest = int(levels.min()), int(levels.max())
    return CurriculumTerm(name, "levels", f"envs are spread over levels {lowest} to {highest}", [lowest, highest])


def _checked_against_the_log(term: CurriculumTerm, stage: Stage) -> CurriculumTerm:
    """Training logged what each term returned, which is an independent check of where it has been put."""
    values = term.value if isinstance(term.value, dict) else {"": term.value}
    tags = {f"{term.name}/{key}".rstrip("/"): value for key, value in values.items() if isinstance(value, (int, float))}
    known = {tag: value for tag, value in tags.items() if tag in stage.logged}
    fix = "Set what it changes with an override, such as env.commands.NAME.ranges.lin_vel_x=[-1,2]."
    for tag, value in known.items():
        if not math.isclose(value, stage.logged[tag], rel_tol=_LOG_TOLERANCE, abs_tol=1e-9):
            fix = "Choose its stage with --curriculum STEPS." if term.kind == "steps" else fix
            return _warned(term, f"stands at {value:g}, and training logged {stage.logged[tag]:g} for {tag}. {fix}")
    if term.kind == "steps" or known:
        return term
    return _warned(term, f"follows the policy's results in an unknown way, so it is frozen at its start. {fix}")


def _outside_the_manager(env: Any, stage: Stage) -> Iterator[CurriculumTerm]:
    """A direct env has no curriculum manager, and any term may read the step counter for itself."""
    own_code = [method.__code__ for name, method in methods_of(env).items() if name != "step"]
    if terrain_of(env) is not None and any(uses(code, "update_env_origins") for code in own_code):
        yield _set_terrain(env, "terrain_levels", stage)
    readers = [type(env).__name__] if any(uses(code, _COUNTER) for code in own_code) else []
    for name in readers + [name for name, term in all_terms(env) if mentions(term, _COUNTER)]:
        yield CurriculumTerm(name, "steps", f"reads the step counter, which is {stage.steps or 0:,}", stage.steps or 0)
    if getattr(getattr(env, "cfg_task", None), "if_sbc", False):
        started = CurriculumTerm("sampling_based_curriculum", "performance", "at its start")
        yield _warned(started, "is not saved with a run. To test the full task, set its if_sbc to false.")


def _uniform_starts(env: Any) -> Iterator[CurriculumTerm]:
    """A sampler that favours the starts at which a policy fails would let one checkpoint change the next one's test."""
    for name, term in all_terms(env):
        monitors = [one for one in getattr(term, "__dict__", {}).values() if hasattr(type(one), "success_update")]
        for monitor in monitors:
            monitor.success_update = do_nothing
        is_adaptive = getattr(getattr(term, "cfg", None), "sampling_mode", None) == "adaptive"
        if is_adaptive:
            term.cfg.sampling_mode = "uniform"
        if monitors or is_adaptive:
            yield CurriculumTerm(name, "starts", "starts are drawn uniformly, not by earlier failures")


def _live_settings(env: Any, overrides: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The value that the running env has for each plain setting that the user overrode."""
    for override in parse_overrides(overrides):
        if override.section == "env" and len(override.key) > 1 and override.key[0] != "curriculum":
            with suppress(InputError):
                value = get_value(_live_section(env, override.key[0]), override.key[1:])
                if isinstance(value, (int, float, list, tuple, dict)):
                    yield override.key, value


def _live_section(env: Any, section: str) -> Any:
    """Managers work on their own copies of the config's sections."""
    manager = getattr(env, f"{section.removesuffix('s')}_manager", None)
    return getattr(env.cfg, section, None) if manager is None else manager.cfg


def _warned(term: CurriculumTerm, text: str) -> CurriculumTerm:
    return replace(term, warning=f"The curriculum term {term.name} {text}")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.float().mean().item() if torch.is_tensor(value) else value.tolist())
    if isinstance(value, float):
        return float(f"{value:.6g}")
    return value if value is None or isinstance(value, (int, str)) else type(value).__name__


def _in_words(value: Any) -> str:
    if not isinstance(value, dict):
        return "applied" if value is None else str(value)
    ranges = [key.removesuffix("_min") for key in value if key.endswith("_min") and f"{key[:-4]}_max" in value]
    parts = [f"{name} {value[f'{name}_min']:g} to {value[f'{name}_max']:g}" for name in ranges]
    return ", ".join(parts + [f"{key} {item}" for key, item in value.items() if key[:-4] not in ranges]) or "applied"
