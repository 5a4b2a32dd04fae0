import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from stepgauge import CPUInfoRecorder, MemoryInfoRecorder, VersionInfoRecorder
from stepgauge.measure import limits, provenance
from stepgauge.measure.competing import ProcessWatch, competition_warnings
from stepgauge.measure.secrets import redact
from stepgauge.measure.tree import ProcessTree
from support.benchmarks import values, wait_for

BURN = "import time\nwhile time.process_time() < {}: pass"


@contextmanager
def child(code):
    """A process that runs some code, says so, and then waits."""
    script = f"{code}\nprint(flush=True)\nimport sys; sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-IS", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process


def cpu_seconds(work):
    """The CPU time that a recorder's mean stands for, at least and at most. A loaded machine changes neither."""
    before = time.perf_counter()
    recorder = CPUInfoRecorder()
    inner = time.perf_counter()
    work(recorder)
    shortest = time.perf_counter() - inner
    recorder.update()
    share = values(recorder.get_data())["CPU Utilization"] / 100
    return share * shortest, share * (time.perf_counter() - before)


def test_the_first_cpu_sample_sees_a_busy_loop():
    def burn(recorder):
        until = time.process_time() + 0.3
        while time.process_time() < until:
            pass

    least, most = cpu_seconds(burn)
    assert most >= 0.3
    assert least < 0.45


def test_a_child_counts_once_whether_it_is_alive_or_gone():
    def burn_in_children(recorder):
        with child(BURN.format(0.3)):
            recorder.update()
        subprocess.run([sys.executable, "-IS", "-c", BURN.format(0.3)], check=True)

    least, most = cpu_seconds(burn_in_children)
    assert most >= 0.55
    assert least < 0.85


def test_an_orphan_stays_in_the_tree_and_its_time_outlives_it():
    code = f"import os\nif os.fork(): input(); os._exit(0)\n{BURN.format(0.2)}\n"
    code += "print(os.getpid(), flush=True)\ntime.sleep(600)"
    with subprocess.Popen([sys.executable, "-IS", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
        try:
            tree = ProcessTree([parent.pid])
            assert len(tree.members()) == 2
            parent.stdin.write(b"\n")
            parent.stdin.close()
            parent.wait()
            assert tree.members() == [orphan]
            seen = tree.cpu_seconds()
        finally:
            orphan.kill()
    assert tree.cpu_seconds() >= seen >= 0.18


def test_a_child_holding_300_mb_is_counted():
    recorder = MemoryInfoRecorder()
    recorder.update()
    alone = values(recorder.get_data())
    with child("held = b'x' * (300 * 2**20)"):
        recorder.update()
    together = values(recorder.get_data())
    assert together["System Memory RSS peak"] - alone["System Memory RSS peak"] > 0.28
    assert together["System Memory USS peak"] - alone["System Memory USS peak"] > 0.28
    assert recorder.get_runtime_data()["memory_utilization"]["rss_n"] == 2


@pytest.mark.parametrize("kind", [CPUInfoRecorder, MemoryInfoRecorder])
def test_without_a_sample_usage_is_absent_rather_than_zero(kind):
    data = kind().get_data()
    assert data.measurements == []
    assert "no sample was taken" in data.unavailable.values()


def test_physical_cores_are_not_the_logical_ones(monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 16 if logical else 8)
    facts = CPUInfoRecorder().get_initial_data()["cpu_metadata"]
    assert (facts["physical_cores"], facts["logical_cores"]) == (8, 16)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "200000 100000", "memory.max": 4 * 2**30}),
        ("0::/docker/not-mounted", {"cpu.max": "200000 100000", "memory.max": 4 * 2**30}),
        (
            "0::/job/step",
            {"job/cpu.max": "100000 50000", "job/step/cpu.max": "max 100000"}
            | {"job/memory.max": 4 * 2**30, "job/step/memory.max": 6 * 2**30, "memory.max": "max"},
        ),
        (
            "5:cpu,cpuacct:/job\n4:memory:/job",
            {"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/cpu.cfs_period_us": 100000}
            | {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
            | {"memory/job/memory.limit_in_bytes": 4 * 2**30, "memory/memory.limit_in_bytes": 2**63 - 4096},
        ),
    ],
)
def test_a_2_cpu_4_gib_cgroup_is_respected(membership, files, tmp_path, monkeypatch):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("stepgauge.measure.host.allowed_cores", lambda: set(range(64)))
    monkeypatch.setattr("stepgauge.measure.host.total_memory", lambda: 256 * 2**30)
    assert CPUInfoRecorder().get_initial_data()["cpu_metadata"]["usable_cores"] == 2
    assert MemoryInfoRecorder().get_initial_data()["memory_metadata"] == {"total_ram_gb": 256, "usable_ram_gb": 4}


def test_versions_are_read_without_importing_anything_heavy(tmp_path):
    code = (
        "import sys, stepgauge; b = stepgauge.Benchmark('b'); b.finalize();"
        "assert stepgauge.load_result(b.result_path).provenance['versions']['torch'];"
        "assert not {'torch', 'numpy', 'mujoco', 'rich', 'yaml'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_git_state_is_the_users_and_holds_no_remote(tmp_path, monkeypatch):
    def git(*words):
        return subprocess.check_output(
            ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words], text=True
        )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_PASSWORD", "hunter2")
    assert provenance.capture()["git"] is None
    git("init", "-q", "-b", "walk")
    git("remote", "add", "origin", "https://me:hunter2@example.com/lab.git")
    (tmp_path / "task.py").write_text("a")
    git("add", "task.py")
    git("commit", "-q", "-m", "First")
    (tmp_path / "earlier.result").write_text("")
    dev = VersionInfoRecorder().get_initial_data()["dev"]
    assert (dev["commit_hash"], dev["branch"], dev["dirty"]) == (git("rev-parse", "HEAD").strip(), "walk", False)
    (tmp_path / "task.py").write_text("b")
    found = provenance.capture()
    assert found["git"]["dirty"] is True
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    "words",
    [
        ["--api_key", "hunter2"],
        ["--hf-token=hunter2"],
        ["WANDB_API_KEY=hunter2 and more"],
        ["agent.wandb.password=hunter2"],
        ["https://me:hunter2@example.com/x"],
        ["https://example.com/x?token=hunter2&y=1"],
        ["-H", "Authorization: Bearer hunter2"],
        ["sh", "-c", "cd lab && SECRET='hunter2 x' python train.py --token hunter2"],
        ["ghp_hunter2aaaaaaaaaaaaaaaaaaaaaaaa"],
    ],
)
def test_secrets_in_a_command_are_redacted(words):
    assert "hunter2" not in " ".join(redact(["run", *words]))


def test_an_ordinary_command_is_kept():
    words = ["train.py", "--max_tokens", "5", "--key", "obs", "env.sim.dt=0.01", "https://example.com/a@b"]
    assert redact(words) == words


def test_a_busy_process_is_named_but_left_alive_and_our_own_is_not_named():
    with subprocess.Popen([sys.executable, "-IS", "-c", BURN.format(120)]) as busy:
        try:

            def competing(ours):
                watch = ProcessWatch()
                watch.wait_until_sure()
                return [process for process in watch.competing(ours) if process.pid == busy.pid]

            [warning] = competition_warnings(wait_for(lambda: competing([os.getpid()])))
            assert f"pid {busy.pid}" in warning
            assert competing([os.getpid(), busy.pid]) == []
            assert busy.poll() is None
        finally:
            busy.kill()
