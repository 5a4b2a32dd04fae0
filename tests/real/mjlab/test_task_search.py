"""Finding an mjlab run's task from its saved configs."""

import pytest

from stepgauge import InputError
from stepgauge.runs.folder import Run
from support.task_search import configure_once, find, in_doubt, saved_run

FLAT = "Mjlab-Velocity-Flat-Unitree-Go1"


@pytest.fixture(autouse=True)
def stock_tasks(monkeypatch):
    """Other tests register variants of them in this process."""
    import mjlab.tasks  # noqa: F401
    from mjlab.tasks import registry

    stock = {name: task for name, task in registry._REGISTRY.items() if name.startswith("Mjlab-")}
    monkeypatch.setattr(registry, "_REGISTRY", stock)


def test_every_stock_task_is_found(tmp_path, monkeypatch):
    configure_once(monkeypatch)
    assert in_doubt(tmp_path, "mjlab") == (12, [])


def test_tuning_keeps_the_task_and_a_term_of_one_s_own_does_not(tmp_path):
    def add_reward(env):
        env["rewards"]["gait"] = {"func": "python/name:this.clock", "weight": 1.0}

    tuned = ("rewards.upright.weight=3", "decimation=2", "actions.joint_pos.scale=0.1", "agent.experiment_name=mine")
    assert find(saved_run(tmp_path / "tuned", "mjlab", FLAT, *tuned)) == FLAT
    with pytest.raises(InputError, match=rf"closest are {FLAT} \(other terms\).*--import.*--task"):
        find(saved_run(tmp_path / "own", "mjlab", FLAT, edit=add_reward))


def test_a_lab_s_twin_is_told_apart_by_its_values_or_named(tmp_path):
    from mjlab.tasks.registry import load_env_cfg, load_rl_cfg, register_mjlab_task

    config = load_env_cfg(FLAT)
    config.episode_length_s = 7.0
    for name in ("Lab-Short", "Lab-Short-Play"):
        register_mjlab_task(name, config, config, load_rl_cfg(FLAT))
    for task in (FLAT, "Lab-Short"):
        assert find(saved_run(tmp_path / task, "mjlab", task)) == task
    with pytest.raises(InputError, match=f"fit Lab-Short and {FLAT}.*--task"):
        find(saved_run(tmp_path / "neither", "mjlab", FLAT, "episode_length_s=9"))


def test_real_runs(samples):
    assert find(Run(samples / "made/mjlab-cartpole-smoke")) == "Mjlab-Cartpole-Balance"
    with pytest.raises(InputError, match=r"closest are Mjlab-Velocity-Flat-Unitree-G1 \(another robot"):
        find(Run(samples / "runs/mjlab-g1/checkpoints"))
