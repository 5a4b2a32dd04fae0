"""Long commands killed at random, short of disk, and run twice at once. Nothing saved is damaged by it."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest

from stepgauge import load_result
from stepgauge.agents.checkpoint import file_kind
from support.cli import run_stepgauge

pytestmark = pytest.mark.full

TASK = "--task Gauge-Cartpole --num_envs 64"
COMMANDS = {
    "bench": f"bench step {TASK} --num_frames 2000 --benchmark_backend json,osmo",
    "train": f"train {TASK} --max_iterations 10 agent.save_interval=1",
    "rank": "rank run --num_envs 256",
    "suite": "suite suite.yaml results",
    "profile": f"profile run -o profile -- {sys.executable} -m stepgauge bench step {TASK} --num_frames 2000",
    "report": "report run -o page.html",
}
each_command = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    trained = run_stepgauge(*COMMANDS["train"].split(), "--json", cwd=tmp_path_factory.mktemp("training"))
    shutil.move(trained.json["run_dir"], folder / "run")
    (folder / "suite.yaml").write_text("tasks: Gauge-Cartpole\nnum_envs: [16, 64]\nlaunches: 1\n")
    return folder


class Launch:
    """A command whose every descendant can be found, by a variable that they inherit."""

    def __init__(self, name, folder):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [sys.executable, "-m", "stepgauge", *COMMANDS[name].split()],
            cwd=folder,
            env={**os.environ, "LAUNCH_MARK": self.mark},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self):
        """Its exit code and messages, once it has left no process."""
        messages = self.process.communicate()[1]
        deadline = time.monotonic() + 60
        while left := [
            p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("LAUNCH_MARK") == self.mark
        ]:
            assert time.monotonic() < deadline, left
            time.sleep(0.2)
        return self.process.returncode, messages


def assert_undamaged(folder):
    readers = {".result": load_result, ".json": lambda path: json.loads(path.read_text()), ".pt": file_kind}
    for path in folder.rglob("*"):
        if path.suffix in readers:
            readers[path.suffix](path)
        elif path.suffix == ".html":
            assert path.read_text().rstrip().endswith("</html>")


@each_command
def test_two_at_once_and_then_killed_at_random_moments(name, inputs, tmp_path):
    shared = shutil.copytree(inputs, tmp_path / "shared")
    started = time.monotonic()
    for launch in [Launch(name, shared), Launch(name, shared)]:
        code, messages = launch.finish()
        assert code == 0, messages
    duration = time.monotonic() - started
    assert_undamaged(shared)

    folder, rng = shutil.copytree(inputs, tmp_path / "killed"), random.Random(name)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        launch = Launch(name, folder)
        time.sleep(rng.uniform(0.2, 0.7) * duration)
        launch.process.send_signal(signal_number)
        launch.finish()
        assert_undamaged(folder)
    code, messages = Launch(name, folder).finish()
    assert code == 0, messages


@each_command
def test_a_disk_that_fills_up(name, inputs, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], check=True)
    try:
        shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
        (tmp_path / "ballast").write_bytes(bytes(shutil.disk_usage(tmp_path).free - 8192))
        code, messages = Launch(name, tmp_path).finish()
        assert code in (2, 3), messages
        assert "space" in messages
        assert "Traceback" not in messages
        assert_undamaged(tmp_path)
        (tmp_path / "ballast").unlink()
        code, messages = Launch(name, tmp_path).finish()
        assert code == 0, messages
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
