"""A suite and a ranking on two nodes, with a job cancelled midway, against the same run here."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import Outcome, checked, run_stepgauge

# Imported by every job. On Slurm, the second job to get this far stops in mid-run until it is cancelled.
STALL = """
import os, time
from stepgauge.sims.builtin.env import BuiltinEnv

step, calls = BuiltinEnv.step, []

def claim(name):
    try:
        return open(name, "x")
    except FileExistsError:
        return None

def stalling(self, actions):
    calls.append(1)
    if len(calls) == 25 and "SLURM_JOB_ID" in os.environ:
        with open("nodes", "a") as nodes:
            nodes.write(os.environ["SLURMD_NODENAME"] + "\\n")
        if not claim("first") and (mine := claim("stalled")):
            with mine:
                mine.write("{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ))
            time.sleep(3600)
    return step(self, actions)

BuiltinEnv.step = stalling
"""


@pytest.fixture
def cancel_one(tmp_path, monkeypatch, until):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPGAUGE_LOCK", "")
    Path("stall.py").write_text(STALL)

    def cancel():
        job_id = until(lambda: Path("stalled").exists() and Path("stalled").read_text())
        subprocess.run(["scancel", job_id], check=True)

    return cancel


def test_a_suite_has_the_same_cells(cancel_one):
    Path("suite.yaml").write_text("{tasks: Gauge-Cartpole, num_envs: [4, 16], launches: 2, imports: stall}")
    command = ["suite", "suite.yaml", "cluster", "--slurm", "--partition", "main", "--time", 10, "--json"]
    assert run_stepgauge(*command, "--no_wait").json["status"] == "pending"
    cancel_one()
    collected = run_stepgauge(*command)
    assert "was cancelled; submitting attempt 2" in collected.err
    local = run_stepgauge("suite", "suite.yaml", "local", "--json").json

    def cells(report):
        return [(Path(cell["folder"]).name, cell["status"], len(cell["values"])) for cell in report["cells"]]

    assert cells(collected.json) == cells(local)
    assert [cell[1:] for cell in cells(local)] == [("done", 2)] * 2
    assert run_stepgauge(*command).json["cells"] == collected.json["cells"]
    nodes = Path("nodes").read_text().split()
    assert (len(nodes), set(nodes)) == (5, {"n1", "n2"})
    assert len(list(Path("cluster").rglob("benchmark_*.result"))) == 4
    rows = run_stepgauge("compare", "local", "cluster", "--json", expect=None).json["metrics"]
    assert {(len(row["baseline"]), len(row["candidate"]), row["verdict"] == "broken") for row in rows} == {
        (2, 2, False)
    }


def test_a_ranking_is_the_same(cancel_one):
    train = "train --task Gauge-Cartpole --num_envs 64 --max_iterations 12 agent.save_interval=4 --json"
    run = run_stepgauge(*train.split()).json["run_dir"]
    flags = "--method full --num_envs 64 --metric mean_return --import stall --fresh --json"
    rank = ["rank", run, *flags.split()]
    command = [sys.executable, "-m", "stepgauge", *rank, "--slurm", "--per_job", "2", "--output_path", "cluster"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as waiting:
        try:
            cancel_one()
            out, err = waiting.communicate()
        finally:
            waiting.kill()
    cluster = checked(Outcome(waiting.returncode, out, err), 0).json
    assert "was cancelled; submitting attempt 2" in err
    local = run_stepgauge(*rank, "--output_path", "local").json

    def scores(ranking):
        return [
            [row[key] for key in ("checkpoint", "value", "low", "high", "episodes")] for row in ranking["candidates"]
        ]

    assert len(scores(local)) == 4
    assert scores(cluster) == scores(local)
    assert all(cluster[key] == local[key] for key in ("pick", "top_group", "confirmation"))
    assert set(Path("nodes").read_text().split()) == {"n1", "n2"}


@pytest.mark.full
def test_a_robustness_sweep_is_the_same(tmp_path, monkeypatch):
    from support.real_runs import idle_run

    monkeypatch.chdir(tmp_path)
    runs = [idle_run(tmp_path / f"run_{gain}", "Gauge-Cartpole", 4, 1, gain=gain) for gain in (0.1, 1.0)]
    words = [
        "robustness",
        *(f"--checkpoint={run}" for run in runs),
        "--perturb",
        "payload",
        "--num_envs",
        320,
        "--json",
    ]
    cluster = run_stepgauge(*words, "--slurm", "--per_job", 1, "--output_path", "cluster").json
    assert cluster["sweeps"] == run_stepgauge(*words, "--output_path", "local").json["sweeps"]
    assert [len(sweep["levels"]) for sweep in cluster["sweeps"]] == [5, 5]
