"""Reading profiles: whole, cut off, and not profiles at all."""

import gzip
import json
import os

import pytest

from stepgauge.base.errors import InputError
from stepgauge.trace import nsys
from stepgauge.trace.readers import events, read_profile
from stepgauge.workflows.profile_show import summarize_profile
from support.tracing import by_name, calls, chrome_trace, nsys_export

SPANS = [(f"f{index % 3}", "work", 10 * index, 5) for index in range(40)]


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_trace_cut_at_any_byte_is_read_as_far_as_it_goes(tmp_path, compress):
    whole = compress(chrome_trace(tmp_path / "whole", *SPANS[:6]).read_bytes())
    found = []
    for length in range(1, len(whole) + 1):
        (tmp_path / "cut").write_bytes(whole[:length])
        try:
            profile = read_profile(tmp_path / "cut")
        except InputError:
            assert not found
            continue
        found.append(len(profile.ranges.start))
        assert found[-1] == 6 or "cut off" in profile.warnings[0]
    assert found == sorted(found)
    assert set(found) == set(range(7))
    assert profile.complete


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_any_layout_across_blocks(tmp_path, monkeypatch, indent):
    document = json.loads(
        chrome_trace(tmp_path / "t", *[(*span, 1, {"é": {"a": "},\n"}}) for span in SPANS]).read_text()
    )
    (tmp_path / "t").write_text(
        json.dumps({"n": 123456789, **document, "after": []}, indent=indent, ensure_ascii=False)
    )
    for block in (7, 100, 10_000):
        monkeypatch.setattr(events, "_BLOCK", block)
        stream = events.EventStream(tmp_path / "t", compressed=False)
        assert (list(stream), stream.header, stream.complete) == (
            document["traceEvents"],
            {"n": 123456789, "after": []},
            True,
        )


def test_begin_and_end_events_and_damaged_ones(tmp_path):
    listed = [
        {"ph": "B", "name": "a", "ts": 1.5},
        {"ph": "X", "name": "b", "ts": "soon", "dur": 1},
        {"ph": "E", "ts": 4},
        {"ph": "B", "name": "c", "ts": 5},
    ]
    (tmp_path / "t.json").write_text(json.dumps(listed))
    summary = summarize_profile(tmp_path / "t.json")
    assert by_name(summary)["a"].times.total_ns == 2500
    assert summary.warnings == [
        "Left out 1 range with a beginning and no end.",
        "Left out 1 event with a missing or impossible field.",
    ]


def test_a_cut_export_is_read_as_far_as_it_goes(tmp_path):
    rows = [
        {"start": index, "end": index + 1, "eventType": 59, "text": "step", "globalTid": 1} for index in range(5000)
    ]
    whole = nsys_export(tmp_path / "whole.sqlite", NVTX_EVENTS=rows).read_bytes()
    (tmp_path / "cut.sqlite").write_bytes(whole[: len(whole) // 2 + 100])
    summary = summarize_profile(tmp_path / "cut.sqlite")
    assert 2000 < calls(summary)["step"] < 3000
    assert not summary.complete
    assert summarize_profile(tmp_path / "whole.sqlite").complete


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (b"step,loss\n1,2\n", "is not a profile"),
        (b'{"results": []}', "is not a profile"),
        (bytes(range(256)), "is not a profile"),
        (b'[{"module": "a", "functions": []}]', "profile run --trace"),
        (b"SQLite format 3\0" + bytes(50), "cut off before its first table"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b'[{"ph":"M","name":"stepgauge","pid":0,"args":{"entry":"settings","format":2}}]', "Upgrade stepgauge"),
    ],
)
def test_what_is_not_a_profile(tmp_path, content, said):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=said):
        read_profile(tmp_path / "file")


def test_another_programs_database(tmp_path):
    with pytest.raises(InputError, match="not an export of Nsight Systems"):
        read_profile(nsys_export(tmp_path / "other.sqlite", people=[{"name": "a"}]))


def test_format_1_stays_readable(fixtures):
    summary = summarize_profile(fixtures / "trace/format-1.json.gz")
    assert calls(summary) == {"lab.generate": 2, "lab.wait": 2, "lab.update": 2}
    assert (summary.recorder, summary.sync, summary.never_called) == ("stepgauge", True, ["lab.never"])
    assert summary.iteration.count == 2


@pytest.mark.parametrize(("window", "never"), [([], ["lab.Env", "lab.gone"]), (["capture"], ["lab.gone"])])
def test_nsight_systems_cannot_tell_what_ran_outside_its_capture(tmp_path, window, never):
    entries = [
        {"entry": "settings", "format": 1, "listed": ["lab.Env", "lab.gone"]},
        {"entry": "site", "name": "lab.Env", "target": "lab.Env", "role": ""},
    ]
    texts = [(75, "stepgauge"), *((34, json.dumps(one)) for one in entries), *((60, name) for name in window)]
    rows = [{"start": 1, "end": 2, "eventType": kind, "text": text, "domainId": 1} for kind, text in texts]
    assert summarize_profile(nsys_export(tmp_path / "t.sqlite", NVTX_EVENTS=rows)).never_called == never


def test_an_export_stands_for_its_report_only_while_it_is_as_new(tmp_path, monkeypatch):
    def export_of(name, path):
        return nsys_export(path, NVTX_EVENTS=[{"start": 1, "end": 2, "eventType": 59, "text": name}])

    monkeypatch.setattr(nsys, "export", lambda report, database: export_of(report.read_text(), database))
    report, export = tmp_path / "p.nsys-rep", export_of("exported", tmp_path / "p.sqlite")
    report.write_text("recorded again")
    os.utime(report, (2000, 2000))
    os.utime(export, (2000, 2000))
    assert calls(summarize_profile(tmp_path / "p")) == {"exported": 1}
    assert summarize_profile(export).warnings == []
    os.utime(export, (1000, 1000))
    assert calls(summarize_profile(tmp_path / "p")) == {"recorded again": 1}
    assert "may be of an earlier recording" in summarize_profile(export).warnings[0]
    chrome_trace(tmp_path / "p.json", *SPANS)
    with pytest.raises(InputError, match="could mean"):
        read_profile(tmp_path / "p")
