"""Timing generators and coroutines: a range each time that they run, so that ranges still nest on their thread."""

from __future__ import annotations

import sys
from collections.abc import Generator
from types import coroutine
from typing import Any

from .sink import Edges


class Resumable:
    """The edges of a first run, of each later run, and, for a coroutine, of the waits between."""

    def __init__(self, first: Edges, later: Edges, waits: Edges | None) -> None:
        self._first, self._later, self._waits = first, later, waits or Edges()

    @coroutine
    def drive(self, inner: Any, is_first: bool = True) -> Generator[Any, Any, Any]:
        """Stand in for a generator or an awaitable, passing on all that is sent, thrown and returned."""
        edges, advance, given = self._first if is_first else self._later, inner.send, None
        while True:
            token = edges.enter()
            try:
                item = [advance(given)]  # In a list, so that this frame does not keep the item alive.
            except StopIteration as stop:
                return stop.value
            finally:
                edges.leave(token)
            edges, token = self._later, self._waits.enter()
            try:
                advance, given = inner.send, (yield item.pop())
            except BaseException as error:  # GeneratorExit too: throwing it is what closing does.
                advance, given = inner.throw, error
            finally:
                self._waits.leave(token)

    @staticmethod
    def first_step(generator: Any) -> Any:
        """Start an async generator unknown to the event loop, which must close only the one that stands in for it."""
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda generator: None)
        try:
            return generator.asend(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)
