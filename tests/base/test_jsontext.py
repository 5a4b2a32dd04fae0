from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import JsonRecord, read_json


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// mine\n[1]", r"line 1, column 1: .*it has a comment"),
        ('{"a": 1 /* one */}', "it has a comment"),
        ("[1]\n# done", r"line 2, .*it has a comment"),
        ("[1,\n2,\n]", r"line 2, column 2: .*trailing comma"),
        ('{"a": 1, }', r"column 8: .*trailing comma"),
        ("{'a': 1}", "single or curly quotes"),
        ("{\u201ca\u201d: 1}", "single or curly quotes"),
        ("[True]", "Python's spelling"),
        ("```json\n[1]\n```", "Markdown code fence"),
        ('["\x1b[32ma"]', "terminal colour codes"),
        ("[\n<<<<<<< HEAD\n1]", "merge conflict marker"),
        ('["http://a", "b, ]', "Unterminated string"),
        ("[1,", "Expecting value"),
    ],
)
def test_what_people_type_into_json_is_named(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_json(tmp_path / "a.json")


@dataclass(frozen=True)
class Joint:
    name: str
    limits: tuple[float, float]


@dataclass(frozen=True)
class Robot(JsonRecord):
    file: Path
    joints: tuple[Joint, ...]
    by_id: dict[int, list[Joint]]
    spare: Joint | None = None
    mass: float = 1.0
    json_properties = ("size",)

    @property
    def size(self):
        return len(self.joints)


def test_a_dataclass_goes_to_json_and_comes_back_with_its_tuples_paths_and_inner_dataclasses():
    knee = Joint("knee", (-1.0, 2.0))
    robot = Robot(Path("a.usd"), (knee,), {3: [knee]}, spare=knee)
    written = {"name": "knee", "limits": [-1.0, 2.0]}
    document = {"file": "a.usd", "joints": [written], "by_id": {"3": [written]}, "spare": written}
    assert robot.to_json() == {**document, "mass": 1.0, "size": 1}
    assert Robot.from_json(robot.to_json()) == robot
    assert Robot.from_json({**document, "spare": None, "from_a_later_version": 1}) == replace(robot, spare=None)
