"""Starting Isaac Sim's Kit, and undoing what its launchers do to the process."""

from __future__ import annotations

import faulthandler
import importlib.util
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stepgauge.base.errors import InputError
from stepgauge.sims.registry import import_modules

_KIT_PACKAGES = ("omni", "carb", "pxr", "isaacsim", "usdrt")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGABRT, signal.SIGSEGV)


def is_2x() -> bool:
    """Told by the files, since importing 2.x starts Isaac Sim's bootstrap and a checkout's version reads 0.41.3."""
    spec = importlib.util.find_spec("isaaclab")
    folders = (spec and spec.submodule_search_locations) or ()
    return bool(folders) and not any(Path(folder, "app", "sim_launcher.py").is_file() for folder in folders)


def kit_flags(kit_args: str | None) -> dict[str, str]:
    """What `--kit_args` adds to a launcher's arguments."""
    return {"kit_args": kit_args} if kit_args else {}


@contextmanager
def launching() -> Iterator[None]:
    """Enclose whatever may import Isaac Sim or start Kit.

    The launchers point standard output at /dev/null, and leave it there if Kit fails, which would lose the traceback.
    That of 2.x also handles fatal signals in Python. The handler then returns to the instruction that faulted, for
    ever, and on SIGTERM it exits before a benchmark can save what it has.
    """
    stdout, handlers = sys.stdout, {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        yield
    except (SystemExit, EOFError) as error:
        if not isinstance(error, EOFError) and not isinstance(error.__context__, EOFError):
            raise
        raise InputError(
            "Isaac Sim asks for its licence to be accepted, and stepgauge cannot answer for you.",
            f"Run `{sys.executable} -c 'import isaacsim'` once in a terminal to read and answer it. "
            "If you accept it and have no terminal, as in CI, set OMNI_KIT_ACCEPT_EULA=YES.",
        ) from error
    finally:
        sys.stdout = stdout
        changed = [number for number in _SIGNALS if signal.getsignal(number) != handlers[number]]
        for number in changed:
            signal.signal(number, handlers[number] or signal.SIG_DFL)
        if signal.SIGSEGV in changed and faulthandler.is_enabled():
            faulthandler.disable()
            faulthandler.enable(sys.__stderr__ or sys.stderr)


def import_without_kit(modules: Sequence[str]) -> bool:
    """Import a lab's modules unless they need Kit, and say whether that was done.

    One that does is stopped at its first import of Isaac Lab or Kit, and can be imported afresh once Kit runs.
    """
    known, guard = set(sys.modules), _StopAtKit()
    sys.meta_path.insert(0, guard)
    try:
        import_modules(modules)
    except _NeedsKit:
        # Submodules that were finished would not be attached again to their package, which Python has dropped.
        for name in sorted(set(sys.modules) - known):
            if "." in name and name.rpartition(".")[0] not in sys.modules:
                del sys.modules[name]
        return False
    finally:
        sys.meta_path.remove(guard)
    return True


class _NeedsKit(BaseException):
    """Not an `ImportError`, which many packages catch so that they can be imported without Isaac Sim."""


class _StopAtKit:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("isaaclab") or name.partition(".")[0] in _KIT_PACKAGES:
            raise _NeedsKit
