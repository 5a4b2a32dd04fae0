"""`play` with real renderers and real windows."""

import os
from functools import cache
from pathlib import Path

import pytest
from PIL import Image

from support.cli import run_stepgauge
from support.playback import motion, read_mp4, virtual_display, watch_live


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run of a task, one update old."""
    root = tmp_path_factory.mktemp("logs")

    @cache
    def run(task):
        words = ("--task", task, "--num_envs", 8, "--max_iterations", 1, "--log_root", root, "--json")
        return Path(run_stepgauge("train", *words).json["run_dir"])

    return run


def test_the_excavators_worst_failure_is_filmed_as_it_happened(trained, tmp_path):
    words = ("--num_envs", 32, "soil=hard", "episode_length_s=3", "--json")
    saved = run_stepgauge("eval", "--checkpoint", trained("Gauge-Excavator"), *words).json["result"]
    shown = run_stepgauge("play", "--replay", saved, "--size", "320x240", "--json").json
    frames, fps = read_mp4(shown["video"])
    assert shown["episodes"] == [shown["recorded"]]
    assert (frames.shape, fps) == ((shown["recorded"]["length"], 240, 320, 3), pytest.approx(1 / 0.15, abs=0.01))
    assert motion(frames) > 0.001
    assert shown["kept_steps"] == [1, len(frames)]


def test_osmesa_draws_a_gif(trained, tmp_path):
    words = ("--checkpoint", trained("Gauge-Ant"), "--video", "ant.gif", "--steps", 5, "--size", "160x120")
    environment = {**os.environ, "MUJOCO_GL": "osmesa"}
    environment.pop("PYOPENGL_PLATFORM", None)  # MuJoCo sets it in any test that has drawn with EGL.
    run_stepgauge("play", *words, env=environment, cwd=tmp_path)
    with Image.open(tmp_path / "ant.gif") as gif:
        red, green, _ = gif.convert("RGB").getpixel((80, 60))
        assert (gif.size, gif.n_frames) == ((160, 120), 5)
    assert red > 1.8 * green  # The camera is on the ant.


@pytest.mark.parametrize("task", ["CartPole-v1", "InvertedPendulum-v5"])
def test_gymnasium_envs_draw_themselves(trained, task, tmp_path):
    run_stepgauge("play", "--checkpoint", trained(task), "--video", tmp_path / "a.mp4")
    assert motion(read_mp4(tmp_path / "a.mp4")[0]) > 0.001


def yellow_machine(screen):
    blue, green, red = screen.transpose(2, 0, 1)
    return ((red > 200) & (green > 140) & (blue < 60)).sum() > 300


def white_background(screen):
    return (screen == 255).all(axis=2).mean() > 0.5


@pytest.mark.parametrize(("task", "sees"), [("Gauge-Excavator", yellow_machine), ("CartPole-v1", white_background)])
def test_a_display_gets_a_window(trained, task, sees, tmp_path):
    watch_live(tmp_path, "--checkpoint", trained(task), sees=sees)


def test_a_window_closes_cleanly_after_its_steps(trained, tmp_path):
    with virtual_display(tmp_path) as (display, _):
        words = ("--checkpoint", trained("Gauge-Excavator"), "--steps", 3, "--json")
        done = run_stepgauge("play", *words, env={**os.environ, "DISPLAY": display})
    assert (done.json["steps"], done.json["video"]) == (3, None)
    assert "SIG" not in done.err


def test_a_display_that_has_gone_is_reported(trained, tmp_path):
    with virtual_display(tmp_path) as (display, _):
        pass
    environment = {**os.environ, "DISPLAY": f"unix/{display}"}
    done = run_stepgauge("play", "--checkpoint", trained("Gauge-Ant"), env=environment, expect=2)
    assert "--video" in done.err
