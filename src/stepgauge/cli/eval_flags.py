"""The flags that `eval` and `rank` share."""

from __future__ import annotations

import argparse
from typing import cast

from stepgauge.cli.options import add_simulator_flags, comma_list, positive_int, whole_number
from stepgauge.cli.parser import Parser
from stepgauge.evaluation.config import EvalFlags
from stepgauge.results.conditions import PERTURBATIONS


def add_eval_flags(parser: Parser, overrides_after: str | None = None) -> None:
    """What a checkpoint is tested on, and how its episodes are judged."""
    group = parser.add_argument_group("evaluation")
    group.add_argument(
        "--benchmark_steps",
        type=positive_int,
        metavar="N",
        help="the most steps to play (default: enough for every episode to reach its time limit)",
    )
    group.add_argument(
        "--episodes_per_env",
        type=positive_int,
        default=1,
        metavar="N",
        help="how many episodes each env plays (default: 1)",
    )
    group.add_argument(
        "--success",
        type=comma_list,
        action="extend",
        metavar="TERM[,TERM]",
        help="the termination terms that count as success (default: the task's own)",
    )
    group.add_argument(
        "--scenario",
        action="append",
        default=[],
        metavar="'NAME:key=value ...'",
        help="test under this named set of overrides, in a launch of its own (repeatable)",
    )
    group.add_argument("--scenarios", metavar="FILE", help="a YAML file that maps scenario names to overrides")
    group.add_argument(
        "--episode_seed",
        type=whole_number,
        metavar="N",
        help="seed the episodes with this, while --seed still seeds the env as it is built",
    )
    add_world_flags(group)
    add_simulator_flags(parser, num_envs=1024, seed=0, default_task="the run's own", overrides_after=overrides_after)


def add_world_flags(group: argparse._ActionsContainer) -> None:
    """The flags that `play` shares too: which world the policy acts in, and what it brings along."""
    group.add_argument(
        "--curriculum",
        default="trained",
        metavar="trained|start|STEPS",
        help="where the curriculum is frozen: at the stage that the run reached (the default), at its start, "
        "or at a value of the env's step counter",
    )
    group.add_argument(
        "--fixed_horizon",
        action="store_true",
        help="end an episode that is still going at --benchmark_steps as a time-out, so that it gets a score",
    )
    group.add_argument(
        "--custom_metric",
        dest="custom_metrics",
        action="append",
        default=[],
        metavar="NAME=MODULE:FUNCTION[:mean|sum|max|min|last]",
        help="also measure this function, which takes the simulator's env and gives one value per env (repeatable)",
    )
    group.add_argument(
        "--perturb",
        action="append",
        default=[],
        metavar="NAME[=LEVEL,...]",
        help=f"apply these perturbations, each level to equally many envs (repeatable): {', '.join(PERTURBATIONS)}",
    )
    add_restore_flags(group)


def add_restore_flags(group: argparse._ActionsContainer) -> None:
    """The flags that `export` shares too: what a policy brings along from its run."""
    group.add_argument(
        "--no_restore",
        dest="restore",
        action="store_false",
        help="do not take observations, actions, control rate, default pose and gains from the run's saved config",
    )
    group.add_argument(
        "--activation",
        metavar="NAME",
        help="the network's activation function, for a run with no params/agent.yaml (default: elu)",
    )


def eval_flags(args: argparse.Namespace) -> EvalFlags:
    """The keyword arguments of `EvalConfig` that the flags ask for."""
    return cast(EvalFlags, {name: getattr(args, name) for name in EvalFlags.__annotations__ if name != "scenario"})
