"""The tests that need no extra, on a plain install in other Pythons."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CORE_TESTS = """
    base bench/test_clock.py bench/test_command.py bench/test_timing.py cli/test_conventions.py
    evaluation/test_restore.py evaluation/test_scenarios.py
    gating/test_isaaclab_files.py jobs/test_local.py measure/test_endings.py measure/test_example.py promises results
    runs/test_attempts.py runs/test_ledger_files.py sims/test_overrides.py stats trace/test_kinds.py
    trace/test_readers.py trace/test_tracefile.py workflows/test_diff.py
    evaluation/test_properties.py jobs/test_properties.py sims/test_properties.py trace/test_properties.py
"""


@pytest.mark.parametrize(
    ("prefix", "numpy"), [("OLD_ENV", "1.26."), pytest.param("NEW_ENV", "2.", marks=pytest.mark.full)]
)
def test_the_core_installs_without_a_compiler_and_passes(tmp_path, prefix, numpy):
    python = f"{os.environ[prefix]}/bin/python"
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "outputs", "logs")
    )
    subprocess.run([python, "-m", "pip", "install", "--quiet", source], env={**os.environ, "CC": "false"}, check=True)
    assert not list(Path(os.environ[prefix]).glob("lib/*/site-packages/stepgauge/runs/*.so"))
    assert subprocess.check_output([python, "-c", "import numpy; print(numpy.__version__)"], text=True).startswith(
        numpy
    )
    subprocess.run(
        [python, "-m", "pytest", "-q", *(f"tests/{name}" for name in CORE_TESTS.split())], cwd=source, check=True
    )
