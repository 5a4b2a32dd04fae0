"""Real profiles from real GPUs."""

import csv
import gzip
import json
from collections import Counter

import pytest

from stepgauge.workflows.profile_show import summarize_profile


@pytest.fixture(scope="module")
def t4(samples):
    return summarize_profile(samples / "profiles/t4-power-iteration.sqlite", group=False)


@pytest.fixture(scope="module")
def stats(samples):
    folder = samples / "profiles/t4-power-iteration.nsys-stats"
    return {path.stem: list(csv.DictReader(path.read_text().splitlines())) for path in folder.glob("*.csv")}


def figures(row, *columns):
    return tuple(float(row[column]) for column in columns)


def test_t4_ranges_equal_nsys_stats(t4, stats):
    columns = "Instances", "Total Time (ns)", "Min (ns)", "Med (ns)", "Max (ns)"
    ours = {f"{row.domain}:{row.name}": row.times for row in t4.ranges}
    assert {name: (it.calls, it.total_ns, it.min_ns, it.p50_ns, it.max_ns) for name, it in ours.items()} == {
        row["Range"]: figures(row, *columns) for row in stats["nvtx_sum"]
    }


def test_t4_kernels_equal_nsys_stats(t4, stats):
    assert [(kernel.name, kernel.calls, kernel.total_ns) for kernel in t4.kernels] == [
        (row["Name"], *figures(row, "Instances", "Total Time (ns)")) for row in stats["cuda_gpu_kern_sum"]
    ]
    theirs = {
        (row["NVTX Range"], row["Kernel Name"]): figures(row, "Kern Inst", "Total Time (ns)")
        for row in stats["nvtx_kern_sum"]
        if row["NVTX Range"]
    }
    ours = {
        (f"{row.domain}:{row.name}", it.name): (it.calls, it.total_ns) for row in t4.ranges for it in row.gpu.by_kernel
    }
    assert ours == theirs


def test_t4_idle_time_is_in_its_io(t4):
    (gpu,) = t4.gpus
    assert (gpu.name, gpu.span_ns, gpu.busy_ns) == ("Tesla T4", 1_790_613_909, 1_132_064_724)
    assert all(gap.range.startswith("IO ") for gap in gpu.gaps)


def test_t4_copies_are_one_range_with_most_of_the_time(samples, stats):
    summary = summarize_profile(samples / "profiles/t4-power-iteration.sqlite")
    top, copies = summary.ranges[0], [row for row in stats["nvtx_sum"] if row["Range"].startswith(":Copy ")]
    assert (top.name, top.names) == ("Copy N", len(copies))
    assert top.times.total_ns == sum(float(row["Total Time (ns)"]) for row in copies)
    assert round(top.times.self_ns / summary.span_ns, 2) == 0.58


def test_the_cut_h100_export(samples):
    summary = summarize_profile(samples / "profiles/h100-two-gpus-cut.sqlite")
    assert [(gpu.device, gpu.busy_ns > 0.99 * gpu.span_ns) for gpu in summary.gpus] == [(0, True), (1, True)]
    assert sum(row.times.calls for row in summary.ranges) == 16_782
    assert (summary.ranges[0].name, summary.ranges[0].gpu.syncs) == ("aten::_local_scalar_dense", 4)  # An `.item()`.


@pytest.mark.parametrize("name", ["kineto-alexnet", "kineto-multi-stream"])
def test_pytorch_traces(samples, name):
    path = samples / f"profiles/{name}.json.gz"
    events, summary = (
        json.loads(gzip.decompress(path.read_bytes()))["traceEvents"],
        summarize_profile(path, group=False),
    )
    totals = Counter()
    for event in events:
        if event.get("cat") in ("cpu_op", "user_annotation", "kernel"):
            totals[event["name"]] += 1000 * event["dur"]
    ours = {row.name: row.times.total_ns for row in summary.ranges} | {
        row.name: row.total_ns for row in summary.kernels
    }
    assert ours == totals
    assert all(0 <= row.times.self_ns <= row.times.total_ns for row in summary.ranges)
    assert 0 < summary.gpus[0].busy_ns < summary.gpus[0].span_ns


def test_a_real_export_cut_short(samples, tmp_path):
    whole = (samples / "profiles/h100-two-gpus-cut.sqlite").read_bytes()
    (tmp_path / "cut.sqlite").write_bytes(whole[: len(whole) * 3 // 4])
    summary = summarize_profile(tmp_path / "cut.sqlite")
    assert not summary.complete
    assert 0 < sum(row.times.calls for row in summary.ranges) < 16_782
