"""Catching the functions of the script that is being run, which no import announces.

Python's line tracing follows the script's top level, and is switched off as soon as the last of them is defined.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .plan import Target

MAIN_NAMES = ("__main__", "__mp_main__")  # multiprocessing runs the script again under the second.


def names_of(path: str, spec: Any = None) -> set[str]:
    """What a trace file may call a script: `__main__`, or the module that it would be if imported."""
    return {"__main__", getattr(spec, "name", None) or os.path.splitext(os.path.basename(path))[0]}


class MainScript:
    """Hands each of a script's targets to `on_defined`, with the script's module, once its top-level name exists."""

    def __init__(self, targets: list[Target], on_defined: Callable[[Target, Any], None]) -> None:
        self._targets = targets
        self._on_defined = on_defined
        self._waiting: list[Target] = []
        self._tracer: Any = self._on_call

    def expect(self, names: set[str]) -> None:
        """A script with these names is about to run."""
        waiting = [target for target in self._targets if target.module in names]
        if waiting and sys.gettrace() in (None, self._tracer):  # A debugger or a coverage tool comes first.
            self._waiting = waiting
            sys.settrace(self._tracer)

    def pause(self) -> bool:
        """Stop following this thread, as tracing slows all code. Returns whether `resume` is due."""
        following = sys.gettrace() is self._tracer
        if following:
            sys.settrace(None)
        return following

    def resume(self) -> None:
        if self._waiting and sys.gettrace() is None:
            sys.settrace(self._tracer)

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        is_script = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") in MAIN_NAMES
        return self._on_line if is_script else None

    def _on_line(self, frame: FrameType, event: str, value: Any) -> Any:
        for target in list(self._waiting):
            head = target.path.partition(".")[0]
            if head in frame.f_globals or head not in frame.f_code.co_names or event == "return":
                self._waiting.remove(target)
                self._on_defined(target, sys.modules[frame.f_globals["__name__"]])
        if self._waiting:
            return self._on_line
        self.pause()
        return None
