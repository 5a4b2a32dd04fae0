"""What the gating benchmarks share: real launches, and each rival's answer to "did any cell get slower?"."""

import statistics
from dataclasses import dataclass

import pyperf
from pyperf._compare import CompareData, CompareResult  # What `pyperf compare_to` prints.

from stepgauge import load_result
from stepgauge.analyze.benchmarks.launch_files import find_launches
from stepgauge.analyze.benchmarks.launches import SavedLaunch
from stepgauge.analyze.benchmarks.regression import ALPHA, judge
from stepgauge.protocols import TaskRequest
from stepgauge.results.comparison import Comparison
from stepgauge.workflows.bench import bench

CELLS = 12
LAUNCHES = 5


@dataclass(frozen=True)
class Sample:
    """A launch, and the seconds a step in each of its ten windows, which pyperf takes as a run's values."""

    launch: SavedLaunch
    windows: list[float]


def launch_cartpole(folder, num_envs, num_frames, imports=()):
    """One real launch of `bench step`."""
    request = TaskRequest("Gauge-Cartpole", num_envs, overrides=["sim.threads=1"], imports=imports)  # Less noisy.
    path = bench("step", request, {"num_frames": num_frames}, output_path=folder).results[0].path
    samples = load_result(path).samples
    windows = [seconds / steps for seconds, steps in zip(samples["window_s"], samples["window_steps"], strict=True)]
    return Sample(find_launches(path).launches[0], windows)


def stepgauge_alarms(cells):
    """The cells that `compare` calls a regression, given a pair of lists of samples for each."""
    baseline, candidate = ([sample.launch for cell in cells for sample in cell[side]] for side in (0, 1))
    rows = judge(Comparison("a", "b", 0.05, ALPHA), baseline, candidate).metrics
    return {row.num_envs for row in rows if row.verdict == "regression"}


def pyperf_alarms(cells, min_speed=None, values=lambda sample: sample.windows):
    def data(samples):
        runs = [pyperf.Run(values(sample), metadata={"name": "step"}, collect_metadata=False) for sample in samples]
        return CompareData("side", pyperf.Benchmark(runs))

    results = (CompareResult(data(a), data(b), min_speed) for a, b in cells)
    return {index for index, result in enumerate(results) if result.significant and result.norm_mean > 1}


def one_launch_alarms(cells):
    means = ([statistics.fmean(side[0].windows) for side in cell] for cell in cells)
    return {index for index, (a, b) in enumerate(means) if a / b < 0.95}


JUDGES = {
    "stepgauge compare": stepgauge_alarms,
    "pyperf compare_to": pyperf_alarms,
    "pyperf compare_to --min-speed 5": lambda cells: pyperf_alarms(cells, 5),
    "  with one value a launch": lambda cells: pyperf_alarms(cells, 5, lambda one: [statistics.fmean(one.windows)]),
    "5% on one launch": one_launch_alarms,
}


def print_rates(draw_suite, repeats):
    """Each judge's rates over suites from `draw_suite(slowed)`. Cell n has n envs, and cell 0 is the slowed one."""
    alarms, caught = dict.fromkeys(JUDGES, 0), dict.fromkeys(JUDGES, 0)
    for _ in range(repeats):
        same, slowed = draw_suite(False), draw_suite(True)
        for name, alarms_in in JUDGES.items():
            alarms[name] += bool(alarms_in(same))
            caught[name] += 0 in alarms_in(slowed)
    print(f"{f'{repeats:,} suites of {CELLS} cells':<34}{'false alarms':>14}{'slowdown caught':>18}")
    for name in JUDGES:
        print(f"{name:<34}{alarms[name] / repeats:>14.1%}{caught[name] / repeats:>18.1%}")
