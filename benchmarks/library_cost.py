"""What the benchmark library costs a program, beside Isaac Lab's: its import, and its monitor at 1 Hz.

    bash tests/real/stacks/isaaclab.sh benchmarks/library_cost.py

The monitor runs in a process that has torch loaded, holds 1 GiB and otherwise sleeps, so all the CPU time is the
monitor's. Ours includes the background saves, with the time series already at their full size.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile

MODULES = {"stepgauge": "stepgauge", "isaaclab": "isaaclab.benchmark"}

IMPORT = """
import time
started = time.perf_counter()
from {module} import BaseIsaacLabBenchmark
print(time.perf_counter() - started)
"""

MONITOR = """
import time, torch
from {module} import BaseIsaacLabBenchmark, BenchmarkMonitor
held = b"x" * 2**30
benchmark = BaseIsaacLabBenchmark("cost", backend_type="json", output_path=".", output_prefix="cost")
for _ in range(200):
    benchmark.update_manual_recorders()
with BenchmarkMonitor(benchmark, interval=1.0):
    time.sleep(1.5)
    started = time.process_time()
    time.sleep({seconds})
    print((time.process_time() - started) / {seconds})
"""


def figure(code, **fields):
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, "-c", code.format(**fields)], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return float(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--imports", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=40, help="of monitoring, for each side")
    args = parser.parse_args()

    rounds = [[figure(IMPORT, module=module) for module in MODULES.values()] for _ in range(args.imports)]
    imports = [statistics.median(times) for times in zip(*rounds, strict=True)]
    shares = [figure(MONITOR, module=module, seconds=args.seconds) for module in MODULES.values()]

    print(f"{'':<28}{'stepgauge':>10}{'isaaclab':>10}{'ratio':>8}  target")
    for label, (ours, theirs), form, target in (
        ("import, s", imports, ".3f", "ratio under 0.1"),
        ("monitor, share of one core", shares, ".2%", "under 0.5%"),
    ):
        print(f"{label:<28}{ours:>10{form}}{theirs:>10{form}}{ours / theirs:>8.3f}  {target}")


if __name__ == "__main__":
    main()
