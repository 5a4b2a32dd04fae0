"""The ledger's Markdown, as commands write it and as people edit it."""

import codecs

import pytest
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stepgauge.base.errors import InputError
from stepgauge.runs.ledger.cells import escape, split_row, unescape
from stepgauge.runs.ledger.ledger import FINISHED, ONGOING, Ledger
from stepgauge.runs.ledger.lookup import kind_of
from stepgauge.workflows import ledger
from support.made_results import empty_run
from support.properties import for_all

BY_HAND = """\
# Our experiments

Ask Noor before adding | anything.

| Status | Meaning |
|---|---|
| running | it runs |

```
| Name | Task | Kind |
|---|---|---|
| example | x | smoke |
```

Owner | Type  | **Experiment** | State   | Slurm job | Goal
:-----|-------|----------------|---------|----------:|-----
Noor  | smoke | `first`        | running | 11        | a \\| b
Wei   | Training | **second** | pending | - | see `a|b`

| Ada | diagnostic | third |

<!--
| Old | smoke | hidden |
-->
Closing words.
"""


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / ONGOING).write_text(BY_HAND)
    return tmp_path / "docs"


def test_a_table_is_read_as_people_type_it(docs):
    listed = ledger.list_entries()
    assert [(one["name"], one["kind"], one["job_id"], one["intention"], one["extra"]) for one in listed.ongoing] == [
        ("first", "smoke", "11", "a | b", {"Owner": "Noor"}),
        ("second", "Training", "", "see a|b", {"Owner": "Wei"}),
        ("third", "diagnostic", "", "", {"Owner": "Ada"}),
    ]
    assert listed.warnings == []


@pytest.mark.parametrize(
    ("mark", "encoding", "line_end"),
    [(b"", "utf-8", "\n"), (codecs.BOM_UTF8, "utf-8", "\r\n"), (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n")],
)
def test_an_update_changes_one_line_and_keeps_the_encoding_the_mode_and_a_link(docs, mark, encoding, line_end):
    def saved(text):
        return mark + text.replace("\n", line_end).encode(encoding)

    real = docs.parent / "shared.md"
    real.write_bytes(saved(BY_HAND))
    real.chmod(0o664)
    (docs / ONGOING).unlink()
    (docs / ONGOING).symlink_to(real)
    ledger.update("first", {"status": "paused", "owner": "Zoë"})
    old = "Noor  | smoke | `first`        | running | 11        | a \\| b"
    new = "| Zoë  | smoke | `first`        | paused  | 11        | a \\| b|"
    assert real.read_bytes() == saved(BY_HAND.replace(old, new))
    assert real.stat().st_mode & 0o777 == 0o664


def test_missing_columns_go_on_the_right_and_extra_ones_move_with_a_row(docs):
    ledger.add("fourth", {"task": "Dig", "date": "2026-03-31", "Owner": "Kim"})
    assert Ledger(docs).ongoing.tables[0].keys == [
        "Owner",
        "kind",
        "name",
        "status",
        "job_id",
        "intention",
        "date",
        "task",
    ]
    assert (docs / ONGOING).read_text().endswith("-->\nClosing words.\n")
    ledger.close("first")
    listed = ledger.list_entries()
    assert [one["name"] for one in listed.ongoing] == ["second", "third", "fourth"]
    assert [(one["name"], one["intention"], one["extra"]) for one in listed.finished] == [
        ("first", "a | b", {"Owner": "Noor"})
    ]


@for_all(
    st.lists(st.sampled_from([*"|\\`*_[]()<>&#;~!$ a1é\n", "<br>", "&amp;", "<b>", "-->"]), max_size=12).map("".join),
    examples=300,
)
def test_any_text_stays_text_in_one_cell(text):
    cell = escape(text)
    assert [unescape(one) for one in split_row(f"| {cell} | next |")] == [text.strip(), "next"]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(f"| {cell} | next |\n|-|-|")
    shown = next(token for token in tokens if token.type == "inline").children
    assert all(token.type == "text" or token.content == "<br>" for token in shown)
    assert "".join(token.content if token.type == "text" else "\n" for token in shown) == text.strip()


def test_a_row_with_too_many_cells_is_named_and_never_rewritten(docs):
    (docs / ONGOING).write_text(text := BY_HAND.replace("a \\| b", "a | b"))
    assert "line 17: the row has 7 cells under 6 columns" in ledger.list_entries().warnings[0]
    for change in (lambda: ledger.close("first"), lambda: ledger.update("second", {"task": "Dig"})):
        with pytest.raises(InputError, match="line 17"):
            change()
    assert (docs / ONGOING).read_text() == text


def test_a_windows_path_that_ends_a_row_keeps_its_column(docs):
    (docs / ONGOING).write_text("Name | Task | Status | Note\n-|-|-|-\na | Dig | running | C:\\logs\\\n")
    (row,) = ledger.update("a", {"job_id": "5"}).ongoing
    assert (row["job_id"], row["extra"]) == ("5", {"Note": "C:\\logs\\"})


def test_rows_that_cannot_be_read_are_not_passed_over_in_silence(docs):
    (docs / ONGOING).write_text("| Name | Kind | Task |\n| a | smoke | Dig |\n")
    assert "line 1: a row with no header" in ledger.list_entries().warnings[0]
    (docs / ONGOING).write_text("```\n" + BY_HAND.replace("```", ""))
    with pytest.raises(InputError, match="line 1: this block is never closed"):
        ledger.list_entries()


@pytest.mark.parametrize("coloured", ["| Name | Kind | Task |", "|---|---|---|", "smoke"])
def test_colour_codes_in_a_table_are_named(docs, coloured):
    text = "```\n\x1b[31ma | log\x1b[0m\n```\n| Name | Kind | Task |\n|---|---|---|\n| a | smoke | Dig |\n"
    (docs / ONGOING).write_text(text)
    assert ledger.list_entries().ongoing[0]["kind"] == "smoke"
    (docs / ONGOING).write_text(text.replace(coloured, f"\x1b[32m{coloured}\x1b[0m"))
    with pytest.raises(InputError, match=r"line [456]: .*terminal colour codes"):
        ledger.list_entries()


def test_the_kind_of_a_run_is_found_by_path_or_name_from_anywhere(tmp_path, monkeypatch):
    project = tmp_path / "project"
    names = ["2026-01-01_10-00-00_base", "2026-01-02_10-00-00_base", "2026-01-03_10-00-00_v2_base", "far", "linked"]
    first, second, other, far, linked = (empty_run(project / "logs" / name, 0) for name in names)
    monkeypatch.chdir(tmp_path)
    assert kind_of(first) is None
    (project / "docs").mkdir()
    (project / "docs" / FINISHED).write_text(
        "| Name | Run name | Kind | Path |\n|-|-|-|-|\n"
        f"| a | base | smoke | `logs/{first.name}/` |\n"
        "| b | base | training | |\n"
        "| c | | Sanity check | cluster:/scratch/logs/far |\n"
        "| d | | diagnostic | [run](../logs/linked) |\n"
        "| e | | smoke | logs |\n"
    )
    found = [kind_of(run) for run in (first, second, other, far, linked)]
    assert found == ["smoke", "training", None, "Sanity check", "diagnostic"]
    monkeypatch.chdir(project / "logs")
    assert kind_of(tmp_path / "elsewhere" / "base") == "training"
