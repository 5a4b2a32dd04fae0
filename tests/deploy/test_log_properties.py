"""The reader of a controller's log, on made-up logs as people save them, and on damaged ones."""

import io
from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stepgauge.deploy.logs import read_log
from support.properties import REFUSED, for_all, mistyped, read_or_refused

WIDTHS = {"observations": 3, "actions": 2, "joint_targets": 2}
TITLES = [f"{name}_{index}" for name, width in WIDTHS.items() for index in range(width)]
JOINTS = ["hip", "knee"]
BUNDLE = SimpleNamespace(  # All that the reader asks of a bundle.
    manifest=SimpleNamespace(joint_names=JOINTS, num_actions=2, robot=SimpleNamespace(joint_names=JOINTS)),
    reference={name: np.zeros((1, width)) for name, width in WIDTHS.items()},
)
SAMPLE = np.arange(21).reshape(3, 7) + 0.25

tables = arrays(float, st.tuples(st.integers(1, 4), st.just(len(TITLES))), elements=st.floats(-1e9, 1e9, width=32))
dialects = st.sampled_from([(",", "."), (", ", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", ".")])
savings = st.tuples(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n", "\r"]))


def as_text(table, order=range(7), separator=",", point=".", spell=str):
    rows = [[*(spell(TITLES[at]) for at in order), "battery"]]
    rows += [[*(repr(row[at]).replace(".", point) for at in order), "48"] for row in table.tolist()]
    return "".join(separator.join(row) + "\n" for row in rows)


def read(path):
    columns = read_log(path, BUNDLE).signals
    return np.hstack([columns[name] for name in WIDTHS if name in columns])


@for_all(
    tables,
    st.permutations(range(7)),
    dialects,
    savings,
    st.sampled_from([str, str.upper, str.title]),
    st.sampled_from(["", "Walking test of 5 January\n\n", "# robot 2\n"]),
    examples=100,
)
def test_a_csv_reads_back_however_it_was_saved(tmp_path, table, order, dialect, saving, spell, title):
    text = title + as_text(table, order, *dialect, spell)
    (tmp_path / "log.csv").write_bytes(text.replace("\n", saving[1]).encode(saving[0]))
    np.testing.assert_array_equal(read(tmp_path / "log.csv"), table)


@for_all(mistyped(as_text(SAMPLE)), examples=150)
def test_a_slip_in_a_csv_is_refused_by_name_or_moves_no_value_to_another_column(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    found = read_or_refused(read, tmp_path / "log.csv", naming="log.csv")
    if found is not REFUSED and found.shape == SAMPLE.shape:
        assert (found != SAMPLE).sum() <= 2


@for_all(tables, st.integers(0, 10**6), st.integers(0, 7), st.booleans(), examples=100)
def test_an_npz_reads_back_and_a_damaged_one_is_refused_or_holds_the_same(tmp_path, table, place, bit, is_cut):
    stream = io.BytesIO()
    np.savez(stream, **dict(zip(WIDTHS, np.split(table, [3, 5], axis=1), strict=True)))
    content = bytearray(stream.getvalue())
    (tmp_path / "log.npz").write_bytes(content)
    whole = read_log(tmp_path / "log.npz", BUNDLE).signals
    np.testing.assert_array_equal(np.hstack([whole[name] for name in WIDTHS]), table)
    content[place % len(content)] ^= 1 << bit
    (tmp_path / "log.npz").write_bytes(content[: place % len(content)] if is_cut else content)
    found = read_or_refused(read_log, tmp_path / "log.npz", BUNDLE, naming="log.npz")
    if found is not REFUSED:
        assert not is_cut
        np.testing.assert_equal(found.signals, {name: whole[name] for name in found.signals})
