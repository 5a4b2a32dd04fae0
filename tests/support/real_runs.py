"""Run folders for real tasks that take no training: a policy that does next to nothing, and the task's own config."""

import json
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import torch
import yaml

import stepgauge
from stepgauge.evaluation import worker
from stepgauge.evaluation.run_task import with_task_of
from stepgauge.protocols import SILENT, TaskRequest
from stepgauge.results.spec import EvalSpec
from stepgauge.runs.folder import run_of
from stepgauge.sims.registry import open_task
from stepgauge.workflows.evaluate import checkpoint_at


def idle_run(folder, task, inputs, outputs, *overrides, imports=(), iteration=99, group="policy", edit=None, gain=0.0):
    """A run of `iteration + 1` iterations of 24 steps. `edit` may change its saved config, and `gain` makes it act."""
    config = open_task(TaskRequest(task, 2, device="cpu", overrides=overrides, imports=imports))[1].config()
    if edit:
        edit(config)
    agent = {"num_steps_per_env": 24, "actor": {"activation": "elu"}, "obs_groups": {"actor": [group]}}
    (folder / "params").mkdir(parents=True)
    for name, data in (("env", config), ("agent", agent)):
        (folder / "params" / f"{name}.yaml").write_text(yaml.safe_dump(data, sort_keys=False))
    (folder / "run.json").write_text(json.dumps({"task": task}))
    weight = gain * torch.randn(outputs, inputs, generator=torch.Generator().manual_seed(0))
    actor = {"mlp.0.weight": weight, "mlp.0.bias": torch.zeros(outputs), "distribution.std_param": torch.ones(outputs)}
    torch.save({"actor_state_dict": actor, "iter": iteration}, folder / f"model_{iteration}.pt")
    return folder


def evaluate(run, *overrides, imports=(), **flags):
    """Score a run in this process, where Warp's kernels are already loaded. Use it with the `inline_jobs` fixture."""
    return stepgauge.evaluate(run, **{"num_envs": 8, "device": "cpu", **flags}, overrides=overrides, imports=imports)


@contextmanager
def open_evaluator(run, *overrides, **flags):
    """A live `Evaluator`, with a checkpoint loaded, or a run's last."""
    path = checkpoint_at(run)
    spec = with_task_of(EvalSpec(**{"num_envs": 8, "device": "cpu", **flags}, overrides=overrides), [run_of(path)])
    with ExitStack() as closers:
        context = SimpleNamespace(command=[], progress=SILENT.progress, note=SILENT.note, close_later=closers.callback)
        evaluator = worker.open_evaluator(context, spec, [path])
        yield evaluator, evaluator.load(path)
