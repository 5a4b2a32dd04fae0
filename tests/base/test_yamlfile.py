import math
import pathlib

import numpy as np
import pytest
import yaml

from stepgauge.base.errors import InputError
from stepgauge.base.yamlfile import MAX_BYTES, parse_yaml, parse_yaml_document, read_yaml

CLEAN = "sim:\n  dt: 0.005\n  fabric: true\n  gravity: [0, 0, -9.81]\nname: walk\n"


def parse(text):
    return parse_yaml(text, "f.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-4", 0.0001), ("1.E+3", 1000.0), ("-.inf", -math.inf), ("010", 10), ("0x1F", 31), ("4_096", 4096)],
        *[("tRUE", True), ("FALSE", False), ("Off", False), ("NULL", None), ("~", None), ("\u22121.5", -1.5)],
        *[("12:00:00", "12:00:00"), ("2026-01-05", "2026-01-05"), ("'1e-4'", "1e-4"), ("!!str 5", "5")],
        *[("\u201cwalk\u201d", "walk"), ("none", "none"), ("9" * 5000, math.inf)],
    ],
    ids=lambda case: str(case)[:12],
)
def test_scalars_mean_what_people_mean(text, value):
    found = parse(f"key: {text}")["key"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("true", "TRUE").encode(),
        CLEAN.replace(" ", "\u00a0").encode(),
        f"---\n# comment\n{CLEAN}---\n".encode(),
    ],
)
def test_hand_edited_files_read_like_clean_ones(tmp_path, raw):
    (tmp_path / "env.yaml").write_bytes(raw)
    assert read_yaml(tmp_path / "env.yaml") == yaml.safe_load(CLEAN)


def test_python_objects_become_plain_data():
    config = {"ids": slice(None, 3), "range": (1, 2), "f": math.sin, "gain": np.float32(0.5), 7: pathlib.Path("/a/b")}
    assert parse(yaml.dump(config)) == {
        "ids": {"__tag__": "python/object/apply:builtins.slice", "items": [None, 3, None]},
        "range": [1, 2],
        "f": "python/name:math.sin",
        "gain": 0.5,
        7: "/a/b",
    }


def test_pickled_tensors_are_equal_exactly_when_their_values_are():
    torch = pytest.importorskip("torch")
    tensors = [torch.ones(3), torch.ones(3), torch.zeros(3)]
    dumps = [yaml.dump(tensor) for tensor in tensors]
    assert dumps[0] != dumps[1]
    assert parse(dumps[0]) == parse(dumps[1]) != parse(dumps[2])


def test_an_object_that_points_back_to_itself():
    assert parse("&a !!python/object:lab.Cfg {parent: *a}")["parent"] == "python/object:lab.Cfg"


def test_a_tag_runs_nothing(tmp_path):
    assert parse(f"!!python/object/apply:os.mkdir ['{tmp_path}/made']")["items"] == [f"{tmp_path}/made"]
    assert not (tmp_path / "made").exists()


def test_aliases_are_copies_and_merges_yield_to_own_keys():
    data = parse("a: &x {n: [1], m: 2}\nb: *x\nc: {m: 3, <<: *x}")
    data["a"]["n"].append(2)
    assert (data["b"], data["c"]) == ({"n": [1], "m": 2}, {"n": [1], "m": 3})


def test_lines_of_keys_and_items():
    document = parse_yaml_document("# c\njobs:\n  - task: a\n\n  - task: b\n    envs: 4\n", "suite.yaml")
    assert document.place("jobs", 1, "envs") == "suite.yaml, line 6"
    assert (document.line("jobs"), document.line("jobs", 1, "absent")) == (2, 5)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "limit of 500,000 values"),
        (f"a: &a {'x' * 64000}\nb: [{'*a, ' * 1000}]", "limit of 500,000 values"),
        ("[" * 100_000, "limit of 100 levels"),
        (CHAIN, "limit of 100 levels"),
        ("a: &a [*a]", "line 1: the alias"),
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' is already on line 1"),
        ("a:\n\tb: 1", "line 2: the line is indented with a tab"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("a: 1\nb: [1, 2\n", "line 3: not valid YAML .* from line 2"),
        ("a: 1\n\0\0\0", "zero bytes"),
        ("```yaml\na: 1\n```", "line 1: this is a Markdown code fence"),
        ("a: 1\nb: \x1b[32m2\x1b[0m", "line 2: this line holds terminal colour codes"),
        ("a: \x07", "not valid YAML"),
    ],
    ids=lambda case: case[:20],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "env.yaml").write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(InputError, match="limit of 16 MiB"):
        read_yaml(tmp_path / "env.yaml")
