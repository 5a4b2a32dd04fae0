"""`profile check`, and the helper for labs' own tests."""

import shutil

import pytest

from stepgauge.trace.check import assert_trace_resolves, check_trace
from support.tracing import trace_file, write


def entries(outcome):
    return {entry["name"]: entry for entry in outcome.json["entries"]}


def test_what_plain_nsys_would_get_wrong(cli, fixtures, tmp_path):
    shutil.copy(fixtures / "trace/kinds.py", tmp_path)
    done = cli("profile", "check", fixtures / "trace/kinds.json", "--script", fixtures / "trace/use_kinds.py", "--json")
    found = entries(done)
    assert {entry["status"] for entry in found.values()} == {"ok"}
    expected = {
        "kinds.twice": "listed twice",
        "kinds.root": "reference that math",
        "kinds.cached": "cache_info",
        "__main__.in_main": "__main__",
        "kinds.Base.step": "override in Early",
        "kinds.Base.make": "classmethod",
        "kinds.Base.static": "staticmethod",
        "kinds.Base.remembered": "cache_info",
        **dict.fromkeys(["kinds.Base.speed", "kinds.Base.mass"], "property"),
        **dict.fromkeys(["kinds.Config", "kinds.Plain", "kinds.Pair"], "isinstance"),
        **dict.fromkeys(
            [f"kinds.{name}" for name in ("generator", "coroutine", "old_coroutine", "stream")], "creation"
        ),
    }
    assert {name for name, entry in found.items() if entry["hazards"]} == set(expected)
    assert all(word in found[name]["hazards"][0] for name, word in expected.items())
    assert "kinds.Base.make: under plain nsys" in done.err


def test_renamed_and_moved_functions_are_suggested(cli, tmp_path):
    write(
        tmp_path,
        lab____init__="from lab import rewards",
        lab__rewards="def foot_slip(): pass",
        lab__env="print('noise')\nLIMIT = 1\nclass WalkEnv:\n    def compute_rewards(self): pass",
        lab__broken="raise SystemExit(0)",
        main="def train_once(): pass\nraise SystemExit('must not run')",
    )
    listed = {
        "lab.env": ["WalkEnv.compute_reward", "WalkingEnv.compute_rewards", "foot_slip", "LIMIT"],
        "lab.reward": ["foot_slip"],
        "lab.broken": ["f"],
        "__main__": ["train_one"],
    }
    found = entries(cli("profile", "check", trace_file(tmp_path, **listed), "--script", "main.py", "--json", expect=1))
    assert {entry["status"] for entry in found.values()} == {"failed"}
    assert {name: entry["suggestions"] for name, entry in found.items() if entry["suggestions"]} == {
        "lab.env.WalkEnv.compute_reward": ["lab.env.WalkEnv.compute_rewards"],
        "lab.env.WalkingEnv.compute_rewards": ["lab.env.WalkEnv.compute_rewards"],
        "lab.env.foot_slip": ["lab.rewards.foot_slip"],
        "lab.reward.foot_slip": ["lab.rewards.foot_slip"],
        "__main__.train_one": ["__main__.train_once"],
    }


def test_an_uninstalled_package_fails_unless_excused(cli, tmp_path):
    path = trace_file(tmp_path, json=["dumps"], not_installed_here=["f"])
    assert "--skip_uninstalled" in cli("profile", "check", path, expect=1).out
    assert "1 of 2 functions resolved, 0 failed, 1 skipped" in cli("profile", "check", path, "--skip-uninstalled").out


def test_a_module_that_kills_the_process(cli, tmp_path):
    write(tmp_path, fatal="import os; os._exit(0)")
    path = trace_file(tmp_path, json=["dumps"], fatal=["f"], fractions=["Fraction"])
    assert "exited with code 0 while importing fatal." in cli("profile", "check", path, expect=3).err


def test_a_module_whose_import_never_ends(cli, tmp_path):
    write(tmp_path, stuck="import threading; threading.Event().wait()")
    error = cli("profile", "check", trace_file(tmp_path, stuck=["f"]), "--timeout", 0.5, expect=3).err
    assert "after 500 ms" in error
    assert "Raise --timeout" in error


def test_the_pytest_helper(tmp_path):
    assert_trace_resolves(trace_file(tmp_path, fractions=["Fraction.from_float"]))
    with pytest.raises(AssertionError, match="classmethod"):
        assert_trace_resolves(tmp_path / "trace.json", plain_nsys=True)
    with pytest.raises(AssertionError, match=r"Did you mean fractions\.Fraction\.from_float"):
        assert_trace_resolves(trace_file(tmp_path, fractions=["Fraction.fromfloat"]))


@pytest.mark.parametrize("preset", ["builtin", "gymnasium", "rsl_rl"])
def test_presets_match_what_is_installed(preset):
    unresolved = [entry.name for entry in check_trace(preset).entries if entry.status != "ok"]
    assert set(unresolved) <= {"rsl_rl.runners.on_policy_runner.OnPolicyRunner.log"}  # Of older releases.
