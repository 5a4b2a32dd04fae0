"""The machine and its ground, driven by rule."""

import mujoco
import numpy as np
import pytest

from stepgauge.sims.builtin.excavator.digging import BUCKET_VOLUME
from stepgauge.sims.builtin.excavator.ground import ACROSS, ALONG, CELL_AREA, Ground
from support.builtin import first_episodes, make_env, operator, steer

ON_SITE = ("site.bearing=[0.7,0.7]", "start.slew=[0.7,0.7]")
FAILURES = ("self_collision", "off_site", "depth_limit", "base_slip", "bucket_velocity", "angle_of_attack")


def excavator(*overrides, **request):
    return make_env("Gauge-Excavator", *overrides, **request)


def without(*terms):
    return [f"terminations.{term}=null" for term in terms]


def test_the_kinematics_are_mujocos():
    env = excavator()
    for _ in range(5):
        env.step(np.random.default_rng(0).uniform(-0.5, 0.5, (8, 4)))
    dig, data, jacobian = env.digging, env.batch.get_data(3), np.zeros((3, 4))
    mujoco.mj_forward(env.model, data)
    mujoco.mj_jacSite(env.model, data, jacobian, None, data.site("edge").id)
    outward = np.array([np.cos(data.qpos[0]), np.sin(data.qpos[0]), 0])
    position, velocity = data.site("edge").xpos, jacobian @ data.qvel
    assert [dig.reach[3], dig.height[3]] == pytest.approx([position @ outward, position[2]])
    assert [dig.outward[3], dig.upward[3]] == pytest.approx([velocity @ outward, velocity[2]])


def test_every_start_is_where_it_was_asked_to_be():
    dig = excavator("start.reach=[5,5]", "start.height=[0.5,0.5]", "start.rake=[0.8,0.8]").digging
    assert np.column_stack([dig.reach, dig.height, dig.rake]) == pytest.approx(np.tile([5, 0.5, 0.8], (8, 1)))


def test_a_cut_takes_width_times_depth_times_length_and_only_once():
    ground = Ground(2, 1.2)
    stroke = (np.full(2, 5.0), np.full(2, 3.0)), (np.full(2, -0.25), np.full(2, -0.25)), np.array([0.0, 9.0])
    assert ground.sweep(*stroke) == pytest.approx([1.2 * 0.25 * 2, 0])  # The second is off the map.
    assert ground.sweep(*stroke) == pytest.approx([0, 0])
    dug = np.outer(np.abs(ALONG - 4) < 1, np.abs(ACROSS) < 0.6)
    np.testing.assert_array_equal(ground.heights[0], -0.25 * dug)


def test_soil_is_conserved_through_cuts_overflows_and_spills():
    env = excavator("soil=soft", *without(*FAILURES, "full", "close", "partial"), num_envs=48, training=True)
    dig, noise = env.digging, np.random.default_rng(0)
    overflowed = spilled = False
    for step in range(140):
        load = dig.load.copy()
        drag = steer(env, -0.5, -2 * (dig.height + 0.35), 0.6 - dig.rake)
        env.step(drag if step < 40 else steer(env, 0.1, 0.3, 0.2) + noise.normal(0, 0.6, (48, 4)))
        np.testing.assert_allclose(dig.ground.heights.sum(axis=(1, 2)) * CELL_AREA, -dig.load, atol=1e-4)
        overflowed |= (dig.load == BUCKET_VOLUME).any() and dig.ground.heights.max() > 0
        spilled |= (dig.load < load).any()
        assert dig.load.max() <= BUCKET_VOLUME
    assert overflowed
    assert spilled


def test_the_drives_feel_the_soils_force():
    env = excavator(*ON_SITE, "soils.mixed.cohesion=[50e3,50e3]", "start.reach=[5.2,5.2]", num_envs=1)
    dig = env.digging
    for _ in range(30):
        env.step(steer(env, -0.5 * (dig.height < 0.1), -2 * (dig.height + 0.15), 0.6 - dig.rake))
    data, model, jacobian = env.batch.get_data(0), env.batch.get_model(0), np.zeros((3, 4))
    mujoco.mj_forward(model, data)
    mujoco.mj_jacSite(model, data, jacobian, None, data.site("edge").id)
    force = np.linalg.lstsq(jacobian.T, data.qfrc_constraint, rcond=None)[0]
    assert dig.outward[0] < -0.1
    assert dig.draft[0] > 10e3
    assert force @ [np.cos(0.7), np.sin(0.7), 0] == pytest.approx(dig.draft[0], rel=0.03)


def test_soil_too_strong_to_cut_stalls_the_bucket_without_throwing_it_back_and_lets_it_go():
    env = excavator("soils.mixed.cohesion=[1e6,1e6]", "start.mid_cut=1", *without(*FAILURES), training=True)
    dig = env.digging
    start, buried = dig.reach, np.ones(8, dtype=bool)
    for _ in range(8):
        env.step(steer(env, -0.6, 0.0, 0.0))
        buried &= dig.height < -0.05  # A bucket may ride up the face, and then it is free.
    assert buried.sum() >= 3
    assert np.abs(dig.reach - start)[buried].max() < 0.05  # Unhindered, it would go 0.6 m.
    assert np.abs(env.torque[buried]).max() == 1
    for _ in range(15):
        env.step(steer(env, 0.2, 0.3, 0.0))
    assert (dig.height > 0.1).all()


def test_a_steady_operator_fills_the_bucket_in_soft_soil_and_not_in_hard():
    soft, in_soft = first_episodes(excavator("soil=soft", num_envs=32), operator)
    hard, in_hard = first_episodes(excavator("soil=hard", num_envs=32), operator)
    assert np.isin(soft, ["full", "close"]).mean() > 0.9
    assert (in_soft["fill"][soft == "full"] >= 0.9).all()
    assert "full" not in hard
    assert in_hard["fill"].mean() < in_soft["fill"].mean() - 0.3
    assert in_hard["torque_saturation"].mean() > in_soft["torque_saturation"].mean()
    assert in_hard["depth_error_m"].mean() > in_soft["depth_error_m"].mean()
    assert (np.abs(in_soft["time_in_soil_s"] - 6) < 4).all()


def without_slewing(env):
    return steer(env, -0.3, -0.2, 0.0) * [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("outcome", "overrides", "policy"),
    [
        ("off_site", (), without_slewing),
        ("self_collision", ON_SITE, lambda env: steer(env, -0.5, 0.6 - env.digging.height, 0.0)),
        ("depth_limit", (*ON_SITE, "site.depth_limit=[0.1,0.1]"), without_slewing),
        ("base_slip", (*ON_SITE, "terminations.base_slip.limit=2e3"), without_slewing),
        ("bucket_velocity", (), lambda env: np.tile([0, 1, 1, 1], (8, 1))),
        ("angle_of_attack", ON_SITE, lambda env: steer(env, 0.0, -0.4, 0.0)),
        ("close", ("terminations.full.limit=2", "goal.close_fill=0.3", "site.depth_limit=[0.27,0.27]"), operator),
        ("partial", ("terminations.full.limit=2", "terminations.close.limit=2.3"), operator),
        ("time_out", ("episode_length_s=1",), lambda env: np.zeros((8, 4))),
    ],
)
def test_each_outcome_has_its_cause(outcome, overrides, policy):
    outcomes, _ = first_episodes(excavator("soil=soft", *overrides), policy)
    assert (outcomes == outcome).mean() >= 0.75


def test_only_training_has_easy_starts():
    tested, trained = (excavator(num_envs=500, training=training).digging for training in (False, True))
    assert (tested.load == 0).all()
    assert (np.abs(tested.across) > 1.5).all()
    assert (trained.load > 0).mean() == pytest.approx(0.4, abs=0.07)
