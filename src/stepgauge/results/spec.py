"""The conditions of an evaluation. The flags, the stored results and the commands that are shown all come from here."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal, TypedDict, TypeVar

from stepgauge.base.errors import InputError, require_positive
from stepgauge.base.files import absolute_path, safe_name
from stepgauge.base.jsontext import JsonRecord
from stepgauge.base.limits import require_room
from stepgauge.protocols import PLAIN_MUJOCO, TaskRequest
from stepgauge.results.commands import command_words
from stepgauge.results.conditions import PERTURBATIONS, parse_conditions
from stepgauge.results.contract import fingerprint
from stepgauge.results.custom_metric import CustomMetric
from stepgauge.results.noise_scale import noise_scale_words, parse_noise_scale
from stepgauge.results.stage import parse_curriculum

Role = Literal["world", "policy", "sampling", "measure"]
"""What a setting decides: the task, what the policy brings to it, which episodes are played, or what is counted."""

Form = Literal["text", "count", "seed", "switch", "repeated", "commas", "scenario", "trailing"]
"""How a setting is typed. A switch sets the opposite of the default, and trailing words have no flag."""

MOST_SCENARIOS = 100

_Value = TypeVar("_Value")
_NAMES_CODE = re.compile(r"\w:\w|\$\{|\\")
"""An override with `module:function`, a Hydra resolver, or an escape, which could spell either."""


@dataclass(frozen=True)
class Flag:
    """How one field of `EvalSpec` appears on the command line.

    Attributes:
        help: `{default}` in it stands for the command's default.
        in_contract: Whether the contract, or the hash of the weights, records all of its effect on the episodes.
        always: Whether a command spells it out even at its default.
    """

    name: str
    form: Form
    role: Role
    help: str = ""
    metavar: str | None = None
    in_contract: bool = False
    always: bool = False

    def setting(self, default: _Value) -> _Value:
        """The dataclass field that this flag sets."""
        return field(default=default, metadata={"flag": self})


@dataclass(frozen=True)
class EvalSpec(JsonRecord):
    """The conditions of an evaluation. Its fields are the flags of `eval`, and keywords of the functions that score.

    The `spec` of a result has the task, the curriculum's stage, the levels and the grid of commands filled in.

    Attributes:
        task: The task's name. None takes the run's own.
        robot, controller: The model's file and the controller's config. Either implies the task "MuJoCo".
        benchmark_steps: The most steps to play. None is enough for every episode to end.
        seed: Seeds the env as it is built, and its episodes.
        episode_seed: Another seed for the episodes alone.
        success: The terms that count as success. None takes the task's own.
        restore: Whether to take the policy's settings from its run's saved config.
        activation: The policy's activation function, for a run that does not tell it.
        scenario: The name of the scenario whose overrides are among `overrides`.
        curriculum: Where the curriculum is frozen, as `--curriculum` takes it.
        fixed_horizon: Whether an episode that is still going at `benchmark_steps` ends there as a time-out.
        custom_metrics: Words such as "height=my_module:base_height:min".
        perturb: Words such as "action_delay=1,2". Each level is applied to equally many envs of every rollout.
        noise_scale: Words such as "policy=0.1,0.5": the size of `observation_noise` on each input, at level 1.
        commands: Velocity commands such as "0.5,0,0" or (0.5, 0, 0), or "grid". Each is held in equally many envs.
    """

    task: str | None = Flag(
        "--task", "text", "world", "the task's name (default: the run's own)", in_contract=True
    ).setting(None)
    num_envs: int = Flag(
        "--num_envs", "count", "sampling", "how many envs play (default: {default})", "N", in_contract=True, always=True
    ).setting(1024)
    benchmark_steps: int | None = Flag(
        "--benchmark_steps",
        "count",
        "sampling",
        "the most steps to play (default: enough for every episode to reach its time limit)",
        "N",
        in_contract=True,
    ).setting(None)
    episodes_per_env: int = Flag(
        "--episodes_per_env",
        "count",
        "sampling",
        "how many episodes each env plays (default: {default})",
        "N",
        in_contract=True,
    ).setting(1)
    seed: int = Flag(
        "--seed",
        "seed",
        "sampling",
        "seeds the env and its episodes (default: {default})",
        "N",
        in_contract=True,
        always=True,
    ).setting(0)
    episode_seed: int | None = Flag(
        "--episode_seed",
        "seed",
        "sampling",
        "seed the episodes with this, while --seed still seeds the env as it is built",
        "N",
        in_contract=True,
    ).setting(None)
    success: Sequence[str] | None = Flag(
        "--success",
        "commas",
        "measure",
        "the termination terms that count as success (default: the task's own)",
        "TERM[,TERM]",
        in_contract=True,
    ).setting(None)
    curriculum: str | int = Flag(
        "--curriculum",
        "text",
        "world",
        "where the curriculum is frozen: at the stage that the run reached (the default), at its start, at its last "
        "stage, at a value of the env's step counter, or with a term at a level that it logs, as in 7200,speed=0.7",
        "trained|start|last|STEPS|NAME=LEVEL",
        in_contract=True,
    ).setting("trained")
    device: str | None = Flag(
        "--device", "text", "sampling", "cpu, cuda or cuda:N (default: CUDA if present, else the CPU)", in_contract=True
    ).setting(None)
    activation: str | None = Flag(
        "--activation",
        "text",
        "policy",
        "the network's activation function, for a run that does not tell it",
        "NAME",
        in_contract=True,
    ).setting(None)
    imports: Sequence[str] = Flag(
        "--import", "repeated", "world", "import a module that defines your own tasks or networks", "MODULE"
    ).setting(())
    custom_metrics: Sequence[str] = Flag(
        "--custom_metric",
        "repeated",
        "measure",
        "also measure this function, which takes the simulator's env and gives one value per env",
        "NAME=MODULE:FUNCTION[:mean|sum|max|min|last]",
    ).setting(())
    perturb: Sequence[str] = Flag(
        "--perturb",
        "repeated",
        "world",
        f"apply one of these perturbations, each level to equally many envs: {', '.join(PERTURBATIONS)}",
        "NAME[=LEVEL,...]",
        in_contract=True,
    ).setting(())
    noise_scale: Sequence[str] = Flag(
        "--noise_scale",
        "repeated",
        "world",
        "the standard deviation of observation_noise=1 on a group's inputs (default: each input's own spread, "
        "measured once for all checkpoints)",
        "GROUP=SIZE[,SIZE]",
        in_contract=True,
    ).setting(())
    commands: Sequence[str] = Flag(
        "--command",
        "repeated",
        "sampling",
        "hold the velocity command there for whole episodes, each command in equally many envs. grid is standing, and "
        "each axis at half and all of its trained range, in both directions",
        "VX,VY,WZ|grid",
        in_contract=True,
    ).setting(())
    enable_cameras: bool = Flag("--enable_cameras", "switch", "world", "render the task's camera sensors").setting(
        False
    )
    restore: bool = Flag(
        "--no_restore",
        "switch",
        "policy",
        "do not take observations, actions, control rate, default pose and gains from the run's saved config",
        in_contract=True,
    ).setting(True)
    fixed_horizon: bool = Flag(
        "--fixed_horizon",
        "switch",
        "sampling",
        "end an episode that is still going at --benchmark_steps as a time-out, so that it gets a score",
        in_contract=True,
    ).setting(False)
    scenario: str = Flag(
        "--scenario",
        "scenario",
        "world",
        "test under this named set of overrides, in a launch of its own",
        "'NAME:key=value ...'",
    ).setting("")
    overrides: Sequence[str] = Flag("overrides", "trailing", "world").setting(())
    robot: str | None = Flag(
        "--robot", "text", "world", "play in plain MuJoCo, on this MJCF or URDF file", "FILE", in_contract=True
    ).setting(None)
    controller: str | None = Flag(
        "--controller",
        "text",
        "world",
        "how the policy is run in plain MuJoCo: a bundle, or any config that `verify` reads (default: the checkpoint's "
        "bundle)",
        "FILE",
        in_contract=True,
    ).setting(None)

    def __post_init__(self) -> None:
        require_room(self.num_envs, self.episodes_per_env)
        require_positive(benchmark_steps=self.benchmark_steps)
        self._settle_plain_mujoco()
        object.__setattr__(self, "perturb", tuple(map(str, parse_conditions(self.perturb))))
        object.__setattr__(self, "commands", command_words(self.commands))
        for name, flag in FLAGS.items():
            if flag.form in ("repeated", "commas", "trailing") and (words := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_words(words, flag.form))
        object.__setattr__(self, "curriculum", parse_curriculum(self.curriculum))
        object.__setattr__(self, "noise_scale", noise_scale_words(parse_noise_scale(self.noise_scale)))
        metrics = dict.fromkeys(map(CustomMetric.parse, self.custom_metrics))
        object.__setattr__(self, "custom_metrics", tuple(map(str, metrics)))
        names = [metric.name for metric in metrics]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two custom metrics are called {twice[0]}.", "Give each a name of its own.")
        if self.fixed_horizon and self.episodes_per_env > 1:
            raise InputError(
                "With --fixed_horizon each env plays one episode, since a later one would get a shorter horizon.",
                "Leave out --episodes_per_env, and raise --num_envs for more episodes.",
            )

    def _settle_plain_mujoco(self) -> None:
        files = {name: path for name in ("robot", "controller") if (path := getattr(self, name)) is not None}
        is_plain = (self.task or "").casefold() == PLAIN_MUJOCO.casefold()
        if files and self.task and not is_plain:
            flag = FLAGS[next(iter(files))].name
            raise InputError(f"{flag} is for plain MuJoCo, and the task is {self.task}.", "Leave out one of the two.")
        if files or is_plain:
            object.__setattr__(self, "task", PLAIN_MUJOCO)
        for name, path in files.items():
            object.__setattr__(self, name, str(absolute_path(path)))

    def to_argv(self, *other_scenarios: EvalSpec) -> list[str]:
        """The words that ask a command for these conditions, and for the same in any other scenarios."""
        words: list[str] = []
        for setting in fields(self):
            flag, value = FLAGS[setting.name], getattr(self, setting.name)
            if flag.form in ("scenario", "trailing") or (value == setting.default and not flag.always):
                continue
            if flag.form == "switch":
                words.append(flag.name)
            elif flag.form == "repeated":
                words += [word for item in value for word in (flag.name, item)]
            else:
                words += [flag.name, ",".join(value) if flag.form == "commas" else str(value)]
        scenarios = [self, *other_scenarios]
        shared = shared_overrides(scenarios)
        if self.scenario or other_scenarios:
            for spec in scenarios:
                words += ["--scenario", _scenario_word(spec.scenario, spec.overrides[len(shared) :])]
        return [*words, *shared]

    def differences(self, other: EvalSpec, roles: Collection[Role] | None = None) -> list[str]:
        """The names of the fields in which the two differ, among those with one of these roles or among all."""
        names = [name for name, flag in FLAGS.items() if roles is None or flag.role in roles]
        return [name for name in names if getattr(self, name) != getattr(other, name)]

    def cache_key(self) -> str:
        """A hash of the fields that can change an episode's row although the contract stays the same."""
        return fingerprint({name: getattr(self, name) for name, flag in FLAGS.items() if not flag.in_contract})

    def code_words(self) -> list[str]:
        """Those words of `to_argv` that name code for building the env. A file alone cannot have that code run."""
        words = ["--task", self.task] if self.task and ":" in self.task else []
        words += [word for module in self.imports for word in ("--import", module)]
        return [*words, *filter(_NAMES_CODE.search, self.overrides)]

    def only(self, *roles: Role) -> EvalSpec:
        """This spec with the fields of every other role at their defaults."""
        return EvalSpec(**{name: getattr(self, name) for name, flag in FLAGS.items() if flag.role in roles})

    def in_scenarios(self, scenarios: Mapping[str, Sequence[str]] | None) -> list[EvalSpec]:
        """One spec for each scenario, or this one alone."""
        if not scenarios:
            return [self]
        if len(scenarios) > MOST_SCENARIOS:
            raise InputError(
                f"There are {len(scenarios):,} scenarios, and each takes a launch of the simulator.",
                f"Give {MOST_SCENARIOS} at most.",
            )
        return [replace(self, scenario=name, overrides=[*self.overrides, *words]) for name, words in scenarios.items()]

    def with_episode_seed(self, seed: int) -> EvalSpec:
        """This spec for a rollout of that seed."""
        return replace(self, episode_seed=None if seed == self.seed else seed)

    def request(self, render: bool = False) -> TaskRequest:
        """What to ask of the simulator. Its task is empty while that is still to be found."""
        return TaskRequest(
            self.task or "",
            self.num_envs,
            self.seed,
            self.device,
            self.overrides,
            self.imports,
            self.enable_cameras,
            render=render,
            robot=self.robot,
            controller=self.controller,
        )


class EvalFlags(TypedDict, total=False):
    """The fields of `EvalSpec` as keyword arguments."""

    task: str | None
    robot: str | None
    controller: str | None
    num_envs: int
    benchmark_steps: int | None
    episodes_per_env: int
    seed: int
    episode_seed: int | None
    success: Sequence[str] | None
    curriculum: str | int
    device: str | None
    activation: str | None
    imports: Sequence[str]
    custom_metrics: Sequence[str]
    perturb: Sequence[str]
    noise_scale: Sequence[str]
    commands: Sequence[str]
    enable_cameras: bool
    restore: bool
    fixed_horizon: bool
    scenario: str
    overrides: Sequence[str]


FLAGS: Mapping[str, Flag] = {setting.name: setting.metadata["flag"] for setting in fields(EvalSpec)}
"""The flag of each field of `EvalSpec`, by the field's name."""


def shared_overrides(scenarios: Sequence[EvalSpec]) -> Sequence[str]:
    """The overrides that the specs of some scenarios all start with. A scenario that is named by its own keeps them."""
    shared: list[str] = []
    for at, words in enumerate(zip(*(spec.overrides for spec in scenarios), strict=False)):
        if len(set(words)) > 1 or any(shlex.join(spec.overrides[at:]) == spec.scenario for spec in scenarios):
            break
        shared.append(words[0])
    return shared


def _scenario_word(name: str, overrides: Sequence[str]) -> str:
    words = shlex.join(overrides)
    if name == words and name:
        return name
    return f"{name if re.fullmatch(r'[^=:-][^=:]*', name) else safe_name(name)}:{words}"


def _as_words(words: str | Sequence[str], form: Form) -> tuple[str, ...]:
    """A caller in Python may give one string for a list."""
    if not isinstance(words, str):
        return tuple(words)
    return tuple(word.strip() for word in words.split(",")) if form == "commas" else (words,)
