"""Targets are wrapped as their modules load, however they load."""

import subprocess
import sys

import pytest

from stepgauge.workflows.profile_run import profile_command
from support.tracing import by_name, calls, profile_script, trace_file, write


def test_imports_are_timed_by_name(tmp_path):
    write(
        tmp_path,
        main="import pkg.slow",
        pkg____init__="",
        pkg__slow="import time, leaf",
        leaf="import time; time.sleep(0.05)",
    )
    summary = profile_script(tmp_path, [], imports=True).summary
    rows = by_name(summary)
    assert rows["import leaf"].times.self_ns >= 50_000_000
    assert rows["import pkg.slow"].times.total_ns >= rows["import pkg.slow"].times.self_ns + 50_000_000
    assert summary.imports["pkg"] == rows["import pkg"].times.self_ns + rows["import pkg.slow"].times.self_ns


def test_listing_importlib_names_the_modules(tmp_path):
    write(tmp_path, main="import importlib; importlib.import_module('leaf')", leaf="")
    listed = {"importlib._bootstrap": ["_find_and_load", "_load_unlocked"], "importlib": ["import_module"]}
    summary = profile_script(tmp_path, [trace_file(tmp_path, **listed)]).summary
    assert by_name(summary)["import leaf"].domain == "importlib._bootstrap"
    assert calls(summary)["importlib.import_module"] == 1
    assert summary.never_called == []


def test_lazy_names_and_submodules_are_not_imported_early(tmp_path):
    write(
        tmp_path,
        pkg____init__="""
        def __getattr__(name):
            if name != "Env":
                raise AttributeError(name)
            from pkg.env import Env
            return Env
        """,
        pkg__env="class Env:\n    def step(self): pass",
        pkg__extra="def helper(): pass",
        main="""
        import sys, pkg
        assert not {"pkg.env", "pkg.extra", "unused"} & set(sys.modules)
        pkg.Env().step()
        import pkg.extra
        pkg.extra.helper()
        """,
        unused="raise SystemExit(9)",
    )
    done = profile_script(tmp_path, [trace_file(tmp_path, pkg=["Env.step", "extra.helper"], unused=["f"])])
    assert calls(done.summary) == {"pkg.Env.step": 1, "pkg.extra.helper": 1}
    assert done.summary.never_called == ["unused.f"]


def test_reloads_and_modules_loaded_by_path(tmp_path):
    write(
        tmp_path,
        a="def f(): pass",
        other__b="def f(): pass",
        main="""
        import importlib.util, os, a
        a.f()
        importlib.reload(a).f()
        spec = importlib.util.spec_from_file_location("b", os.path.dirname(__file__) + "/other/b.py")
        b = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(b)
        b.f()
        """,
    )
    assert calls(profile_script(tmp_path, ["a:f", "b:f"]).summary) == {"a.f": 2, "b.f": 1}


@pytest.mark.parametrize(
    ("words", "module"),
    [
        (["pkg/train.py"], "train"),
        (["-m", "pkg.train"], "pkg.train"),
        (["-m", "pkg.train"], "__main__"),
        (["-c", "import runpy; runpy.run_path('pkg/train.py', run_name='__main__')"], "__main__"),
    ],
)
def test_the_script_however_it_is_started(tmp_path, monkeypatch, words, module):
    source = "import colorsys, sys\nclass Env:\n    def step(self): assert sys.gettrace() is None\nEnv().step()"
    write(tmp_path, pkg____init__="", pkg__train=source)
    monkeypatch.chdir(tmp_path)
    done = profile_command([sys.executable, *words], "out", trace=[f"{module}:Env.step", f"{module}:absent"])
    assert (done.exit_code, calls(done.summary)) == (0, {f"{module}.Env.step": 1})


def test_what_cannot_be_traced_is_explained_and_harmless(tmp_path):
    write(tmp_path, work="LIMIT = 3\ndef compute_rewards(): pass", main="import work; assert work.LIMIT == 3")
    done = profile_script(tmp_path, ["work:compute_reward", "work:LIMIT", "builtins:dict.get"])
    said = "\n".join(done.warnings)
    assert "work has no compute_reward. Did you mean work.compute_rewards?" in said
    assert "work.LIMIT was not traced: it is a value of type int" in said
    assert "builtins.dict.get was not traced: it belongs to a type that Python cannot change" in said


def test_tracebacks_and_warnings_from_imports_are_as_before(tmp_path):
    write(tmp_path, main="import old", old="import warnings; warnings.warn('old', stacklevel=2); import absent")
    plain = subprocess.run([sys.executable, tmp_path / "main.py"], capture_output=True, text=True)
    with (tmp_path / "said").open("w") as said:
        profile_script(tmp_path, [], imports=True, stderr=said, expect=1)
    assert (tmp_path / "said").read_text() == plain.stderr


def test_functions_that_the_recorder_itself_uses(tmp_path):
    write(tmp_path, main="import time, os\nfor _ in range(300): time.perf_counter(); os.urandom(1)")
    counted = calls(profile_script(tmp_path, ["time:perf_counter", "os:urandom", "builtins:open"]).summary)
    assert (counted["time.perf_counter"], counted["os.urandom"]) == (300, 300)


def test_a_traced_script_can_be_sent_by_cloudpickle(tmp_path):
    pytest.importorskip("cloudpickle")
    write(
        tmp_path,
        main="""
        import cloudpickle, subprocess, sys

        class Env:
            def step(self):
                return 5

        load = "import pickle, sys; assert pickle.load(sys.stdin.buffer)().step() == 5"
        subprocess.run([sys.executable, "-c", load], input=cloudpickle.dumps(Env), check=True)
        Env().step()
        """,
    )
    assert calls(profile_script(tmp_path, ["__main__:Env.step"]).summary) == {"__main__.Env.step": 1}


def test_torchscript_and_torch_compile_still_work(tmp_path):
    write(
        tmp_path,
        maths="""
        import torch

        @torch.jit.script
        def scripted(x: torch.Tensor):
            return x + 1

        def plain(x: torch.Tensor):
            return x * 2
        """,
        main="""
        import torch
        from maths import plain, scripted

        @torch.jit.script
        def reward(x: torch.Tensor):
            return scripted(plain(x))

        one = torch.ones(1)
        assert reward(one) == 3 and scripted(one) == 2
        assert torch.compile(lambda x: plain(x) + 1, backend="eager")(one) == 3
        """,
    )
    summary = profile_script(tmp_path, ["maths:scripted", "maths:plain"]).summary
    assert calls(summary) == {"maths.scripted": 1, "maths.plain": 1}


@pytest.mark.parametrize("trace", ["__main__:main", "work:Env.step"])
def test_objects_are_finalised_at_exit_as_before(tmp_path, trace):
    write(
        tmp_path,
        work="""
        import os

        class Env:
            def step(self): pass
            def __del__(self): os.write(1, b"closed")
        """,
        main="""
        import work

        class Mine(work.Env):
            def step(self): pass

        def main(): env.step()

        env, log = Mine(), open(__file__ + ".log", "w")
        log.write("never flushed")
        main()
        """,
    )
    with (tmp_path / "said").open("w") as said:
        profile_script(tmp_path, [trace], stdout=said, stderr=said)
    assert (tmp_path / "said").read_text() == "closed"
    assert (tmp_path / "main.py.log").read_text() == "never flushed"
