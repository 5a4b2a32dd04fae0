import json
import shlex
import sys
import threading
from pathlib import Path

import pytest

from stepgauge.jobs.turns import machine_turn
from stepgauge.protocols import SILENT, Silent
from support.launches import WOBBLE


def reporting(name, *rates):
    """A command that writes the next of some rates as an osmo file, and notes that it ran."""
    for number in range(1, 21):
        document = {"workflow_name": "w", "phase": "runtime", "Mean Total FPS": rates[number % len(rates)]}
        Path(f"{name}_launch_{number}").write_text(json.dumps(document))
    return f'echo {name} >> ran; out="{{output}}"; cp "{name}_$(basename "$out")" "$out/r.json" || true'


def steady(name, fps):
    return reporting(name, *(fps * factor for factor in WOBBLE))


def test_it_stops_as_soon_as_the_verdict_is_clear(cli):
    commands = "--a", steady("a", 1000), "--b", steady("b", 1000)
    found = cli("ab", *commands, "--json", "--seed", 1, "--output_path", "it's $HOME").json
    assert (found["verdict"], found["launches"], found["stopped"]) == ("pass", 4, "clear")
    assert Path("ran").read_text().split()[2:] == found["order"]
    pairs = {"".join(found["order"][start : start + 2]) for start in range(0, 8, 2)}
    assert pairs == {"ab", "ba"}

    found = cli("ab", "--a", steady("a", 1000), "--b", steady("b", 800), "--json", "--junit", "j.xml", expect=1).json
    assert (found["verdict"], found["launches"]) == ("regression", 4)
    assert found["metrics"][0]["ratio"] == pytest.approx(0.8)
    assert "<failure" in Path("j.xml").read_text()
    cli("compare", found["baseline"], found["candidate"], expect=1)


def test_noise_adds_launches_up_to_the_limit(cli):
    commands = "--a", reporting("a", 700, 1300), "--b", reporting("b", 1300, 700)
    found = cli("ab", *commands, "--max_launches", 7, "--json").json
    assert (found["verdict"], found["launches"], found["stopped"]) == ("inconclusive", 7, "launch limit")
    assert "reached the time limit" in cli("ab", *commands, "--max_time", 1e-9, "--strict", expect=1).out


def test_a_nan_ends_it_at_once(cli):
    found = cli("ab", "--a", steady("a", 1000), "--b", reporting("b", None), "--json", expect=1).json
    assert (found["verdict"], found["launches"]) == ("broken", 1)


def test_other_commands_are_judged_by_wall_time(cli):
    found = cli("ab", "--a", "true", "--b", "sleep 0.2", "--launches", 2, "--warmup", 0, "--json", expect=None).json
    [row] = found["metrics"]
    assert (row["name"], row["higher_is_better"], len(row["baseline"])) == ("Wall Clock Time", False, 2)
    assert min(row["candidate"]) >= 0.2


def test_it_finds_what_stepgauge_measured_wherever_that_is_saved(cli):
    step = f"{shlex.quote(sys.executable)} -m stepgauge bench step --task Gauge-Cartpole --num_envs 4 --num_frames 5"
    found = cli("ab", "--a", step, "--b", f"{step} env.decimation=3", "--launches", 1, "--warmup", 0, "--json").json
    assert (found["metrics"][0]["task"], found["metrics"][0]["name"]) == ("Gauge-Cartpole", "Mean Total FPS")
    assert {"name": "overrides", "baseline": "none", "candidate": "env.decimation=3"} in found["differences"]
    assert "overrides is" in cli("compare", *Path().glob("benchmark_*.json"), expect=2).err  # With no .result too.


def test_a_command_that_fails_or_hangs_gives_no_verdict(cli):
    error = cli("ab", "--a", "true", "--b", "echo oh no; exit 4", expect=3).err
    assert "Command B exited with code 4. It last printed: oh no" in error
    assert "ran past" in cli("ab", "--a", "sleep 600", "--b", "sleep 600", "--timeout", 0.1, expect=3).err
    assert "Only command A left" in cli("ab", "--a", steady("a", 1), "--b", "true", expect=2).err


def test_benchmarks_take_turns_on_a_machine():
    waiting, events = threading.Event(), []

    class Listener(Silent):
        def note(self, text):
            waiting.set()

    def second():
        with machine_turn(Listener()):
            events.append("second")

    thread = threading.Thread(target=second)
    with machine_turn(SILENT) as variables:
        thread.start()
        assert waiting.wait(60)
        events.append("first")
    thread.join()
    assert (events, variables) == (["first", "second"], {"STEPGAUGE_LOCK": ""})


def test_a_single_pair_is_advised_flags_that_ab_has(cli):
    found = cli("ab", "--a", steady("a", 1000), "--b", steady("b", 1000), "--max_launches", 1, "--json").json
    assert found["metrics"][0]["reason"].endswith("raise --max_launches or --max_time")
