import statistics
import sys
from pathlib import Path

import psutil
import pytest

from stepgauge import load_result
from support.benchmarks import values, wait_for

PYTHON = ("--", sys.executable, "-IS", "-c")
GRANDCHILD = """
import time
held = b'x' * (300 * 2**20)
while time.process_time() < 0.5: pass
time.sleep(0.3)
print(time.process_time(), file=open('spent', 'w'), flush=True)
"""


def test_a_commands_descendants_are_counted_and_this_process_is_not(cli, inline):
    code = f"import subprocess, sys; print('hello'); subprocess.run([sys.executable, '-IS', '-c', {GRANDCHILD!r}])"
    outcome = cli("bench", "command", "--interval", 0.02, "--json", *PYTHON, code)
    answer = outcome.json
    assert "hello" in outcome.err
    spent = float(Path("spent").read_text())  # By its own account, since what 300 MB costs varies with the machine.
    assert spent - 0.03 <= answer["cpu_s"]["value"] < 1.5 * spent + 0.3
    assert answer["wall_s"]["value"] >= 0.8
    assert 300 < answer["resources"]["peak_memory_bytes"] / 2**20 < 400
    busy = answer["cpu_s"]["value"] / answer["wall_s"]["value"]
    assert answer["resources"]["cpu_percent"] == pytest.approx(100 * busy, rel=0.3)


def test_launches_are_separate_results_under_one_name(cli, inline):
    answer = cli(
        "bench", "command", "--launches", 3, "--name", "nightly", "--json", "--", "true", "--token", "abc"
    ).json
    results = [load_result(path) for path in answer["results"]]
    assert [result.settings for result in results] == [{"workflow": "command", "command": "nightly"}] * 3
    walls = [values(result, "runtime")["Wall Clock Time"] for result in results]
    assert answer["wall_s"]["value"] == pytest.approx(statistics.geometric_mean(walls))
    assert not any("--token abc" in path.read_text() or '"abc"' in path.read_text() for path in Path().iterdir())


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_a_failure_is_passed_on_marked_incomplete_and_not_repeated(cli, inline, script, code):
    outcome = cli("bench", "command", "--launches", 3, "--", "sh", "-c", script, expect=code)
    assert ["Exit", "code", str(code)] in [line.split() for line in outcome.out.splitlines()]
    assert [load_result(path).complete for path in Path().glob("*.result")] == [False]


def test_a_failed_launch_is_not_averaged_with_those_that_succeeded(cli, inline):
    script = "test -e ran && exit 7; touch ran"
    answer = cli("bench", "command", "--launches", 3, "--json", "--", "sh", "-c", script, expect=7).json
    first, _ = map(load_result, answer["results"])
    assert answer["wall_s"] == {"value": values(first, "runtime")["Wall Clock Time"], "low": None, "high": None}


def test_a_timeout_ends_the_whole_tree(cli, inline):
    outcome = cli("bench", "command", "--timeout", 1, "--", "sh", "-c", "sleep 600 & echo $!; wait", expect=3)
    assert "did not finish within" in outcome.err
    pid = int(outcome.out)
    wait_for(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    assert [load_result(path).complete for path in Path().glob("*.result")] == [False]


def test_a_missing_program_is_the_users_mistake(cli):
    assert "not a program" in cli("bench", "command", "--", "no-such-program", expect=2).err
    assert not list(Path().iterdir())
