"""The one compiled part. Without a compiler the install still succeeds, and `runs/scan_python.py` does its work."""

from setuptools import Extension, setup

setup(
    ext_modules=[Extension("stepgauge.runs._scan", ["src/stepgauge/runs/_scan.c"], optional=True, py_limited_api=True)],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
