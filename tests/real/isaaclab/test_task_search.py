"""Finding a run's task among Isaac Lab 3's, although 2.x saved it."""

import shutil

import pytest

from stepgauge import InputError
from stepgauge.runs.folder import Run, find_runs
from support.event_files import write_params
from support.task_search import configure_once, find, in_doubt


@pytest.mark.full
def test_a_run_of_2x_finds_its_renamed_task_and_no_other_robot_s(fixtures, tmp_path, monkeypatch):
    configure_once(monkeypatch)
    run = Run(shutil.copytree(fixtures / "isaaclab2-go2-configs", tmp_path / "run"))
    assert find(run) == "Isaac-Velocity-Flat-UnitreeGo2"
    env = run.env_config()
    env["scene"]["robot"]["spawn"]["usd_path"] = "C:\\robots\\b2.usd"
    write_params(run.path, env=env)
    with pytest.raises(InputError, match=r"fit no registered task.*\(another robot\)"):
        find(run)


@pytest.mark.full
def test_every_stock_task_is_found_or_named(tmp_path, monkeypatch):
    configure_once(monkeypatch)
    found, doubtful = in_doubt(tmp_path, "isaaclab")
    assert found >= 120
    assert not [name for name in doubtful if "Isaac-Velocity" in name or "Isaac-Cartpole" in name]


@pytest.mark.full
def test_labs_own_tasks_are_not_taken_for_stock_ones(samples, monkeypatch):
    configure_once(monkeypatch)
    runs = [run for folder in samples.glob("runs/isaaclab-*") for run in find_runs(folder)]
    assert len(runs) == 3
    for run in runs:
        with pytest.raises(InputError, match="fit no registered task"):
            find(run)
