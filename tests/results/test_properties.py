import json

import pytest
from hypothesis import strategies as st

from stepgauge.results import codec
from stepgauge.results import measurements as kinds
from stepgauge.results.result import Result
from stepgauge.results.store import load_result
from support.properties import REFUSED, awkward_text, for_all, mangled, names, read_or_refused

numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
measurements = st.one_of(
    st.builds(kinds.SingleMeasurement, names, numbers | awkward_text, names),
    st.builds(kinds.StatisticalMeasurement, names, numbers, numbers, st.integers(0)),
    st.builds(kinds.BooleanMeasurement, names, st.booleans()),
    st.builds(kinds.DictMeasurement, names, st.dictionaries(names, numbers, max_size=2)),
    st.builds(kinds.ListMeasurement, names, st.lists(numbers, max_size=2)),
)
metadata = st.builds(kinds.as_metadata, names, numbers | awkward_text | st.dictionaries(names, numbers, max_size=2))
phases = st.builds(kinds.TestPhase, awkward_text, st.lists(measurements, max_size=3), st.lists(metadata, max_size=2))

PHASE = kinds.TestPhase("runtime", [kinds.SingleMeasurement("FPS", 2.5)], [kinds.as_metadata("task", "Ant")])
SAMPLE = Result("benchmark", "x", phases=[PHASE], samples={"a": [1.5, float("inf")], "b": [2]}, id="1", created_at="")
LINES = list(codec.encode(SAMPLE))


@for_all(phases)
def test_a_phase_reads_back_even_without_the_names_of_its_kinds(phase):
    assert codec.decode(codec.encode(Result("benchmark", "x", phases=[phase]))).phases == [phase]
    document = phase.to_json()
    for item in document["measurements"] + document["metadata"]:
        del item["type"]
    assert kinds.TestPhase.from_json(document) == phase


@for_all(st.integers(0, len("\n".join(LINES)) - 1))
def test_a_result_cut_anywhere_is_refused(length):
    with pytest.raises(codec.FormatError):
        codec.decode("\n".join(LINES)[:length].split("\n"))


def test_a_spelling_too_large_for_a_float_is_damage():
    with pytest.raises(codec.FormatError):
        codec.decode(line.replace('"inf"', "9" * 400) for line in LINES)


@for_all(mangled([json.loads(line) for line in LINES]), examples=150)
def test_a_mangled_result_is_refused_or_can_be_saved_again(tmp_path, lines):
    path = tmp_path / "x.result"
    path.write_text("\n".join(map(json.dumps, lines if isinstance(lines, list) else [lines])))
    result = read_or_refused(load_result, path, naming=path)
    if result is not REFUSED:
        assert [len(values) for values in result.samples.values()] == [2, 1]
        assert codec.decode(codec.encode(result)) == result
