"""The files of Isaac Lab 2.x's three benchmark scripts, laid out as Isaac Sim's three back ends write them."""

import json

import pytest

from stepgauge import compare
from support.launches import WOBBLE

NUM_ENVS, BATCH = 4096, 4096 * 24
SCRIPTS = ["benchmark_non_rl", "benchmark_rsl_rl_train", "benchmark_rlgames_train"]
FORMS = ["json", "omniperf", "osmo"]


def logged(script, collection_s, learning_s):
    """What each script makes of the true times, in seconds. For the first, `collection_s` is one step's."""
    total_s = collection_s + learning_s
    return {
        "benchmark_non_rl": {
            "Environment step times": 1000 * collection_s,
            "Environment step FPS": 1 / collection_s,
            "Environment step effective FPS": NUM_ENVS / collection_s,
        },
        "benchmark_rsl_rl_train": {
            "Collection Time": collection_s / 1000,
            "Learning Time": learning_s / 1000,
            "Collection FPS": BATCH / collection_s,
            "Total FPS": BATCH / total_s,
        },
        "benchmark_rlgames_train": {
            "Environment only step time": 0.9 * collection_s,
            "Environment + Inference step time": collection_s,
            "Environment + Inference + Policy update time": learning_s,
            "Environment only FPS": BATCH / (0.9 * collection_s),
            "Environment + Inference FPS": BATCH / collection_s,
            "Environment + Inference + Policy update FPS": BATCH / total_s,
        },
    }[script]


def write_launch(folder, script, form, collection_s, learning_s, length, gpu):
    statistics = {"Min": 0.9, "Max": 1.1, "Mean": 1}
    phases = {
        "sim_runtime": {
            "System Memory RSS": (5.0, "GB"),
            "GPU Memory Tracked": (0.0, "GB"),
            "gpu_device_name": (gpu, ""),
            "Mean App_Update Frametime": (0, "ms"),
            "Mean Physics Frametime": (3.0, "ms"),
            "Runtime": (1e5 * collection_s, "ms"),
        },
        "startup": {"App Launch Time": (8000.0, "ms"), "Total Start Time (Launch to Train)": (20000.0, "ms")},
        "runtime": {
            f"{statistic} {name}": (factor * value, "ms")
            for name, value in logged(script, collection_s, learning_s).items()
            for statistic, factor in statistics.items()
        },
    }
    facts = {"workflow_name": script, "task": "Isaac-Ant-v0", "seed": 42, "num_envs": NUM_ENVS}
    facts["num_frames" if script == "benchmark_non_rl" else "max_iterations"] = length
    flat = {p: {**facts, "phase": p, **{k: v for k, (v, _) in values.items()}} for p, values in phases.items()}
    nested = [
        {
            "phase_name": p,
            "measurements": [{"name": f"{script} {p} {k}", "value": v, "unit": u} for k, (v, u) in values.items()],
            "metadata": [{"name": f"{script} {p} {k}", "data": v} for k, v in {**facts, "phase": p}.items()],
        }
        for p, values in phases.items()
    ]
    files = {
        "json": {f"metrics_{script}": nested},
        "omniperf": {f"kpis_{script}": {"App Info": ["5.1.0", "", "gl"], "timestamp": "2026-01-02T03:04:05", **flat}},
        "osmo": {f"kpis_{script}_{phase}": values for phase, values in flat.items()},
    }[form]
    folder.mkdir(parents=True)
    for name, document in files.items():
        (folder / f"{name}.json").write_text(json.dumps(document))


def write_side(folder, script, form, collection_s, learning_s=0.1, length=100, gpu="L40"):
    for number, factor in enumerate(WOBBLE):
        write_launch(folder / str(number), script, form, collection_s * factor, learning_s * factor, length, gpu)
    return folder


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_speed_up_passes_and_a_slowdown_is_a_regression_of_the_true_rate(tmp_path, script, form):
    old, faster, slower = (write_side(tmp_path / str(s), script, form, s) for s in (0.5, 0.3, 0.7))
    assert compare(old, faster).verdict == "pass"
    found = compare(old, slower)
    rate, start = found.metrics
    true_rate = NUM_ENVS / 0.5 if script == "benchmark_non_rl" else BATCH / 0.6
    assert (found.verdict, found.warnings) == ("regression", [])
    assert (rate.name, rate.unit, rate.higher_is_better) == ("Mean Total FPS", "FPS", True)
    assert rate.baseline == pytest.approx([true_rate / factor for factor in WOBBLE])
    assert (start.unit, start.baseline) == ("ms", [20000] * len(WOBBLE))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("script", SCRIPTS[1:])
def test_the_part_that_slowed_is_given_in_true_seconds(tmp_path, script, form):
    old = write_side(tmp_path / "old", script, "json", 0.5)
    for name, times, grew in (("Collection", (0.8, 0.1), (0.5, 0.8)), ("Learning", (0.5, 0.4), (0.1, 0.4))):
        [cause] = compare(old, write_side(tmp_path / name, script, form, *times)).metrics[0].causes
        assert (cause.name, (cause.baseline_s, cause.candidate_s)) == (name, pytest.approx(grew, rel=1e-2))


@pytest.mark.parametrize("form", FORMS)
def test_another_length_is_refused_and_another_gpu_is_named(tmp_path, form):
    old = write_side(tmp_path / "old", SCRIPTS[0], form, 0.5)
    with pytest.raises(ValueError, match="num_frames is 100 in the baseline and 10 in"):
        compare(old, write_side(tmp_path / "short", SCRIPTS[0], form, 0.5, length=10))
    found = compare(old, write_side(tmp_path / "moved", SCRIPTS[0], form, 0.5, gpu="H100"))
    assert found.to_json()["differences"] == [{"name": "gpus", "baseline": "L40", "candidate": "H100"}]
