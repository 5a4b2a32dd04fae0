import gzip
import json
from pathlib import Path

import pytest
from hypothesis import example
from hypothesis import strategies as st

from stepgauge.base.jsontext import dumps
from stepgauge.trace.readers import read_profile
from stepgauge.trace.tracefile import read_trace_file, targets_of
from stepgauge.workflows.profile_show import summarize_profile
from support.properties import REFUSED, awkward_text, for_all, mangled, mistyped, names, read_or_refused
from support.tracing import nsys_export

dotted = st.lists(names, min_size=1, max_size=3).map(".".join)
spans = st.lists(st.tuples(awkward_text, st.integers(0, 10**12), st.integers(0, 10**9)), min_size=1, max_size=5)

ITEM = {"function": "f", "module": "other", "role": "update", "optional": True, "category": "c"}
TRACE_FILE = [{"domain": "Task", "color": "0x9C27B0", "module": "lab.env", "functions": ["Env.step", ITEM]}]
OWN_PROFILE = json.loads(gzip.decompress((Path(__file__).parents[1] / "fixtures/trace/format-1.json.gz").read_bytes()))
WHERE = {"ph": "X", "pid": 1, "tid": 1}
PYTORCH_PROFILE = {
    "schemaVersion": 1,
    "deviceProperties": [{"id": 0, "name": "A100"}],
    "traceEvents": [
        {**WHERE, "name": "step", "cat": "cpu_op", "ts": 0, "dur": 90},
        {**WHERE, "name": "cudaLaunchKernel", "cat": "cuda_runtime", "ts": 5, "dur": 2, "args": {"correlation": 1}},
        {**WHERE, "name": "gemm", "cat": "kernel", "ts": 9, "dur": 30, "args": {"correlation": 1, "device": 0}},
    ],
}
EXPORT = {
    "StringIds": [{"id": 1, "value": "cudaDeviceSynchronize"}, {"id": 2, "value": "gemm"}],
    "NVTX_EVENTS": [
        {"start": 0, "eventType": 75, "text": "stepgauge", "globalTid": 1, "domainId": 1},
        {"start": 0, "eventType": 34, "text": '{"entry": "note", "text": "x"}', "globalTid": 1, "domainId": 1},
        {"start": 0, "end": 9000, "eventType": 59, "textId": 2, "globalTid": 1, "color": 255},
    ],
    "RUNTIME": [{"start": 1, "end": 2, "correlationId": 1, "globalTid": 1, "nameId": 1}],
    "KERNEL": [{"start": 10, "end": 1000, "correlationId": 1, "shortName": 2}],
    "TARGET_INFO_GPU": [{"id": 0, "name": "A100"}],
}


def ranges_in(path):
    profile = read_profile(path)
    rows = zip(profile.ranges.label, profile.ranges.start.tolist(), profile.ranges.end.tolist(), strict=True)
    return [(profile.labels[label].name, start, end - start) for label, start, end in rows], profile.complete


def chrome_text(listed, paired=False):
    events = []
    for name, start, length in listed:
        begin = {**WHERE, "name": name, "ts": start / 1000}
        end = {**WHERE, "ph": "E", "ts": (start + length) / 1000}
        events += [{**begin, "ph": "B"}, end] if paired else [{**begin, "dur": length / 1000}]
    return '{"traceEvents": [\n' + ",\n".join(json.dumps(event, ensure_ascii=False) for event in events) + "\n]}"


def assert_summed_up_or_refused(path):
    summary = read_or_refused(lambda: summarize_profile(path))
    if summary is not REFUSED:
        assert all(0 <= row["self_ns"] <= row["total_ns"] for row in json.loads(dumps(summary))["ranges"])


@for_all(dotted, st.lists(dotted, unique=True, max_size=3), st.integers(0, 0xFFFFFF), st.sampled_from(["0x", "#"]))
def test_a_target_is_the_same_in_a_file_and_as_a_word(tmp_path, module, functions, color, prefix):
    entry = {"module": module, "functions": functions, "color": f"{prefix}{color:06X}"}
    (tmp_path / "t.json").write_text(json.dumps([entry, {**entry, "color": "red"}]))
    found = targets_of([tmp_path / "t.json"])
    assert [(one.module, one.path, one.color) for one in found] == [(module, path, color) for path in functions]
    assert [one._replace(color=color) for one in targets_of(f"{module}:{path}" for path in functions)] == found


@for_all(mangled(TRACE_FILE).map(json.dumps) | mistyped(json.dumps(TRACE_FILE)), examples=120)
def test_a_mangled_trace_file_gives_sound_targets_or_is_refused_by_name(tmp_path, text):
    (tmp_path / "t.json").write_bytes(text.encode())
    targets = read_or_refused(read_trace_file, tmp_path / "t.json", naming="t.json")
    for target in [] if targets is REFUSED else targets:
        assert all(part.isidentifier() for part in target.path.split("."))
        assert target.domain
        assert 0 <= target.color <= 0xFFFFFF
        assert target.role in ("", "update")


@for_all(spans, st.booleans(), st.booleans(), st.integers(4, 300))
def test_a_chrome_trace_is_exact_wherever_its_blocks_end(tmp_path, listed, paired, compressed, block):
    data = chrome_text(listed, paired).encode()
    (tmp_path / "p").write_bytes(gzip.compress(data) if compressed else data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stepgauge.trace.readers.events._BLOCK", block)
        assert ranges_in(tmp_path / "p") == (listed, True)


@for_all(spans, st.integers(0, 1000))
def test_a_cut_chrome_trace_keeps_each_whole_event_and_says_so(tmp_path, listed, place):
    data = chrome_text(listed).encode()
    length = 17 + place % (len(data) - 17)
    (tmp_path / "p").write_bytes(data[:length])
    whole = sum(len(chrome_text(listed[: count + 1]).encode()) - 3 <= length for count in range(len(listed)))
    assert ranges_in(tmp_path / "p") == (listed[:whole], False)


@for_all(mangled(OWN_PROFILE) | mangled(PYTORCH_PROFILE), examples=120)
def test_a_mangled_chrome_trace_is_summed_up_or_refused(tmp_path, document):
    (tmp_path / "p.json").write_text(json.dumps(document))
    assert_summed_up_or_refused(tmp_path / "p.json")


def test_a_journal_entry_of_the_wrong_type_is_left_out_aloud(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(OWN_PROFILE).replace('"listed": [', '"listed": [null, '))
    assert "Left out 1 event with a missing or impossible field." in summarize_profile(tmp_path / "p.json").warnings


@for_all(spans, st.booleans(), examples=25)
def test_an_export_is_exact_whether_or_not_its_names_are_registered(tmp_path_factory, listed, registered):
    strings = [{"id": number, "value": f"f{name}"} for number, (name, _, _) in enumerate(listed)]
    events = [
        {"start": start, "end": start + length, "eventType": 59}
        | ({"textId": number} if registered else {"text": f"f{name}"})
        for number, (name, start, length) in enumerate(listed)
    ]
    path = nsys_export(tmp_path_factory.mktemp("export") / "p.sqlite", StringIds=strings, NVTX_EVENTS=events)
    assert ranges_in(path) == ([(f"f{name}", *times) for name, *times in listed], True)


@for_all(
    st.sampled_from([(table, n, column) for table in EXPORT for n, row in enumerate(EXPORT[table]) for column in row]),
    st.sampled_from([None, -1, 2**62, 1.5, "", "x", "[]", "1", b"\xff"]),
)
@example(("TARGET_INFO_GPU", 0, "name"), b"\xff")
def test_an_export_with_an_odd_value_is_summed_up_or_refused(tmp_path, place, value):
    table, number, column = place
    rows = [{**row, column: value} if n == number else row for n, row in enumerate(EXPORT[table])]
    (tmp_path / "p.sqlite").unlink(missing_ok=True)
    assert_summed_up_or_refused(nsys_export(tmp_path / "p.sqlite", **{**EXPORT, table: rows}))
