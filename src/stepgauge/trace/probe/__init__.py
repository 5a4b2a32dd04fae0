"""The part of the tracer that lives inside the traced program.

That program may run under another interpreter, with no stepgauge installed, so `boot/sitecustomize.py` loads this
folder by its path. Hence two rules: import only the standard library and, relatively, this folder; and run on
Python 3.8.
"""
