import json
import math

import numpy as np
import pytest
from hypothesis import strategies as st

from stepgauge.base.errors import InputError
from stepgauge.results import codec
from stepgauge.results.result import Result
from stepgauge.results.store import load_result, save_result
from support.properties import for_all

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
documents = st.dictionaries(
    st.text(), st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)
)
columns = st.dictionaries(st.text(), st.lists(st.floats()) | st.lists(st.integers()) | st.lists(st.text()), max_size=3)


@for_all(st.text(), documents, columns)
def test_any_result_reads_back_as_it_was_from_strict_json(name, data, samples):
    result = Result("benchmark", name, data=data, samples=samples)
    lines = list(codec.encode(result))
    for line in lines:
        json.loads(line, parse_constant=pytest.fail)
    assert repr(codec.decode("\n".join(lines).splitlines())) == repr(result)


@pytest.fixture
def saved(tmp_path):
    return save_result(
        Result("benchmark", "x", samples={"a": np.array([1.5, math.inf]), "b": [2]}), tmp_path / "x.result"
    )


def test_a_file_cut_at_any_byte_is_refused(saved):
    whole = saved.read_bytes()
    assert load_result(saved).samples == {"a": [1.5, math.inf], "b": [2]}
    for length in range(len(whole) - 1):
        saved.write_bytes(whole[:length])
        with pytest.raises(InputError, match="copy it again"):
            load_result(saved)


def test_a_file_that_passed_through_windows_reads_the_same(saved):
    expected = load_result(saved)
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    assert load_result(saved) == expected


def test_a_newer_format_asks_for_an_upgrade(saved):
    saved.write_text(saved.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="Upgrade stepgauge"):
        load_result(saved)


def test_a_failed_save_leaves_the_old_file_whole(saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError):
        save_result(Result("benchmark", "x", samples={"a": [1], "b": [object()]}), saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
