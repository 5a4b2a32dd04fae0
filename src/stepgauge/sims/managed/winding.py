"""Winding forward a curriculum term that follows the policy's results, by showing it perfect episodes."""

from __future__ import annotations

import copy
import dis
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stepgauge.sims.abilities import Stage
from stepgauge.sims.managed.terms import all_terms, mentions, methods_of
from stepgauge.sims.overrides import get_value, set_value

_MANAGERS = ("command", "event", "reward", "termination", "observation", "action")
_PATIENCE = 50
"""How many perfect results in a row may change nothing before a term counts as finished."""
_MOST_CALLS = 5000
_LONG_WAIT = 3_600_000
"""A number of episodes that outlasts any warm-up, and is a multiple of any round interval."""
_SETTINGS_SHOWN = 4


def same_level(a: float, b: float) -> bool:
    """Whether two levels differ only as single precision and six digits make them."""
    return math.isclose(a, b, rel_tol=2e-5, abs_tol=1e-12)


def is_near(level: float, logged: float) -> bool:
    """Whether a level is close enough to a logged one to stand for it."""
    return math.isclose(level, logged, rel_tol=0.05, abs_tol=1e-9)


def plain_value(value: object) -> Any:
    """What a term returns, as JSON data with six digits. A tensor becomes its mean, as it does in a log."""
    if isinstance(value, Mapping):
        return {str(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain_value(item) for item in value]
    if isinstance(value, torch.Tensor):
        return plain_value(value.float().mean().item())
    if isinstance(value, (np.ndarray, np.generic)):
        return plain_value(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.6g}")
    return value if value is None or isinstance(value, (int, str)) else type(value).__name__


@dataclass(frozen=True)
class TermCall:
    """A term of an env's curriculum manager, ready to be called for all envs."""

    env: Any
    name: str
    config: Any

    def at_step(self, steps: int) -> Any:
        """Call it with the step counter at a value, and give what it returns as plain data."""
        self.env.common_step_counter = steps
        term = self.config.func
        value = term(self.env, torch.arange(self.env.num_envs, device=self.env.device), **self.config.params)
        if value is None and getattr(term, "_get_fn", None):  # Isaac Lab's terms that rewrite a setting return nothing.
            value = term._get_fn()
        return plain_value(value)

    def levels_in(self, value: object) -> dict[str, float]:
        """The numbers in what it returned, by their tags under `Curriculum/`."""
        items = value if isinstance(value, dict) else {"": value}
        numbers = {key: item for key, item in items.items() if isinstance(item, (int, float)) and math.isfinite(item)}
        return {f"{self.name}/{key}".rstrip("/"): float(number) for key, number in numbers.items()}

    def mentions(self, *words: str) -> bool:
        """Whether its code, or that of a function among its parameters, uses any of these names."""
        return any(mentions(code, word) for code in self._code() for word in words)

    def is_periodic(self) -> bool:
        """Whether it takes the step counter modulo something, as a term does that moves on a little at intervals."""
        for code in map(inspect.unwrap, self._code()):
            for function in [code] if isinstance(code, FunctionType) else methods_of(code).values():
                operations = {(step.opname, step.argrepr) for step in dis.get_instructions(function)}
                if operations & {("BINARY_OP", "%"), ("BINARY_MODULO", "")}:
                    return True
        return False

    def _code(self) -> list[Any]:
        functions = [self.config.func, *filter(callable, self.config.params.values())]
        return [function.func if isinstance(function, partial) else function for function in functions]


@dataclass(frozen=True)
class Overridden:
    """A setting of the running env that the user overrode.

    Attributes:
        section: The live config of the first part of `key`.
        wanted: The user's value.
        own: The task's value, or None if it has none.
    """

    section: object
    key: tuple[str, ...]
    wanted: object
    own: object

    def get(self) -> object:
        return get_value(self.section, self.key[1:])

    def set(self, value: object) -> None:
        set_value(self.section, self.key[1:], copy.deepcopy(value))

    def numbers(self) -> list[float]:
        """Those in the user's value."""
        items = self.wanted if isinstance(self.wanted, (list, tuple)) else [self.wanted]
        return [item for item in items if isinstance(item, (int, float))]


@dataclass(frozen=True)
class Goal:
    """The level that a term is to be brought to.

    Attributes:
        start: The term's first level.
        is_chosen: Whether the user gave it.
        logged: The furthest level that any run logged, if one did.
        is_steady: Whether that is known to be a level, and no mean of two.
    """

    level: float
    start: float
    is_chosen: bool
    logged: float | None
    is_steady: bool

    @classmethod
    def of(cls, stage: Stage, tag: str, start: float) -> Goal | None:
        """None if nothing gives a level. Levels may fall as well as rise, so the furthest is that from `start`."""
        levels = [logged[tag] for logged in (stage.logged, *stage.logged_by_others) if tag in logged]
        furthest = max(levels, key=lambda level: abs(level - start), default=None)
        level = stage.chosen.get(tag, furthest)
        return None if level is None else cls(level, start, tag in stage.chosen, furthest, tag in stage.steady)

    def is_passed(self, level: float) -> bool:
        """Whether a term at this level has got as far as the goal."""
        if same_level(level, self.level) or same_level(self.start, self.level):
            return True
        return (level - self.level) * (self.level - self.start) > 0

    def is_met(self, level: float) -> bool:
        """Whether a term that has been wound to this level can stand for the goal."""
        if same_level(level, self.level):
            return True
        if self.is_chosen:
            return self.is_passed(level)
        return is_near(level, self.level) or (self.is_passed(level) and not self.is_steady)

    def was_logged(self, level: float, previous: float) -> bool:
        """Whether training left the term at a level, given the one before it."""
        if self.logged is None or same_level(level, self.logged):
            return self.logged is not None
        return min(level, previous) < self.logged < max(level, previous) and not same_level(previous, self.logged)

    def in_words(self, tag: str) -> str:
        if self.is_chosen:
            return f"--curriculum asks for {tag}={self.level:g}"
        return f"Training logged {self.level:g} for Curriculum/{tag}"


@dataclass
class Winding:
    """What came of winding a term.

    Attributes:
        value: What it returns where it now stands.
        goals: By tag. With none it was wound to its last stage.
        levels: The levels at each stage that it went through, the present one last.
        settings: The managers' settings that it changed, with their values, if they are few.
        changed: The names of all attributes and keys that it changed.
        is_stuck: Whether it showed no sign of heeding the results.
        is_endless: Whether it was still changing when the calls ran out.
    """

    value: Any
    goals: dict[str, Goal]
    levels: list[dict[str, float]]
    settings: dict[str, object] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    is_stuck: bool = False
    is_endless: bool = False

    @property
    def has_moved(self) -> bool:
        return len(self.levels) > 1

    def has_arrived(self) -> bool:
        now = self.levels[-1]
        return bool(self.goals) and all(tag in now and goal.is_passed(now[tag]) for tag, goal in self.goals.items())

    def missed(self) -> dict[str, Goal]:
        now = self.levels[-1]
        return {tag: goal for tag, goal in self.goals.items() if tag not in now or not goal.is_met(now[tag])}

    def nearest(self, tag: str) -> dict[str, float]:
        """The levels of the stage that came nearest to a goal."""
        stages = [levels for levels in self.levels if tag in levels]
        return min(stages, key=lambda levels: abs(levels[tag] - self.goals[tag].level))

    def is_as_logged(self) -> bool:
        """Whether each chosen level is the one at which training left the term."""
        for tag, goal in self.goals.items():
            *earlier, now = (levels[tag] for levels in self.levels if tag in levels)
            previous = next((level for level in reversed(earlier) if level != now), now)
            if goal.is_chosen and not goal.was_logged(now, previous):
                return False
        return True


class Winder:
    """Takes one term through its stages as training does: once at step 0, and then at the end of each episode.

    Such a term often changes several settings and logs one. The others come out right only if it starts from the
    task's own values, so the user's overrides of what it changes are set aside. The caller puts them back.
    """

    def __init__(self, call: TermCall, overridden: Sequence[Overridden]) -> None:
        self._call, self._env = call, call.env
        self._overridden = [setting for setting in overridden if setting.own is not None]
        managers = {name: getattr(self._env, f"{name}_manager", None) for name in _MANAGERS}
        self._configs = {name: manager.cfg for name, manager in managers.items() if manager is not None}
        self._steps = 0

    def wind(self, stage: Stage) -> Winding:
        """Go to the stage's level, or as near to it as the term goes."""
        untouched = self._snapshot()
        winding = self._wind(stage, self._overridden)
        if winding.missed() and self._overridden:  # The run may have been trained with these very overrides.
            wound = self._snapshot()
            untouched.restore()
            if not (again := self._wind(stage, [])).missed():
                winding = again
            else:
                wound.restore()
        changes = untouched.changes()
        winding.changed = {path[-1] for path in changes}
        settings = {path[-1]: value for path, value in changes.items() if path[0] in self._configs}
        winding.settings = plain_value(settings) if len(settings) <= _SETTINGS_SHOWN else {}
        return winding

    def _wind(self, stage: Stage, set_aside: Sequence[Overridden]) -> Winding:
        present = [(setting, setting.get()) for setting in set_aside]
        for setting in set_aside:
            setting.set(setting.own)
        self._steps = 0
        value = self._call.at_step(0)
        levels = self._call.levels_in(value)
        goals = {tag: goal for tag, start in levels.items() if (goal := Goal.of(stage, tag, start))}
        if chosen := {tag: goal for tag, goal in goals.items() if goal.is_chosen}:
            goals = chosen  # The levels that the term logged beside a chosen one belong to another stage.
        winding = Winding(value, goals, [levels])

        def give_back_the_unchanged() -> None:
            """What the term only reads, such as a limit, is the user's to set."""
            for setting, before in present:
                if plain_value(setting.get()) == plain_value(setting.own):
                    setting.set(before)
            present.clear()

        with _perfect_results(self._env):
            first = _Snapshot(self._configs)
            while not winding.has_arrived() and self._promote(winding):
                give_back_the_unchanged()
            heeds_results = first.is_rewritten() and self._call.mentions("_episode_sums")
            winding.is_stuck = not winding.has_moved and not winding.has_arrived() and not heeds_results
            # Looking a stage ahead is safe only for a term that acts through settings, which can be put back.
            if winding.has_arrived() and (first.changes() or self._call.mentions("command_manager")):
                self._finish_the_level(winding)
            give_back_the_unchanged()
        return winding

    def _promote(self, winding: Winding) -> bool:
        """Show the term perfect results until it moves on. Returns whether it did."""
        if len(winding.levels) > _MOST_CALLS:
            winding.is_endless = True
            return False
        settings = _Snapshot(self._configs)
        for idle in range(_PATIENCE):
            interval = int(self._env.max_episode_length) * (_LONG_WAIT if idle else 1)
            self._steps += interval - self._steps % interval
            value = self._call.at_step(self._steps)
            if repr(value) != repr(winding.value) or settings.changes():
                winding.value = value
                winding.levels.append(self._call.levels_in(value))
                return True
        return False

    def _finish_the_level(self, winding: Winding) -> None:
        """Go on while only unlogged settings change, as a backward speed does once the forward one is at its limit."""
        arrived = {tag: winding.levels[-1][tag] for tag in winding.goals}
        while True:
            before, value = self._snapshot(), winding.value
            if not self._promote(winding):
                return
            if any(winding.levels[-1].get(tag) != level for tag, level in arrived.items()):
                before.restore()
                winding.value = value
                winding.levels.pop()
                return

    def _snapshot(self) -> _Snapshot:
        """Of everywhere that a term keeps what it changes: the configs, the env itself and its terms."""
        env = self._env
        terms = {"curriculum term": self._call.config.func, **dict(all_terms(env))}
        attributes = {name: vars(term) for name, term in terms.items() if hasattr(term, "__dict__")}
        return _Snapshot({**self._configs, "env": vars(env), **attributes})


class _Snapshot:
    """The numbers, lists and tensors in some configs and dicts, as they are now."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        self._entries: list[tuple[tuple[str, ...], dict[Any, Any], Any, Any, Any]] = []
        self._keys: list[tuple[tuple[str, ...], dict[Any, Any], set[Any]]] = []
        visited: set[int] = set()

        def visit(path: tuple[str, ...], node: object) -> None:
            members = vars(node) if is_dataclass(node) and hasattr(node, "__dict__") else node
            if isinstance(members, dict) and id(members) not in visited:
                visited.add(id(members))
                self._keys.append((path, members, set(members)))
                for key, value in members.items():
                    if isinstance(value, torch.Tensor):
                        self._entries.append(((*path, str(key)), members, key, value, value.clone()))
                    elif _is_numeric(value):
                        self._entries.append(((*path, str(key)), members, key, value, copy.deepcopy(value)))
                    else:
                        visit((*path, str(key)), value)

        for name, root in roots.items():
            visit((name,), root)
        self._entries = [entry for entry in self._entries if entry[2] != "common_step_counter"]

    def changes(self) -> dict[tuple[str, ...], object]:
        """The present value of whatever differs from then, by its path."""
        added = {(*path, str(key)): members[key] for path, members, keys in self._keys for key in members.keys() - keys}
        return added | {
            path: members.get(key)
            for path, members, key, _, saved in self._entries
            if not _equal(members.get(key), saved)
        }

    def is_rewritten(self) -> bool:
        """Whether anything has been assigned since, even the value that it had."""
        return any(members.get(key) is not original for _, members, key, original, _ in self._entries)

    def restore(self) -> None:
        for _, members, key, original, saved in self._entries:
            if not _equal(original, saved):  # Changed in place, where others may hold it too.
                original[... if isinstance(original, torch.Tensor) else slice(None)] = saved
            members[key] = original
        for _, members, keys in self._keys:
            for key in members.keys() - keys:
                del members[key]


def _is_numeric(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_numeric, value))
    if isinstance(value, tuple):
        return all(isinstance(item, (int, float, tuple)) and _is_numeric(item) for item in value)
    return isinstance(value, (int, float, np.number))


def _equal(now: object, saved: object) -> bool:
    if isinstance(now, torch.Tensor) and isinstance(saved, torch.Tensor):
        return now.shape == saved.shape and bool(((now == saved) | (now != now) & (saved != saved)).all())
    return repr(now).replace("(", "[").replace(")", "]") == repr(saved).replace("(", "[").replace(")", "]")


@contextmanager
def _perfect_results(env: Any) -> Iterator[None]:
    """Make every env look as if it had just reached its time limit, with every reward in full and no penalty."""
    rewards = env.reward_manager
    results = [(env.episode_length_buf, env.max_episode_length), (env.termination_manager.time_outs, True)]
    for name, sums in rewards._episode_sums.items():
        results.append((sums, max(rewards.get_term_cfg(name).weight, 0) * env.max_episode_length_s))
    saved = [buffer.clone() for buffer, _ in results]
    for buffer, perfect in results:
        buffer.fill_(perfect)
    yield
    for (buffer, _), before in zip(results, saved, strict=True):
        buffer.copy_(before)
