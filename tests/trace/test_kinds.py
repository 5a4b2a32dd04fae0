"""Every kind of target is traced, and the program cannot tell."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from stepgauge.workflows.profile_run import profile_command
from support.tracing import KINDS_CALLS, by_name, calls, profile_script, trace_file, write


def run_kinds(fixtures, folder, python=sys.executable, **options):
    command = [python, "-B", "-W", "error", str(fixtures / "trace/use_kinds.py")]
    with (folder / "said").open("w") as said:
        done = profile_command(
            command, folder / "kinds", trace=[fixtures / "trace/kinds.json"], stdout=said, stderr=said, **options
        )
    assert (folder / "said").read_text() == "all as before\n"
    return done


@pytest.fixture(scope="module")
def done(fixtures, tmp_path_factory):
    return run_kinds(fixtures, tmp_path_factory.mktemp("kinds"))


def test_the_program_passes_without_the_tracer(fixtures):
    subprocess.run([sys.executable, "-B", fixtures / "trace/use_kinds.py"], check=True)


def test_every_call_is_counted_once(done):
    assert calls(done.summary) == KINDS_CALLS
    assert done.summary.never_called == ["kinds.never"]
    assert done.warnings == []


def test_the_same_with_work_at_the_edges(fixtures, tmp_path):
    assert calls(run_kinds(fixtures, tmp_path, sync=True).summary) == KINDS_CALLS


def other_pythons():
    found = [*Path.home().glob(".pyenv/versions/3.*/bin/python"), Path("/usr/bin/python3")]
    return [str(path) for path in found if path.exists() and not path.parts[-3].startswith(("3.6", "3.7"))]


@pytest.mark.parametrize("python", other_pythons(), ids=lambda path: Path(path).parts[-3])
def test_another_interpreter_without_stepgauge(fixtures, tmp_path, python):
    assert calls(run_kinds(fixtures, tmp_path, python).summary) == KINDS_CALLS


def test_a_generator_is_timed_only_while_it_runs(done):
    events = json.loads(gzip.decompress(done.path.read_bytes()))["traceEvents"]
    first, second = [event for event in events if event["name"] == "kinds.generator" and event["ph"] == "X"][:2]
    assert min(first["dur"], second["dur"]) >= 10_000
    assert second["ts"] - (first["ts"] + first["dur"]) >= 300_000  # The consumer's own time.


def test_a_coroutine_waits_in_its_total_but_not_in_its_self_time(done):
    times = by_name(done.summary)["kinds.coroutine"].times
    assert times.total_ns >= 2 * 29_000_000
    assert 0 < times.self_ns < times.total_ns


def test_each_domain_has_a_lane_and_a_colour(done):
    events = json.loads(gzip.decompress(done.path.read_bytes()))["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    looks = {(event["cat"], lanes[event["tid"]], event["cname"]) for event in events if event["ph"] == "X"}
    assert looks == {
        ("Functions", "Functions (MainThread)", "detailed_memory_dump"),
        ("Script", "Script (MainThread)", "detailed_memory_dump"),
        ("Classes", "Classes (MainThread)", "rail_load"),
        ("Resumable", "Resumable (MainThread)", "thread_state_iowait"),
    }
    assert {row.name: row.color for row in done.summary.domains}["Classes"] == "#4CAF50"


STORED = """
import functools, math
def plain(): pass
def unused(): pass
@functools.lru_cache
def cached(): pass
root = math.sqrt
class Base:
    def step(self): pass
class Heir(Base): pass
TABLE = {"plain": plain, "cached": cached, "root": functools.partial(root, 4), "step": Heir().step}
"""


@pytest.mark.parametrize(
    ("missed", "behind"), [("cached", "cached.__wrapped__"), ("root", ""), ("Heir.step", "Base.step")]
)
def test_a_call_that_goes_around_a_stand_in_is_not_just_never_called(tmp_path, missed, behind):
    write(tmp_path, lab=STORED, main="import lab\nfor stored in lab.TABLE.values(): stored()")
    done = profile_script(tmp_path, [trace_file(tmp_path, lab=["unused", "plain", missed])])
    assert (calls(done.summary), done.summary.never_called) == ({"lab.plain": 1}, ["lab.unused", f"lab.{missed}"])
    [warning] = done.warnings
    assert warning.startswith(f"lab.{missed} may have run unseen.")
    if behind:
        assert calls(profile_script(tmp_path, [f"lab:{behind}"]).summary) == {f"lab.{behind}": 1}
