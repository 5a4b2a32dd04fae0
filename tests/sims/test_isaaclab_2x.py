"""The 2.x path, on a stand-in."""

import os
import sys
from pathlib import Path

import gymnasium
import pytest

from support.adapter_suite import AdapterSuite
from support.cli import run_stepgauge
from support.scripted import checkpoint

STAND_IN = str(Path(__file__).parents[1] / "support" / "isaaclab2")


class TestStandIn(AdapterSuite):
    task, simulator = "Isaac-Stand-In-v0", "isaaclab"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def installed(cls):
        sys.path.insert(0, STAND_IN)
        yield
        sys.path.remove(STAND_IN)
        for name in [name for name in sys.modules if name.startswith(("isaaclab", "omni"))]:
            del sys.modules[name]
        for name in ("Isaac-Stand-In-v0", "Lab-Own-v0"):
            gymnasium.registry.pop(name, None)

    @classmethod
    def request(cls, *overrides):
        sys.modules.pop("omni", None)  # As in a new process.
        return super().request(*overrides)


def test_a_labs_task_is_ranked_with_kit_started_first_and_a_crash_on_closing_loses_nothing(tmp_path):
    (tmp_path / "my_lab.py").write_text("import isaaclab_tasks\n")
    files = [checkpoint(tmp_path / "run" / f"model_{n}.pt", n) for n in (10, 20)]
    done = run_stepgauge(
        *(
            "rank",
            *files,
            "--task",
            "Lab-Own-v0",
            "--import",
            "my_lab",
            "--num_envs",
            6,
            "--success",
            "time_out",
            "--json",
        ),
        env={**os.environ, "PYTHONPATH": STAND_IN, "STAND_IN_CRASHES": "1"},
        cwd=tmp_path,
    )
    # Had the curriculum moved, the second would have met a harder test. Env 3 falls just as time runs out.
    assert [one["scores"]["outcomes"] for one in done.json["candidates"]] == [{"fell": 4, "time_out": 2}] * 2
    assert "SIGABRT while closing" in done.err
