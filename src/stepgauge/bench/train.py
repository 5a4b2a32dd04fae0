"""`bench train`: how fast a task trains with rsl_rl."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from stepgauge.agents import training
from stepgauge.bench import rates
from stepgauge.bench.frametime import add_frametime
from stepgauge.bench.launch import BenchLaunch, without_gradients
from stepgauge.bench.options import TrainOptions
from stepgauge.bench.recording import LaunchBenchmark
from stepgauge.bench.stepping import random_actions
from stepgauge.measure.monitor import BenchmarkMonitor
from stepgauge.protocols import Array, Env, Step
from stepgauge.results.measurements import ListMeasurement

_EMA_WEIGHT = 0.1
_FRAMETIME_STEPS = 50


def measure(launch: BenchLaunch, options: TrainOptions) -> LaunchBenchmark:
    """Train just as `train` does, and record the times that rsl_rl itself takes of each iteration."""
    with launch.clock("python_imports"):
        training.load_learner()
    env = launch.make_env(reset=False)
    _time_first_step(launch, env)
    warmup = min(options.warmup_iterations, options.max_iterations - 1)
    settings = {"max_iterations": options.max_iterations, "warmup_iterations": warmup}
    iterations: list[training.Iteration] = []

    with launch.record(env.num_envs, env.device, settings, settings) as recording:

        def record(iteration: training.Iteration) -> None:
            if not iterations:
                launch.add_startup_times(recording)
            iterations.append(iteration)
            for name in ("collection_s", "learning_s", "mean_reward", "mean_length"):
                recording.add_samples(name, [getattr(iteration, name)])
            launch.context.progress(f"Training {launch.task.name}", len(iterations), iteration.total)

        try:
            with BenchmarkMonitor(recording):
                recording.data["run_dir"] = training.train(
                    launch.task,
                    env,
                    launch.request,
                    log_root=options.log_root,
                    max_iterations=options.max_iterations,
                    run_name=options.run_name,
                    on_iteration=record,
                )
        finally:
            if iterations[warmup:]:
                add_rates(recording, iterations[warmup:])
            add_curve(recording, "Reward", [iteration.mean_reward for iteration in iterations])
            add_curve(recording, "Episode Length", [iteration.mean_length for iteration in iterations])
        with without_gradients():
            actions = random_actions(env, launch.task.seed, _FRAMETIME_STEPS)
            add_frametime(launch, recording, env, actions, _FRAMETIME_STEPS)
    return recording


def add_rates(recording: LaunchBenchmark, iterations: Sequence[training.Iteration]) -> None:
    """The `runtime` phase. An iteration is collection and learning; logging and saving lie between iterations."""
    work = [iteration.env_steps for iteration in iterations]
    collection = np.array([iteration.collection_s for iteration in iterations])
    learning = np.array([iteration.learning_s for iteration in iterations])
    total = collection + learning
    total_rate, collection_rate = rates.rate(work, total.tolist()), rates.rate(work, collection.tolist())

    recording.data.update(env_steps_per_s=total_rate, collection_steps_per_s=collection_rate)
    recording.add_values("runtime", "count", {"Iterations Completed": len(iterations)})
    recording.add_values("runtime", "s", {"Total Wall Time": total.sum()})
    recording.add_values("runtime", "frames", {"Steps per Iteration": work[0]})
    for name, seconds in (("Iteration", total), ("Collection", collection), ("Learning", learning)):
        recording.add_values("runtime", "ms", rates.spread(f"{name} Time", 1000 * seconds))
    recording.add_values("runtime", "FPS", rates.spread("Collection FPS", work / collection, collection_rate.value))
    recording.add_values("runtime", "FPS", rates.spread("Total FPS", work / total, total_rate.value))
    recording.add_values("runtime", "iterations/s", rates.spread("Iterations per Second", 1 / total, 1 / total.mean()))
    if drift := rates.unsettled(work, total.tolist()):
        recording.warn(f"{drift} A policy that improves resets less often; otherwise raise --warmup_iterations.")


def add_curve(recording: LaunchBenchmark, name: str, values: Sequence[float | None]) -> None:
    """One curve of the `train` phase. As in rsl_rl's log, it begins once an episode has ended."""
    curve = [value for value in values if value is not None]
    if not curve:
        recording.not_measured(name, "no episode ended")
        return
    smoothed = reduce(lambda so_far, value: so_far + _EMA_WEIGHT * (value - so_far), curve)
    figures = {f"Last {name}": curve[-1], f"EMA {_EMA_WEIGHT} {name}": smoothed, f"Max {name}s": max(curve)}
    recording.add_values("train", "float", figures)
    recording.add_measurement("train", ListMeasurement(f"{name}s", curve))


def _time_first_step(launch: BenchLaunch, env: Env) -> None:
    """Time the learner's own first step. An extra one would make this run differ from `train`'s."""
    step = env.step

    def first_step(actions: Array) -> Step:
        setattr(env, "step", step)  # noqa: B010 - a protocol's method cannot be assigned to
        with launch.clock("first_step"):
            outcome = step(actions)
            env.synchronize()
        return outcome

    setattr(env, "step", first_step)  # noqa: B010
