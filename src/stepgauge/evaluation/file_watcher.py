"""Noticing which data files a task opens."""

from __future__ import annotations

import functools
import multiprocessing
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

DATA_FILE = re.compile(
    r".*\.(np[yz]|pkl|pickle|pt|jit|onnx|h5|hdf5|csv|bvh|xml|mjcf|mjb|urdf|usd[acz]?|stl|obj|dae|msh|ply|glb)",
    re.IGNORECASE,
)
"""Files that can only be a task's data, wherever they lie."""
CODE_FILE = re.compile(r".*(\.(py[cid]?|so|kit)|\.pyc\.\d+|/(extension|pyproject)\.toml|\.(dist|egg)-info/.*)")
"""Code and its packaging, which `code_hash` covers."""

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/systemd/", "/usr/share/", "/usr/lib/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_INSTALLED = re.compile(r".*/(site|dist)-packages/.*")
_CACHE = re.compile(r".*/(\.?cache|\w+_cache|tmp/(isaaclab|https?|omniverse))/.*|.*/\.asset_hash", re.IGNORECASE)
"""What one launch writes or downloads and the next one reads, with the places where Isaac Lab keeps that."""
_RUNTIMES = re.compile(
    r"(warp|triton|numba|jax|torch\._(dynamo|inductor)|omni|isaacsim|carb|matplotlib|pyglet|wandb|linecache)(\..*)?"
)
"""Modules that read kernels, fonts and settings of their own, and read other ones when their caches are cold."""
_NATIVE_LOADERS = {
    "mujoco": ("MjModel.from_xml_path", "MjModel.from_binary_path", "MjSpec.from_file"),
    "torch.jit": ("load",),
    "onnxruntime": ("InferenceSession.__init__",),
}
"""Functions that open the file which their first argument names, where no audit hook sees it."""
_UNSEEN_LOADERS = ("pybullet", "sapien", "genesis", "pydrake", "raisimpy", "isaacgym")

Stamp = tuple[int, int, int] | None
"""What changes when a file is written. None for a file that is not there."""


@dataclass(frozen=True)
class Read:
    """The first time that a file was opened.

    Attributes:
        is_every_launch: False if another launch in the same world may do without it, as with a cache.
    """

    stamp: Stamp
    is_every_launch: bool


class FileWatcher:
    """Gathers the data files that a task opens while this is entered, which it may be any number of times.

    What stepgauge opens for itself, such as checkpoints and results, is left out, and so are code, the system's files
    and files that the task wrote.

    Attributes:
        written: The paths that were opened for writing.
        model_texts: MJCF that MuJoCo was given as text, with the folder that its paths start from.
    """

    def __init__(self) -> None:
        self.written: set[str] = set()
        self.model_texts: set[tuple[str, str]] = set()
        self._reads: dict[str, Read] = {}
        self._unseen: set[str] = set()
        self._children: set[int | None] = set()

    def __enter__(self) -> FileWatcher:
        _install_hook()
        _wrap_native_loaders()
        self._children = {child.pid for child in multiprocessing.active_children()}
        _active.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._note_children()
        _active.remove(self)

    @property
    def reads(self) -> dict[str, Read]:
        """By absolute path. A module is imported only once, so what it read then counts for every later watcher."""
        imported = {path: read for (module, path), read in _reads_on_import.copy().items() if module in sys.modules}
        return {path: read for path, read in {**imported, **self._reads}.items() if path not in self.written}

    @property
    def unseen(self) -> list[str]:
        """A sentence for each way in which the task may have read something unnoticed."""
        if self in _active:
            self._note_children()
        engines = [f"{name} opens files that cannot be followed." for name in _UNSEEN_LOADERS if name in sys.modules]
        return [*sorted(self._unseen), *engines]

    def _note_children(self) -> None:
        if {child.pid for child in multiprocessing.active_children()} - self._children:
            self._unseen.add("The task runs processes of its own, whose files cannot be followed.")


def stamp_of(path: str) -> Stamp:
    """A file's stamp now."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


_active: list[FileWatcher] = []
_reads_on_import: dict[tuple[str, str], Read] = {}
_wrapped: set[tuple[str, str]] = set()


@functools.cache
def _install_hook() -> None:
    """Once, since Python cannot remove an audit hook."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active:
        return
    if event == "open":
        flags = arguments[2]
        if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            _note_written(arguments[0])
        else:
            _note_read(arguments[0], sys._getframe(1))
    elif event == "os.rename":
        _note_written(arguments[1])
    elif event in ("import", "exec"):
        _wrap_native_loaders()
    elif event == "http.client.connect" and _reader_of(sys._getframe(1)) is not None:
        for watcher in _active:
            watcher._unseen.add(f"The task fetches something from {arguments[1]}, which may change.")


def _absolute(path: object) -> str | None:
    return os.path.abspath(os.fsdecode(path)) if isinstance(path, (str, bytes, os.PathLike)) else None


def _note_written(file: object) -> None:
    if path := _absolute(file):
        for watcher in _active:
            watcher.written.add(path)


def _note_read(file: object, frame: FrameType) -> None:
    path = _absolute(file)
    if path is None or CODE_FILE.fullmatch(path) or all(path in watcher._reads for watcher in _active):
        return
    is_system = path.startswith((*_SYSTEM, _STANDARD_LIBRARY)) or _INSTALLED.fullmatch(path)
    if (is_system and not DATA_FILE.fullmatch(path)) or (reader := _reader_of(frame)) is None:
        return
    if path in sys.path or (os.path.exists(path) and not os.path.isfile(path)):
        return
    is_cache = _CACHE.fullmatch(path) and not _INSTALLED.fullmatch(path)
    read = Read(stamp_of(path), not reader.is_library_import and not is_cache)
    for watcher in _active:
        watcher._reads.setdefault(path, read)
        if reader.importing and path not in watcher.written:
            _reads_on_import[reader.importing, path] = read


@dataclass(frozen=True)
class _Reader:
    """The task's code, as the cause of a call.

    Attributes:
        importing: The module whose import made the call, if one did.
        is_library_import: Whether that is an installed package, which other commands may not load.
    """

    importing: str | None
    is_library_import: bool


def _reader_of(frame: FrameType | None) -> _Reader | None:
    """None if the call is stepgauge's own business, or a runtime's. Libraries act for whoever called them."""
    is_the_tasks = False
    while frame is not None:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        is_library = code.co_filename.startswith((_STANDARD_LIBRARY, "<")) or _INSTALLED.fullmatch(code.co_filename)
        if not is_the_tasks and _RUNTIMES.fullmatch(module):
            return None
        if module.startswith("stepgauge."):
            if module.startswith("stepgauge.sims."):
                return _Reader(None, False)
            if not module.startswith(("stepgauge.base.", __name__)):
                return _Reader(None, False) if is_the_tasks else None
        elif code.co_name == "<module>" and module != "__main__" and frame.f_globals.get("__spec__"):
            return _Reader(module, bool(is_library))
        elif not is_library:
            is_the_tasks = True
        frame = frame.f_back
    return _Reader(None, False)


def _wrap_native_loaders() -> None:
    """Wrap each as soon as the task has imported it. Importing MuJoCo any sooner would settle how it renders."""
    for package, names in _NATIVE_LOADERS.items():
        for name in names:
            _wrap(package, name, _note_path_argument)
    _wrap("mujoco", "MjModel.from_xml_string", _note_model_text)
    _wrap("mujoco", "MjSpec.from_string", _note_model_text)
    _wrap("mujoco", "MjSpec.compile", _note_spec_assets)


def _wrap(package: str, name: str, note: Callable[[list[Any], FrameType], None]) -> None:
    if (package, name) in _wrapped or package not in sys.modules:
        return
    class_name, _, attribute = name.rpartition(".")
    owner = vars(sys.modules[package]).get(class_name) if class_name else sys.modules[package]
    if owner is None or attribute not in vars(owner):  # Its import has not got that far.
        return
    _wrapped.add((package, name))
    function = getattr(owner, attribute)

    @functools.wraps(function)
    def noting(*arguments: Any, **keywords: Any) -> Any:
        if _active:
            note([*arguments, *keywords.values()], sys._getframe(1))
        return function(*arguments, **keywords)

    setattr(owner, attribute, staticmethod(noting) if isinstance(vars(owner)[attribute], staticmethod) else noting)


def _note_path_argument(arguments: list[Any], frame: FrameType) -> None:
    _note_read(next((path for path in arguments[:2] if isinstance(path, (str, os.PathLike))), None), frame)


def _note_model_text(arguments: list[Any], frame: FrameType) -> None:
    if arguments and isinstance(arguments[0], str) and _reader_of(frame) is not None:
        for watcher in _active:
            watcher.model_texts.add((arguments[0], os.getcwd()))


def _note_spec_assets(arguments: list[Any], frame: FrameType) -> None:
    """The files that code has added to an `MjSpec`, which MuJoCo opens when it compiles it."""
    spec = arguments[0]
    for assets, folder in ((spec.meshes, spec.meshdir), (spec.hfields, spec.meshdir), (spec.textures, spec.texturedir)):
        for asset in assets:
            if asset.file and os.path.isfile(path := os.path.join(spec.modelfiledir, folder, asset.file)):
                _note_read(path, frame)
