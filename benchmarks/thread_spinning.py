"""What `train`, `eval` and `rank` cost with stepgauge's short spin, beside one thread and OpenMP's own long spin.

    python benchmarks/thread_spinning.py busy    # beside two busy processes; read the CPU time
    python benchmarks/thread_spinning.py idle    # with nothing else running; read the wall time

The settings take turns in random order, and each figure is the median over the rounds.
"""

import argparse
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from stepgauge.base.processes import supervised

SETTINGS = {
    "stepgauge": {},
    "one thread": {"OMP_NUM_THREADS": "1"},
    "long spin": {"GOMP_SPINCOUNT": "300000"},  # It is the default, but any choice of the user's switches ours off.
}


def run(words, variables):
    """The wall and CPU seconds of a command with all its processes."""
    plain = {
        name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "KMP_", "MKL_"))
    }
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "stepgauge", *map(str, words)]
    done = subprocess.run(command, env=plain | variables, capture_output=True, text=True)
    if done.returncode > 1:  # A ranking of barely trained checkpoints may recommend none.
        sys.exit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("machine", choices=["busy", "idle"])
    parser.add_argument("--task", default="Gauge-Cartpole")
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--neighbours", type=int, default=2, help="busy processes to start; 0 if there are two already")
    args = parser.parse_args()
    is_busy = args.machine == "busy"
    settings = list(SETTINGS) if is_busy else ["stepgauge", "long spin"]
    peer, shuffler = settings[1], random.Random(0)
    train = ["train", "--task", args.task, "--max_iterations", args.iterations]
    commands = {"train": train, "eval": ["eval", "--checkpoint", "copy", "--num_envs", 2048], "rank": ["rank", "copy"]}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as neighbours:
        os.chdir(folder)
        run(train, SETTINGS["one thread"])
        trained = next(Path("logs").rglob("model_0.pt")).parent
        for _ in range(args.neighbours * is_busy):
            neighbours.enter_context(supervised([sys.executable, "-c", "while True: pass"]))
        print(f"{'':<7}{'':<12}{'wall s':>8}{'CPU s':>8}{f'of {peer}: wall':>21}{'CPU':>6}")
        for name, words in commands.items():
            times = {setting: [] for setting in settings}
            for _ in range(args.rounds):
                for setting in shuffler.sample(settings, len(settings)):
                    shutil.copytree(trained, "copy")  # A new copy has no saved evaluations to reuse.
                    times[setting].append(run(words, SETTINGS[setting]))
                    shutil.rmtree("copy")
            medians = {setting: [*map(statistics.median, zip(*each, strict=True))] for setting, each in times.items()}
            for setting, (wall, cpu) in medians.items():
                ratios = f"{wall / medians[peer][0]:>21.2f}{cpu / medians[peer][1]:>6.2f}"
                print(f"{name:<7}{setting:<12}{wall:>8.1f}{cpu:>8.1f}{ratios}", flush=True)


if __name__ == "__main__":
    main()
