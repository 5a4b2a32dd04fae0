"""Moving the curriculum of an Isaac Lab or mjlab env to a stage, and keeping it there."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from stepgauge.base.errors import InputError, Refusal
from stepgauge.results.stage import spell_stage
from stepgauge.sims.abilities import CurriculumTerm, Stage
from stepgauge.sims.managed.terms import all_terms, do_nothing, mentions, methods_of, term_configs, uses
from stepgauge.sims.managed.winding import Goal, Overridden, TermCall, Winder, is_near, plain_value, same_level
from stepgauge.sims.overrides import get_value, parse_overrides

_COUNTER = "common_step_counter"
_START_SAMPLERS = ("SinglePushCurriculum", "PourResetDatasetCurriculum")
"""Isaac Lab's curriculum terms that draw each episode's start, and so have to go on running."""
_RESULTS = ("_episode_sums", "episode_length_buf", "metrics", "time_outs", "reset_time_outs", "reset_terminated")
"""What a term reads to learn how the policy is doing."""
_NEVER_REACHED = 10**12
"""A step count beyond any schedule."""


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
    """Put each term of a stopped curriculum where it stands at a stage. The env must have been reset.

    Raises:
        Refusal: The stage cannot be known, or a term cannot be brought there.
    """
    setter = _StageSetter(env, stage, overrides)
    configs = term_configs(getattr(env, "curriculum_manager", None))
    terms = [setter.apply(TermCall(env, name, config)) for name, config in configs.items()]
    terms += [*setter.outside_the_manager(), *_uniform_starts(env), *setter.overrides_in_force()]
    setter.require_reached(terms)
    setattr(env, _COUNTER, stage.steps or 0)
    return terms


class _StageSetter:
    """Sets one term after another, and gathers what stands in the way, so that one refusal can name it all."""

    def __init__(self, env: Any, stage: Stage, overrides: Sequence[str]) -> None:
        self._env, self._stage = env, stage
        self._typed = {override.key for override in parse_overrides(overrides) if override.section == "env"}
        self._overridden = list(_overridden_settings(env, sorted(self._typed), stage))
        self._wound_settings: set[str] = set()
        self._problems: list[str] = []
        self._without_last_stage: list[str] = []
        self._without_level: list[str] = []

    def apply(self, call: TermCall) -> CurriculumTerm:
        env, name, term, params = self._env, call.name, call.config.func, call.config.params
        if hasattr(term, "difficulty_frac") and "max_difficulty" in params:
            return self._set_difficulty(name, term, params)
        if hasattr(term, "_difficulty_levels"):
            lowest, count = params["min_difficulty"], params["max_difficulty"] - params["min_difficulty"]
            if self._stage.name != "start":
                term._difficulty_levels[:] = lowest + _spread(env.num_envs, count, term._difficulty_levels.device)
            return _levels(name, term._difficulty_levels)
        if mentions(term, "update_env_origins") and terrain_of(env) is not None:
            return _set_terrain(env, name, self._stage)
        if type(term).__name__ in _START_SAMPLERS:
            return CurriculumTerm(name, "starts", "starts are drawn without regard to earlier episodes")
        if call.mentions("difficulty_frac"):
            value = call.at_step(self._stage.steps or 0)
            return CurriculumTerm(name, "performance", _in_words(value), value)
        if call.mentions(_COUNTER) and not call.mentions(*_RESULTS) and not call.is_periodic():
            return self._set_by_steps(call)
        if self._stage.name == "start":
            value = call.at_step(0)
            return CurriculumTerm(name, "performance", _in_words(value), value, source="start")
        return self._wind(call)

    def outside_the_manager(self) -> Iterator[CurriculumTerm]:
        """A direct env has no curriculum manager, and any term may read the step counter for itself."""
        env, steps = self._env, self._stage.steps or 0
        own_code = [method.__code__ for name, method in methods_of(env).items() if name != "step"]
        if terrain_of(env) is not None and any(uses(code, "update_env_origins") for code in own_code):
            yield _set_terrain(env, "terrain_levels", self._stage)
        readers = [type(env).__name__] if any(uses(code, _COUNTER) for code in own_code) else []
        for name in readers + [name for name, term in all_terms(env) if mentions(term, _COUNTER)]:
            state = f"reads the step counter, which is {steps:,}"
            yield CurriculumTerm(name, "steps", state, steps, source=self._source_of_steps())
        if getattr(getattr(env, "cfg_task", None), "if_sbc", False):
            yield _set_insertion_depth(env, self._stage)

    def overrides_in_force(self) -> Iterator[CurriculumTerm]:
        """Give each setting that a term has changed back to the user."""
        for setting in self._overridden:
            if (value := plain_value(setting.get())) != (wanted := plain_value(setting.wanted)):
                setting.set(setting.wanted)
                state = f"{wanted} by your override, where the curriculum would give {value}"
                yield CurriculumTerm(f"env.{'.'.join(setting.key)}", "override", state, wanted, source="override")

    def require_reached(self, terms: Sequence[CurriculumTerm]) -> None:
        """Refuse if a term is not where it should be, and offer the stage at which all of them now stand."""
        counting = [term.name for term in terms if term.kind == "steps"]
        lacks_steps = bool(counting) and self._stage.steps is None
        if lacks_steps:
            unknown = "the run does not record how far that got"
            self._problems.append(f"The task follows the step counter in {', '.join(counting)}, and {unknown}.")
        if not self._problems:
            return
        levels = {tag: level for term in terms for tag, level in term.levels.items()}
        choices = []
        if self._without_level:
            switches = " ".join(f"env.curriculum.{name}=null" for name in self._without_level)
            choices.append(f"add {switches} and set what it changes with overrides")
        elif lacks_steps:
            rest = f",{spell_stage(None, levels)}" if levels else ""
            choices.append(f"give --curriculum STEPS{rest} with STEPS the iterations times the steps per env")
        else:
            nearest = spell_stage(self._stage.steps if counting else None, levels)
            choices.append(f"give --curriculum {nearest} for the nearest stage that this task has")
        if not self._without_last_stage:
            choices.append("give --curriculum last for its last stage")
        choices.append("or give --curriculum start for its first.")
        raise Refusal(" ".join(self._problems), f"Either {', '.join(choices)}")

    def _source_of_steps(self) -> str:
        stage = self._stage
        if stage.name in ("start", "last"):
            return stage.name
        if stage.name == "trained" and stage.trained_steps is None:
            return "trained"
        if stage.steps == stage.trained_steps:
            return "trained"
        return "planned" if stage.name == "trained" else "chosen"

    def _set_by_steps(self, call: TermCall) -> CurriculumTerm:
        """Training logged what the term returned, which is an independent check of the step counter."""
        stage = self._stage
        is_changed = any(key[:2] == ("curriculum", call.name) for key in self._typed)
        if stage.name == "trained" and stage.logged_between and not is_changed:
            first, last = stage.logged_between
            # Terms run only when an env resets, so the log may be a whole episode behind.
            before = call.levels_in(call.at_step(max(first - self._env.max_episode_length, 0)))
            self._check_against_the_log(before, call.levels_in(call.at_step(last)), last)
        value = call.at_step(stage.steps or 0)
        if stage.name == "last" and call.at_step(_NEVER_REACHED) != value:
            self._problems.append(f"The curriculum term {call.name} still changes after {stage.steps:,} steps.")
            self._without_last_stage.append(call.name)
        return CurriculumTerm(call.name, "steps", _in_words(value), value, source=self._source_of_steps())

    def _check_against_the_log(self, before: Mapping[str, float], after: Mapping[str, float], steps: int) -> None:
        typed = [number for setting in self._overridden for number in setting.numbers()]
        for tag in sorted(before.keys() & after.keys() & self._stage.logged.keys()):
            logged, (low, high) = self._stage.logged[tag], sorted((before[tag], after[tag]))
            is_the_users = any(same_level(after[tag], number) for number in typed)
            if not is_the_users and not is_near(min(max(logged, low), high), logged):
                self._problems.append(
                    f"Training logged {logged:g} for Curriculum/{tag} at step {steps:,}, "
                    f"where this task gives {after[tag]:g}."
                )

    def _set_difficulty(self, name: str, term: Any, params: Mapping[str, Any]) -> CurriculumTerm:
        """One difficulty for all envs, from which later terms interpolate gravity, noise and the like."""
        stage = self._stage
        first, most = params.get("init_difficulty", 0), max(params["max_difficulty"], 1)
        goal = Goal.of(stage, name, start=first / most)
        if stage.name == "start":
            level, source = float(first), "start"
        elif ("curriculum", name, "params", "init_difficulty") in self._typed:
            level, source = float(first), "chosen"
        elif goal is None:
            level, source = float(most), "trained" if first >= most else "last"
        else:
            level = round(min(max(goal.level, 0.0), 1.0) * most, 2)
            source = self._source_of_level(goal.logged is not None and abs(goal.logged * most - level) < 0.01)
            if not 0 <= goal.level <= 1 and not same_level(goal.level, 1):
                self._problems.append(f"{goal.in_words(name)}, and that term goes from 0 to 1.")
        term.difficulty_frac = np.float64(level / most)  # Some tasks call `item` on what they derive from it.
        if hasattr(term, "set_state"):
            term.set_state(torch.full_like(term.get_state(), level))
        state = f"difficulty {level:g} of {most:g}"
        return CurriculumTerm(name, "performance", state, level, {name: plain_value(level / most)}, source)

    def _wind(self, call: TermCall) -> CurriculumTerm:
        """Bring a term that follows the policy's results to the chosen or the logged level, or else to its last."""
        wound = Winder(call, self._overridden).wind(self._stage)
        levels, state = call.levels_in(wound.value), _in_words(wound.value)
        if not wound.goals and not wound.has_moved and call.mentions(*self._wound_settings):
            return CurriculumTerm(call.name, "performance", state, wound.value)  # It follows an earlier term.
        self._wound_settings |= wound.changed

        for tag, goal in wound.missed().items():
            levels = wound.nearest(tag)
            self._problems.append(f"{goal.in_words(tag)}, and the nearest level that the term has is {levels[tag]:g}.")
        if wound.goals:
            levels = {tag: levels[tag] for tag in wound.goals if tag in levels}
        if wound.is_stuck or wound.is_endless:
            self._without_last_stage.append(call.name)
            if not wound.goals:
                why = "does not move when the policy does well" if wound.is_stuck else "never stops rising"
                self._problems.append(f"The curriculum term {call.name} {why}, and no curve gives its level.")
                if not levels:
                    self._without_level.append(call.name)

        for tag, goal in wound.goals.items():
            if tag in levels and not same_level(levels[tag], goal.level):
                state += f", the first level at or past {goal.level:g}"
        if wound.settings:
            state += f" ({', '.join(f'{key} {value}' for key, value in wound.settings.items())})"
        source = self._source_of_level(wound.is_as_logged()) if wound.goals else "last"
        return CurriculumTerm(call.name, "performance", state, wound.value, levels, source)

    def _source_of_level(self, is_as_logged: bool) -> str:
        """A choice of the very level at which training left a term, as a stored stage is, counts as trained."""
        stage = self._stage
        is_earlier = stage.name == "steps" and (stage.steps or 0) < (stage.trained_steps or 0)
        return "trained" if is_as_logged and not is_earlier else "chosen"


def _set_insertion_depth(env: Any, stage: Stage) -> CurriculumTerm:
    """AutoMate starts its plugs ever less deep in their sockets, and logs that under no `Curriculum/` tag."""
    env.cfg_task.if_sbc = False  # Which holds the depth where it is.
    if stage.name == "start":
        return CurriculumTerm("sampling_based_curriculum", "performance", "plugs start deepest", source="start")
    env.curr_max_disp = env.curriculum_height_bound[:, 1]
    return CurriculumTerm("sampling_based_curriculum", "performance", "plugs start outside the socket", source="last")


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


def _overridden_settings(env: Any, keys: Sequence[tuple[str, ...]], stage: Stage) -> Iterator[Overridden]:
    """Each plain setting that the user overrode, as the running env has it."""
    for key in keys:
        if len(key) > 1 and key[0] != "curriculum":
            # Managers work on their own copies of the config's sections.
            manager = getattr(env, f"{key[0].removesuffix('s')}_manager", None)
            section = getattr(env.cfg, key[0], None) if manager is None else manager.cfg
            with suppress(InputError):
                if isinstance(value := get_value(section, key[1:]), (int, float, list, tuple, dict)):
                    yield Overridden(section, key, copy.deepcopy(value), stage.replaced.get(".".join(key)))


def _in_words(value: Any) -> str:
    if not isinstance(value, dict):
        return "applied" if value is None else str(value)
    ranges = [key.removesuffix("_min") for key in value if key.endswith("_min") and f"{key[:-4]}_max" in value]
    parts = [f"{name} {value[f'{name}_min']:g} to {value[f'{name}_max']:g}" for name in ranges]
    return ", ".join(parts + [f"{key} {item}" for key, item in value.items() if key[:-4] not in ranges]) or "applied"
