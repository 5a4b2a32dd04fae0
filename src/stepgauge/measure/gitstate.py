"""The state of the git checkout that the user is working in."""

from __future__ import annotations

import subprocess
from contextlib import suppress
from typing import Any

_TIME_LIMIT_S = 10


def git_state() -> dict[str, Any] | None:
    """`commit`, `commit_date`, `branch` and `dirty` for the working folder, or None outside a checkout.

    `branch` is None on a detached head. `dirty` tells of changes to tracked files only, since the results
    themselves are often untracked. Remotes are left out: their addresses can hold credentials.
    """
    head = _git("log", "-1", "--no-show-signature", "--format=%H %ci")
    if not head:
        return None
    commit, _, date = head.partition(" ")
    changes = _git("status", "--porcelain", "--untracked-files=no")
    return {
        "commit": commit,
        "commit_date": date,
        "branch": _git("symbolic-ref", "--quiet", "--short", "HEAD"),
        "dirty": None if changes is None else bool(changes),
    }


def _git(*words: str) -> str | None:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIME_LIMIT_S, check=True)
        return done.stdout.decode(errors="replace").strip()
    return None
