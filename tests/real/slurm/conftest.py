import os
import subprocess
import time
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    """Only ever the cluster that tests/real/stacks/slurm.sh started, with an empty queue afterwards."""
    if "STEPGAUGE_CLUSTER" not in os.environ:
        pytest.fail("Run these through tests/real/stacks/slurm.sh.")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    yield
    subprocess.run(["scancel", "--me"], check=True)


@pytest.fixture
def until():
    """Wait for a function to return something true, and return that."""

    def wait(condition):
        while not (value := condition()):
            time.sleep(0.2)
        return value

    return wait
