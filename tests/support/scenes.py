"""Folders of made-up runs and results for the page, with one of everything that it can show."""

import math
from datetime import datetime, timedelta, timezone

import numpy as np

from stepgauge.evaluation.play.video import recording
from stepgauge.results.store import load_result, save_result
from stepgauge.workflows.compare import compare
from support.event_files import write_events
from support.launches import write_launch, write_side
from support.made_results import empty_run, evaluation, save_evaluation, save_ranking
from support.tracing import chrome_trace

HOSTILE = '<img src=x onerror="window.ran=1"></script><!-- {{7*7}} &amp;'
STARTUP = [
    ("startup", "Python Imports Time", 1500, "ms"),
    ("startup", "Scene Creation Time", 460, "ms"),
    ("startup", "Simulation Start Time", 40, "ms"),
    ("startup", "Total Start Time (Launch to Train)", 2000, "ms"),
]


def trained_run(folder, peak, tag="Loss/value", **agent):
    """100 iterations whose reward rises towards `10 * peak`."""
    rise = {step: peak * (1 - math.exp(-step / 25)) for step in range(100)}
    curves = {
        "Train/mean_reward": {step: 10 * share + 0.2 * math.sin(step) for step, share in rise.items()},
        "Train/mean_episode_length": {step: 50 - 20 * share for step, share in rise.items()},
        "Episode_Termination/full": rise,
        "Episode_Termination/spilled": {step: 1 - share for step, share in rise.items()},
        tag: {step: 1 / (1 + step) for step in rise},
    }
    write_events(empty_run(folder, 0, 30, 60, 99, **agent), curves)
    return folder


def scores_of(run, peak, **options):
    chances = {0: 0.02, 30: 0.7 * peak, 60: peak, 99: peak - 0.02}
    return [evaluation(run, iteration, chance, **options) for iteration, chance in chances.items()]


def gpu_trace(path, name="physics"):
    """Two steps of 10 ms. In each, a kernel runs for 4 ms, and the GPU idles while rewards are summed."""
    spans = []
    for index, start in enumerate((0, 10_000)):
        spans += [
            (f"ProfilerStep#{index}", "user_annotation", start, 10_000),
            (name, "user_annotation", start + 100, 4000),
            ("rewards", "user_annotation", start + 4200, 5000),
            ("sum", "user_annotation", start + 4300, 1000),
            ("cudaLaunchKernel", "cuda_runtime", start + 110, 10, 1, {"correlation": index + 1}),
            ("solve", "kernel", start + 150, 4000, 7, {"correlation": index + 1, "device": 0, "stream": 7}),
        ]
    return chrome_trace(path, *spans)


def nightly(folder, nights=30, slower_from=20):
    for night in range(nights):
        rate = 50_000 * (0.8 if night >= slower_from else 1) * (1 + 0.01 * math.sin(3 * night))
        time = datetime(2026, 2, 1, tzinfo=timezone.utc) + timedelta(days=night)
        write_launch(folder, rate, task="Nightly", commit=f"{night:02d}" * 20, time=time)
    return folder


def sweep(folder, task="Dig"):
    for num_envs, rate in ((16, 4000), (64, 14_000), (256, 30_000), (1024, 31_000)):
        write_side(folder / str(num_envs), rate, extra=STARTUP, task=task, num_envs=num_envs)
    result = load_result(max((folder / "1024").glob("*.result"), key=lambda path: load_result(path).created_at))
    result.samples = {f"CPU Utilization/{part}": [1.0, 50.0, 99.0] for part in ("time", "mean", "peak")}
    save_result(result, result.path)
    return folder


def film(path):
    with recording(path, fps=10) as add:
        for shade in range(0, 250, 50):
            add(np.full((48, 64, 3), shade, np.uint8))
    return path


def everything(root, name="deep", text="spilled"):
    """`name` is a run's, and `text` is put wherever else a user's own words can go."""
    deep = trained_run(root / "logs" / name, 0.9, tag=text, lr=0.001, note=repr(text))
    shallow = trained_run(root / "logs/shallow", 0.6, lr=0.01)
    far = trained_run(root / "logs/far", 0.95, lr=0.001, seed=2)
    trained_run(root / "logs/fresh", 0.3, lr=0.1)
    scenarios = [{"scenario": "sand"}, {"scenario": text, "env_config_hash": "c1a4"}]
    runs = ((deep, 0.9), (shallow, 0.6))
    scored = [one for run, peak in runs for terms in scenarios for one in scores_of(run, peak, failure=text, **terms)]
    save_ranking(root / "outputs/ranking", scored)
    save_evaluation(far, 60, 0.95, num_envs=40)
    sweep(root / "sweep")
    nightly(root / "nightly")
    sides = [write_side(root / side, rate, task=text) for side, rate in (("before", 1000), ("after", 850))]
    compare(*sides, save=root / "verdict")
    gpu_trace(root / "train.pt.trace.json", text)
    film(root / "dig.mp4")
    return root
