"""The spelling of a curriculum's stage, and its heading."""

from pathlib import Path

import pytest
from hypothesis import strategies as st

from stepgauge.base.errors import InputError
from stepgauge.results.evaluation import load_evaluation
from stepgauge.results.stage import is_trained_stage, parse_curriculum, spell_stage, stage_heading, stage_parts
from support.properties import REFUSED, for_all, joined, read_or_refused

NAMES = st.sampled_from(["speed", "Speed", "adr", "command_vel/lin_vel_x_max", "größe", "start"])
LEVELS = st.dictionaries(NAMES, st.floats(allow_nan=False, allow_infinity=False), max_size=3)


@pytest.mark.parametrize(
    ("typed", "spelt"),
    [
        (" Last ", "last"),
        ("120,000", 120000),
        ("120_000", 120000),
        ("120,000, speed=.70", "120000,speed=0.7"),
        ("turn=1.0,speed=7e-1,500", "500,speed=0.7,turn=1"),
    ],
)
def test_a_stage_has_one_spelling(typed, spelt):
    assert parse_curriculum(typed) == spelt


@pytest.mark.parametrize(
    "typed", ["", "final", -1, True, "a=", "=1", "a=nan", "a=1e999", "a=1,a=2", "a=1,000", "7,a=1,200", "last,a=1"]
)
def test_what_is_no_stage_is_refused(typed):
    with pytest.raises(InputError, match="There is no curriculum stage"):
        parse_curriculum(typed)


@for_all(st.none() | st.integers(0, 10**15 - 1), LEVELS)
def test_a_stage_reads_back_as_it_was_spelt(steps, levels):
    spelt = spell_stage(steps, levels)
    assert (stage_parts(spelt), parse_curriculum(spelt)) == ((steps, levels), spelt)


@for_all(joined([*"0129,,==._-e a²", "000", "speed", "last", "inf"]), examples=300)
def test_any_text_is_refused_or_has_a_spelling_that_stays(text):
    spelt = read_or_refused(parse_curriculum, text)
    assert spelt is REFUSED or parse_curriculum(spelt) == spelt


def test_a_stored_result_keeps_its_heading():
    setup = load_evaluation(Path(__file__).parents[1] / "fixtures/stored/format-1-robots/evaluation.result").setup
    assert stage_heading(setup.stage, setup.curriculum).endswith("the stage that training reached (step 288)")
    assert is_trained_stage(setup.stage, setup.curriculum)


@pytest.mark.parametrize(("override", "place"), [(None, "its start"), ("init_difficulty=10", "its last stage")])
def test_a_stored_result_that_was_not_at_its_trained_stage_no_longer_says_so(override, place):
    stage, terms = {"name": "trained", "steps": 96, "logged": {}}, {"a": {"kind": "performance", "override": override}}
    assert stage_heading(stage, terms).startswith(f"Curriculum, frozen at {place}")
    assert not is_trained_stage(stage, terms)
