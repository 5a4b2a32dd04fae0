"""Job targets that misbehave as simulators do."""

import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from stepgauge.base.errors import Refusal


def answers(context, value):
    print("chatter")
    context.note("hello")
    context.progress("working", 2, 2)
    return {"value": value, "imported": sorted({name.partition(".")[0] for name in sys.modules})}


def closes_badly(context, how):
    context.close_later({"hang": lambda: time.sleep(600), "crash": os.abort}[how])
    return "kept"


def fails(context, how):
    context.close_later(lambda: os._exit(0))
    if how == "refuse":
        raise Refusal("No.", "Do this.", {"pick": None})
    {"raise": lambda: 1 / 0, "exit": sys.exit, "vanish": lambda: os._exit(0), "oom": _killed}[how]()


def _killed():
    os.kill(os.getpid(), signal.SIGKILL)


def lingers(context, pid_file):
    """Starts a child that ignores SIGTERM, and never ends."""
    stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(600)"
    child = subprocess.Popen([sys.executable, "-c", stubborn], stdout=subprocess.PIPE)
    child.stdout.readline()
    Path(f"{pid_file}.tmp").write_text(f"{os.getpid()} {child.pid}")
    os.replace(f"{pid_file}.tmp", pid_file)
    time.sleep(600)


def chatters(context, lines):
    """Prints numbered lines, for ever if `lines` is None."""
    for number in itertools.islice(itertools.count(), lines):
        print(f"line {number} {'.' * 90}")
    return "kept"
