import cProfile
import importlib
import sys
from pathlib import Path

import pytest

from stepgauge import InputError, load_result
from stepgauge.bench.clock import PHASES
from stepgauge.bench.hotspots import Hotspots, Labeller
from stepgauge.bench.whitelist import read_whitelist
from support.benchmarks import strict
from support.timed_tasks import TASK

STARTUP = ("bench", "startup", "--task", TASK, "--num_envs", 1, "--json")


def test_five_phases_show_the_tasks_functions_and_their_calls_but_no_librarys_insides(cli):
    answer = cli(*STARTUP, "--top_n", 500).json
    document = strict(answer["files"][0])
    assert [phase for phase in document if phase in PHASES] == list(PHASES)
    creation = document["env_creation"]
    assert creation["Wall Clock Time"] >= creation["support.timed_tasks:build_terrain Cumulative Time"] >= 0.05
    assert creation["time:sleep Own Time"] >= 0.05 > creation["support.timed_tasks:build_world Own Time"]
    assert creation["json:dumps Calls"] == 1
    assert not [name for name in creation if name.startswith("json.encoder")]
    assert "gymnasium:<module> Own Time" in document["python_imports"]
    assert answer["total_s"]["value"] == pytest.approx(sum(document[phase]["Wall Clock Time"] for phase in PHASES))


def test_a_whitelist_gives_one_stable_entry_a_pattern_and_marks_a_misspelt_one(cli, inline):
    good, bad, elsewhere = "support.*:build_*", "support.timed_tasks:build_terain", "support.timed_tasks:step"
    Path("w.yaml").write_text(f"env_creation: ['{good}', '{bad}', '{elsewhere}', 'json.encoder:encode']")
    answer = cli(*STARTUP, "--whitelist_config", "w.yaml").json
    document = strict(answer["files"][0])
    creation = document["env_creation"]
    entries = [name.removesuffix(" Own Time") for name in creation if name.endswith(" Own Time")]
    assert entries == [good, bad, elsewhere, "json.encoder:encode"]
    assert (creation[f"{good} Calls"], creation["json.encoder:encode Calls"]) == (2, 1)
    assert 0.05 <= creation[f"{good} Cumulative Time"] <= creation["Wall Clock Time"]
    assert creation[f"{bad} Own Time"] == creation[f"{bad} Cumulative Time"] == 0.0
    assert creation["unmatched"] == f"{bad}, {elsewhere}"
    assert load_result(answer["result"]).data["unmatched"] == {"env_creation": [bad, elsewhere]}
    assert "Near names: support.timed_tasks:build_terrain" in answer["warnings"][0]
    assert "It matches in first_step" in answer["warnings"][1]
    assert len(answer["phases"]["first_step"]["functions"]) == 5


@pytest.mark.parametrize("task", ["Gauge-Cartpole", "CartPole-v1"])
def test_every_pattern_of_the_default_whitelist_matches(cli, task):
    outcome = cli("bench", "startup", "--task", task, "--num_envs", 2, "--whitelist_config", "default")
    assert "*:" in outcome.out
    assert "unmatched" not in outcome.out


def test_cpu_use_is_that_of_the_start_rather_than_of_reading_its_profiles(cli, inline):
    runtime = strict(cli(*STARTUP, "first_step_s=1.0").json["files"][0])["runtime"]
    busy_s = runtime["CPU Utilization"] / 100 * runtime["Total Wall Time"]
    assert 0 < busy_s < runtime["Total Wall Time"] - 0.8


def test_without_the_profiler_there_are_wall_times_that_compare_only_with_their_like(cli, inline):
    answer = cli(*STARTUP, "--no_profile").json
    assert answer["settings"]["profile"] is False
    assert answer["phases"]["env_creation"]["wall_s"]["value"] >= 0.05
    assert not any(phase["functions"] for phase in answer["phases"].values())
    assert "needs the profiler" in cli(*STARTUP, "--no_profile", "--whitelist_config", "default", expect=2).err


LAB = """
def inner(tick): tick(3)
def outer(tick): tick(1); inner(tick)
"""


@pytest.mark.parametrize("layout", ["checkout/source/lab/lab/envs", "site-packages/lab/envs"])
def test_labels_do_not_depend_on_the_layout_and_nested_matches_count_once(tmp_path, monkeypatch, layout):
    folder = tmp_path / layout
    folder.mkdir(parents=True)
    (folder / "walk.py").write_text(LAB)  # No `__init__.py`: a namespace package.
    monkeypatch.syspath_prepend(folder.parents[1])
    for name in ("lab", "lab.envs", "lab.envs.walk"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    walk, ticks = importlib.import_module("lab.envs.walk"), []
    profile = cProfile.Profile(lambda: float(sum(ticks)))
    profile.runcall(walk.outer, ticks.append)
    session = Hotspots(profile, Labeller())
    assert {spot.name: spot.cumulative_s for spot in session.top({"lab"}, 9)} == {
        "builtins:list.append": 4,
        "lab.envs.walk:outer": 4,
        "lab.envs.walk:inner": 3,
    }
    assert session.matching("lab.*:*er").cumulative_s == 4
    assert session.seconds_by_package() == {"lab": 4}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no phase"),
        ("- a:b", "not a mapping"),
        ("env_creaton: [a]", "Did you mean env_creation"),
        ("first_step: [{a: b}]", "not a list of patterns"),
        ("first_step:\n  - *:launch", "line 2"),
        ("first_step: [" + "a," * 1001 + "]", "over 1,000"),
    ],
    ids=range(6),
)
def test_a_bad_whitelist_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "w.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_whitelist(tmp_path / "w.yaml")


def test_a_whitelist_reads_the_same_as_windows_saves_it(tmp_path):
    text = 'first_step:\r\n  - "a:b"\r\n  - " a:b"\r\nenv_creation: c:d\r\ntask_config:\r\n  # - e:f\r\n'
    (tmp_path / "w.yaml").write_bytes(text.encode("utf-16"))
    assert read_whitelist(tmp_path / "w.yaml") == {"first_step": ["a:b"], "env_creation": ["c:d"]}
