"""Flags and value types that several commands share."""

from __future__ import annotations

import argparse
import math
import re

from stepgauge.agents.registry import LEARNERS
from stepgauge.cli.parser import Parser
from stepgauge.protocols import TaskRequest


def whole_number(text: str) -> int:
    """Zero or more."""
    if not re.fullmatch(r"\+?\d+(_\d+)*", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def positive_int(text: str) -> int:
    """One or more."""
    if not re.fullmatch(r"\+?\d+(_\d+)*", text.strip()) or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def positive_float(text: str) -> float:
    """Finite, and above zero."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return value


def comma_list(text: str) -> list[str]:
    """`a, b` as its items."""
    return [item.strip() for item in text.split(",") if item.strip()]


def _env_counts(text: str) -> int | list[int]:
    counts = sorted({positive_int(word) for word in comma_list(text) or [text]})
    return counts if counts[1:] else counts[0]


def add_simulator_flags(
    parser: Parser,
    *,
    num_envs: int | None,
    seed: int | None = None,
    default_task: str | None = None,
    sweeps: bool = False,
) -> None:
    """The flags of every command that trains or times a task.

    Args:
        parser: The command's.
        num_envs, seed: Their defaults. None means the task's own.
        default_task: What is used without `--task`, in words. None makes the flag required.
        sweeps: Whether `--num_envs` also takes several counts, which it then gives as a list.
    """
    group = parser.add_argument_group("simulator")
    task_help = f"default: {default_task}" if default_task else "`stepgauge tasks` lists them"
    group.add_argument("--task", required=not default_task, help=f"the task's name; {task_help}")
    for flag, kind, default in (("--num_envs", positive_int, num_envs), ("--seed", whole_number, seed)):
        shown = "the task's own" if default is None else default
        if sweeps and flag == "--num_envs":
            text = f"one count, or several to sweep, such as 256,1024,4096 (default: {shown})"
            group.add_argument(flag, type=_env_counts, default=default, metavar="N[,N]", help=text)
            continue
        group.add_argument(flag, type=kind, default=default, metavar="N", help=f"default: {shown}")
    group.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if present, else the CPU)")
    group.add_argument("--enable_cameras", action="store_true", help="render the task's camera sensors")
    add_import_flag(group)
    add_launch_flags(parser, group)


def add_launch_flags(parser: Parser, group: argparse._ActionsContainer, overrides_after: str | None = None) -> None:
    """The flags of every command that starts a simulator, and its trailing overrides."""
    group.add_argument("--headless", action="store_true", help="has no effect, since no window is the default")
    group.add_argument("--timeout", type=positive_float, metavar="SECONDS", help="stop the simulator after this long")
    parser.add_override_flag(
        group,
        "--vectorization_mode",
        "vectorization_mode",
        choices=("vector_entry_point", "sync"),
        help="for a Gymnasium env: its own vector version, or a loop over copies (default: its own, if it has one)",
    )
    parser.accept_overrides(after=overrides_after)


def add_kit_flag(parser: Parser) -> None:
    """`--kit_args`."""
    parser.add_argument("--kit_args", metavar="'ARGS'", help="command-line arguments for Kit, where it runs")


def add_learner_flags(parser: Parser) -> None:
    """The flags of every command that trains."""
    group = parser.add_argument_group("learner")
    group.add_argument(
        "--rl_library", choices=list(LEARNERS), default="rsl_rl", help="the library that trains (default: %(default)s)"
    )
    chosen = group.add_mutually_exclusive_group()
    chosen.add_argument(
        "--agent", metavar="ENTRY_POINT", help="the task's agent config (default: <library>_cfg_entry_point)"
    )
    chosen.add_argument(
        "--algorithm", dest="agent", type=_skrl_entry_point, metavar="NAME", help="for skrl: PPO, AMP, IPPO or MAPPO"
    )
    group.add_argument("--ml_framework", choices=["torch"], help="has no effect, since only torch is supported")
    for flag, key in (("experiment_name",) * 2, ("logger",) * 2, ("log_project_name", "wandb_project")):
        parser.add_override_flag(group, f"--{flag}", f"agent.{key}", metavar="NAME", help=f"sets rsl_rl's agent.{key}")


def _skrl_entry_point(algorithm: str) -> str:
    return f"skrl_{algorithm.lower()}_cfg_entry_point".replace("_ppo_", "_")


def add_import_flag(parser: argparse._ActionsContainer) -> None:
    """`--import MODULE`, as `args.imports`."""
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="import a module that defines your own tasks or networks (repeatable)",
    )


def task_request(args: argparse.Namespace) -> TaskRequest:
    """What the flags of `add_simulator_flags` ask for."""
    return TaskRequest(
        task=args.task,
        num_envs=args.num_envs,
        seed=args.seed,
        device=args.device,
        overrides=args.overrides,
        imports=args.imports,
        enable_cameras=args.enable_cameras,
        **{name: value for name, value in vars(args).items() if name in ("rl_library", "agent", "kit_args")},
    )
