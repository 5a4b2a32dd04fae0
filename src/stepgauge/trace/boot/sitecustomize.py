"""Starts the tracer in each Python process of a command, which has this folder first on its PYTHONPATH.

Any Python may run this, even version 2, so it must parse everywhere, and never stop the program.
"""

import os
import sys


def _start_tracer(folder):  # type: (str) -> None
    if sys.version_info[:2] < (3, 8):  # noqa: UP036
        raise RuntimeError("it needs Python 3.8 or later")
    # Under a name of its own, so that the program may import whichever stepgauge it likes.
    package = type(sys)("_stepgauge_probe")
    package.__path__ = [os.path.join(os.path.dirname(folder), "probe")]
    sys.modules[package.__name__] = package
    __import__("_stepgauge_probe.session", fromlist=["boot"]).boot()


def _run_the_hidden_sitecustomize():  # type: () -> None
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
    try:
        _start_tracer(_folder)
    except Exception as _error:
        sys.stderr.write("stepgauge cannot trace " + sys.executable + ": " + str(_error) + "\n")
    _run_the_hidden_sitecustomize()
