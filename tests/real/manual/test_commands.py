"""Every page's commands, as a reader would type them, in order and in an empty folder."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.manual import PAGES, ROOT, blocks, check_output, marks, page_name

RUN_IN_BASH = "import subprocess, sys; sys.exit(subprocess.call(['bash', '-euo', 'pipefail', '-c', sys.argv[1]]))"
PIP_INTO_THE_FOLDER = 'pip() { command pip "$@" --no-deps --target installed; export PYTHONPATH="$PWD/installed"; }\n'


def to_run(page):
    """Its blocks, less those that name another test which runs them."""
    return [
        block
        for block in blocks(page)
        if ("file" in block.marks or block.language in ("sh", "python")) and "tested" not in block.marks
    ]


def run(text, folder, stack, language="sh", exit_code=0):
    """Returns what the text printed. What it installs goes into the folder, and so stays out of the stack."""
    program = [text] if language == "python" else [RUN_IN_BASH, PIP_INTO_THE_FOLDER + text]
    environment = {key: value for key, value in os.environ.items() if key != "DISPLAY"}
    done = subprocess.run(
        ["bash", ROOT / f"tests/real/stacks/{stack}.sh", "-c", *program],
        cwd=folder,
        env=environment
        | {"OMP_NUM_THREADS": "1"},  # The tasks are tiny, and a training then repeats on any core count.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == exit_code, f"{text}\n{done.stdout[-4000:]}"
    return done.stdout


def run_block(page, block, folder):
    if "file" in block.marks:
        (folder / block.marks["file"]).write_text(block.text)
        return
    stack, exit_code = block.marks.get("stack", "manual"), int(block.marks.get("exit", 0))
    check_output(page, block, run(block.text, folder, stack, block.language, exit_code), folder)


def as_case(page):
    is_slow = marks(page.read_text()).get("pass") == "full"
    return pytest.param(page, id=page_name(page), marks=[pytest.mark.full] * is_slow)


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """`first` is the tutorial's run, and `second` that of the page on training. Each is trained once for all pages."""
    folder = tmp_path_factory.mktemp("runs")
    for page in (ROOT / "docs/tutorial.md", ROOT / "docs/training.md"):
        (block,) = [one for one in blocks(page) if ROOT / one.marks.get("tested", "") == Path(__file__)]
        run_block(page, block, folder)
    return folder / "logs"


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if to_run(page)])
def test_the_page_runs(page, tmp_path, request):
    if marks(page.read_text()).get("given") == "run":
        shutil.copytree(request.getfixturevalue("two_runs"), tmp_path / "logs")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in to_run(page):
        run_block(page, block, tmp_path)


@pytest.mark.full
def test_each_replacement_for_an_isaac_lab_script_runs(tmp_path, two_runs):
    """On the built-in cartpole, and small. tests/real/isaaclab runs the same verbs on Isaac Lab."""
    shutil.copytree(two_runs, tmp_path / "logs")
    page = (ROOT / "docs/from-isaac-lab.md").read_text()
    commands = re.findall(r"^\|[^|]*\|(?: Keep it, or)? `(stepgauge [^`]*)`", page, re.M)
    assert len(commands) >= 13
    values = {"T": "Gauge-Cartpole", "C": "first", "RUN": "first", "A": "first", "B": "second", "L": "rsl_rl"}
    commands = [line for line in commands if "contact_sensor" not in line]  # tests/real/robots has that one.
    values |= {"F": "examples/profiling/trace.json", "CMD": "python examples/profiling/walker.py"}
    smaller = {
        "train": "--max_iterations 3 --num_envs 64",
        "micro": "--num_iterations 5 --num_instances 8",
        "suite": "--task Gauge-Cartpole --num_envs 16 --launches 1",
        "play": "--steps 5 --video played.gif",
    }
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for words in map(str.split, commands):
        extra = [smaller[word] for word in words if word in smaller]
        line = " ".join([*(values.get(word, word) for word in words), *extra])
        run(line, tmp_path, "nsys" if "--nsys" in words else "manual")
