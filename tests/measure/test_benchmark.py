import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import stepgauge as sg
from stepgauge import Benchmark, BenchmarkMonitor, InputError, SingleMeasurement, TestPhase, load_result
from stepgauge.measure.recorders.base import MeasurementData
from support.benchmarks import strict, values, wait_for

ALL_TYPES = [
    SingleMeasurement("fps", 1234.5, "frames/sec"),
    SingleMeasurement("total_frames", 1000, "frames"),
    sg.StatisticalMeasurement("step_time", 0.82, 0.05, 1000, "ms"),
    sg.BooleanMeasurement("converged", True),
    sg.DictMeasurement("config", {"lr": 0.001}),
    sg.ListMeasurement("rewards", [1.0, 2.0]),
]
ALL_METADATA = [
    sg.StringMetadata("task", "Isaac-Cartpole"),
    sg.IntMetadata("num_envs", 16),
    sg.FloatMetadata("dt", 0.01),
    sg.DictMetadata("opts", {"a": 1}),
]
FLAT = {"phase": "simulation", "workflow_name": "Walk", "task": "Isaac-Cartpole", "num_envs": 16, "dt": 0.01}
FLAT |= {"opts": {"a": 1}, "fps": 1234.5, "total_frames": 1000}


@pytest.fixture
def make(tmp_path):
    made = []

    def make(backend="omniperf", use_recorders=False, **options):
        made.append(Benchmark("Walk", backend, tmp_path, use_recorders, **options))
        return made[-1]

    yield make
    for benchmark in made:
        benchmark.finalize()


def written(benchmark):
    return strict(benchmark.finalize()[0])


def test_the_json_back_end_prefixes_names_and_reads_back_whole(make):
    benchmark = make("json")
    benchmark.add_measurement("simulation", ALL_TYPES, ALL_METADATA)
    _, simulation = written(benchmark)
    assert simulation["measurements"][0] == {
        "name": "Walk simulation fps",
        "value": 1234.5,
        "unit": "frames/sec",
        "type": "single",
    }
    phase = TestPhase.from_json(simulation)
    assert [type(item) for item in phase.measurements] == [type(item) for item in ALL_TYPES]
    assert (phase.measurements[1].value, phase.measurements[2].n) == (1000, 1000)
    assert (phase.get_metadata_field("NUM_ENVS"), phase.get_metadata_field("none", None)) == (16, None)
    with pytest.raises(KeyError):
        phase.get_metadata_field("none")
    assert load_result(benchmark.result_path).phases[1].measurements == ALL_TYPES


def test_several_back_ends_write_their_own_shapes_and_the_result_is_no_json_file(make, tmp_path):
    benchmark = make("omniperf, osmo", output_prefix="nightly")
    benchmark.add_measurement("simulation", ALL_TYPES, ALL_METADATA)
    paths = benchmark.finalize()
    stem = benchmark.output_prefix
    assert stem.startswith("nightly_20")
    names = [path.name.removeprefix(stem) for path in paths]
    assert names == ["_omniperf.json", "_osmo_benchmark_info.json", "_osmo_simulation.json"]
    assert strict(paths[0])["simulation"] == FLAT | {"step_time_mean": 0.82, "step_time_std": 0.05, "step_time_n": 1000}
    assert strict(paths[2]) == FLAT
    assert benchmark.output_file_path == str(paths[0])
    assert set(tmp_path.iterdir()) == {*paths, benchmark.result_path}
    assert benchmark.result_path.suffix != ".json"
    assert benchmark._finalize_impl() == benchmark.finalize() == paths


def test_files_have_every_key_of_isaac_labs_samples(make, samples):
    [theirs] = map(strict, (samples / "isaaclab-output/all-types/omniperf").iterdir())
    benchmark = make(use_recorders=True)
    for phase in ("simulation", "runtime"):
        benchmark.add_measurement(phase, ALL_TYPES, ALL_METADATA)
    ours = written(benchmark)
    assert list(ours) == list(theirs)
    for phase in set(theirs) - {"version_info"}:
        assert set(theirs[phase]) <= set(ours[phase])


def test_with_no_update_usage_is_measured_and_what_cannot_be_has_a_reason(make, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    document = written(make(use_recorders=True))
    assert document["runtime"]["System Memory RSS"] > 0.005
    assert not [name for name in document["runtime"] if "GPU" in name]
    assert document["hardware_info"]["unavailable"]["GPU"]
    assert document["benchmark_info"]["benchmark_status"] == "complete"


def test_the_summary_shows_a_users_own_runtime_values(make, capsys):
    benchmark = make("summary", use_recorders=True)
    benchmark.add_measurement("runtime", [*ALL_TYPES, SingleMeasurement("Max depth", 0.00042, "m")])
    benchmark.add_measurement("train", SingleMeasurement("\x1b[2Jloss", float("nan"), "float"))
    assert written(benchmark)[0]["phase_name"] == "benchmark_info"
    report = capsys.readouterr().out
    for text in ("1234.50 frames/sec", "0.82 +/- 0.05 ms (n=1000)", "0.00042 m", "\\x1b[2Jloss: n/a", "cpu_name"):
        assert text in report


def test_numpy_and_torch_values_are_stored_as_they_were_when_added(make):
    import torch

    benchmark, rewards = make("json"), torch.tensor([1.0, float("inf")], requires_grad=True)
    curve = [np.float32(0.5)]
    benchmark.add_measurement(
        "p",
        [
            SingleMeasurement("a", np.float32(0.5), ""),
            SingleMeasurement("b", torch.tensor([3]), ""),
            SingleMeasurement("c", float("nan"), ""),
            sg.ListMeasurement("d", rewards),
            sg.ListMeasurement("e", curve),
            sg.DictMeasurement("f", {1: np.arange(2)}),
            sg.BooleanMeasurement("g", np.True_),
        ],
    )
    curve.append(9)
    stored = [item.get("value", item.get("bvalue")) for item in written(benchmark)[1]["measurements"]]
    assert json.dumps(stored) == '[0.5, 3, null, [1.0, null], [0.5], {"1": [0, 1]}, true]'


def _circular():
    items = []
    items.append(items)
    return sg.ListMeasurement("bad", items)


@pytest.mark.parametrize(
    "bad",
    [
        SingleMeasurement("bad", object(), ""),
        SingleMeasurement("bad", np.zeros(3), ""),
        SingleMeasurement("bad", 1j, ""),
        SingleMeasurement(None, 1, ""),
        sg.StatisticalMeasurement("bad", "fast", 0, 1, ""),
        sg.DictMeasurement("bad", {"a": {1, 2}}),
        sg.StringMetadata("bad", "metadata given as a measurement"),
        _circular(),
        3.5,
    ],
    ids=lambda item: type(item).__name__,
)
def test_what_cannot_be_stored_is_refused_at_once_and_spoils_nothing(make, bad):
    benchmark = make()
    with pytest.raises(InputError):
        benchmark.add_measurement("p", [SingleMeasurement("same call", 1, ""), bad])
    benchmark.add_measurement("p", SingleMeasurement("later", 2, ""))
    assert list(written(benchmark)["p"]) == ["phase", "workflow_name", "later"]


def test_a_repeated_name_warns_and_keeps_every_value(make):
    benchmark = make()
    with pytest.warns(UserWarning, match="already has a 'fps'"):
        benchmark.add_measurement("p", [SingleMeasurement("fps", value, "") for value in (1, 2, 3)])
    benchmark.add_measurement("p", metadata=sg.StringMetadata("phase", "swing"))
    kept = {"fps (1)": 1, "fps (2)": 2, "fps": 3, "phase (1)": "swing"}
    assert written(benchmark)["p"] == {"phase": "p", "workflow_name": "Walk", **kept}


def test_any_phase_name_works_and_stays_in_the_folder(make, tmp_path):
    benchmark = make("osmo,json")
    names = ["name", "phase", "a/b", "a_b", "../up", "my phase", "é" * 300]
    for name in names:
        benchmark.add_measurement(name, SingleMeasurement("x", 1, ""))
    *files, _ = benchmark.finalize()
    assert [strict(path)["phase"] for path in files[1:]] == names
    assert {path.parent for path in files} == {tmp_path}


def test_bad_arguments_are_refused_before_any_work(tmp_path):
    with pytest.raises(ValueError, match=r"'JSON'.*json, osmo, omniperf, schema, summary"):
        Benchmark("Walk", "JSON", tmp_path)
    with pytest.raises(InputError, match="disagree"):
        Benchmark("Walk", "json", tmp_path, formatter_type="osmo")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        Benchmark("Walk", "json", tmp_path / "file")
    with pytest.raises(InputError, match="interval"):
        BenchmarkMonitor(None, interval=0)


def test_adding_after_finalize_is_refused_rather_than_lost(make):
    benchmark = make()
    benchmark.finalize()
    with pytest.raises(InputError, match="already finalized"):
        benchmark.add_measurement("p", SingleMeasurement("x", 1, ""))


@pytest.mark.parametrize(
    "facts",
    [{"metadata": [{"name": "task", "data": "T"}, {"name": "build", "data": 7}]}, {"task": "T", "build": np.int64(7)}],
)
def test_workflow_metadata_is_shown_and_the_task_becomes_a_setting(make, facts):
    benchmark = make(workflow_metadata=facts)
    assert written(benchmark)["benchmark_info"].items() >= {"task": "T", "build": 7}.items()
    assert load_result(benchmark.result_path).settings == {"workflow": "Walk", "task": "T"}


def test_files_go_where_the_folder_was_when_it_was_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPGAUGE_COPY_RESULTS_TO", str(tmp_path / "copies"))
    with Benchmark("Walk", output_path="out", use_recorders=False) as benchmark:
        monkeypatch.chdir(tmp_path / "out")
    assert Path(benchmark.output_file_path).parent == tmp_path / "out"
    assert load_result(tmp_path / "copies" / benchmark.result_path.name) == load_result(benchmark.result_path)


def test_a_back_end_of_ones_own_is_called_and_its_failure_costs_no_other_file(make, tmp_path):
    failures = [OSError("the server is down")]

    def names(result, stem):
        if failures:
            raise failures.pop()
        Path(f"{stem}.txt").write_text(result.name)
        return [f"{stem}.txt"]

    benchmark = make([names, "json"])
    with pytest.raises(OSError, match="server is down"):
        benchmark.finalize()
    assert len(list(tmp_path.glob("*_json.json"))) == 1
    assert benchmark.finalize()[0].read_text() == "Walk"


class Counter:
    count = 0

    def update(self):
        self.count += 1

    def get_data(self):
        return MeasurementData([SingleMeasurement("Count", np.int64(self.count), "")], samples={"c": np.ones(2)})


class Broken(Counter):
    def update(self):
        raise RuntimeError("the sensor is unplugged")


def test_the_monitor_keeps_sampling_past_a_failing_recorder(make):
    benchmark, counter = make(use_recorders=True), Counter()
    benchmark.add_recorder(Broken(), "broken")
    benchmark.add_recorder(counter, "own")
    monitor = BenchmarkMonitor(benchmark, interval=0.01)
    with monitor:
        monitor.start()
        wait_for(lambda: counter.count >= 3)
    assert "stepgauge-monitor" not in [thread.name for thread in threading.enumerate()]
    benchmark.finalize()
    result = load_result(benchmark.result_path)
    assert values(result, "own")["Count"] == values(result, "runtime")["CPU Utilization n"] == counter.count
    assert len(result.samples["System Memory RSS/time"]) == len(result.samples["System Memory RSS/peak"]) >= 3
    assert result.samples["c"] == [1, 1]
    assert "The recorder Broken failed with RuntimeError: the sensor is unplugged" in result.warnings
    assert result.complete


def test_kits_frame_time_recorders_fill_the_frametime_phase(make, monkeypatch):

    kits_own = type("SingleMeasurement", (SimpleNamespace,), {})
    physics = Mock()
    physics.get_data().measurements = [kits_own(name="Mean Physics Frametime", value=4.2, unit="ms")]
    monkeypatch.setitem(sys.modules, "omni.kit.app", Mock())
    monkeypatch.setitem(
        sys.modules,
        "isaacsim.benchmark.services.datarecorders.physics_frametime",
        SimpleNamespace(PhysicsFrametimeRecorder=lambda: physics),
    )
    benchmark = make("omniperf,summary", use_recorders=True)
    physics.start_collecting.assert_called_once()
    assert written(benchmark)["frametime"]["Mean Physics Frametime"] == 4.2
    physics.stop_collecting.assert_called_once()
