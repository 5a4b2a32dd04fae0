import math

import pytest
from hypothesis import example
from hypothesis import strategies as st

from stepgauge.ranking.gates import parse_gate
from support.properties import REFUSED, for_all, mistyped, names, read_or_refused

signs = st.sampled_from([">", ">=", "\u2265", "<", "<=", "\u2264"])


@for_all(names, signs, st.floats(-1e20, 1e20), st.sampled_from(["", " "]), st.sampled_from(["", "%"]))
def test_a_gate_reads_back(name, sign, bound, space, percent):
    expected = name, sign[0] in ">\u2265", pytest.approx(bound / 100 if percent else bound)
    assert parse_gate(space.join(["", name, sign, repr(bound), percent])) == expected


@for_all(mistyped("a>=0.4%") | mistyped("b<1e300"), examples=100)
@example("b<1e1300")
@example(" >1")
def test_a_mistyped_gate_has_a_name_and_a_finite_bound_or_is_refused(text):
    gate = read_or_refused(parse_gate, text, naming=repr(text))
    assert gate is REFUSED or (gate[0].strip() and math.isfinite(gate[2]))
