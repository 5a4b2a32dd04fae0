"""Seeing what `play` shows: its videos read back, and its windows on a virtual display."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import imageio_ffmpeg
import numpy as np

from stepgauge.results.evaluation import load_evaluation
from support.cli import TESTS_ON_PATH, run_stepgauge


def read_mp4(path):
    """Its (frames, height, width, 3) pixels, and its frame rate."""
    header, *frames = imageio_ffmpeg.read_frames(str(path))
    width, height = header["size"]
    return np.frombuffer(b"".join(frames), np.uint8).reshape(-1, height, width, 3).astype(int), header["fps"]


def motion(frames):
    """The share of pixels that differ clearly between the first frame and the last."""
    return (np.abs(frames[-1] - frames[0]).max(axis=2) > 40).mean()


def check_kept_replay(result, folder, *flags):
    """The recorded poses of the longest failure give the frames that simulating it again does, one step later."""
    films, longest = [], max(load_evaluation(result).kept, key=lambda episode: len(episode.steps) * episode.is_sampled)
    for how in ([], ["--simulate"]):
        words = ("--replay", result, "--size", "320x240", "--video", folder / f"{len(how)}.mp4", "--json", *how)
        shown = run_stepgauge("play", *words, "--episode", longest.row, *flags, env=TESTS_ON_PATH).json
        assert (shown["reproduced"], shown["kept_steps"] is None) == (True, bool(how))
        films.append(read_mp4(shown["video"])[0])
    recorded, simulated = films
    assert len(recorded) == len(simulated)
    # Markers are drawn only in the simulated one, so the two are never equal.
    assert np.argmin([motion([frame, simulated[-1]]) for frame in recorded]) == len(recorded) - 2


@contextmanager
def virtual_display(folder):
    """A private X server. Gives its DISPLAY, and a function that returns its screen's pixels as (B, G, R)."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24", "-fbdir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:

        def screenshot():
            dump = (folder / "Xvfb_screen0").read_bytes()
            return np.frombuffer(dump[-640 * 480 * 4 :], np.uint8).reshape(480, 640, 4)[..., :3].astype(int)

        try:
            yield f":{int(server.stdout.readline())}", screenshot
        finally:
            server.terminate()


def watch_live(folder, *words, sees):
    """Run `play` in a window until the screen satisfies `sees`, and then stop it as Ctrl-C does."""
    with virtual_display(folder) as (display, screenshot):
        command = [sys.executable, "-m", "stepgauge", "play", *map(str, words)]
        options = {"env": {**os.environ, "DISPLAY": display}, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, **options) as player:
            try:
                while not sees(screenshot()):
                    assert player.poll() is None, player.stderr.read()
                    time.sleep(0.2)
            finally:
                player.send_signal(signal.SIGINT)
                player.communicate()
