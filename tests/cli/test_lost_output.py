"""A reader that leaves, a full disk and a failed command cost nothing that was good."""

import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from stepgauge.base.errors import InputError
from stepgauge.results import store
from stepgauge.results.ranking import find_rankings
from stepgauge.results.result import Result
from support.scripted import make_run

BENCH = ["bench", "step", "--task", "Pendulum-v1", "--num_envs", "1", "--num_frames", "3", "--warmup_frames", "1"]


@contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        yield pipe


def run(words, folder, **streams):
    return subprocess.run([sys.executable, "-m", "stepgauge", *words], cwd=folder, text=True, **streams)


def test_work_goes_on_when_nobody_reads_its_progress_or_its_answer(tmp_path):
    with closed_pipe() as pipe:
        assert run([*BENCH, "--benchmark_backend", "summary"], tmp_path, stdout=pipe, stderr=pipe).returncode == 141
    assert [store.load_result(path).complete for path in store.find_results(tmp_path)] == [True]


@pytest.mark.parametrize("verb", [["profile", "run"], ["bench", "command"]])
def test_a_measured_command_outlives_the_reader_too(tmp_path, verb):
    program = "import sys; print('.' * 10**6); print('.', file=sys.stderr); open('done', 'w')"
    with closed_pipe() as pipe:
        assert run([*verb, "--", sys.executable, "-c", program], tmp_path, stdout=pipe, stderr=pipe).returncode == 141
    assert (tmp_path / "done").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("words", [["--help"], ["diff", "--help"], ["diff", "a.yaml", "a.yaml"], ["rnak", "--json"]])
def test_a_full_standard_output_is_an_error_with_code_2(tmp_path, words):
    (tmp_path / "a.yaml").write_text("a: 1")
    with open("/dev/full", "wb") as full:
        done = run(words, tmp_path, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert "Cannot write to standard output: No space left" in done.stderr
    assert "Traceback" not in done.stderr


def test_only_a_command_that_succeeds_and_records_something_replaces_a_profile(cli, tmp_path):
    def profile(program, expect):
        words = ["profile", "run", "-o", "prof", "--trace", "json:dumps", "--json", "--", sys.executable]
        return cli(*words, *program, expect=expect).json

    def calls(name):
        return [row["calls"] for row in cli("profile", "show", name, "--json").json["ranges"]]

    profile(["-c", "import json; json.dumps(1)"], 0)
    for program, code in ((["mistyped.py"], 2), (["-c", "pass"], 0)):
        assert "is kept, since nothing was recorded" in " ".join(profile(program, code)["warnings"])
        assert [path.name for path in tmp_path.iterdir()] == ["prof.json.gz"]
    failed = profile(["-c", "import json; json.dumps(1); json.dumps(2); 1 / 0"], 1)
    assert (calls("prof.json.gz"), calls(failed["path"])) == ([1], [2])
    assert profile(["-c", "import json; [json.dumps(n) for n in range(3)]"], 0)["path"] == "prof.json.gz"
    assert calls("prof.json.gz") == [3]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_result_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    path = store.save_result(Result("benchmark", "big", samples={"step_s": [0.5] * 1000}), tmp_path / "a.result")
    monkeypatch.setattr(store, "MAX_LINE_BYTES", 2000)
    with pytest.raises(InputError, match="one of its lines is over the limit"):
        store.load_result(path)
    os.truncate(path, 3 * 10**9)  # It takes no space.
    with pytest.raises(InputError, match=r"over the limit of 1\.00 GiB"):
        store.load_result(path, with_samples=False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bench step --task Pendulum-v1 --num_envs 40960000", "40,960,000 envs are over the limit of 1,048,576"),
        ("bench train --task Isaac-Ant env.scene.num_envs=40_960_000", "over the limit of 1,048,576"),
        ("train --task Mjlab-Cartpole --num_envs 99999999999", "over the limit of 1,048,576"),
        ("suite suite.yaml results", "over the limit of 1,048,576"),
        ("eval --checkpoint run --num_envs 2000000", "over the limit of 1,048,576"),
        ("rank run --episodes_per_env 1000000000", "over the limit of 4,194,304 episodes"),
        ("robustness --checkpoint run --episodes_per_env 5000", "over the limit of 4,194,304 episodes"),
    ],
)
def test_more_envs_or_episodes_than_memory_holds_are_refused_before_any_worker(
    cli, tmp_path, monkeypatch, words, message
):
    monkeypatch.setattr("stepgauge.jobs.local.supervised", lambda *_, **__: pytest.fail("a worker was started"))
    make_run(tmp_path / "run", {50: 0.5})
    (tmp_path / "suite.yaml").write_text("tasks: Pendulum-v1\nnum_envs: [16, 40960000]")
    assert message in cli(*words.split(), expect=2).err


def test_gymnasium_envs_that_would_not_fit_are_refused_after_the_first_few(monkeypatch):
    import gymnasium
    from gymnasium.envs.classic_control import PendulumEnv

    from stepgauge.sims.gymnasium.env import make_env

    built = []

    def heavy():
        built.append(b"x" * 2**23)
        return PendulumEnv()

    monkeypatch.setitem(gymnasium.registry, "Heavy-v0", gymnasium.envs.registration.EnvSpec("Heavy-v0", heavy))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**29))
    with pytest.raises(InputError, match=r"128 envs of Heavy-v0 would take about"):
        make_env("Heavy-v0", 128, 10, {}, own_vector=False)
    assert len(built) == 34


def test_a_command_of_ab_that_prints_without_end_is_stopped(cli, monkeypatch):
    monkeypatch.setattr("stepgauge.base.streams.FLOOD_BYTES", 2**20)
    monkeypatch.setattr("stepgauge.base.streams.LOG_LIMIT_BYTES", 2**22)
    flood = "head -c 2000000 /dev/zero; sleep 60"
    assert "printed more than 1.00 MiB" in cli("ab", "--a", flood, "--b", flood, expect=2).err


@pytest.mark.full
def test_a_training_and_its_ranking_outlive_their_reader(tmp_path):
    train = "train --task Gauge-Cartpole --num_envs 16 --max_iterations 12 agent.save_interval=6"
    with closed_pipe() as pipe:
        for words in (train, "rank logs --num_envs 16"):
            assert run(words.split(), tmp_path, stdout=pipe, stderr=pipe).returncode == 141
    assert len(list(tmp_path.rglob("model_11.pt"))) == len(find_rankings(tmp_path)) == 1
