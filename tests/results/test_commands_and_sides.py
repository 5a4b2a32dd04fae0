import pytest
from hypothesis import strategies as st

from stepgauge.base.errors import InputError
from stepgauge.results.commands import Command, command_grid, command_words
from stepgauge.results.contract import Contract, fingerprint
from stepgauge.results.sides import side_pairs
from stepgauge.results.spec import EvalSpec
from support.properties import REFUSED, for_all, mistyped, read_or_refused


@pytest.mark.parametrize(
    "typed",
    ["-0.5,0,1", "-.5, -0, +1.0", "[-0.5, 0, 1]", "(-5E-1 0 1)", "\u22120.5,0,1", (-0.5, 0, 1), [[-0.5, 0.0, 1]] * 2],
)
def test_a_command_is_read_as_people_type_it(typed):
    assert EvalSpec(commands=typed).commands == ("-0.5,0,1",)


@pytest.mark.parametrize(
    "typed", ["0.5", "1,2", "1,2,3,4", "0,5,0,0", "1,,2", "nan,0,0", "1e999,0,0", "", "gird", [None]]
)
def test_anything_else_is_refused_with_the_form(typed):
    with pytest.raises(InputError):
        command_words(typed)


@for_all(st.tuples(*[st.floats(-100, 100)] * 3))
def test_a_commands_word_gives_it_back(speeds):
    (word,) = command_words(speeds)
    assert Command.parse(word) == pytest.approx(speeds, rel=1e-5)
    assert command_words(word) == (word,)


@for_all(mistyped("-0.5,0.25,1e-1"))
def test_a_mistyped_command_is_read_or_refused(word):
    words = read_or_refused(command_words, word)
    assert words is REFUSED or command_words(words) == words


def test_the_grid_leaves_out_a_direction_that_was_not_trained():
    grid = command_grid([(-2, 3), (0, 0), (0.5, 1)])
    assert list(map(str, grid)) == ["0,0,0", "-2,0,0", "-1,0,0", "1.5,0,0", "3,0,0", "0,0,0.5", "0,0,1"]


def test_only_held_commands_change_a_contracts_hash():
    stored = Contract("Task", "abc", "builtin", "4.2", "cpu", 8, 100, 0, 0, 1, ("time_out",)).to_json()
    del stored["commands"]
    drawn, held = Contract.from_json(stored), Contract.from_json(stored | {"commands": ["1,0,0"]})
    assert fingerprint(stored) == fingerprint(drawn.hashed()) != fingerprint(held.hashed())
    assert drawn.differences(held) == [("commands", [], ["1,0,0"])]


@pytest.mark.parametrize(
    "pairs",
    [
        [("left_hip_roll_joint", "right_hip_roll_joint"), ("hip_flexion_left", "hip_flexion_right")],
        [("FL_calf_joint", "FR_calf_joint"), ("RL_calf_joint", "RR_calf_joint")],
        [("LF_HAA", "RF_HAA"), ("LH_HAA", "RH_HAA")],
        [("LL_HR", "LR_HR"), ("fl_hx", "fr_hx"), ("leg_l1_joint", "leg_r1_joint")],
        [("LHipPitch", "RHipPitch"), ("leftKnee", "rightKnee"), ("Left_Ankle", "Right_Ankle"), ("knee_l", "knee_r")],
    ],
)
def test_sides_pair_by_name_in_any_order(pairs):
    lefts, rights = zip(*pairs, strict=True)
    assert side_pairs(["waist_roll", *reversed(rights), *lefts]) == pairs


@pytest.mark.parametrize("names", [["slew", "boom"], ["robot0_LFJ1", "robot0_RFJ1"], ["left_knee", "right_hip"]])
def test_other_names_do_not_pair(names):
    assert side_pairs(names) == []
