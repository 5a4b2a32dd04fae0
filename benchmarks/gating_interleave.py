"""`ab --interleave` beside plain `ab` and pyperf, on real launches with a noisy neighbour.

    python benchmarks/gating_interleave.py
    bash tests/real/stacks/isaaclab.sh benchmarks/gating_interleave.py --task Isaac-Cartpole --num_envs 64

Each round runs one whole test by each method, first on identical code and then with a slowdown planted in B. The
interleaved test has `ab`'s own stopping rule. Plain `ab` and pyperf then get the wall time that it took, and all three
time each launch's steps for equally long. Plain `ab` spends all its allowance for false alarms on one test at the end.
The neighbour computes and sleeps in random spells. Give --neighbours 0 on a machine that is busy already.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pyperf
from pyperf._compare import CompareData, CompareResult  # What `pyperf compare_to` prints.

from stepgauge import load_result
from stepgauge.base.processes import supervised
from stepgauge.stats.ratios import log_ratio, paired_log_ratio
from stepgauge.workflows.ab import ab

THRESHOLD, SLOWDOWN = 0.03, 0.06

NEIGHBOUR = """
import random, time
while True:
    block, end = bytearray(2**24), time.monotonic() + random.expovariate(1 / 2)
    while time.monotonic() < end:
        bytes(block), sum(range(10**5))
    time.sleep(random.expovariate(1 / 2))
"""

# Each step goes on computing until it has used this much more CPU time, so the rate falls by a known share.
PLANT = """
import os, time
from stepgauge.sims.builtin import simulator
from stepgauge.sims.isaaclab import task

def slowed(step):
    def slow_step(actions):
        began = time.thread_time()
        outcome = step(actions)
        end = began + (time.thread_time() - began) / (1 - float(os.environ["SLOWDOWN"]))
        while time.thread_time() < end:
            pass
        return outcome
    return slow_step

def planted(make_env):
    def make(*args):
        env = make_env(*args)
        env.step = slowed(env.step)
        return env
    return make

for module in (simulator, task):
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == module.__name__ and "make_env" in vars(kind):
            kind.make_env = planted(kind.make_env)
"""

# One of pyperf's worker processes. pyperf's own command runs all of A's and then all of B's.
PYPERF = """
import json, os, pyperf, planted
from stepgauge.bench.launch import without_gradients
from stepgauge.bench.stepping import random_actions, time_window
from stepgauge.protocols import TaskRequest
from stepgauge.sims.registry import open_task

runner = pyperf.Runner()
env = open_task(TaskRequest(**json.loads(os.environ["REQUEST"])))[1].make_env()
env.reset(0)
actions = random_actions(env, 0, 121)
with without_gradients():
    runner.bench_time_func("step", lambda loops: time_window(env, actions, loops).seconds)
"""


class Methods:
    """Each method returns its verdict, the ratio of the rates, the width of its interval, and the pairs it used."""

    def __init__(self, args):
        self.args, self.frames = args, 20
        self.overrides = [f"sim.threads={args.threads}"] if args.task.startswith("Gauge") else []

    def commands(self, slowdown, frames):
        words = [sys.executable, "-m", "stepgauge", "bench", "step", "--task", self.args.task, "--device", "cpu"]
        words += ["--num_envs", str(self.args.num_envs), "--num_frames", str(frames), "--import", "planted"]
        command = shlex.join([*words, *self.overrides]) + " --output_path {output}"
        return f"SLOWDOWN=0 {command}", f"SLOWDOWN={slowdown} {command}"

    def interleaved(self, slowdown):
        options = {
            "pair_time": self.args.pair_time,
            "min_launches": self.args.min_pairs,
            "max_launches": self.args.max_pairs,
        }
        test = ab(*self.commands(slowdown, 20), THRESHOLD, interleave=True, warmup=0, **options)
        samples = [
            [load_result(path).samples for path in sorted(test.folder.glob(f"{side}/*/*.result"))] for side in "ab"
        ]
        self.frames = round(statistics.fmean(sum(one["window_steps"]) for one in samples[0]))
        rates = [[sum(one["window_steps"]) / sum(one["window_s"]) for one in side] for side in samples]
        by_wall_time = paired_log_ratio(*rates).estimate()
        return {**self.outcome(test), "wall_width": math.log(by_wall_time.high / by_wall_time.low)}

    def plain(self, slowdown, seconds):
        limits = {"min_launches": 1000, "max_launches": 1000, "max_time": seconds}
        return self.outcome(ab(*self.commands(slowdown, self.frames), THRESHOLD, warmup=0, **limits))

    def outcome(self, test):
        row = test.comparison.metrics[0]
        width = math.log(row.high / row.low) if row.low else math.inf
        alarm = test.comparison.verdict == "regression"
        return {"alarm": alarm, "ratio": row.ratio, "width": width, "pairs": len(row.baseline)}

    def pyperf(self, slowdown, seconds):
        request = {"task": self.args.task, "num_envs": self.args.num_envs, "device": "cpu", "overrides": self.overrides}
        words = [
            sys.executable,
            "worker.py",
            "--worker",
            "--worker-task=0",
            "--values=3",
            "--warmups=1",
            "-o",
            "run.json",
        ]
        sides = []
        for share in (0, slowdown):
            runs, deadline = [], time.monotonic() + seconds / 2
            while len(runs) < 2 or time.monotonic() < deadline:
                variables = {**os.environ, "SLOWDOWN": str(share), "REQUEST": json.dumps(request)}
                subprocess.run(
                    [*words, f"--loops={self.frames // 3 + 1}"], env=variables, check=True, capture_output=True
                )
                runs += pyperf.Benchmark.load("run.json").get_runs()
                os.remove("run.json")
            sides.append(runs)
        result = CompareResult(*(CompareData("side", pyperf.Benchmark(runs)) for runs in sides), 100 * THRESHOLD)
        # pyperf gives no interval. This one treats each of its processes as a sample.
        ratio = log_ratio(*([1 / statistics.fmean(run.values) for run in runs] for runs in sides)).estimate()
        alarm, width = bool(result.significant and result.norm_mean > 1), math.log(ratio.high / ratio.low)
        return {"alarm": alarm, "ratio": 1 / result.norm_mean, "width": width, "pairs": len(sides[0])}


def report(tests):
    print(f"\n{'':<18}{'false alarms':>13}{'caught':>10}{'change':>9}{'95% width':>11}{'pairs':>7}{'wall s':>8}")
    for method in dict.fromkeys(test["method"] for test in tests):
        own = [test for test in tests if test["method"] == method]
        same, slowed = ([test for test in own if bool(test["slowdown"]) is planted] for planted in (False, True))
        alarms, caught = (f"{sum(test['alarm'] for test in part)} of {len(part)}" for part in (same, slowed))
        change = statistics.median([test["ratio"] for test in slowed] or [math.nan]) - 1
        width, pairs, wall = (statistics.median(test[key] for test in own) for key in ("width", "pairs", "seconds"))
        print(f"{method:<18}{alarms:>13}{caught:>10}{change:>+9.1%}{width:>11.1%}{pairs:>7.1f}{wall:>8.0f}")
    for key, what in (("width", "as ab reports it"), ("wall_width", "with queueing left in")):
        rounds = [(tests[at - 1], test) for at, test in enumerate(tests) if test["method"] == "plain ab"]
        if ratios := sorted(plain["width"] / ours[key] for ours, plain in rounds):
            spread = f"{ratios[0]:.1f} to {ratios[-1]:.1f}"
            print(f"Times narrower than plain ab, {what}: {statistics.median(ratios):.1f} (rounds: {spread})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", default="Gauge-Cartpole")
    parser.add_argument("--num_envs", type=int, default=256)
    parser.add_argument("--threads", type=int, default=1, help="of a built-in task; 0 is one for each core")
    parser.add_argument("--tests", type=int, default=40, help="interleaved tests, half of them with the slowdown")
    parser.add_argument("--peer_tests", type=int, default=40, help="how many of those the peers repeat")
    parser.add_argument("--pair_time", type=float, default=4)
    parser.add_argument("--min_pairs", type=int, default=4)
    parser.add_argument("--max_pairs", type=int, default=20)
    parser.add_argument("--neighbours", type=int, default=os.cpu_count())
    args = parser.parse_args()
    methods, tests = Methods(args), []

    def timed(method, run, slowdown, *limit):
        began = time.monotonic()
        tests.append(
            {"method": method, "slowdown": slowdown, **run(slowdown, *limit), "seconds": time.monotonic() - began}
        )
        print(json.dumps(tests[-1]), flush=True)
        return tests[-1]

    with tempfile.TemporaryDirectory() as folder, ExitStack() as neighbours:
        os.chdir(folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        Path("planted.py").write_text(PLANT)
        Path("worker.py").write_text(PYPERF)
        filling_caches = methods.commands(0, 5)[0].replace("{output}", "first")
        subprocess.run(filling_caches, shell=True, check=True, capture_output=True)
        for _ in range(args.neighbours):
            neighbours.enter_context(supervised([sys.executable, "-c", NEIGHBOUR]))
        for number in range(args.tests):
            slowdown = 0 if number % 2 else SLOWDOWN
            ours = timed("ab --interleave", methods.interleaved, slowdown)
            if number < args.peer_tests:
                timed("plain ab", methods.plain, slowdown, ours["seconds"])
                timed("pyperf", methods.pyperf, slowdown, ours["seconds"])
    report(tests)


if __name__ == "__main__":
    main()
