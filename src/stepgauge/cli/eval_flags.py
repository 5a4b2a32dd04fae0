"""The flags of the commands that play a checkpoint, made from the fields of `EvalSpec`."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Mapping
from typing import Any, cast

from stepgauge.cli.options import add_launch_flags, comma_list, positive_int, whole_number
from stepgauge.cli.parser import Parser
from stepgauge.evaluation.scenarios import gather_scenarios
from stepgauge.results.spec import FLAGS, EvalFlags, EvalSpec, Form

_PARSING: Mapping[Form, dict[str, Any]] = {
    "text": {},
    "count": {"type": positive_int},
    "seed": {"type": whole_number},
    "repeated": {"action": "append"},
    "scenario": {"action": "append"},
    "commas": {"action": "extend", "type": comma_list},
}


def add_eval_flags(
    parser: Parser,
    names: Collection[str] = FLAGS,
    defaults: Mapping[str, object] | None = None,
    overrides_after: str | None = None,
) -> None:
    """Add the flags of some of the spec's fields. One that is not typed is None among the parsed arguments.

    Args:
        parser: The command's.
        names: The fields.
        defaults: For the help, where the command's are not the spec's.
        overrides_after: See `Parser.accept_overrides`.
    """
    group = parser.add_argument_group("evaluation")
    for name, flag in FLAGS.items():
        if name not in names or flag.form == "trailing":
            continue
        default = (defaults or {}).get(name, getattr(EvalSpec, name))
        text = flag.help.replace("{default}", str(default))
        if flag.form == "switch":
            group.add_argument(flag.name, dest=name, action="store_const", const=not default, help=text)
            continue
        if flag.form in ("repeated", "scenario"):
            text += " (repeatable)"
        group.add_argument(flag.name, dest=name, metavar=flag.metavar, help=text, **_PARSING[flag.form])
        if flag.form == "scenario":
            group.add_argument("--scenarios", metavar="FILE", help="a YAML file that maps scenario names to overrides")
    add_launch_flags(parser, parser.add_argument_group("simulator"), overrides_after)


def typed_flags(args: argparse.Namespace) -> EvalFlags:
    """The flags that the user typed, as keyword arguments. `typed_scenarios` has the scenarios."""
    given = {name: value for name, value in vars(args).items() if name in FLAGS and FLAGS[name].form != "scenario"}
    return cast(EvalFlags, {name: value for name, value in given.items() if value not in (None, [])})


def typed_scenarios(args: argparse.Namespace) -> dict[str, list[str]]:
    """The overrides of each scenario, by its name."""
    return gather_scenarios(args.scenario or (), args.scenarios)
