"""What a user installs, run away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import run_stepgauge

ROOT = Path(__file__).parents[3]
PYTHON = f"{os.environ['USER_ENV']}/bin/python"


def sh(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def wheel(folder):
    """Built from the source archive, so that a file missing from either shows."""
    sh("git", "clone", "--quiet", ROOT, folder / "clone")
    sh(sys.executable, "-m", "build", "--outdir", folder, folder / "clone")
    return f"{next(folder.glob('*.whl'))}[demo]"


def git_url(folder):
    return f"stepgauge[demo] @ git+file://localhost{ROOT}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.full)])
def test_it_installs_and_runs_the_demo(tmp_path, source):
    sh(PYTHON, "-m", "pip", "uninstall", "--quiet", "--yes", "stepgauge")
    sh(PYTHON, "-m", "pip", "install", "--quiet", source(tmp_path), cwd=tmp_path)
    listing = sh(PYTHON, "-m", "pip", "show", "--files", "stepgauge", cwd=tmp_path).split()
    shipped = sh("git", "ls-tree", "-r", "--name-only", "HEAD", "stepgauge", cwd=ROOT / "src").split()
    assert [name for name in shipped if name not in listing and not name.endswith(".c")] == []

    demo = run_stepgauge("demo", "--quick", "--json", python=PYTHON, cwd=tmp_path).json
    assert demo["ranking"]["confirmation"]["low"] > 0.9
    assert demo["benchmark"]["env_steps_per_s"]["value"] > 0
    assert Path(demo["pick"]).name in Path(demo["report"]).read_text()
