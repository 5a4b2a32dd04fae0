"""The built-in Ant beside bare `mujoco.batch`, EnvPool and Gymnasium, and the memory of each built-in task.

    python benchmarks/builtin_speed.py

All sides step Gauge-Ant's model with its integrator and decimation, under the same random actions. Each lives in its
own process, and they take turns. The peers are installed once, into an environment of their own (1 GB).
EnvPool has an older MuJoCo built in.
"""

import argparse
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PEERS = ["envpool==1.2.5", "gymnasium[mujoco]"]
STACKS = Path(os.environ.get("STEPGAUGE_STACKS", Path.home() / ".cache" / "stepgauge-stacks"))
CPUS = len(os.sched_getaffinity(0))
STEPS_A_TURN = 10
DECIMATION = 4


def builtin(task, num_envs, *overrides):
    from stepgauge.protocols import TaskRequest
    from stepgauge.sims.registry import open_task

    return open_task(TaskRequest(task, num_envs, overrides=overrides))[1].make_env()


def timed(step):
    """Make a side of a function that takes one step: it returns its seconds."""

    def side(actions):
        start = time.perf_counter()
        step(actions)
        return time.perf_counter() - start

    return side


def gauge_ant(num_envs, model, threads=0):
    return timed(builtin("Gauge-Ant", num_envs, f"decimation={DECIMATION}", f"sim.threads={threads}").step)


def gauge_ant_on_one_thread(num_envs, model):
    return gauge_ant(num_envs, model, threads=1)


def bare_batch(num_envs, model):
    """Physics alone, from the very states that Gauge-Ant meets, since the cost of a step depends on its contacts."""
    from mujoco.batch import Batch

    env = builtin("Gauge-Ant", num_envs, f"decimation={DECIMATION}")
    batch = Batch(env.model, num_envs, CPUS)
    physics = timed(lambda actions: batch.step(nstep=DECIMATION))

    def side(actions):
        batch.state[:] = env.batch.state
        batch.ctrl = actions
        seconds = physics(actions)
        env.step(actions)
        return seconds

    return side


def envpool_ant(num_envs, model):
    import envpool

    # It looks for models under its assets. Contact forces are off, as Gauge-Ant does not compute them.
    folder = Path(model).parent / "mujoco" / "assets_gym"
    folder.mkdir(parents=True)
    (folder / "ant.xml").symlink_to(model)
    pool = envpool.make_gymnasium(
        "Ant-v5",
        num_envs=num_envs,
        num_threads=CPUS,
        base_path=str(Path(model).parent),
        frame_skip=DECIMATION,
        use_contact_force=False,
        post_constraint=False,
    )
    height = pool.reset()[0][:, 0].mean()
    assert abs(height - 0.46) < 0.05, "EnvPool did not load Gauge-Ant's model"
    return timed(pool.step)


def gymnasium_ants(count, model, mode):
    import gymnasium

    options = {"xml_file": model, "frame_skip": DECIMATION, "include_cfrc_ext_in_observation": False}
    envs = gymnasium.make_vec("Ant-v5", count, vectorization_mode=mode, disable_env_checker=True, **options)
    envs.reset(seed=0)
    return envs


def gymnasium_sync(num_envs, model):
    return timed(gymnasium_ants(num_envs, model, "sync").step)


def gymnasium_async(num_envs, model):
    """Each env takes a process, and 1,024 would not fit in memory. A few take as many steps between them."""
    envs = gymnasium_ants(count := math.gcd(num_envs, 16), model, "async")
    return timed(lambda actions: [envs.step(part) for part in actions.reshape(-1, count, 8)])


SIDES = {
    "Gauge-Ant": gauge_ant,
    "Gauge-Ant, one thread": gauge_ant_on_one_thread,
    "bare Batch": bare_batch,
    "EnvPool": envpool_ant,
    "Gymnasium, sync": gymnasium_sync,
    "Gymnasium, async (16)": gymnasium_async,
}


def serve(name, num_envs, model):
    """In a side's process: take a turn for each line of input, and print its env-steps a second."""
    side, rng = SIDES[name](num_envs, model), np.random.default_rng(0)
    for _ in sys.stdin:
        seconds = sum(side(rng.uniform(-1, 1, (num_envs, 8))) for _ in range(STEPS_A_TURN))
        print(json.dumps(STEPS_A_TURN * num_envs / seconds), flush=True)


def peak_megabytes(task):
    """In a fresh process: the peak resident memory of 4,096 envs."""
    env, rng = builtin(task, 4096), np.random.default_rng(0)
    for _ in range(20):
        env.step(rng.uniform(-1, 1, (4096, env.action_space.size)))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def peers_python():
    prefix = STACKS / "ant-peers"
    if not (prefix / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin" / "python", "-m", "pip", "install", "--quiet", *PEERS], check=True)
        (prefix / ".installed").touch()
    return prefix / "bin" / "python"


def write_model(path):
    """The model that Gauge-Ant steps, with an arena small enough for a thousand copies."""
    import mujoco

    from stepgauge.sims import builtin as package

    spec = mujoco.MjSpec.from_file(str(Path(package.__file__).parent / "models" / "ant.xml"))
    spec.compiler.discardvisual, spec.memory = True, 2**18
    spec.compile()
    path.write_text(spec.to_xml())


def race(num_envs, turns, folder):
    """Each side's rate in each turn, after two to settle."""
    write_model(model := folder / "ant.xml")
    processes, rates = {}, {name: [] for name in SIDES}
    for name in SIDES:
        python = peers_python() if name.startswith(("EnvPool", "Gymnasium")) else sys.executable
        command = [python, __file__, "--side", name, "--num_envs", str(num_envs), "--model", model]
        processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    for _ in range(2 + turns):
        for name, process in processes.items():
            print(file=process.stdin, flush=True)
            rates[name].append(json.loads(process.stdout.readline()))
    for process in processes.values():
        process.communicate()
    return {name: values[2:] for name, values in rates.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--num_envs", type=int, default=1024)
    parser.add_argument("--turns", type=int, default=15)
    for internal in ("--side", "--model", "--memory"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        return serve(args.side, args.num_envs, args.model)
    if args.memory:
        return peak_megabytes(args.memory)

    print("Peak memory of the whole process, 4,096 envs")
    for task in ("Gauge-Cartpole", "Gauge-Ant", "Gauge-Excavator"):
        print(f"{task:24}{float(subprocess.check_output([sys.executable, __file__, '--memory', task])):12.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        rates = race(args.num_envs, args.turns, Path(folder))
    print(f"\n{args.num_envs:,} envs on {CPUS} CPUs: medians of {args.turns} turns, with the ratio's quartiles")
    print(f"{'':24}{'env-steps/s':>12}   Gauge-Ant over this")
    for name, values in rates.items():
        low, middle, high = np.percentile(np.divide(rates["Gauge-Ant"], values), [25, 50, 75])
        print(f"{name:24}{statistics.median(values):12,.0f}   {middle:.2f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
