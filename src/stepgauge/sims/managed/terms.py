"""Finding a managed env's terms, and what their code refers to."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

_MANAGERS = ("observation", "action", "reward", "termination", "command", "event")
_FRAMEWORK_CLASSES = frozenset(
    {"ManagerTermBase", "ManagerBasedEnv", "ManagerBasedRLEnv", "ManagerBasedRlEnv", "DirectRLEnv", "DirectMARLEnv"}
)


def terms_of(env: Any, section: str) -> dict[str, Any]:
    """The functions or objects of one manager, such as "reward", by name. Empty if the env has no such manager."""
    manager = getattr(env, f"{section}_manager", None)
    if hasattr(manager, "_terms"):  # Commands and actions are objects, where the others are configs.
        return dict(getattr(manager, "_terms", {}))
    return {name: config.func for name, config in term_configs(manager).items()}


def term_configs(manager: Any) -> dict[str, Any]:
    """The live config of each of a manager's terms. Events are kept by mode, and observations by group."""
    for prefix in ("_mode", "_group_obs"):
        if (grouped := getattr(manager, f"{prefix}_term_names", None)) is not None:
            configs = getattr(manager, f"{prefix}_term_cfgs")
            return {name: one for key in grouped for name, one in zip(grouped[key], configs[key], strict=True)}
    return dict(zip(manager._term_names, manager._term_cfgs, strict=True)) if hasattr(manager, "_term_cfgs") else {}


def all_terms(env: Any) -> Iterator[tuple[str, Any]]:
    """Every term outside the curriculum, as ("reward alive", its function or object)."""
    for section in _MANAGERS:
        yield from ((f"{section} {name}", term) for name, term in terms_of(env, section).items())


def methods_of(thing: object) -> dict[str, FunctionType]:
    """The methods that a task wrote for an object, leaving out those that its simulator's base classes bring."""
    return {name: functions[0] for name, functions in method_chains(thing).items()}


def method_chains(thing: object) -> dict[str, list[FunctionType]]:
    """Each of `methods_of`, followed by the methods that it overrides and goes on to call."""
    chains: dict[str, list[FunctionType]] = {}
    for kind in [kind for kind in type(thing).__mro__ if kind.__name__ not in _FRAMEWORK_CLASSES]:
        for name, member in vars(kind).items():
            function = inspect.unwrap(member) if callable(member) else None
            if isinstance(function, FunctionType) and (name not in chains or uses(chains[name][-1].__code__, name)):
                chains.setdefault(name, []).append(function)
    return chains


def mentions(thing: object, word: str) -> bool:
    """Whether a function, an object's methods, or a helper that they call uses an attribute or a string."""
    function = inspect.unwrap(thing) if callable(thing) else thing
    functions = [function] if isinstance(function, FunctionType) else list(chain(*method_chains(thing).values()))
    helpers = [one.__globals__.get(name) for one in functions for name in one.__code__.co_names]
    return any(uses(one.__code__, word) for one in (*functions, *helpers) if isinstance(one, FunctionType))


def uses(code: CodeType, word: str) -> bool:
    """Whether compiled code, or a function nested in it, holds a name or a string."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return word in code.co_names or word in code.co_consts or any(uses(inner, word) for inner in nested)


def wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """Replace one object's method by `around(method, *arguments)`."""
    method = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **keywords: around(method, *arguments, **keywords))


@contextmanager
def wrapped(owner: object, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """As `wrap`, for the length of a `with` block."""
    method = getattr(owner, name)
    wrap(owner, name, around)
    try:
        yield
    finally:
        setattr(owner, name, method)


def do_nothing(*arguments: object, **keywords: object) -> None:
    """What a frozen method becomes."""
