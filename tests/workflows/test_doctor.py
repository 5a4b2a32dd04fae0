import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from support.benchmarks import wait_for


def test_doctor_names_what_is_usable_and_what_competes_and_ends_nothing(cli):
    with subprocess.Popen([sys.executable, "-IS", "-c", "while True: pass"], start_new_session=True) as busy:
        try:
            found = wait_for(lambda: (answer := cli("doctor", "--json").json)["rivals"] and answer)
            assert busy.poll() is None
        finally:
            busy.kill()
    simulators = {status["name"]: status for status in found["simulators"]}
    assert simulators["builtin"]["usable"]
    assert (simulators["isaaclab"]["usable"], simulators["isaaclab"]["version"]) == (False, None)
    assert found["extras"]["rl"]["missing"] == []
    assert "competing for the CPU" in found["warnings"][-1]


def test_the_extras_that_it_offers_exist(cli):
    offered = set(cli("doctor", "--json").json["extras"])
    assert offered == set(metadata.metadata("stepgauge").get_all("Provides-Extra")) - {"demo", "dev"}


def test_a_pinned_mujoco_is_not_to_be_upgraded(cli, monkeypatch):
    monkeypatch.setattr("stepgauge.base.plugins.installed_version", {"mujoco": "3.12.0"}.get)
    assert re.search(r"sim +mujoco is too old.*another environment", cli("doctor").out)


def test_a_broken_plug_in_is_reported_and_hides_no_other(cli, monkeypatch):
    monkeypatch.setattr("stepgauge.sims.registry._BUILT_IN", {"broken": "no_such_module:Simulator"})
    outcome = cli("doctor")
    assert "broken  installed, but it fails to start" in outcome.out
    assert "No module named 'no_such_module'" in outcome.err


def test_tasks_lists_a_labs_own_and_filters(cli):
    Path("lab.py").write_text("import gymnasium; gymnasium.register('Lab-Cartpole-v0', 'lab:Env')")
    tasks = cli("tasks", "cartpole", "--import", "lab", "--json").json["tasks"]
    assert {"name": "Lab-Cartpole-v0", "simulator": "gymnasium"} in tasks
    assert {"name": "Gauge-Cartpole", "simulator": "builtin"} in tasks
    assert all("cartpole" in task["name"].lower() for task in tasks)
    assert cli("tasks", "gauge-ex*r", "--simulator", "builtin").out == "Gauge-Excavator  builtin\n"
    assert "Did you mean builtin" in cli("tasks", "--simulator", "bultin", expect=2).err
    assert "Cannot import nolab" in cli("tasks", "--import", "nolab", expect=2).err
