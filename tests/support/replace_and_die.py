"""Replace a bundle again and again, in a process that is killed one step later each time.

    python replace_and_die.py OLD NEW FOLDER exchange|rename

Attempt N works on a copy of OLD at FOLDER/N/bundle. The last attempt is the one that was not killed.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from stepgauge.deploy import destination


def replace_until(step, new, bundle):
    steps = itertools.count()

    def die_at_the_step(event, arguments):
        if event != "os.kill" and event.startswith(("os.", "shutil.", "ctypes.")) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    with destination.staged_bundle(bundle, force=True, notes=[]) as scratch:
        shutil.copytree(new, scratch, dirs_exist_ok=True)
        sys.addaudithook(die_at_the_step)


if __name__ == "__main__":
    old, new, folder = map(Path, sys.argv[1:4])
    if sys.argv[4] == "rename":
        destination._exchange = lambda first, second: False
    for step in itertools.count():
        bundle = shutil.copytree(old, folder / str(step) / "bundle", symlinks=True)
        if not (child := os.fork()):
            replace_until(step, new, bundle)
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
