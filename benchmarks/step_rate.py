"""`stepgauge bench step` beside `isaaclab benchmark runtime`, on Isaac-Cartpole.

    bash tests/real/stacks/isaaclab.sh benchmarks/step_rate.py

Launches alternate A B B A, so that a drift in the machine's speed falls on both. The two agree when the interval
of their ratio holds 1.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from stepgauge.stats.intervals import mean_interval

PROGRAMS = {
    "stepgauge": [sys.executable, "-m", "stepgauge", "bench", "step"],
    "isaaclab": ["isaaclab", "benchmark", "runtime"],
}


def launch(side, args):
    """Env-steps a second. Both commands take the same flags, and write the rate under the same key."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {"task": "Isaac-Cartpole", "num_envs": args.num_envs, "num_steps": args.steps, "warmup_steps": 20}
        flags |= {"seed": 0, "device": args.device, "benchmark_formatter": "omniperf", "output_path": folder}
        command = PROGRAMS[side] + [word for name, value in flags.items() for word in (f"--{name}", str(value))]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{side} failed:\n{done.stderr[-2000:]}")
        return json.loads(next(Path(folder).glob("*.json")).read_text())["runtime"]["Mean Total FPS"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--num_envs", type=int, default=256)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    rates = {side: [] for side in PROGRAMS}
    for pair in range(args.pairs):
        for side in sorted(PROGRAMS, reverse=pair % 2 == 1):
            rates[side].append(launch(side, args))

    print(f"Isaac-Cartpole, {args.num_envs} envs, {args.steps} steps, {args.device}; env-steps/s")
    for side, found in rates.items():
        print(f"{side:<10} mean {statistics.fmean(found):>9,.0f}   launches {' '.join(f'{r:,.0f}' for r in found)}")
    logs = mean_interval([math.log(ours / theirs) for ours, theirs in zip(*rates.values(), strict=True)])
    ratio, low, high = map(math.exp, (logs.value, logs.low, logs.high))
    print(f"ratio      {ratio:.3f} (95%: {low:.3f} to {high:.3f}): they {'agree' if low <= 1 <= high else 'DIFFER'}")


if __name__ == "__main__":
    main()
