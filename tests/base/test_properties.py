import json
import math
import re

import pytest
import yaml
from hypothesis import example
from hypothesis import strategies as st

from stepgauge.base import units
from stepgauge.base.files import read_text
from stepgauge.base.jsontext import dumps, read_json
from stepgauge.base.trees import ABSENT, differences, lookup
from stepgauge.base.yamlfile import parse_yaml, parse_yaml_document
from stepgauge.base.yamltags import bare_scalar
from support.properties import REFUSED, awkward_text, for_all, joined, mistyped, names, read_or_refused, trees

# PyYAML leaves `1e3` and `09` unquoted, as it does not take them for numbers.
words = awkward_text.filter(lambda text: not re.fullmatch(r"[-\d._e]+", text))
values = trees(st.none() | st.booleans() | st.integers() | st.floats() | words)

TAGGED = """
base: &base {dt: 1e-2, ids: !!python/object/apply:builtins.slice [null, 3, null]}
env:
  <<: *base
  func: !!python/name:math.sin ''
  size: !!python/tuple [1, 0x10, .inf]
  kinds: !!set {a, b}
  path: !!python/object/apply:pathlib.PosixPath [/, data]
  gain: !!python/object/apply:numpy.core.multiarray.scalar
  - !!python/object/apply:numpy.dtype {args: [f8]}
  - !!binary AAAAAAAA+D8=
"""


@for_all(values, st.sampled_from([False, True, None]), st.sampled_from([None, '"']), st.booleans())
def test_yaml_gives_back_what_pyyaml_wrote_in_any_style(value, flow, quotes, unicode):
    text = yaml.safe_dump(value, default_flow_style=flow, default_style=quotes, allow_unicode=unicode, sort_keys=False)
    assert repr(parse_yaml(text, "x")) == repr(value)


@for_all(st.dictionaries(names, trees(st.integers()), min_size=1))
def test_each_key_is_placed_on_its_own_line(data):
    lines = yaml.safe_dump(data, allow_unicode=True).split("\n")
    document = parse_yaml_document("\n".join(lines), "x")
    assert all(lines[document.line(key) - 1].startswith(f"{key}:") for key in data)


@for_all(mistyped(TAGGED) | awkward_text, examples=150)
def test_mistyped_yaml_is_plain_data_or_is_refused(text):
    data = read_or_refused(parse_yaml, text, "env.yaml", naming="env.yaml")
    assert data is REFUSED or json.dumps(data)


@for_all(st.sampled_from(["object/apply", "object/new", "object", "name", "module"]), st.sampled_from("[{'"))
def test_no_tag_calls_what_it_names(tmp_path, kind, bracket):
    argument = json.dumps(str(tmp_path / "made"))
    content = {"[": f"[{argument}]", "{": f"{{args: [{argument}]}}", "'": "''"}[bracket]
    assert f"python/{kind}:os.mkdir" in repr(parse_yaml(f"a: !!python/{kind}:os.mkdir {content}", "x"))
    assert not (tmp_path / "made").exists()


@for_all(joined([*"0179+-._exo", "inf", "\u0131nf", "nan"], most=6), examples=150)
@example(".\u0131nf")
def test_a_bare_number_means_what_it_does_to_python(text):
    value = bare_scalar(text)
    if isinstance(value, str):
        assert value == text
        assert not re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", text)
    elif text and math.isfinite(value):
        assert value == (int(text, 0) if re.search("[xo]", text) else float(text.replace("_", "")))


@for_all(awkward_text, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n", "\r"]))
def test_text_is_the_same_however_an_editor_saved_it(tmp_path, text, encoding, line_end):
    (tmp_path / "x").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "x") == text


@for_all(values)
def test_json_reads_back_with_null_for_what_is_not_finite(tmp_path, value):
    (tmp_path / "x").write_text(dumps(value))
    assert read_json(tmp_path / "x") == json.loads(json.dumps(value), parse_constant=lambda _: None)


@for_all(mistyped('[{"a": [1, 2.5],\n "b": {"c": null}},\n "text"]'))
def test_mistyped_json_is_refused_with_its_line_exactly_when_it_is_invalid(tmp_path, text):
    (tmp_path / "x").write_bytes(text.encode())
    try:
        expected = json.loads(text)
    except ValueError:
        expected = REFUSED
    assert read_or_refused(read_json, tmp_path / "x", naming="x, line ") == expected


@for_all(*[st.dictionaries(names, trees(st.integers(0, 1)), max_size=3)] * 2)
def test_configs_differ_exactly_where_their_values_do(a, b):
    found = list(differences(a, b))
    assert bool(found) == (a != b)
    assert all(lookup(a, one.key, ABSENT) == one.a != one.b == lookup(b, one.key, ABSENT) for one in found)
    assert {one.key for one in found} == {one.key for one in differences(b, a)}


@for_all(st.floats(1e-7, 1e16))
def test_a_shown_figure_is_right_to_three_digits(value):
    scales = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "": 1, "B": 1}
    scales |= {f"{letter}iB": 1024**power for power, letter in enumerate("KMGT", start=1)}
    for show, given in ((units.number, -value), (units.duration, value), (units.size, math.ceil(value))):
        digits, _, unit = show(given).partition(" ")
        assert float(digits.replace(",", "")) * scales[unit] == pytest.approx(given, rel=0.0051)
