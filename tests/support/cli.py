"""Running the command line as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_PATHS = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
TESTS_ON_PATH = {**os.environ, "PYTHONPATH": os.pathsep.join(_PATHS)}
"""The environment for a process that has to import a task from `support`."""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_not_strict)


def _not_strict(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def run_stepgauge(*words, expect=0, python=sys.executable, **options):
    """Run it in a new process. `expect=None` accepts any exit code."""
    done = subprocess.run([python, "-m", "stepgauge", *map(str, words)], capture_output=True, text=True, **options)
    return checked(Outcome(done.returncode, done.stdout, done.stderr), expect)


def checked(outcome, expect):
    assert expect is None or outcome.code == expect, f"exit code {outcome.code}\n{outcome.out}\n{outcome.err}"
    return outcome
