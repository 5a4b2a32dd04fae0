import json

import pytest

from stepgauge import compare
from stepgauge.analyze.benchmarks.launch_files import find_launches
from support.launches import WOBBLE


@pytest.mark.parametrize("kind", ["runtime", "training", "play", "startup"])
def test_every_format_of_a_real_launch_says_the_same(samples, kind):
    folder = samples / "isaaclab-output" / kind
    [whole] = find_launches(folder).launches
    assert whole.formats == ("json", "omniperf", "osmo", "schema")
    assert (whole.settings["num_envs"], whole.settings["physics_backend"]) == (16, "newton_mjwarp")
    for ending in ("_json", "_omniperf", "_osmo_runtime", "_schema"):
        [path] = folder.glob(f"*{ending}.json")
        found = compare(folder, path)
        assert found.verdict == "inconclusive"
        assert (found.differences, found.metrics[0].name) == (
            [],
            "Total Wall Time" if kind == "startup" else "Mean Total FPS",
        )
        assert [row.ratio for row in found.metrics] == pytest.approx([1] * len(found.metrics))
        assert len(found.metrics) >= 3


def bundle(collection_s, learning_s, mode="host_return", status="completed"):
    return {
        "schema_version": "1.4",
        "run": {"task": "Isaac-Ant", "num_envs": 10, "max_iterations": 5, "status": status, "config": {}},
        "versions": {"isaaclab": "3.0.0", "git_commit": "abc"},
        "learning": {},
        "runtime": {
            "steps_per_iteration": 160,
            "collection_fps": {"mean": 160 / collection_s},
            "total_fps": {"mean": 160 / (collection_s + learning_s)},
            "startup_time_s": {"app_launch": 2.0, "task_config": None},
            "environment_step_timing": {"measurement_mode": mode, "warmup_steps": 1},
        },
    }


def write_bundles(folder, collection_s, learning_s, **others):
    folder.mkdir()
    for number, factor in enumerate(WOBBLE):
        (folder / f"{number}.json").write_text(json.dumps(bundle(collection_s * factor, learning_s, **others)))
    return folder


def test_schema_files_show_whether_collection_or_learning_slowed(tmp_path):
    found = compare(write_bundles(tmp_path / "a", 1, 0.5), write_bundles(tmp_path / "b", 1, 1.5))
    [cause] = found.metrics[0].causes
    assert (cause.name, cause.baseline_s, cause.candidate_s) == ("Learning", pytest.approx(0.5), pytest.approx(1.5))


def test_a_crashed_run_is_broken_and_another_timing_mode_refused(tmp_path):
    baseline = write_bundles(tmp_path / "a", 1, 1)
    assert compare(baseline, write_bundles(tmp_path / "b", 1, 1, status="crashed")).verdict == "broken"
    with pytest.raises(ValueError, match=r"host_return.*serialized_synchronized"):
        compare(baseline, write_bundles(tmp_path / "c", 1, 1, mode="serialized_synchronized"))
