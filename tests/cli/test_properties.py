import math
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import strategies as st

from stepgauge.cli.gate_flags import share
from stepgauge.cli.options import add_simulator_flags, positive_float, positive_int, whole_number
from stepgauge.cli.parser import Parser
from stepgauge.cli.slurm_flags import slurm_minutes
from support.properties import awkward_text, for_all, joined, names

SBATCH_TIMES = ["{m}", "{m}:{s:02}", "{h}:{m:02}:{s:02}", "{d}-{h}", "{d}-{h}:{m}", "{d}-{h:02}:{m:02}:{s:02}"]


@for_all(st.sampled_from(SBATCH_TIMES), st.tuples(*[st.integers(1, 99)] * 4))
def test_a_time_limit_means_what_it_does_to_sbatch(form, numbers):
    parts = dict(zip("dhms", numbers, strict=True))
    given = {unit: parts[unit[0]] for unit in ("days", "hours", "minutes", "seconds") if "{" + unit[0] in form}
    assert slurm_minutes(form.format(**parts)) == math.ceil(timedelta(**given) / timedelta(minutes=1))


@for_all(joined([*"019+-._, e%:\u00b2\uff11", "inf", "nan"], most=5), examples=150)
def test_a_number_is_pythons_and_in_range_or_is_refused(text):
    for parse, least in ((whole_number, 0), (positive_int, 1), (positive_float, 5e-324)):
        with suppress(ArgumentTypeError):
            assert least <= parse(text) == float(text) < math.inf
    with suppress(ArgumentTypeError):
        assert slurm_minutes(text) >= 1
    with suppress(ArgumentTypeError):
        assert share(text) == pytest.approx(float(text.replace("%", "")) / 100 ** text.count("%"), nan_ok=True)


@for_all(st.lists(st.builds("env.{}={}".format, names, awkward_text), max_size=3), st.integers(0, 3), st.booleans())
def test_a_flag_may_stand_anywhere_among_the_overrides_in_either_spelling(overrides, place, dashes):
    parser = Parser("train", "")
    add_simulator_flags(parser, num_envs=None)
    flag = ["--num-envs=7"] if dashes else ["--num_envs", "7"]
    args = parser.parse(["--task", "a=b", *overrides[:place], *flag, *overrides[place:]])
    assert (args.task, args.num_envs, args.overrides) == ("a=b", 7, overrides)
