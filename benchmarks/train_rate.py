"""`stepgauge bench train` beside `isaaclab benchmark training`, with each RL library, on Isaac-Cartpole.

    bash tests/real/stacks/isaaclab.sh benchmarks/train_rate.py

Whole launches alternate A B B A. Both sides write the `schema` bundle, and both rates are worked out from it in the
same way: env steps over the time of all the iterations. With one seed, both should also end on the same reward.

On a shared machine, add --cpu_clock. Both programs then read their process's CPU time wherever they ask for the time
of day, and run on one thread, so that waiting for a core counts on neither side. It is of no use on a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from step_rate import in_turn, show

PROGRAMS = {
    "stepgauge": [sys.executable, "-m", "stepgauge", "bench", "train", "--warmup_iterations", "0"],
    "isaaclab": ["isaaclab", "benchmark", "training"],
}
CPU_CLOCK = """
import time
epoch = time.time()
time.perf_counter, time.perf_counter_ns = time.process_time, time.process_time_ns
time.time = lambda: epoch + time.process_time()
"""


def use_cpu_clock(folder):
    """The environment in which every Python process does."""
    Path(folder, "sitecustomize.py").write_text(CPU_CLOCK)
    return {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([folder, os.environ.get("PYTHONPATH", folder)]),
    }


def overrides(library, device):
    rl_games = [f"device={device}", f"device_name={device}", "minibatch_size=256"]
    return {
        "skrl": [],
        "rl_games": ["+agent.params.config.torch_compile=False", *(f"agent.params.config.{word}" for word in rl_games)],
    }.get(library, [f"agent.device={device}"])


def launch(side, library, args, rewards):
    """Env-steps a second. The last reward is added to `rewards`."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {"task": "Isaac-Cartpole", "rl_library": library, "num_envs": args.num_envs, "seed": 0}
        flags |= {"max_iterations": args.iterations, "device": args.device, "benchmark_formatter": "schema"}
        command = PROGRAMS[side] + [word for name, value in flags.items() for word in (f"--{name}", str(value))]
        command += ["physics=newton_mjwarp", *overrides(library, args.device)]
        command += ["+agent.params.torch_threads=1"] * (library == "rl_games" and args.cpu_clock)
        environment = use_cpu_clock(folder) if args.cpu_clock else None
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{side} failed:\n{done.stderr[-2000:]}")
        bundle = json.loads(next(Path(folder).glob("*.json")).read_text())
    rewards.setdefault(side, set()).add(round(bundle["learning"]["reward"]["final_raw"], 4))
    return bundle["runtime"]["steps_per_iteration"] / bundle["runtime"]["iteration_time_s"]["mean"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--libraries", nargs="+", default=["rsl_rl", "skrl", "rl_games", "sb3"])
    parser.add_argument("--pairs", type=int, default=4, help="of launches, at least 2")
    parser.add_argument("--num_envs", type=int, default=64)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu_clock", action="store_true")
    args = parser.parse_args()

    print(f"Isaac-Cartpole, {args.num_envs} envs, {args.iterations} iterations, {args.device}; env-steps/s")
    print(f"{'':<12}{'stepgauge':>11}{'isaaclab':>11}   ratio (95% interval)")
    for library in args.libraries:
        rewards = {}
        show(library, in_turn(args.pairs, partial(launch, library=library, args=args, rewards=rewards)))
        print(f"  last reward: {rewards}", flush=True)


if __name__ == "__main__":
    main()
