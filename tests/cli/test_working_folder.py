"""The working folder may be somebody else's run. Only the modules that the user names are imported from it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support.cli import run_stepgauge
from support.scripted import checkpoint

TRAP = "open({marker!r}, 'a').write(__name__ + ' ')"
TASK = """
import gymnasium, helper, subprocess, sys
if sys.version_info >= (3, 11):
    subprocess.run([sys.executable, "-c", "import ctypes"])  # As glfw does.
gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=helper.STEPS)
"""


@pytest.fixture
def folder(tmp_path):
    """A run that holds a task of its own, and namesakes of libraries that leave a mark if they are imported."""
    for name in ("yaml", "random", "json", "numpy", "torch", "psutil", "importlib", "gymnasium", "ctypes"):
        (tmp_path / f"{name}.py").write_text(TRAP.format(marker=str(tmp_path / "ran")))
    (tmp_path / "mytask.py").write_text(TASK)
    (tmp_path / "helper.py").write_text("STEPS = 3")
    actor = {"mlp.0.weight": torch.zeros(1, 3), "mlp.0.bias": torch.zeros(1)}
    torch.save({"actor_state_dict": actor}, tmp_path / "model_10.pt")
    yield tmp_path
    assert not (tmp_path / "ran").exists(), (tmp_path / "ran").read_text()


def installed_command(folder, *words, **options):
    """As the `stepgauge` script. `python -m` looks for `importlib` in the working folder before any code of ours."""
    script = folder / "bin/stepgauge"
    script.parent.mkdir(exist_ok=True)
    script.write_text(f"#!{sys.executable}\nfrom stepgauge.cli.main import main\nraise SystemExit(main())")
    script.chmod(0o755)
    return subprocess.run([script, *words], cwd=folder, capture_output=True, text=True, **options)


def test_a_worker_imports_the_task_that_the_user_names_and_nothing_else(folder):
    command = "eval --checkpoint model_10.pt --task mytask:Mine-v0 --num_envs 2 --json"
    done = installed_command(folder, *command.split())
    assert json.loads(done.stdout)["mean_length"]["value"] == 3


def test_an_empty_entry_in_pythonpath_does_not_let_the_folder_in(folder):
    (folder / "importlib.py").unlink()  # Python itself imports it, for `-m` and for `.pth` files.
    command = "bench step --import mytask --task Mine-v0 --num_envs 1 --num_frames 3 --warmup_frames 1 --json"
    words = command.split()
    environment = {**os.environ, "PYTHONPATH": os.environ.get("PYTHONPATH", str(Path(sys.prefix))) + os.pathsep}
    assert installed_command(folder, *words, env=environment).returncode == 0
    assert run_stepgauge(*words, cwd=folder).json["launches"] == 1


@pytest.mark.parametrize(
    "command", [["rank", "run"], ["eval", "--checkpoint", "run"], ["play", "--checkpoint", "run/model_1.pt"]]
)
def test_a_run_that_names_a_module_in_the_working_folder_gets_the_flag_that_would_allow_it(cli, tmp_path, command):
    checkpoint(tmp_path / "run/model_1.pt", 0.5)
    checkpoint(tmp_path / "run/model_50.pt", 0.6)
    (tmp_path / "run/run.json").write_text(json.dumps({"task": "unasked:Task-v0"}))
    (tmp_path / "unasked.py").write_text(TRAP.format(marker=str(tmp_path / "ran")))
    assert "--task unasked:Task-v0" in cli(*command, expect=2).err
    assert not (tmp_path / "ran").exists()
