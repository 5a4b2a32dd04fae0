import pytest

from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import read_json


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
