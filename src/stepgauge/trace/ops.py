"""Counting torch operations, Warp launches and the calls that make a GPU wait, by source line."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

Kind = Literal["op", "launch", "sync", "loop"]

LEAST_LOOP = 8
"""With fewer envs, a loop over envs cannot be told from a loop over axes or legs."""

_WARP_CALLS: dict[Kind, tuple[str, ...]] = {
    "launch": ("launch", "launch_tiled", "capture_launch", "copy", "Launch.launch", "array.zero_", "array.fill_"),
    "sync": ("synchronize", "synchronize_device", "synchronize_stream", "synchronize_event", "array.numpy"),
}
_CUDA_WAITS = ("synchronize", "Stream.synchronize", "Event.synchronize")

_LIBRARIES = {"torch", "warp", "numpy", "tensordict"}
_SIMULATORS = ("isaaclab", "isaacsim", "omni", "mjlab", "mujoco", "newton", "gymnasium")
_STOCK_TASKS = ("isaaclab_tasks.", "mjlab.tasks.")  # People copy and edit these, so they count as the user's code.
_COUNTER_MODULES = (__name__, "stepgauge.trace.ops_torch")


class Site(NamedTuple):
    """One kind of call on one line.

    Attributes:
        kind: A torch "op", a Warp "launch", a "sync", or a Python "loop" over every env.
        call: For a sync, what waits, such as "item" or "boolean mask".
        file: With `line` and `function`, the user's own line if there is one, and otherwise the simulator's.
        manager: With `term`, the label that `OpCounter.labelled` gave the code.
        inside: For a sync that the user's line reaches through the simulator's code, that `file:line`.
    """

    kind: Kind
    call: str
    file: str
    line: int
    function: str
    manager: str | None
    term: str | None
    inside: str | None

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class OpCounter:
    """Counts what runs inside `with` blocks on this thread. Only libraries that are already imported are watched.

    Example::

        with OpCounter(env.device) as counter:
            env.step(actions)
        print(counter.total("sync"), counter.sites("sync"))

    Args:
        device: Where the work runs. On "cpu", it counts the calls that would wait if that were a GPU.
        num_envs: If given, a line that indexes every env's row one by one within a block is counted as a loop.
    """

    def __init__(self, device: str = "cpu", num_envs: int | None = None) -> None:
        self.counts: Counter[Site] = Counter()
        self.on_cpu = device == "cpu"
        self.num_envs = num_envs if num_envs and num_envs >= LEAST_LOOP else None
        self._label: tuple[str | None, str | None] = None, None
        self._rows: defaultdict[Site, set[int]] = defaultdict(set)
        self._hooks = ExitStack()
        self._entry: FrameType | None = None
        self._in_hook = False

    def __enter__(self) -> OpCounter:
        self._entry = sys._getframe(1)
        if warp := sys.modules.get("warp"):
            for kind, names in _WARP_CALLS.items():
                for name in names:
                    self._hook(warp, name, kind)
        if torch := sys.modules.get("torch"):
            from stepgauge.trace.ops_torch import FunctionWatch

            for name in _CUDA_WAITS:
                self._hook(torch.cuda, name, "sync")
            watch = FunctionWatch(self)
            self._hooks.enter_context(watch.operations)
            self._hooks.enter_context(watch)
        return self

    def __exit__(self, *error: object) -> None:
        self._hooks.close()
        self._rows.clear()
        self._entry = None

    def total(self, kind: Kind) -> int:
        return sum(self.sites(kind).values())

    def sites(self, kind: Kind) -> dict[Site, int]:
        """The count at each site of one kind, largest first."""
        return {site: count for site, count in self.counts.most_common() if site.kind == kind}

    def labelled(self, function: Callable[..., Any], manager: str, term: str | None = None) -> Callable[..., Any]:
        """The same function, with whatever it does charged to a manager and a term."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            outer, self._label = self._label, (manager, term)
            try:
                return function(*args, **kwargs)
            finally:
                self._label = outer

        return call

    def count(self, kind: Kind, call: str = "") -> None:
        """Count one call at the line that is running."""
        # On a CPU, Warp reads a launch's tensors as NumPy arrays. On a GPU it takes their addresses, with no wait.
        if not (kind == "sync" and self._in_hook):
            self.counts[self.site(kind, call)] += 1

    def count_rows(self, rows: range) -> None:
        """Note that the running line took these envs' rows one by one. Taking every row is one loop."""
        site = self.site("loop", "loop over envs")
        self._rows[site].update(rows)
        if len(self._rows[site]) == self.num_envs:
            self.counts[site] += 1
            del self._rows[site]

    def site(self, kind: Kind, call: str) -> Site:
        """Where the running call comes from."""
        origin, own = self._frames()
        inside = f"{origin.f_code.co_filename}:{origin.f_lineno}" if kind == "sync" and own is not origin else None
        return Site(kind, call, own.f_code.co_filename, own.f_lineno, own.f_code.co_name, *self._label, inside)

    def running_code(self) -> str:
        """The text of the line that made the running call."""
        origin = self._frames()[0]
        return linecache.getline(origin.f_code.co_filename, origin.f_lineno)

    def _frames(self) -> tuple[FrameType, FrameType]:
        """The innermost frame outside torch and Warp, and the user's frame that led to it, which may be the same."""
        origin = sys._getframe()
        while origin.f_back and origin is not self._entry and _author(origin) in ("library", "counter"):
            origin = origin.f_back
        frame, callee = origin, ""
        while frame.f_back and frame is not self._entry and _author(frame) not in ("counter", "stepgauge"):
            # An override that hands on to `super()` did not cause what the simulator's own method does.
            if _author(frame) == "user" and frame.f_code.co_name != callee:
                return origin, frame
            frame, callee = frame.f_back, frame.f_code.co_name
        return origin, origin

    def _hook(self, root: Any, name: str, kind: Kind) -> None:
        class_name, _, attribute = name.rpartition(".")
        owner = getattr(root, class_name) if class_name else root
        original = getattr(owner, attribute)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if self._in_hook:  # These functions call each other.
                return original(*args, **kwargs)
            is_host_array = class_name == "array" and not self.on_cpu and args[0].device.is_cpu
            if not is_host_array and not kwargs.get("record_cmd"):
                self.count(kind, f"{root.__name__}.{name}" if kind == "sync" else "")
            self._in_hook = True
            try:
                return original(*args, **kwargs)
            finally:
                self._in_hook = False

        self._hooks.enter_context(patch.object(owner, attribute, call))


def _author(frame: FrameType) -> str:
    return _author_of(frame.f_globals.get("__name__") or "", frame.f_code.co_filename)


@functools.cache
def _author_of(module: str, file: str) -> str:
    package = module.partition(".")[0]
    if module in _COUNTER_MODULES:
        return "counter"
    if package in _LIBRARIES or os.path.dirname(file) == os.path.dirname(functools.__file__):
        return "library"
    if package == "stepgauge":
        return package
    return "simulator" if package.startswith(_SIMULATORS) and not module.startswith(_STOCK_TASKS) else "user"
