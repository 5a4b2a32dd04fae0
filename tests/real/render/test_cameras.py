"""What the built-in tasks draw, on a real OpenGL."""

from dataclasses import replace

import numpy as np
import pytest

from stepgauge.sims.builtin.viewer import BuiltinViewer
from stepgauge.sims.viewing import View
from support.adapter_suite import AdapterSuite
from support.builtin import make_env, operator
from support.cli import run_stepgauge


class TestCartpoleRGB(AdapterSuite):
    task, simulator, overrides = "Gauge-Cartpole-RGB", "builtin", ("episode_length_s=0.2",)

    @classmethod
    def request(cls, *overrides):
        return replace(super().request(*overrides), enable_cameras=True)


def test_each_env_sees_its_own_cart_where_it_is_and_at_its_distance():
    env = make_env("Gauge-Cartpole-RGB", "camera.width=160", "camera.height=120", enable_cameras=True)
    images = env.step(np.ones((8, 1))).observations["camera"]
    assert images.shape == (8, 4, 120, 160)
    distance = 5.6 - 0.1  # To the cart's near face.
    pixels_a_metre = 60 / np.tan(np.radians(26)) / distance
    for (red, _, blue, depth), cart in zip(images, env.qpos[:, 0], strict=True):
        rows, columns = np.nonzero(blue > 3 * red)
        assert (columns.min() + columns.max() + 1) / 2 == pytest.approx(80 + cart * pixels_a_metre, abs=1.5)
        assert rows.mean() == pytest.approx(60 + 0.4 * pixels_a_metre, abs=1.5)
        assert 10 * np.median(depth[rows, columns]) == pytest.approx(distance, abs=0.01)
        assert depth[0].tolist() == [1.0] * 160  # The sky.
    env.close()


def test_a_camera_policy_trains_and_its_rendering_is_timed(tmp_path):
    words = ("--task", "Gauge-Cartpole-RGB", "--enable_cameras", "--num_envs", 4, "--json")
    run = run_stepgauge("train", *words, "--max_iterations", 2, cwd=tmp_path).json["run_dir"]
    assert run_stepgauge("eval", "--checkpoint", run, *words).json["episodes"] == 4
    assert run_stepgauge("bench", "step", *words, "--num_frames", 10, cwd=tmp_path).json["env_steps_per_s"]["value"] > 0


def test_the_trench_is_drawn_in_the_watched_env_only():
    env = make_env("Gauge-Excavator", "soil=soft", num_envs=2)
    for _ in range(60):
        env.step(operator(env) * [[0], [1]])
    dug = []
    for index in range(2):
        viewer = BuiltinViewer(View(index, width=320, height=240))
        viewer.attach(env)
        red, green, blue = viewer.frame().astype(int).transpose(2, 0, 1)
        dug.append(((red > 1.3 * green) & (blue > 0.3 * red) & (red > 60)).sum())
        viewer.close()
    assert dug[1] > dug[0] + 100
