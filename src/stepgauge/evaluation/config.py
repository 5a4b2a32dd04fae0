"""What the user asks a checkpoint to be tested on, before any simulator has been started."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypedDict

from stepgauge.base import plugins
from stepgauge.base.errors import InputError, Refusal, require_positive
from stepgauge.base.limits import require_room
from stepgauge.evaluation.metrics.custom import MetricSpec
from stepgauge.protocols import TaskRequest
from stepgauge.results.conditions import parse_conditions
from stepgauge.results.contract import Contract
from stepgauge.runs.folder import Run


class EvalFlags(TypedDict, total=False):
    """The keyword arguments that `evaluate`, `rank`, `robustness` and `play` share. See `EvalConfig`."""

    task: str | None
    num_envs: int
    benchmark_steps: int | None
    episodes_per_env: int
    seed: int
    episode_seed: int | None
    success: Sequence[str] | None
    device: str | None
    overrides: Sequence[str]
    imports: Sequence[str]
    enable_cameras: bool
    restore: bool
    activation: str | None
    scenario: str
    curriculum: str | int
    fixed_horizon: bool
    custom_metrics: Sequence[str]
    perturb: Sequence[str]


@dataclass(frozen=True)
class EvalConfig:
    """The conditions of an evaluation. Its fields match the flags of `eval`, and are keywords of `rank` too.

    Attributes:
        task: The task's name. None takes the run's own.
        benchmark_steps: The most steps to play. None is enough for every episode to end.
        seed: Seeds the env as it is built, and its episodes.
        episode_seed: Another seed for the episodes alone.
        success: The terms that count as success. None takes the task's own.
        restore: Whether to take the policy's settings from its run's saved config.
        activation: The policy's activation function, for a run that saved no agent config.
        scenario: The name of the scenario whose overrides are among `overrides`.
        curriculum: Where the curriculum is frozen: "trained", "start", or a value of the env's step counter.
        fixed_horizon: Whether an episode that is still going at `benchmark_steps` ends there as a time-out.
        custom_metrics: Words such as "height=my_module:base_height:min".
        perturb: Words such as "action_delay=1,2". Each level is applied to equally many envs of every rollout.
        stage: What `curriculum` came to for these runs, once a worker has read them, so that every launch of a
            command tests at the same stage. It holds the fields of a `Stage`.
    """

    task: str | None = None
    num_envs: int = 1024
    benchmark_steps: int | None = None
    episodes_per_env: int = 1
    seed: int = 0
    episode_seed: int | None = None
    success: Sequence[str] | None = None
    device: str | None = None
    overrides: Sequence[str] = ()
    imports: Sequence[str] = ()
    enable_cameras: bool = False
    restore: bool = True
    activation: str | None = None
    scenario: str = ""
    curriculum: str | int = "trained"
    fixed_horizon: bool = False
    custom_metrics: Sequence[str] = ()
    perturb: Sequence[str] = ()
    stage: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require_room(self.num_envs, self.episodes_per_env)
        require_positive(benchmark_steps=self.benchmark_steps)
        for name in ("success", "overrides", "imports", "custom_metrics"):
            if isinstance(words := getattr(self, name), str):
                object.__setattr__(self, name, [w.strip() for w in words.split(",")] if name == "success" else [words])
        object.__setattr__(self, "curriculum", _curriculum(self.curriculum))
        object.__setattr__(self, "perturb", tuple(map(str, parse_conditions(self.perturb))))
        object.__setattr__(self, "custom_metrics", tuple(dict.fromkeys(map(str, self.metric_specs))))
        names = [spec.name for spec in self.metric_specs]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two custom metrics are called {twice[0]}.", "Give each a name of its own.")
        if self.fixed_horizon and self.episodes_per_env > 1:
            raise InputError(
                "With --fixed_horizon each env plays one episode, since a later one would get a shorter horizon.",
                "Leave out --episodes_per_env, and raise --num_envs for more episodes.",
            )

    @property
    def metric_specs(self) -> list[MetricSpec]:
        return [MetricSpec.parse(word) for word in self.custom_metrics]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def departures(self, contract: Contract) -> list[str]:
        """The flags that were given, and that a saved evaluation under this contract was not made with."""
        default, made = EvalConfig().to_json(), contract.to_json()
        made["curriculum"] = (
            int(step[1]) if (step := re.match(r"step (\d+)", contract.curriculum)) else contract.curriculum
        )
        return [
            name
            for name, value in self.to_json().items()
            if name != "success" and value and value not in (default[name], made.get(name))
        ]

    def request(self, render: bool = False) -> TaskRequest:
        assert self.task is not None, "call with_task_of first"
        return TaskRequest(
            self.task,
            self.num_envs,
            self.seed,
            self.device,
            self.overrides,
            self.imports,
            self.enable_cameras,
            render=render,
        )

    def in_scenarios(self, scenarios: Mapping[str, Sequence[str]] | None) -> list[EvalConfig]:
        """One config for each scenario, or this one alone."""
        if not scenarios:
            return [self]
        return [replace(self, scenario=name, overrides=[*self.overrides, *words]) for name, words in scenarios.items()]

    def with_task_of(self, runs: Sequence[Run]) -> EvalConfig:
        """This config with its task settled: as given, or else the one that all the runs name."""
        if self.task is not None:
            return self
        named = {run.task: run for run in runs if run.task}
        if not named:
            raise InputError(
                f"{runs[0].path} does not say which task it was trained on. mjlab and Isaac Lab 2.x do not save that.",
                "Name it with --task. `stepgauge tasks` lists the names.",
            )
        if len({task.removesuffix("-v0") for task in named}) > 1:
            (a, run_a), *_, (b, run_b) = sorted(named.items())
            raise Refusal(
                f"The contracts differ in task: {a} for {run_a.name}, and {b} for {run_b.name}.",
                "Rank each task's runs on their own, or test them all on one with --task.",
            )
        task, run = next(iter(named.items()))
        _refuse_code_from_the_run(task, run, self.imports)
        return replace(self, task=task)


def _curriculum(asked: str | int) -> str | int:
    word = str(asked).strip().lower()
    if re.fullmatch(r"\d{1,15}", digits := word.replace("_", "").replace(",", "")):
        return int(digits)
    if word not in ("trained", "start"):
        raise InputError(
            f"There is no curriculum stage {asked!r}.",
            "Give --curriculum trained, start, or a value of the env's step counter such as 120000.",
        )
    return word


def _refuse_code_from_the_run(task: str, run: Run, imports: Sequence[str]) -> None:
    """`module:Env-v0` imports a module. A run may name only one that is installed."""
    module = task.rpartition(":")[0]
    top = module.partition(".")[0]
    is_name = re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", module) and not module.endswith(".py")
    if module and (not is_name or any((run.path / name).exists() for name in (top, f"{top}.py"))):
        raise InputError(
            f"{run.path} names its task as {task!r}, and loading that would run code which came with the run.",
            "If you trust it, name the task yourself with --task.",
        )
    if module and not {top, module, f"{module}.py"} & set(imports):
        plugins.refuse_local(module, run.path, "--task", task)
