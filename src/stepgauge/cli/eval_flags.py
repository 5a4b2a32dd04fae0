"""The flags that `eval` and `rank` share."""

from __future__ import annotations

import argparse
from typing import Any

from stepgauge.cli.options import add_simulator_flags, comma_list, positive_int, whole_number
from stepgauge.cli.parser import Parser


def add_eval_flags(parser: Parser, overrides_after: str | None = None) -> None:
    """What a checkpoint is tested on, and how its episodes are judged."""
    group = parser.add_argument_group("the test")
    group.add_argument(
        "--benchmark_steps", type=positive_int, metavar="N", help="the step budget (default: the episode limit)"
    )
    group.add_argument("--episodes_per_env", type=positive_int, default=1, metavar="N", help="default: 1")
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
        help="test under these overrides (repeatable)",
    )
    group.add_argument("--scenarios", metavar="FILE", help="a YAML map from scenario names to overrides")
    group.add_argument("--episode_seed", type=whole_number, metavar="N", help="another seed for the episodes alone")
    group.add_argument(
        "--no_restore",
        dest="restore",
        action="store_false",
        help="do not take observations, actions and control rate from the run's saved config",
    )
    group.add_argument("--activation", help="the policy's activation, for a run with no params/agent.yaml")
    add_simulator_flags(parser, num_envs=1024, seed=0, default_task="the run's own", overrides_after=overrides_after)


def eval_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `EvalConfig` that the flags ask for."""
    names = (
        "task num_envs benchmark_steps episodes_per_env seed episode_seed success device overrides imports "
        "enable_cameras restore activation"
    )
    return {name: getattr(args, name) for name in names.split()}
