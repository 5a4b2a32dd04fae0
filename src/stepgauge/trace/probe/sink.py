"""Where ranges go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .plan import Site


class Edges:
    """What to do at the two ends of a range. `leave` is given what `enter` returned."""

    __slots__ = ("enter", "leave")

    def __init__(self, enter: Callable[[], Any] = int, leave: Callable[[Any], object] = id) -> None:
        self.enter, self.leave = enter, leave

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle copies a script's functions with their globals. Such a copy works, and is not traced."""
        return Edges, ()


class Sink:
    """The built-in recorder, or NVTX."""

    def note(self, entry: str, **fields: Any) -> None:
        """Add to the journal."""
        raise NotImplementedError

    def edges(self, site: Site) -> Edges:
        """How to record the ranges of a site."""
        raise NotImplementedError

    def start_capture(self) -> None:
        """The iterations that the user asked for begin."""
        raise NotImplementedError

    def stop_capture(self) -> None:
        raise NotImplementedError

    def after_fork(self) -> None:
        """This is now the child of a fork."""

    def close(self) -> None:
        """Record nothing more."""
