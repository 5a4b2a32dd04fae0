import os
from pathlib import Path

import pytest


@pytest.fixture
def inline(inline_benchmarks):
    """Nearly every test here wants it."""


@pytest.fixture(autouse=True)
def workers_find_the_test_tasks(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
