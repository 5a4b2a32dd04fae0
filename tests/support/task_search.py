"""Runs that hold nothing but a registered task's saved configs, and searches for their tasks."""

from contextlib import suppress
from functools import cache

from stepgauge import InputError
from stepgauge.evaluation import task_search
from stepgauge.protocols import TaskRequest
from stepgauge.runs.folder import Run
from stepgauge.sims.registry import get_simulator
from support.event_files import write_params


def saved_run(folder, simulator, task, *overrides, edit=None):
    """`edit` may change the env config before it is saved."""
    load = get_simulator(simulator).load_task
    env = load(TaskRequest(task, 7, 3, "cpu", overrides)).config()
    if edit:
        edit(env)
    write_params(folder, env=env)
    with suppress(InputError):  # Not every task has an agent config for rsl_rl.
        write_params(folder, agent=load(TaskRequest(task, 7, 3, "cpu", overrides, training=True)).agent_config())
    return Run(folder)


def find(run, *imports):
    return task_search.find_tasks([run], TaskRequest("", 4, device="cpu", imports=imports))[0]


def configure_once(monkeypatch):
    """For a test that searches one registry many times."""
    monkeypatch.setattr(task_search, "_candidates", cache(task_search._candidates))


def in_doubt(folder, simulator):
    """Search for every task that can be configured. Each is found, or is among those that its refusal names.

    Returns how many were found, and the names of the others.
    """
    candidates, _ = task_search._candidates(task_search._simulator(simulator), TaskRequest("", 4, device="cpu"))
    refusals = {}
    for task in candidates:
        try:
            assert find(saved_run(folder / task.name, simulator, task.name)) == task.name
        except InputError as error:
            refusals[task.name] = error.problem.partition("its configs fit ")[2].removesuffix(".").split(" and ")
    assert all(name in named for name, named in refusals.items()), refusals
    return len(candidates) - len(refusals), list(refusals)
