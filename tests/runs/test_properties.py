import json
import shutil
import struct
import zlib
from dataclasses import astuple
from itertools import accumulate
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import example
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event

from stepgauge.runs import squeue, wire
from stepgauge.runs.configs import read_settings
from stepgauge.runs.events import read_event_file
from stepgauge.runs.layout import checkpoint_iteration, natural_key
from stepgauge.runs.ledger.cells import escape
from stepgauge.runs.ledger.fields import ONGOING_FIELDS, is_blank
from stepgauge.runs.ledger.ledger import ONGOING, Ledger
from stepgauge.runs.ledger.queue import job_ids
from stepgauge.runs.scalars import read_folder
from stepgauge.runs.wandb_api import remote_run
from stepgauge.runs.wandb_file import read_wandb_config, read_wandb_history
from support.event_files import FILE_START, flat, scalar, write_events
from support.properties import REFUSED, awkward_text, for_all, joined, mangled, mistyped, names, read_or_refused, trees

steps = st.integers(-(2**63), 2**63 - 1)
points = st.lists(st.tuples(names, steps, st.floats(width=32)), min_size=1, max_size=5)
places = st.integers(0, 1000)

LEDGER = """# Experiments

| Name | Task | Status | Intention | Owner |
|:--|---|---|---|--:|
| deep | `Dig` | **running** | a \\| b | me |
| wide | Ant | pending | [why](notes.md) | |

Some prose.
"""
WANDB_CONFIG = {
    "wandb_version": 1,
    "env_cfg": {"value": {"dt": 1}},
    "train_cfg": {"value": {}},
    "alg_cfg": {"value": 2},
}


def points_in(log):
    """By tag, as text, so that a NaN equals itself."""
    curves = sorted(log.curves().items())
    return repr(
        [(tag, *point) for tag, one in curves for point in zip(one.step.tolist(), one.value.tolist(), strict=True)]
    )


def by_tag(listed):
    return repr(sorted(listed, key=lambda point: point[0]))


@for_all(points, places)
def test_an_event_file_cut_anywhere_keeps_each_whole_record(tmp_path, listed, place):
    records = [scalar(*point) for point in listed]
    ends = list(accumulate(map(len, records)))
    for length in (ends[-1], place % ends[-1]):
        (tmp_path / "e").write_bytes(FILE_START + b"".join(records)[:length])
        log = read_event_file(tmp_path / "e")
        assert points_in(log) == by_tag(listed[: sum(end <= length for end in ends)])
        assert (log.warnings, "cut off" in str(log.notes)) == ([], length not in (0, *ends))


@for_all(points, places, st.integers(0, 7))
def test_a_flipped_bit_costs_one_event_and_is_reported(tmp_path, listed, place, bit):
    records = [bytearray(scalar(*point)) for point in listed]
    lost = place % len(records)
    records[lost][place % len(records[lost])] ^= 1 << bit
    (tmp_path / "e").write_bytes(FILE_START + b"".join(records))
    log = read_event_file(tmp_path / "e")
    assert points_in(log) == by_tag(listed[:lost] + listed[lost + 1 :])
    assert "damaged" in log.warnings[0]


@for_all(st.lists(st.tuples(st.sampled_from([0, 0, 3, 5, 8, 12, 30]), st.integers(1, 9)), min_size=1, max_size=5))
def test_however_a_run_was_resumed_each_point_is_drawn_or_replaced_once_and_no_step_goes_back(tmp_path, stretches):
    reward, timed = "Train/mean_reward", "Train/mean_reward/time"
    shutil.rmtree(tmp_path / "run", ignore_errors=True)
    logged = []
    for number, (first, count) in enumerate(stretches, 1):
        curves = {reward: flat(range(first, first + count), number), timed: flat(range(1, count + 1), number)}
        write_events(tmp_path / "run", curves, started=1000 * number)
        logged += curves[reward].items()
    attempts = read_folder(tmp_path / "run").attempts
    parts = [*attempts, *(one.attempt for attempt in attempts for one in attempt.replaced)]
    found = [pair for one in parts for pair in zip(one.curves[reward].step, one.curves[reward].value, strict=True)]
    assert sorted(found) == sorted(logged)
    assert attempts[-1].curves[reward].value[-1] == len(stretches)
    for one in parts:
        assert all((curve.step[1:] > curve.step[:-1]).all() for curve in one.curves.values())
        assert one.curves[timed].value.tolist() == one.curves[reward].value.tolist()


@for_all(steps.filter(bool), st.floats(1, 1e10), awkward_text, places)
def test_the_wire_format_agrees_with_protobuf_and_a_cut_loses_only_the_end(step, time, text, place):
    message = Event(wall_time=time, step=step, file_version=text).SerializeToString()
    fields = list(wire.fields(message))
    (_, packed), (_, number), (_, content) = fields
    assert (*struct.unpack("<d", packed), wire.signed(number), content.decode()) == (time, step, text)
    kept = list(wire.fields(message[: place % len(message)]))
    assert kept == fields[: min(2, len(kept))]


def field(number, content):
    """Protobuf itself writes the length, as that of its field 4."""
    key = {16: b"\x82\x01"}.get(number) or bytes([number << 3 | 2])
    return key + Event(graph_def=content).SerializeToString()[1:]


def wandb_log(kind, rows):
    """Each row as a record of history (2) or config (5), split at the ends of blocks."""
    data = b":W&B\xe1\xbe\x00"
    for row in rows:
        items = (field(1, field(1, key.encode()) + field(16, json.dumps(row[key]).encode())) for key in row)
        rest, first = field(kind, b"".join(items)), True
        while rest:
            data += bytes(-len(data) % 2**15 if -len(data) % 2**15 < 7 else 0)
            room = 2**15 - len(data) % 2**15 - 7
            part, rest = rest[:room], rest[room:]
            fragment = bytes([(2 if first else 3) if rest else (1 if first else 4)]) + part
            data, first = data + struct.pack("<IH", zlib.crc32(fragment), len(part)) + fragment, False
    return data


@for_all(points, st.integers(32690, 32770), st.integers(1, 400))
def test_a_wandb_history_reads_back_across_blocks_and_a_cut_loses_only_the_end(tmp_path, listed, padding, cut):
    listed = [(tag, step // 2, value) for tag, step, value in listed]
    rows = [{"text": "x" * padding}, *({"_step": step, tag: value} for tag, step, value in listed)]
    data = wandb_log(2, rows)
    for length in (len(data), len(data) - cut):
        (tmp_path / "w").write_bytes(data[:length])
        log = read_wandb_history(tmp_path / "w")
        whole = sum(len(wandb_log(2, rows[: count + 2])) <= length for count in range(len(listed)))
        assert (points_in(log), log.warnings) == (by_tag(listed[:whole]), [])


@for_all(st.lists(st.dictionaries(names, trees(st.integers() | awkward_text), max_size=2), max_size=3), examples=25)
def test_a_wandb_config_is_its_updates_in_order(tmp_path, updates):
    (tmp_path / "w").write_bytes(wandb_log(5, updates))
    assert read_wandb_config(tmp_path / "w") == ({key: one[key] for one in updates for key in one}, [])


@for_all(mangled(WANDB_CONFIG))
def test_a_mangled_config_gives_settings_or_is_refused_by_name(tmp_path, document):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(document))
    settings = read_or_refused(read_settings, tmp_path / "config.yaml", naming="config.yaml")
    assert settings is REFUSED or not settings.from_wandb or "env_cfg" not in settings.tree


@for_all(st.tuples(names, names, names), st.sampled_from(["", "/", "/overview", "?nw=1", "#x"]))
def test_a_wandb_address_is_the_same_as_a_link_and_a_bare_path_is_none(parts, ending):
    assert remote_run("https://wandb.example/{}/{}/runs/{}".format(*parts) + ending).address == "/".join(parts)
    assert remote_run("wandb:" + "/".join(parts)).address == "/".join(parts)
    assert remote_run("/".join(parts)) is None


@for_all(
    st.lists(st.integers(0, 10**12)), st.sampled_from(["model_{}.pt", "agent_{}.pt", "last_Ant_ep_{}_rew_7.5.pth"])
)
def test_checkpoints_sort_by_the_iteration_in_their_names(iterations, pattern):
    ordered = sorted(map(pattern.format, iterations), key=natural_key)
    assert list(map(checkpoint_iteration, ordered)) == sorted(iterations)


@for_all(
    st.lists(st.dictionaries(st.sampled_from([*ONGOING_FIELDS[1:], "Owner"]), awkward_text, max_size=3), max_size=3)
)
def test_rows_read_back_from_a_saved_ledger_and_the_rest_stays(tmp_path, rows):
    (tmp_path / ONGOING).write_text(LEDGER)
    ledger = Ledger(tmp_path)
    before = [row.values for row in ledger.ongoing.rows]
    for row in rows:
        ledger.ongoing.append({"name": "new"} | {key: escape(text) for key, text in row.items()})
    ledger.save()
    found = [row.values for row in Ledger(tmp_path).ongoing.rows]
    assert found[:2] == before
    for row, values in zip(rows, found[2:], strict=True):
        said = {key: text.replace("\t", " ").strip() for key, text in row.items()}
        assert {key: values[key] for key in row} == {key: "" if is_blank(text) else text for key, text in said.items()}
    assert (tmp_path / ONGOING).read_bytes().endswith(b"\n\nSome prose.\n")


@for_all(mistyped(LEDGER), examples=100)
def test_adding_to_a_mistyped_ledger_changes_no_other_row(tmp_path, text):
    (tmp_path / ONGOING).write_bytes(text.encode())
    ledger = read_or_refused(Ledger, tmp_path, naming=f"{ONGOING}, line ")
    if ledger is not REFUSED:
        before = [row.values for row in ledger.ongoing.rows]
        if read_or_refused(ledger.ongoing.append, {"name": "new"}, naming=f"{ONGOING}, line ") is not REFUSED:
            ledger.save()
            after = [row.values for row in Ledger(tmp_path).ongoing.rows]
            assert ([row for row in after if row["name"] != "new"], len(after)) == (before, len(before) + 1)


jobs = st.builds("{}{}".format, st.integers(1, 10**8), st.sampled_from(["", "_3", "+1"]))


@for_all(st.lists(jobs, max_size=3), st.sampled_from([" ", ", ", " and ", " -> ", "/"]), st.sampled_from(["", "Job #"]))
def test_job_ids_are_found_in_a_list_and_not_in_prose(ids, separator, prefix):
    assert job_ids(prefix + separator.join(ids)) == ids
    assert job_ids("pid " + separator.join(ids)) == []


@for_all(
    st.lists(
        st.tuples(jobs, st.sampled_from(["RUNNING", "NODE_FAIL"]), joined([*"a1 |,\u2028\x0c", "|X|"])), max_size=4
    ),
    st.sampled_from(["", "CLUSTER: one\n"]),
)
@example([("1", "RUNNING", "a\u2028b")], "")
def test_the_queue_reads_back_whatever_the_jobs_are_called(listed, banner):
    rows = [(job, state, "1-02:03:04", "n[1-2,4]", "None", name) for job, state, name in listed]
    done = SimpleNamespace(returncode=0, stdout=banner + "".join("|".join(row) + "\n" for row in rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(squeue, "shutil", SimpleNamespace(which=str))
        patch.setattr(squeue, "subprocess", SimpleNamespace(run=lambda *_, **__: done))
        assert list(map(astuple, squeue.read_queue())) == rows
