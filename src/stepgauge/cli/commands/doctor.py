"""Show what is installed and usable, and what else is using the CPU or GPU. It changes nothing.

With --self_test it checks stepgauge's own answers on this machine instead, and writes a file for a bug report.
"""

from __future__ import annotations

import argparse

from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import plain
from stepgauge.cli.options import add_import_flag, positive_float
from stepgauge.cli.output import answer
from stepgauge.cli.parser import Parser
from stepgauge.report.terminal.doctor import show_doctor, show_self_test
from stepgauge.report.terminal.progress import ProgressDisplay
from stepgauge.workflows.doctor import examine

_SELF_TEST_FLAGS = ("task", "device", "output_path")


def configure(parser: Parser) -> None:
    add_import_flag(parser)
    parser.add_argument(
        "--timeout",
        type=positive_float,
        metavar="SECONDS",
        help="the limit for each simulator (default: 600), or for the whole self-test (default: 110)",
    )
    group = parser.add_argument_group("self-test")
    group.add_argument(
        "--self_test",
        action="store_true",
        help="check timings, policies and scores against independent ones; the exit code is 1 unless they pass",
    )
    group.add_argument("--task", help="the task to step and score (default: a small one of each installed simulator)")
    group.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if present, else the CPU)")
    group.add_argument("--output_path", metavar="DIR", help="the folder for its file (default: the working folder)")


def run(args: argparse.Namespace) -> int:
    if args.self_test:
        return _run_self_test(args)
    if given := [name for name in _SELF_TEST_FLAGS if getattr(args, name) is not None]:
        raise InputError(f"--{given[0]} applies only to the self-test.", "Add --self_test, or leave it out.")
    with ProgressDisplay() as display:
        found = plain(examine(imports=args.imports, timeout=args.timeout or 600.0, listener=display))
    answer(args, found, lambda screen: show_doctor(screen, found), found["warnings"])
    return 0


def _run_self_test(args: argparse.Namespace) -> int:
    from stepgauge.workflows.self_test.run import self_test

    given = {name: value for name in (*_SELF_TEST_FLAGS, "timeout") if (value := getattr(args, name)) is not None}
    with ProgressDisplay() as display:
        found = plain(self_test(**given, imports=args.imports, listener=display))
    answer(args, found, lambda screen: show_self_test(screen, found))
    return 0 if found["verdict"] == "passed" else 1
