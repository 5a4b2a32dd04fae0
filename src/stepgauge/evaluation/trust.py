"""Code that a run or a saved result names. Such a file may come from anyone, and importing runs code."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stepgauge.base import plugins
from stepgauge.base.errors import InputError
from stepgauge.results.spec import EvalSpec


def require_confirmed(stored: EvalSpec, typed: EvalSpec, doing: str) -> None:
    """Refuse a stored spec that names code which the user has not typed too. `doing` starts the message."""
    unconfirmed = replace(
        stored,
        task=None if typed.task else stored.task,
        imports=[module for module in stored.imports if module not in typed.imports],
        overrides=[word for word in stored.overrides if word not in typed.overrides],
    )
    if words := unconfirmed.code_words():
        raise InputError(f"{doing} would run code that it names.", f"If you trust it, add: {shlex.join(words)}")


def require_installed(task: str, source: Path, imports: Sequence[str]) -> None:
    """A task called `module:Env-v0` imports a module. The run at `source` may name only one that is installed."""
    module = task.rpartition(":")[0]
    top = module.partition(".")[0]
    is_name = re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", module) and not module.endswith(".py")
    if module and (not is_name or any((source / name).exists() for name in (top, f"{top}.py"))):
        raise InputError(
            f"{source} names its task as {task!r}, and loading that would run code which came with the run.",
            "If you trust it, name the task yourself with --task.",
        )
    if module and not {top, module, f"{module}.py"} & set(imports):
        plugins.refuse_local(module, source, "--task", task)
