"""`stepgauge --help` beside a bare interpreter's start.

    python benchmarks/startup_time.py

The two take turns, and the medians of 50 starts are compared.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "stepgauge --help": [str(Path(sys.executable).with_name("stepgauge")), "--help"],
}


def seconds(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    rounds = [[seconds(command) for command in COMMANDS.values()] for _ in range(50)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(COMMANDS, medians, strict=True):
        print(f"{name:<18}{1000 * median:6.1f} ms {median / medians[0]:5.2f}x")


if __name__ == "__main__":
    main()
