"""`bench micro` on Isaac Lab's sensors."""

import pytest

from support.cli import run_stepgauge

pytestmark = pytest.mark.full


def test_each_sensor_is_timed_once_it_is_seen_to_touch_or_hit(tmp_path):
    def times(*words):
        flags = (
            "--num_envs",
            4,
            "--num_steps",
            10,
            "--warmup_steps",
            1,
            "--physics_variant",
            "newton_mjwarp",
            "--json",
        )
        answer = run_stepgauge("bench", "micro", *flags, "--device", "cpu", *words, cwd=tmp_path).json
        assert answer["skipped"] == {}
        return {call["name"]: call["n"] for call in answer["calls"]}

    assert times("--component", "contact_sensor,ray_caster", "--history_length", 3) == {
        "contact_sensor.update": 10,
        "contact_sensor.read": 10,
        "ray_caster.update_plane": 10,
        "ray_caster.update_rough": 10,
    }
    assert list(times("--component", "ray_caster", "--terrain", "rough", "--grid_size", 5)) == [
        "ray_caster.update_rough"
    ]
