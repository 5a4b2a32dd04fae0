"""Training with rsl_rl, into the run folder that Isaac Lab would write."""

from __future__ import annotations

import copy
import os
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import yaml

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import StrPath, new_folder, safe_name, write_text
from stepgauge.base.jsontext import dumps
from stepgauge.protocols import Env, Task, TaskRequest


@dataclass(frozen=True)
class Iteration:
    """One iteration of learning. The means are over the last 100 episodes, and None until one has ended."""

    index: int
    total: int
    env_steps: int
    collection_s: float
    learning_s: float
    mean_reward: float | None
    mean_length: float | None


def load_learner() -> Any:
    """Import rsl_rl's runners. Call it before building an env, so that a missing extra is reported at once."""
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # Or the import fails on a machine without git.
    plugins.require("torch", "rl", "Training")
    runners = plugins.require("rsl_rl.runners", "rl", "Training")
    version = plugins.installed_version("rsl-rl-lib") or "0"
    if int(version.partition(".")[0]) < 3:
        raise InputError(
            f"Training needs rsl-rl-lib 3 or later, and {version} is installed.",
            "Train with your own script instead: `stepgauge bench command` and `profile run` measure it.",
        )
    return runners


def train(
    task: Task,
    env: Env,
    request: TaskRequest,
    *,
    log_root: StrPath = "logs",
    max_iterations: int | None = None,
    run_name: str | None = None,
    on_iteration: Callable[[Iteration], None] = lambda iteration: None,
) -> Path:
    """Train a new policy, and return its run folder: `<log_root>/rsl_rl/<experiment>/<timestamp>_<run_name>`.

    Args:
        task: The task that `env` was made from, loaded with `training=True`.
        env: The env. It is reset here.
        request: What the task was loaded from, for `run.json`.
        log_root: The folder above all runs.
        max_iterations: None takes the agent's own.
        run_name: None takes the agent's own.
        on_iteration: Called after each iteration, outside its timed parts.
    """
    runners = load_learner()
    import torch

    from stepgauge.agents.training_env import TrainingEnv

    agent = {**task.agent_config(), "seed": task.seed, "device": env.device}
    agent["max_iterations"] = agent["max_iterations"] if max_iterations is None else max_iterations
    agent["run_name"] = agent.get("run_name", "") if run_name is None else run_name
    require_positive(**{key: agent[key] for key in ("max_iterations", "save_interval", "num_steps_per_env")})
    if agent.get("class_name", "OnPolicyRunner") != "OnPolicyRunner" or agent.get("resume"):
        raise InputError(
            "The agent config asks to resume, to distil or to use a runner of its own.",
            "`train` starts a new run with OnPolicyRunner. Use the simulator's training script for the rest.",
        )
    config = task.config()
    folder = _start_run(task.name, request, config, agent, log_root)

    torch.manual_seed(task.seed)
    if env.device.startswith("cuda"):  # As Isaac Lab and mjlab train, so that speeds compare.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    wrapped = TrainingEnv(env, config, task.seed, agent.get("clip_actions"))
    runner = runners.OnPolicyRunner(wrapped, copy.deepcopy(agent), log_dir=str(folder), device=env.device)
    if agent.get("init_at_random_ep_len", True):
        env.stagger_episodes()
    if agent.get("logger", "tensorboard") == "tensorboard":  # Other loggers upload the path that is saved to.
        _save_atomically(runner)
    _report_iterations(runner, agent["max_iterations"], agent["num_steps_per_env"] * env.num_envs, on_iteration)
    try:
        runner.learn(agent["max_iterations"])
    finally:
        if writer := getattr(getattr(runner, "logger", runner), "writer", None):
            writer.close()  # rsl_rl leaves the last seconds of curves in a buffer.
    return folder


def _start_run(
    task: str, request: TaskRequest, config: dict[str, Any], agent: dict[str, Any], log_root: StrPath
) -> Path:
    experiment = Path(log_root, "rsl_rl", safe_name(agent["experiment_name"]))
    folder = new_folder(experiment, f"_{safe_name(agent['run_name'])}" if agent["run_name"] else "").resolve()
    manifest = {
        "version": 1,
        "created_at": datetime.now(timezone.utc).isoformat(),
        "library": "rsl_rl",
        "task": task,
        "metadata": {"agent": "rsl_rl_cfg_entry_point", "overrides": request.overrides, "imports": request.imports},
    }
    write_text(folder / "run.json", dumps(manifest, indent=2) + "\n")
    for name, data in (("env", config), ("agent", agent)):
        write_text(folder / "params" / f"{name}.yaml", yaml.safe_dump(data, sort_keys=False))
    return folder


def _save_atomically(runner: Any) -> None:
    """A checkpoint appears whole or not at all, whenever training is killed."""
    save = runner.save

    def save_then_rename(path: str, *args: Any, **kwargs: Any) -> None:
        draft = Path(path).with_name(f".{Path(path).stem}.tmp")
        try:
            save(str(draft), *args, **kwargs)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    runner.save = save_then_rename


def _report_iterations(runner: Any, total: int, env_steps: int, report: Callable[[Iteration], None]) -> None:
    """Follow the runner's logging call, the one place where every version passes its own timings."""
    logger = getattr(runner, "logger", runner)
    log = logger.log

    def log_then_report(*args: Any, **values: Any) -> None:
        log(*args, **values)
        state = {**vars(logger), **values, **(args[0] if args else {})}  # 3.x passes its locals.
        rewards = state.get("rewbuffer", state.get("step_buffers", {}).get("Training/mean_reward", ()))
        lengths = state.get("lenbuffer", state.get("length_buffer", ()))
        collection_s = state["collect_time" if "collect_time" in state else "collection_time"]
        report(
            Iteration(state["it"], total, env_steps, collection_s, state["learn_time"], _mean(rewards), _mean(lengths))
        )

    logger.log = log_then_report


def _mean(values: Iterable[float]) -> float | None:
    items = list(values)
    return statistics.fmean(items) if items else None
