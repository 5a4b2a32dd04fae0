"""Finer ranges inside a traced call, whose names only the running program knows."""

# ruff: noqa: B905  (Python 3.8 has no strict zip.)

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .plan import Site
from .proxies import Proxy, proxy_class
from .sink import Edges
from .timing import Timing


def _listed_terms(manager: Any, *args: Any, **kwargs: Any) -> Iterable[tuple[str, Any]]:
    return zip(getattr(manager, "_term_names", ()), getattr(manager, "_term_cfgs", ()))


def _grouped_terms(manager: Any, group_name: str = "", *args: Any, **kwargs: Any) -> Iterable[tuple[str, Any]]:
    names = getattr(manager, "_group_obs_term_names", {}).get(group_name, ())
    configs = getattr(manager, "_group_obs_term_cfgs", {}).get(group_name, ())
    return zip([f"{group_name}.{name}" for name in names], configs)


def _terms(prefix: str, find: Callable[..., Iterable[tuple[str, Any]]]) -> Any:
    """Time each term of a manager of Isaac Lab's or mjlab's, by the name that the task's config gives it.

    The proxies are in place only during the manager's call, so a config that is saved or copied never holds one.
    """

    def around(site: Site, timing: Timing, original: Any) -> Any:
        classes: dict[str, type[Proxy]] = {}

        def call(*args: Any, **kwargs: Any) -> Any:
            swapped = []
            try:
                for name, config in find(*args, **kwargs):
                    if name not in classes:
                        classes[name] = proxy_class(Site(f"{prefix}.{name}", site.domain, site.color), timing)
                    term = config.func
                    if not issubclass(type(term), Proxy):  # Two names may share one config.
                        config.func = proxy = classes[name](term)
                        swapped.append((config, term, proxy))
                return original(*args, **kwargs)
            finally:
                for config, term, proxy in swapped:
                    if config.func is proxy:
                        config.func = term

        return call

    return around


def _warp_module(site: Site, timing: Timing, original: Any) -> Any:
    """Say which of Warp's modules is being compiled."""
    known: dict[str, Edges] = {}

    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        name = f"compile {getattr(module, 'name', '?')}"
        if name not in known:
            known[name] = timing.edges(Site(name, site.domain, site.color))
        token = known[name].enter()
        try:
            return original(module, *args, **kwargs)
        finally:
            known[name].leave(token)

    return call


DETAILS: dict[str, Callable[[Site, Timing, Any], Any]] = {
    "reward_terms": _terms("reward", _listed_terms),
    "termination_terms": _terms("termination", _listed_terms),
    "observation_terms": _terms("observation", _grouped_terms),
    "warp_module": _warp_module,
}
"""Each takes the traced call's site, the timing and the original function, and returns what to call instead."""
