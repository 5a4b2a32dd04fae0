"""Checking that a trace file still matches the code that it names."""

from __future__ import annotations

import ast
import json
import os
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepgauge.base import units
from stepgauge.base.errors import InputError, WorkloadError, require_positive
from stepgauge.base.files import StrPath, read_text
from stepgauge.base.processes import describe_exit, last_words, own_environment, supervised
from stepgauge.base.streams import bounded_log
from stepgauge.trace.probe.inspection import examine_all
from stepgauge.trace.probe.plan import Target
from stepgauge.trace.tracefile import PRESETS, listed_in

TIME_LIMIT_S = 600.0
"""The default limit on importing all of a file's modules in another process."""

# Run by the other interpreter, which may have no stepgauge. It skips its exit handlers, where simulators hang.
_EXAMINE = """
import sys
sys.path[:] = filter(None, sys.path)
import json, os
package = sys.modules["_stepgauge_probe"] = type(sys)("_stepgauge_probe")
package.__path__ = [sys.argv.pop()]
from _stepgauge_probe.inspection import Target, examine_all
path = sys.argv.pop()
with open(path) as file:
    targets, script, folders = json.load(file)
sys.path += folders
def announce(target):
    with open(path + ".now", "wb") as file:
        file.write(target.module.encode())
verdicts = examine_all([Target(*fields) for fields in targets], script, announce)
with open(path + ".out", "w") as file:
    json.dump(verdicts, file)
os._exit(0)
"""


@dataclass(frozen=True)
class CheckedFunction:
    """How one listed function fared.

    Attributes:
        status: "ok", "failed", or "skipped" when it is excused or cannot be checked.
        suggestions: What it may have been renamed to.
        hazards: What would go wrong under plain `nsys --python-functions-trace`. stepgauge has none of them.
    """

    name: str
    status: str
    reason: str
    suggestions: list[str]
    hazards: list[str]

    def __str__(self) -> str:
        guess = f" Did you mean {' or '.join(self.suggestions)}?" if self.suggestions else ""
        return f"{self.name}: {self.reason}{guess}"


@dataclass(frozen=True)
class Check:
    """The verdict on a trace file."""

    path: str
    entries: list[CheckedFunction]

    @property
    def failures(self) -> list[CheckedFunction]:
        return [entry for entry in self.entries if entry.status == "failed"]

    @property
    def warnings(self) -> list[str]:
        return [f"{entry.name}: under plain nsys, {hazard}." for entry in self.entries for hazard in entry.hazards]

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "ok": not self.failures,
            "entries": [vars(entry) for entry in self.entries],
            "unresolved": [entry.name for entry in self.failures],
            "warnings": self.warnings,
        }


def check_trace(
    source: StrPath,
    *,
    python: str | None = None,
    script: StrPath | None = None,
    skip_uninstalled: bool = False,
    timeout: float = TIME_LIMIT_S,
) -> Check:
    """Import each function of a trace file or a preset.

    Args:
        source: The file or the preset.
        python: The interpreter to import them in, as a new process. None imports them into this one.
        script: The program that entries of `__main__` belong to. It is read, and never run.
        skip_uninstalled: Excuse entries that need a package which is not installed.
        timeout: The limit on that new process, in seconds.
    """
    require_positive(timeout=timeout)
    listed = listed_in(source)
    times_listed = Counter(target.name for target in listed if target.plain)
    targets = list({target.name: target for target in listed}.values())
    text = None if script is None else _read_script(script)
    # The user's own file may name the project's modules. A preset names only libraries.
    folders = [] if os.fspath(source) in (*PRESETS, "auto") else [os.getcwd()]
    verdicts = examine_all(targets, text) if python is None else _examine_in(python, targets, text, folders, timeout)
    entries = []
    for target, verdict in zip(targets, verdicts, strict=True):
        status = verdict.pop("status")
        excused = target.optional or status == "unchecked" or (status == "uninstalled" and skip_uninstalled)
        if times_listed[target.name] > 1:
            verdict["hazards"].append("it would be wrapped more than once, as it is listed twice")
        entries.append(
            CheckedFunction(target.name, "ok" if status == "ok" else "skipped" if excused else "failed", **verdict)
        )
    return Check(str(PRESETS.get(os.fspath(source), source)), entries)


def assert_trace_resolves(
    source: StrPath, *, script: StrPath | None = None, skip_uninstalled: bool = False, plain_nsys: bool = False
) -> None:
    """Fail a test if a trace file names a function that does not exist. It imports them into the test's process.

    Args:
        source: The file.
        script: The program that entries of `__main__` belong to.
        skip_uninstalled: Excuse entries that need a package which is not installed.
        plain_nsys: Also fail on entries that would break, or be missed, under plain Nsight Systems.
    """
    __tracebackhide__ = True
    check = check_trace(source, script=script, skip_uninstalled=skip_uninstalled)
    if complaints := [*map(str, check.failures), *(check.warnings if plain_nsys else ())]:
        raise AssertionError("\n  ".join([f"{check.path} is out of step with the code:", *complaints]))


def _read_script(path: StrPath) -> str:
    text = read_text(path)
    try:
        ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}.", "Give --script the program's .py file.") from error
    return text


def _examine_in(
    python: str, targets: list[Target], script: str | None, folders: list[str], timeout: float
) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory(prefix="stepgauge-check-") as scratch:
        request, answer, log = Path(scratch, "request"), Path(scratch, "request.out"), Path(scratch, "log")
        reached = Path(scratch, "request.now")
        reached.touch()
        request.write_text(json.dumps([targets, script, folders]))
        command = [python, "-c", _EXAMINE, str(request), str(Path(__file__).with_name("probe"))]
        code = None
        with (
            bounded_log(log) as output,
            supervised(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=own_environment()) as child,
            suppress(subprocess.TimeoutExpired),
        ):
            code = child.wait(timeout)
        module = reached.read_text(encoding="utf-8")
        doing = f"importing {module}" if module else "starting"
        if code is None:
            raise WorkloadError(
                f"{python} was still {doing} after {units.duration(timeout)}.{last_words(log)}",
                "Raise --timeout, or take a module whose import never ends out of the file.",
            )
        if not answer.exists():
            raise WorkloadError(
                f"{python} {describe_exit(code)} while {doing}.{last_words(log)}",
                "Take that module out of the file."
                if module
                else "Give --python an interpreter of Python 3.8 or later.",
            )
        verdicts: list[dict[str, Any]] = json.loads(answer.read_text())
        return verdicts
