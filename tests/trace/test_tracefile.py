"""Reading trace files."""

import json

import pytest

from stepgauge.base.errors import InputError
from stepgauge.trace.recording import make_plan
from stepgauge.trace.tracefile import PRESETS, read_trace_file, targets_of

ENTRY = {"domain": "Task", "color": "0x9C27B0", "module": "lab.env", "functions": ["Env.step"]}


def saved(tmp_path, content):
    path = tmp_path / "trace.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def test_an_item_overrides_its_entry(tmp_path):
    item = {"function": "f", "module": "lab.other", "domain": "Other", "color": "0xFF00ff00", "category": 3}
    entries = [
        {"_comment": "alone"},
        {**ENTRY, "_comment": ["a"], "functions": ["Env.step", item]},
        {**ENTRY, "functions": []},
    ]
    assert [target[:5] for target in read_trace_file(saved(tmp_path, entries))] == [
        ("lab.env", "Env.step", "Task", 0x9C27B0, ""),
        ("lab.other", "f", "Other", 0x00FF00, "3"),
    ]


@pytest.mark.parametrize("color", ["0xFF0000", "0Xff0000", "#FF0000", "FF0000", " red ", 0xFF0000])
def test_colours_as_people_write_them(tmp_path, color):
    assert read_trace_file(saved(tmp_path, [{**ENTRY, "color": color}]))[0].color == 0xFF0000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "trace.json").write_bytes(json.dumps([ENTRY], indent=2).replace("\n", "\r\n").encode(encoding))
    assert [target.name for target in read_trace_file(tmp_path / "trace.json")] == ["lab.env.Env.step"]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("lab.env", 'entry 2: "lab.env" is not an object'),
        ({"functions": ["f"]}, 'entry 2: "module" is missing'),
        ({"module": "lab", "function": "f"}, 'entry 2 (lab): "functions" is missing. Rename "function"'),
        ({**ENTRY, "functions": "Env.step"}, 'entry 2 (lab.env): "functions" is "Env.step", not a list'),
        ({**ENTRY, "functions": [7]}, '7 in "functions" is not a name'),
        ({**ENTRY, "functions": [{"color": "0x1"}]}, '"function" is missing'),
        ({**ENTRY, "functions": ["step()"]}, 'the function "step()" is not a dotted name'),
        ({**ENTRY, "module": "lab/env.py"}, 'the module "lab/env.py" is not a dotted name'),
        ({**ENTRY, "color": "0xGG"}, '"0xGG" is not a color'),
        ({**ENTRY, "domain": ["a"]}, 'the domain is ["a"]'),
        ({**ENTRY, "role": "iteration"}, "It can be loop, update, step"),
    ],
)
def test_a_malformed_entry_is_named_with_the_reason(tmp_path, entry, said):
    with pytest.raises(InputError) as raised:
        read_trace_file(saved(tmp_path, [ENTRY, entry]))
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ('[\n{"module": "a",}]', "line 2"),
        (json.dumps(ENTRY), "not a JSON array"),
        (" " * 5_000_000, "limit"),
        ('[{"module": "a", "functions": ["f"], "module": "b", "functions": ["g"]}]', '"module" twice, as "a" and "b"'),
    ],
    ids=["empty", "comma", "object", "huge", "repeat"],
)
def test_a_malformed_file(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read_trace_file(saved(tmp_path, text))


def test_comments_may_repeat_and_null_is_as_good_as_absent(tmp_path):
    text = '[{"_note": "a", "_note": "b", "module": "lab", "functions": ["f"], "role": null, "detail": null}]'
    assert read_trace_file(saved(tmp_path, text)) == targets_of(["lab:f"])


def test_a_function_listed_again_keeps_its_look_and_gains_the_presets_role(tmp_path):
    path = saved(tmp_path, [{**ENTRY, "module": "rsl_rl.algorithms.ppo", "functions": ["PPO.update"]}])
    (update,) = [target for target in targets_of([path, "auto"]) if target.path == "PPO.update"]
    assert (update.domain, update.role, update.preset) == ("Task", "update", "")


def test_a_file_without_roles_borrows_the_presets():
    plan = make_plan(["rsl_rl.algorithms.ppo:PPO.update", "lab:f"], False, False, 1, 3, None)
    assert [target.role for target in plan.targets] == ["update", ""]


def test_a_misspelt_preset():
    with pytest.raises(InputError, match="Did you mean isaaclab"):
        targets_of(["isaac_lab"])


def test_each_domain_of_the_presets_has_one_colour():
    looks = {(target.domain, target.color) for target in targets_of(PRESETS)}
    assert len(looks) == len(dict(looks)) == len({color for _, color in looks})


def test_isaac_labs_own_file(samples):
    assert len(read_trace_file(samples / "profiles/isaaclab-nsys-trace.json")) == 109
