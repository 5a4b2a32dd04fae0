"""The peak memory of `verify` on an hour of a 29-joint robot with a history of five, as an .npz and as a CSV file.

    python benchmarks/verify_memory.py [--mistake observation_scale]

The log has 180,000 steps of 50 Hz: a hundred runs of the controller in tests/support/robot_logs.py. The .npz file holds
float64. It takes about two minutes and 2.5 GB of temporary space, and exits with 1 if a peak reaches 1 GB.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.robot_logs import DT, MISTAKES, LeggedRobot, Style, header

RUNS, STEPS, LIMIT = 100, 1800, 10**9
PROGRAM = """
import json, sys, time, stepgauge
found = stepgauge.verify(sys.argv[1], log=sys.argv[2])
peak = next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([found.verdict, [finding.kind for finding in found.findings], peak, time.process_time()]))
"""


def write_logs(run, folder):
    del run["time"]
    text = io.StringIO()
    np.savetxt(text, np.column_stack(list(run.values())), "%.6f", ",")
    with open(folder / "hour.csv", "w") as stream:
        stream.write(f"time,{header(run)}\n")
        for step, line in enumerate(text.getvalue().splitlines() * RUNS):
            stream.write(f"{step * DT:.6f},{line}\n")
    repeated = {name: np.concatenate([values] * RUNS) for name, values in run.items()}
    np.savez(folder / "hour.npz", time=DT * np.arange(RUNS * STEPS), **repeated)
    return folder / "hour.npz", folder / "hour.csv"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mistake", choices=MISTAKES, help="plant this in the controller")
    mistakes, peaks = list(filter(None, [parser.parse_args().mistake])), []
    with tempfile.TemporaryDirectory() as scratch:
        robot = LeggedRobot(Path(scratch) / "bundle", joints=29, history=5)
        for path in write_logs(robot.run(*mistakes, style=Style(marks_start=True), steps=STEPS), Path(scratch)):
            printed = subprocess.check_output([sys.executable, "-c", PROGRAM, robot.folder, path])
            verdict, kinds, peak, seconds = json.loads(printed)
            size = path.stat().st_size
            print(
                f"{path.name}: {size / 1e6:,.0f} MB, {' '.join([verdict, *kinds])}. The peak is {peak / 1e6:.0f} MB, "
                f"{peak / size:.2f} of the file, in {seconds:.0f} CPU seconds."
            )
            peaks.append(peak)
    return int(max(peaks) >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
