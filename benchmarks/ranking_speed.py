"""`stepgauge rank` beside the usual shell loop over Isaac Lab's play benchmark, on one run of Isaac-Cartpole.

    bash tests/real/stacks/isaaclab.sh benchmarks/ranking_speed.py RUN_FOLDER

A run with 40 checkpoints takes about 20 minutes. To make one:

    stepgauge train --task Isaac-Cartpole --num_envs 256 --max_iterations 79 agent.save_interval=2

The ranking is timed halfway through the loop, so that a drift in the machine's speed falls on both.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepgauge.runs.folder import open_run


def timed(command, folder):
    """Wall seconds, CPU seconds and the standard output of a command."""

    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall_before, cpu_before = time.perf_counter(), cpu()
    done = subprocess.run([str(word) for word in command], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - wall_before, cpu() - cpu_before, done.stdout


def play(checkpoint, args, scratch):
    """One turn of the loop: its times, and the mean return that Isaac Lab reports."""
    output = scratch / checkpoint.stem
    command = ["isaaclab", "benchmark", "play", "--rl_library", "rsl_rl", "--task", "Isaac-Cartpole"]
    command += ["--checkpoint", checkpoint, "--num_envs", args.num_envs, "--num_steps", args.steps, "--seed", 0]
    command += ["--benchmark_formatter", "omniperf", "--output_path", output, "--device", "cpu"]
    wall, cpu, _ = timed([*command, "agent.device=cpu", "env.sim.device=cpu"], scratch)
    report = json.loads(next(output.glob("*.json")).read_text())
    return wall, cpu, report["play"]["Mean Reward"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--num_envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    checkpoints = open_run(args.run).checkpoints
    half = len(checkpoints) // 2
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        play(checkpoints[0], args, Path(tempfile.mkdtemp(dir=scratch)))  # Unmeasured: it fills the kernel cache.
        turns = [play(checkpoint, args, scratch) for checkpoint in checkpoints[:half]]
        command = [sys.executable, "-m", "stepgauge", "rank", args.run.resolve(), "--metric", "mean_return", "--json"]
        command += ["--num_envs", args.num_envs, "--benchmark_steps", args.steps, "--device", "cpu"]
        wall, cpu, output = timed([*command, "--output_path", scratch / "ranking"], scratch)
        turns += [play(checkpoint, args, scratch) for checkpoint in checkpoints[half:]]
    ranking = json.loads(output)
    loop_wall, loop_cpu = (sum(turn[column] for turn in turns) for column in (0, 1))
    best, its_turn = max(zip(checkpoints, turns, strict=True), key=lambda pair: pair[1][2])
    print(f"{'':<16}{'wall s':>8}{'CPU s':>8}{'rollouts':>10}  pick")
    print(f"{'shell loop':<16}{loop_wall:8.0f}{loop_cpu:8.0f}{len(turns):10}  {best.name}, quoted as {its_turn[2]:.3f}")
    held_out = "{value:.3f} ({low:.3f} to {high:.3f})".format(**ranking["confirmation"])
    print(
        f"{'stepgauge rank':<16}{wall:8.0f}{cpu:8.0f}{ranking['rollouts']:10}  {Path(ranking['pick']).name}, {held_out}"
    )
    print(f"{'ratio':<16}{loop_wall / wall:8.1f}{loop_cpu / cpu:8.1f}")


if __name__ == "__main__":
    main()
