"""What all built-in tasks promise, beyond the adapter suite."""

import subprocess
import sys

import numpy as np
import pytest

from stepgauge.base.errors import InputError
from stepgauge.sims.builtin.draws import Draws
from support.builtin import first_episodes, make_env

each_task = pytest.mark.parametrize("task", ["Gauge-Cartpole", "Gauge-Ant", "Gauge-Excavator"])


def trace(env, meddle=lambda env, step, actions: None, steps=25):
    """(steps, N, observations + reward) under random actions, with episodes short enough to reset."""
    env.max_episode_length = 10
    env.reset(1)
    rows = []
    for step in range(steps):
        actions = np.random.default_rng(step).uniform(-1, 1, (env.num_envs, env.action_space.size))
        meddle(env, step, actions)
        observations, reward, *_ = env.step(actions)
        rows.append(np.column_stack([observations["policy"], reward]))
    return np.array(rows)


@each_task
def test_the_bits_are_the_same_at_any_thread_count(task):
    one, three = (make_env(task, f"sim.threads={count}", num_envs=16, training=True) for count in (1, 3))
    assert three.batch.nthread == 3
    assert trace(one).tobytes() == trace(three).tobytes()


@each_task
def test_an_envs_episodes_do_not_depend_on_how_many_others_there_are(task):
    few, many = trace(make_env(task, num_envs=3)), trace(make_env(task, num_envs=11))
    np.testing.assert_array_equal(few, many[:, :3])


@each_task
@pytest.mark.parametrize("fault", ["nan action", "infinite action", "nan state"])
@pytest.mark.filterwarnings("error")
def test_one_env_going_wrong_ends_only_its_own_episode_and_quietly(task, fault, capfd):
    fired = []

    def meddle(env, step, actions):
        if step == 3:
            (env.qvel if "state" in fault else actions)[2, 0] = np.nan if "nan" in fault else np.inf
        fired.append(env.fired_terms()["diverged"].nonzero()[0].tolist())

    clean, spoilt = trace(make_env(task)), trace(make_env(task), meddle)
    np.testing.assert_array_equal(np.delete(clean, 2, axis=1), np.delete(spoilt, 2, axis=1))
    assert fired == [[]] * 4 + [[2]] + [[]] * 20
    assert np.isfinite(spoilt).all()
    assert capfd.readouterr() == ("", "")


def test_a_blow_up_that_mujoco_catches_is_not_passed_off_as_a_good_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # For MuJoCo's log.
    env = make_env("Gauge-Cartpole")
    env.qvel[5] = 1e30
    assert env.step(np.zeros((8, 1))).terminated.nonzero()[0].tolist() == [5]
    assert env.fired_terms()["diverged"][5]
    assert not env.step(np.zeros((8, 1))).terminated.any()


def test_a_balanced_pole_succeeds_and_a_neglected_one_falls():
    def balance(env):
        return (np.hstack([env.qpos, env.qvel]) @ [0.15, 3.0, 0.25, 0.7])[:, None]

    env = make_env("Gauge-Cartpole", num_envs=32)
    assert set(first_episodes(env, balance)[0]) == set(env.success_terms) == {"time_out"}
    assert set(first_episodes(env, lambda env: np.zeros((32, 1)))[0]) == {"pole_fell"}


def test_a_fall_on_the_last_step_is_no_time_out_and_is_logged_as_a_share_of_endings():
    env = make_env("Gauge-Cartpole", "episode_length_s=0.04", num_envs=4)
    env.step(np.zeros((4, 1)))
    assert env.training_log() == {}
    env.qpos[0, 1] = 1.0
    assert env.step(np.zeros((4, 1))).truncated.tolist() == [False, True, True, True]
    log = env.training_log()
    assert (log["Episode_Termination/pole_fell"], log["Episode_Termination/time_out"]) == (0.25, 0.75)
    assert log["Episode_Reward/alive"] == pytest.approx(1.0)


def test_the_ant_stands_by_itself_and_ends_when_it_is_turned_over():
    env = make_env("Gauge-Ant", "episode_length_s=2", num_envs=2)
    outcomes, metrics = first_episodes(env, lambda env: np.zeros((2, 8)))
    assert set(outcomes) == {"time_out"}
    assert np.abs(metrics["distance_m"]).max() < 0.2
    env.qpos[1, 3:7] = [0, 1, 0, 0]
    env.step(np.zeros((2, 8)))
    assert env.fired_terms()["flipped"].tolist() == [False, True]


def test_terms_can_be_scaled_and_left_out():
    words = ("observations.policy.cart_position=null", "observations.policy.pole_angle.scale=2")
    env = make_env("Gauge-Cartpole", *words, "terminations.pole_fell=null", "rewards.alive=null")
    np.testing.assert_allclose(env.reset(0)["policy"], np.hstack([2 * env.qpos[:, 1:], env.qvel]), rtol=1e-6)
    assert "pole_fell" not in env.terms
    assert (env.step(np.zeros((8, 1))).reward < 0).all()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("decimation=0", "from 1 to"),
        ("decimation=2.5", "a whole number"),
        ("sim.dt=-0.01", "sim.dt is -0.01"),
        ("sim.dt=.nan", "a finite number"),
        ("sim=null", "a whole section"),
        ("seed=-1", "from 0 to"),
        ("rewards.fill.weight=null", "a finite number"),
        ("soil=hrad", "Did you mean hard"),
        ("soils.hard.cohesion=[5,1]", "in order"),
        ("soils.hard.cohesion=[1]", "a list of 2"),
        ("soils.hard.cohesion=[1,x]", "a finite number"),
        ("actions.smoothing=1", "from 0 to 0.99"),
    ],
)
def test_a_setting_that_cannot_run_is_refused(word, message):
    with pytest.raises(InputError, match=message):
        make_env("Gauge-Excavator", word)


def test_too_many_envs_or_pixels_and_a_camera_that_is_off_are_refused():
    with pytest.raises(InputError, match="131072"):
        make_env("Gauge-Cartpole", num_envs=10**9)
    with pytest.raises(InputError, match="pixels"):
        make_env("Gauge-Cartpole-RGB", num_envs=10**5, enable_cameras=True)
    with pytest.raises(InputError, match="--enable_cameras"):
        make_env("Gauge-Cartpole-RGB")


def test_draws_are_uniform_and_unrelated_between_envs_and_seeds():
    a, b = (Draws(seed, 2).uniform(np.arange(2), 0, 1, 20_000) for seed in (0, 1))
    assert np.histogram(a, 10, (0, 1))[0] == pytest.approx(4000, rel=0.06)
    assert np.abs(np.corrcoef([*a, *b, np.roll(a[0], 1)]) - np.eye(5)).max() < 0.03


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_4096_envs_of_any_task_fit_in_500_mb_without_torch():
    program = """
import sys, numpy
from stepgauge.protocols import TaskRequest
from stepgauge.sims.registry import open_task
for name in ("Gauge-Cartpole", "Gauge-Ant", "Gauge-Excavator"):
    env = open_task(TaskRequest(name, 4096, training=True))[1].make_env()
    env.step(numpy.ones((4096, env.action_space.size)))
assert "torch" not in sys.modules
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) * 1024 < 500e6
