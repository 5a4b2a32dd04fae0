"""Child processes that never outlive the code that started them."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

GRACE_S = 5

# Waits for its input to close. That happens early only if we are killed outright, and then it ends the group.
_GUARD = f'read -r _ || {{ kill -s TERM -- "-$0" && sleep {GRACE_S} && kill -s KILL -- "-$0"; }}'


@contextmanager
def supervised(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command in its own process group, and end it and its descendants on leaving the block.

    They get SIGTERM, and SIGKILL `GRACE_S` seconds later. The same happens if this process is killed.

    Args:
        command: The program and its arguments.
        **options: Passed to `subprocess.Popen`.
    """
    process = subprocess.Popen(command, start_new_session=True, **options)
    guard = None
    try:
        if os.name == "posix":
            guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, str(process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        yield process
    finally:
        try:
            _end_tree(process)
        finally:
            if guard is not None:
                guard.communicate(b"\n")


def _end_tree(process: subprocess.Popen[bytes]) -> None:
    import psutil

    family: list[psutil.Process] = []
    if process.poll() is None:
        with suppress(psutil.Error):  # Listed first: some may have left the group.
            family = psutil.Process(process.pid).children(recursive=True)

    def send(signal_number: int) -> None:
        with suppress(OSError):
            if os.name == "posix":
                os.killpg(process.pid, signal_number)
            else:
                process.kill()
        for member in family:
            with suppress(psutil.Error, OSError):
                if os.name != "posix" or os.getpgid(member.pid) != process.pid:
                    member.send_signal(signal_number)

    try:
        send(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_S)
        psutil.wait_procs(family, timeout=1)
    finally:  # Also on a second Ctrl-C.
        send(getattr(signal, "SIGKILL", signal.SIGTERM))
        process.wait()


def describe_exit(code: int) -> str:
    """How a process ended, from its `Popen.returncode`, to follow its name in a sentence."""
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        name = signal.Signals(-code).name
        return f"was killed by {name}" + (" (often a sign of too little memory)" if name == "SIGKILL" else "")
    return f"was killed by signal {-code}"


def last_words(log_path: Path) -> str:
    """A sentence quoting a log's last line, with a space before it. Empty if the log is."""
    with suppress(OSError), log_path.open("rb") as log:
        log.seek(max(0, log_path.stat().st_size - 2000))
        if lines := log.read().decode(errors="replace").strip().splitlines():
            return f" It last printed: {lines[-1][:300]}"
    return ""
