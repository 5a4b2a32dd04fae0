"""`stepgauge bench step --task CartPole-v1` beside a bare loop over Gymnasium's own vector version.

    python benchmarks/gymnasium_rate.py

Each side is a fresh process, and they alternate. The bare loop steps through batches of actions that were made
beforehand, as `bench step` does. The last column is the loop over copies, which `--vectorization_mode sync` chooses.
On a shared machine, add --cpu_clock, as for train_rate.py.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile

from train_rate import use_cpu_clock

from stepgauge.stats.intervals import mean_interval

BARE = """
import sys, time, gymnasium
num_envs, steps = map(int, sys.argv[1:])
env = gymnasium.make_vec("CartPole-v1", num_envs, "vector_entry_point")
env.reset(seed=0)
actions = [env.action_space.sample() for _ in range(1024)]
batches = [actions[step % 1024] for step in range(steps)]
for batch in actions[:21]:
    env.step(batch)
started = time.perf_counter()
for batch in batches:
    env.step(batch)
print(num_envs * steps / (time.perf_counter() - started))
"""


def output(cpu_clock, *words):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *map(str, words)]
        environment = use_cpu_clock(folder) if cpu_clock else None
        return json.loads(subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True).stdout)


def bench_step(cpu_clock, num_envs, steps, *flags):
    words = ("bench", "step", "--task", "CartPole-v1", "--num_envs", num_envs, "--num_frames", steps, "--json")
    return output(cpu_clock, "-m", "stepgauge", *words, *flags)["env_steps_per_s"]["value"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--num_envs", type=int, nargs="+", default=[64, 4096])
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--pairs", type=int, default=20, help="of launches, at least 2")
    parser.add_argument("--cpu_clock", action="store_true")
    args = parser.parse_args()

    print(f"{'envs':>6}{'bench step':>13}{'bare loop':>13}   {'ratio (95% interval)':<24}{'sync':>9}")
    for num_envs in args.num_envs:
        sides = [
            lambda n: bench_step(args.cpu_clock, n, args.steps),
            lambda n: output(args.cpu_clock, "-c", BARE, n, args.steps),
        ]
        rates = {side: [] for side in sides}
        for pair in range(args.pairs):
            for side in sides[:: 1 if pair % 2 else -1]:
                rates[side].append(side(num_envs))
        logs = mean_interval([math.log(ours / bare) for ours, bare in zip(*rates.values(), strict=True)])
        ratio = "{:.3f} ({:.3f} to {:.3f})".format(*map(math.exp, (logs.value, logs.low, logs.high)))
        means = "".join(f"{statistics.geometric_mean(found):>13,.0f}" for found in rates.values())
        loop = bench_step(args.cpu_clock, num_envs, 50, "--vectorization_mode", "sync")
        print(f"{num_envs:>6}{means}   {ratio:<24}{loop:>9,.0f}", flush=True)


if __name__ == "__main__":
    main()
