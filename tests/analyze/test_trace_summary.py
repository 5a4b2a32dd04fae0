"""Summaries of small profiles whose answers are known."""

import sys

import numpy as np
import pytest

from stepgauge.base.errors import InputError
from stepgauge.workflows.profile_show import summarize_profile
from support.tracing import by_name, chrome_trace, nsys_export

PROCESS_A, PROCESS_B = 1 << 48 | 10 << 24, 1 << 48 | 11 << 24


def in_us(rows, *fields):
    return {row.name: tuple(getattr(row.times, field) / 1000 for field in fields) for row in rows}


def test_ranges_that_differ_only_by_a_number_are_one(cli, tmp_path):
    spans = [(f"cuda 0 copy {n}", "io", 100 * n, 20) for n in range(3)] + [("solve", "", 1000, 50)]
    spans += [(f"conv{n}d", "", 2000 + n, 1) for n in (1, 2, 3)] + [(f"it{n}", "", 3000 + n, 1) for n in range(8)]
    spans += [("layer 7", "", 4000, 1), ("cuda 0 copy 9", "another domain", 5000, 1)]
    path = chrome_trace(tmp_path / "t.json", *spans)
    rows = cli("profile", "show", path, "--json").json["ranges"]
    assert [(row["name"], row["names"], row["calls"], row["self_ns"]) for row in rows[:3]] == [
        *(("cuda 0 copy N", 3, 3, 60_000), ("solve", 1, 1, 50_000), ("itN", 8, 8, 8000))
    ]
    assert {row["name"] for row in rows[3:]} == {"conv1d", "conv2d", "conv3d", "layer 7", "cuda 0 copy 9"}
    assert len(cli("profile", "show", path, "--no_group", "--json").json["ranges"]) == len(spans)
    assert summarize_profile(path, "cuda 0 copy 1").iteration.ends_with == "cuda 0 copy 1"
    assert summarize_profile(path, "it*").iteration.count == 7
    cli("report", path, "-o", "page.html")
    assert "in cuda 0 copy N" in (tmp_path / "page.html").read_text()


def test_an_empty_profile_says_why_and_how_to_record_one(cli, tmp_path):
    export = nsys_export(tmp_path / "empty.sqlite", StringIds=[{"id": 1, "value": "python"}])
    cli("profile", "run", "-o", "own", "--", sys.executable, "-c", "pass")
    trace = chrome_trace(tmp_path / "t.json")
    for path, advice in ((export, "--trace=cuda,nvtx"), ("own", "with --trace"), (trace, "torch.profiler")):
        outcome = cli("profile", "show", path)
        assert ("no ranges and no GPU work" in outcome.out, "0 calls" in outcome.out) == (True, False)
        assert advice in outcome.err


def test_total_and_self_by_range_domain_and_path(tmp_path):
    spans = [
        ("step", "env", 0, 100),
        ("physics", "sim", 10, 30),
        ("reset", "env", 50, 40),
        ("physics", "sim", 60, 10),
        ("loader", "env", 20, 50, 2),  # Another thread: nobody's child.
    ]
    summary = summarize_profile(chrome_trace(tmp_path / "t.json", *spans))
    assert in_us(summary.ranges, "total_ns", "self_ns") == {
        "step": (100, 30),
        "physics": (40, 40),
        "reset": (40, 30),
        "loader": (50, 50),
    }
    assert in_us(summary.domains, "total_ns", "self_ns") == {"env": (150, 110), "sim": (40, 40)}
    assert [(node.name, node.parent, node.total_ns) for node in summary.tree] == [
        ("step", None, 100_000),
        ("reset", 0, 40_000),
        ("physics", 1, 10_000),
        ("physics", 0, 30_000),
        ("loader", None, 50_000),
    ]


def test_percentiles_are_numpys(tmp_path):
    durations = np.random.default_rng(0).integers(1, 1000, 57)
    spans = [("f", "", 1000 * index, int(duration)) for index, duration in enumerate(durations)]
    figures = in_us(
        summarize_profile(chrome_trace(tmp_path / "t.json", *spans)).ranges,
        "min_ns",
        "p50_ns",
        "p90_ns",
        "p99_ns",
        "max_ns",
    )
    assert figures["f"] == pytest.approx(np.percentile(durations, [0, 50, 90, 99, 100]))


def test_a_range_that_outlasts_its_parent_never_makes_time_negative(tmp_path):
    summary = summarize_profile(chrome_trace(tmp_path / "t.json", ("a", "x", 0, 10), ("b", "y", 2, 100)))
    assert in_us(summary.ranges, "self_ns") == {"a": (2,), "b": (100,)}


def test_an_empty_profile(tmp_path):
    summary = summarize_profile(chrome_trace(tmp_path / "t.json"))
    assert (summary.ranges, summary.tree, summary.gpus, summary.iteration) == ([], [], [], None)


def test_the_split_of_an_iteration(tmp_path):
    learn, update = "rsl_rl.runners.on_policy_runner.OnPolicyRunner.learn", "rsl_rl.algorithms.ppo.PPO.update"
    spans = [("main", "script", 0, 2000), (learn, "learner", 100, 1300)]
    for start in (1000, 1100, 1200):  # The first iteration begins with the loop, 900 us before.
        spans += [
            ("step", "env", start + 10, 50),
            ("physics", "sim", start + 20, 30),
            (update, "learner", start + 70, 30),
        ]
    split = summarize_profile(chrome_trace(tmp_path / "t.json", *spans)).iteration
    assert (split.count, split.mean_ns, split.warm_up_ns, split.unattributed_ns) == (2, 100_000, 1_000_000, 20_000)
    assert [(part.name, part.depth, part.calls, part.total_ns) for part in split.parts] == [
        ("step", 0, 1, 50_000),
        ("physics", 1, 1, 30_000),
        (update, 0, 1, 30_000),
    ]
    assert split.domains == {"sim": 30_000, "learner": 30_000, "env": 20_000}


def test_naming_the_range_that_ends_an_iteration(tmp_path):
    path = chrome_trace(tmp_path / "t.json", ("Step 1", "", 0, 9), ("Step 2", "", 10, 9), ("lab.once", "", 30, 4))
    assert summarize_profile(path, "Step *").iteration.durations_ns == [10_000]
    only = summarize_profile(path, "once").iteration
    assert ([part.name for part in only.parts], only.unattributed_ns) == (["lab.once"], 0)
    with pytest.raises(InputError, match="Did you mean Step"):
        summarize_profile(path, "Stp 1")


@pytest.fixture
def gpu_summary(tmp_path):
    """Two processes that reuse correlation and domain numbers, on one GPU."""
    strings = ["cudaLaunchKernel_v7000", "cudaStreamSynchronize_v3020", "cudaStreamWaitEvent_v3020", "add", "reward"]

    def call(start, end, correlation, name=0, thread=PROCESS_A + 1):
        return {"start": start, "end": end, "correlationId": correlation, "nameId": name, "globalTid": thread}

    def work(start, end, correlation, process=PROCESS_A, **more):
        return {"start": start, "end": end, "correlationId": correlation, "globalPid": process, "deviceId": 0, **more}

    def nvtx(start, end, text, thread=PROCESS_A + 1, event=59, **more):
        return {
            "start": start,
            "end": end,
            "text": text,
            "globalTid": thread,
            "eventType": event,
            "domainId": 1,
            **more,
        }

    path = nsys_export(
        tmp_path / "gpu.sqlite",
        StringIds=[{"id": number, "value": text} for number, text in enumerate(strings)],
        NVTX_EVENTS=[
            nvtx(0, None, "Env", event=75),
            nvtx(0, None, "Other", PROCESS_B + 1, event=75),
            nvtx(0, 1000, "step"),
            nvtx(10, 50, "physics"),
            nvtx(350, 900, None, textId=4),
            nvtx(0, 1000, "idle thread", PROCESS_A + 2),
            nvtx(0, 1000, "elsewhere", PROCESS_B + 1),
        ],
        RUNTIME=[
            *(call(20, 30, 1), call(60, 70, 2), call(860, 865, 3), call(870, 890, 4)),
            *(call(400, 440, 5, name=1), call(450, 460, 6, name=2), call(20, 30, 2, thread=PROCESS_B + 1)),
        ],
        GRAPH_TRACE=[work(100, 300, 1), work(0, 0, 7)],
        KERNEL=[
            work(250, 350, 2, shortName=3),
            work(900, 920, 3, shortName=3),
            work(110, 117, 2, PROCESS_B, shortName=3),
            work(990, 1000, 99, shortName=3),  # No launch was recorded.
        ],
        MEMCPY=[work(920, 950, 4, bytes=64, copyKind=2)],
    )
    return summarize_profile(path)


def test_busy_time_is_a_union_that_counts_graph_replays(gpu_summary):
    (gpu,) = gpu_summary.gpus
    assert (gpu.span_ns, gpu.busy_ns, gpu.idle_ns, gpu.kernels, gpu.graph_replays) == (900, 310, 590, 4, 1)
    assert [(gap.start_ns, gap.duration_ns, gap.stack) for gap in gpu.gaps] == [
        (350, 550, ["step", "reward"]),
        (950, 40, ["step"]),
    ]
    assert gpu.idle_by_range == {"reward": 550, "step": 40}


def test_work_belongs_to_the_ranges_around_its_launch(gpu_summary):
    rows = by_name(gpu_summary)
    work = {name: (row.gpu.kernels, row.gpu.kernel_ns, row.gpu.graph_ns) for name, row in rows.items()}
    assert work == {
        "step": (2, 120, 200),
        "physics": (0, 0, 200),
        "reward": (1, 20, 0),
        "idle thread": (0, 0, 0),
        "elsewhere": (1, 7, 0),
    }
    assert (rows["step"].domain, rows["elsewhere"].domain) == ("Env", "Other")


def test_a_hidden_sync_and_a_copy_to_the_host_are_counted_per_range(gpu_summary):
    reward = by_name(gpu_summary)["reward"].gpu
    assert (reward.syncs, reward.sync_ns) == (1, 40)
    assert (reward.host_copies, reward.host_copy_bytes, reward.host_copy_wait_ns) == (1, 64, 20)


def test_ranks_that_each_call_their_own_gpu_zero(tmp_path):
    path = nsys_export(
        tmp_path / "two.sqlite",
        KERNEL=[
            {"start": 1, "end": end, "deviceId": 0, "globalPid": pid} for pid, end in ((PROCESS_A, 5), (PROCESS_B, 8))
        ],
        TARGET_INFO_CUDA_DEVICE=[{"pid": 10, "cudaId": 0, "gpuId": 2}, {"pid": 11, "cudaId": 0, "gpuId": 3}],
    )
    assert [(gpu.device, gpu.busy_ns) for gpu in summarize_profile(path).gpus] == [(2, 4), (3, 7)]


def test_a_pytorch_trace(tmp_path):
    epoch = 1_700_000_000_000_001  # In nanoseconds, this is past what a float holds exactly.
    spans = [
        ("ProfilerStep#1", "user_annotation", epoch, 100),
        ("aten::item", "cpu_op", epoch + 10, 50),
        ("cudaLaunchKernel", "cuda_runtime", epoch + 11, 2, 1, {"correlation": 1}),
        ("cudaMemcpyAsync", "cuda_runtime", epoch + 14, 30, 1, {"correlation": 2}),
        ("cudaStreamSynchronize", "cuda_runtime", epoch + 45, 3, 1, {"correlation": 3}),
        ("sum", "kernel", epoch + 20, 7, 7, {"correlation": 1, "device": 1}),
        ("Memcpy DtoH (Device -> Pinned)", "gpu_memcpy", epoch + 40, 1, 7, {"correlation": 2, "device": 1, "bytes": 4}),
        ("ProfilerStep#1", "gpu_user_annotation", epoch + 20, 21, 7),
    ]
    summary = summarize_profile(chrome_trace(tmp_path / "t.json", *spans, schemaVersion=1))
    item = by_name(summary)["aten::item"].gpu
    assert in_us(summary.ranges, "self_ns") == {"ProfilerStep#1": (50,), "aten::item": (50,)}
    assert (item.kernel_ns, item.syncs, item.host_copy_bytes) == (7000, 1, 4)
    assert [(gpu.device, gpu.span_ns, gpu.busy_ns, gpu.gaps[0].range) for gpu in summary.gpus] == [
        (1, 21_000, 8000, "aten::item")
    ]
    assert (summary.recorder, summary.iteration.mean_ns) == ("pytorch", 100_000)
