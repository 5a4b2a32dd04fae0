"""Every page's commands, as a reader would type them, in order and in an empty folder."""

import os
import shutil
import subprocess

import pytest

from support.cli import run_stepgauge
from support.manual import PAGES, ROOT, blocks, marks

RUN_IN_BASH = "import subprocess, sys; sys.exit(subprocess.call(['bash', '-euo', 'pipefail', '-c', sys.argv[1]]))"


def to_run(page):
    """Its blocks, less those that name another test which runs them."""
    return [
        block
        for block in blocks(page)
        if ("file" in block.marks or block.language in ("sh", "python")) and "tested" not in block.marks
    ]


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, overrides in (("first", []), ("second", ["agent.algorithm.gamma=0.98"])):
        run_stepgauge("train", "--task", "Gauge-Cartpole", "--run_name", name, *overrides, cwd=folder)
    return folder / "logs"


@pytest.mark.parametrize("page", [page for page in PAGES if to_run(page)], ids=lambda page: page.name)
def test_the_page_runs(page, tmp_path, request):
    if marks(page.read_text()).get("given") == "run":
        shutil.copytree(request.getfixturevalue("two_runs"), tmp_path / "logs")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in to_run(page):
        if "file" in block.marks:
            (tmp_path / block.marks["file"]).write_text(block.text)
            continue
        stack = ROOT / f"tests/real/stacks/{block.marks.get('stack', 'manual')}.sh"
        program = [block.text] if block.language == "python" else [RUN_IN_BASH, block.text]
        environment = {key: value for key, value in os.environ.items() if key != "DISPLAY"}
        done = subprocess.run(
            ["bash", stack, "-c", *program], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block.text}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
