"""How often `verify` blames a correct controller, and how often it names a mistake, in logs as robots write them.

    python benchmarks/verify_error_rates.py [--correct 100] [--wrong 4]

Each log has its own seed and a style that is drawn at random: rows at the motors' rate, a stand-up phase, dropped rows,
jitter, few digits, other names for the columns. The robot and its controller are those of tests/support/robot_logs.py.
It takes about a minute, and exits with 1 if any answer is wrong.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import stepgauge

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.robot_logs import MISTAKES, LeggedRobot, random_style


def is_answered(robot, path, seed, mistake=None):
    style = random_style(np.random.default_rng(seed))
    if mistake == "control_rate":
        style = replace(style, has_time=True)
    if mistake == "history_start":  # The log has to hold the first step.
        style = replace(style, late_start=0, dropped=0.0)
    found = stepgauge.verify(robot.folder, log=robot.write(path, *filter(None, [mistake]), style=style, seed=seed))
    kinds = {finding.kind for finding in found.findings}
    is_right = kinds == {MISTAKES[mistake][0]} if mistake else found.verdict == "match"
    if not is_right:
        print(f"{mistake or 'correct'}, seed {seed}, {style}: {found.verdict}")
        for line in [*(f"{finding.kind}: {finding.message}" for finding in found.findings), *found.not_understood]:
            print(f"    {line}")
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--correct", type=int, default=100, help="logs of a correct controller")
    parser.add_argument("--wrong", type=int, default=4, help="logs for each mistake")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        robot, path = LeggedRobot(Path(scratch) / "bundle"), Path(scratch) / "log.csv"
        matched = sum(is_answered(robot, path, args.seed + at) for at in range(args.correct))
        planted = list(MISTAKES) * args.wrong
        named = sum(is_answered(robot, path, args.seed + args.correct + at, name) for at, name in enumerate(planted))
    print(f"{matched} of {args.correct} correct logs match.")
    print(f"{named} of {len(planted)} mistakes are named, with no finding of another kind.")
    return int(matched < args.correct or named < len(planted))


if __name__ == "__main__":
    sys.exit(main())
