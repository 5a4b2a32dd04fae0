import pytest

from stepgauge import MethodBenchmarkDefinition, MethodBenchmarkRunner, MethodBenchmarkRunnerConfig, load_result
from stepgauge.measure.latency import LatencyBenchmarkRunner, LatencySample, measure_latency
from stepgauge.measure.timer import time_calls
from support.benchmarks import strict


class Device:
    """A clock in nanoseconds, and work that is queued at once and done on waiting."""

    now = queued = 0

    def queue(self, cost):
        self.now += 1
        self.queued += cost

    def wait(self):
        self.now, self.queued = self.now + self.queued, 0


def test_inputs_are_made_outside_the_time_and_the_device_is_waited_for():
    device = Device()

    def prepare():
        device.now += 1000
        device.queue(5000)
        return lambda: device.queue(70)

    assert time_calls(prepare, 3, 2, device.wait, clock=lambda: device.now) == [71] * 3


def test_a_slow_call_is_timed_ten_times_and_no_more():
    device = Device()
    times = time_calls(lambda: lambda: device.queue(10**9), 1000, 0, device.wait, 3, clock=lambda: device.now)
    assert len(times) == 10


class Arm:
    def __init__(self):
        self.log = []

    def write(self, ids):
        self.log.append(ids)

    def fail(self, ids):
        raise KeyError("joint")

    @property
    def pose(self):
        self.log.append("pose")

    @property
    def speed(self):
        self.log.append("speed")

    @property
    def jerk(self):
        raise NotImplementedError


def definition(method):
    modes = {"list": lambda config: {"ids": [config.num_instances]}, "tuple": lambda config: {"ids": ()}}
    return MethodBenchmarkDefinition(method, method, modes)


def runner(folder, **config):
    config = MethodBenchmarkRunnerConfig(num_iterations=4, warmup_steps=1, num_instances=7, device="cpu", **config)
    return MethodBenchmarkRunner("arm", config, "omniperf", folder, use_recorders=False)


def test_each_mode_is_a_phase_and_what_is_skipped_is_said(tmp_path):
    arm = Arm()
    with runner(tmp_path, mode="list") as benchmark:
        benchmark.run_benchmarks([definition("write"), definition("writ")], arm)
        assert arm.log == [[7]] * 6
        arm.log.clear()
        benchmark.run_property_benchmarks(arm, ["speed"], lambda config: arm.log.append("stale"), {"speed": ["pose"]})
        assert arm.log == ["stale", "pose", "speed"] * 6
        benchmark.run_property_benchmarks(arm, ["jerk"], lambda config: None)
    document = strict(benchmark.output_file_path)
    assert list(document) == ["benchmark_info", "list", "property"]
    assert (document["list"]["write_n"], document["property"]["speed_n"]) == (4, 4)
    assert document["benchmark_info"]["timer_overhead_us"] > 0
    assert load_result(benchmark.result_path).warnings == [
        "Skipped writ (list): the target has no writ. Did you mean write?",
        "Skipped jerk (property): it is not implemented",
    ]


def test_a_failing_method_is_named_and_earlier_times_are_kept(tmp_path):
    with pytest.raises(RuntimeError, match=r"fail \(list\) failed with KeyError"), runner(tmp_path) as benchmark:
        benchmark.run_benchmarks(benchmarks=[definition("write"), definition("fail")], target_object=Arm())
    document = strict(benchmark.output_file_path)
    assert (document["tuple"]["write_n"], document["tuple"]["benchmark_status"]) == (4, "incomplete")


def test_sizes_are_checked():
    with pytest.raises(ValueError, match="num_iterations is 0"):
        MethodBenchmarkRunnerConfig(num_iterations=0)


def test_latency_tells_submission_from_completion(tmp_path):
    device = Device()
    device.queue(900)
    sample = measure_latency(lambda: device.queue(10**6 - 1), device.wait, clock_ns=lambda: device.now)
    assert sample == LatencySample(1e-9, 1e-3)
    with LatencyBenchmarkRunner("sensor", "omniperf", tmp_path, use_recorders=False) as benchmark:
        benchmark.add_latency_samples("read", [sample, LatencySample(1e-9, 3e-3)])
    read = strict(benchmark.output_file_path)["read"]
    assert (read["Synchronized Completion_mean"], read["Synchronized Completion p95"]) == pytest.approx((2, 2.9))
    assert read["Host Submission_n"] == 2
