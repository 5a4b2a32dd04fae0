"""What robot metrics add to a rollout, and what a sweep saves over a launch for each level.

    bash tests/real/stacks/mjlab.sh benchmarks/evaluation_speed.py metrics RUN --task Mjlab-Velocity-Flat-Unitree-Go1
    bash tests/real/stacks/isaaclab.sh benchmarks/evaluation_speed.py metrics RUN --num_envs 1024
    python benchmarks/evaluation_speed.py metrics motion.pt --robot g1_12dof.xml --controller g1.yaml --num_envs 1024
    bash tests/real/stacks/isaaclab.sh benchmarks/evaluation_speed.py sweep RUN

`metrics` takes turns between short rollouts with and without them, in one env. The measured ones are `eval`'s own, with
all that it keeps. The target is at most 1.15 times as long on Isaac-Cartpole, of which tests/fixtures/isaaclab-cartpole
is a run, and on unitree_rl_gym's G1 in plain MuJoCo.

`sweep` needs a run of Isaac-Cartpole. It sets twelve levels of action_scale beside twelve scenarios that scale the
task's own action term.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np

from stepgauge.evaluation.run_task import with_task_of
from stepgauge.protocols import SILENT
from stepgauge.results.spec import EvalSpec
from stepgauge.runs.folder import run_of
from stepgauge.stats.intervals import mean_interval
from stepgauge.workflows.evaluate import checkpoint_at

FACTORS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.5, 2, 3, 5, 8)
FORCE = 100
"""Isaac-Cartpole's own action scale, in newtons."""


def metrics(args):
    import torch

    from stepgauge.evaluation.rollout import Horizon, Rollouts
    from stepgauge.evaluation.worker import open_evaluator

    checkpoint = checkpoint_at(args.run)
    plain_mujoco = {"robot": args.robot, "controller": args.controller}
    size = {"num_envs": args.num_envs, "benchmark_steps": args.steps}
    spec = EvalSpec(args.task, **plain_mujoco, **size, device="cpu", commands=args.command)
    with ExitStack() as closers:
        context = SimpleNamespace(command=[], progress=SILENT.progress, note=SILENT.note, close_later=closers.callback)
        evaluator = open_evaluator(context, with_task_of(spec, [run_of(checkpoint)]), [checkpoint])
        policy, env = evaluator.load(checkpoint).policy, evaluator.env
        bare = Rollouts(env, evaluator.terms, Horizon(args.steps))

        def seconds(measured, seed):
            start = time.perf_counter()
            if measured:
                recorder = evaluator.recorder(policy, seed)
                recorder.kept(evaluator.play([policy], seed, hooks=[recorder]))
            else:
                with torch.inference_mode():
                    bare.play(policy, env.reset(seed), policy.clip_actions)
            return time.perf_counter() - start

        seconds(True, 0)
        turns = [{side: seconds(side, seed) for side in (seed % 2, 1 - seed % 2)} for seed in range(args.turns)]
    ratio = mean_interval([np.log(turn[1] / turn[0]) for turn in turns])
    step_ms = 1000 * np.median([turn[0] for turn in turns]) / args.steps
    print(f"{evaluator.task.name}, {args.num_envs} envs, {step_ms:.1f} ms a step without metrics")
    print("With them: {:.3f} times as long ({:.3f} to {:.3f})".format(*np.exp([ratio.value, ratio.low, ratio.high])))


def sweep(args):
    def timed(*words):
        with tempfile.TemporaryDirectory() as folder:
            words = (*words, "--checkpoint", args.run, "--device", "cpu", "--output_path", folder, "--json")
            start = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "stepgauge", *map(str, words)], stdout=subprocess.PIPE, check=True
            )
            return time.perf_counter() - start, json.loads(done.stdout)

    each, levels = args.num_envs, f"action_scale={','.join(map(str, FACTORS))}"
    swept_s, swept = timed("robustness", "--perturb", levels, "--num_envs", 13 * each, "--episodes_per_level", each)
    scenarios = [f"--scenario=x{at}:actions.joint_effort.scale={FORCE * one}" for at, one in enumerate(FACTORS)]
    apart_s, apart = timed("eval", "--num_envs", each, *scenarios)
    print("| action_scale | Success in the sweep | In its own launch |\n|---|---|---|")
    for level, own in zip(
        (one for one in swept["sweeps"][0]["levels"] if not one["control"]), apart["scenarios"].values(), strict=True
    ):
        print(f"| {level['label']} | {level['success_rate']['value']:.0%} | {own['success_rate']['value']:.0%} |")
    print(f"\nThe sweep took {swept_s:.0f} s and the scenarios {apart_s:.0f} s, a ratio of {swept_s / apart_s:.2f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("metrics", "sweep"))
    parser.add_argument("run")
    parser.add_argument("--task")
    parser.add_argument("--robot")
    parser.add_argument("--controller")
    parser.add_argument("--command", action="append", default=[])
    parser.add_argument("--num_envs", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--turns", type=int, default=30)
    args = parser.parse_args()
    {"metrics": metrics, "sweep": sweep}[args.what](args)


if __name__ == "__main__":
    main()
