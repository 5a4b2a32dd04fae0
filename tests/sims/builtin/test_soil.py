"""The earthmoving equation against classical values, and against a wedge balanced from first principles."""

import numpy as np
import pytest

from stepgauge.sims.builtin.excavator.soil import Soil, cut, passive_thrust

UPRIGHT = np.pi / 2


def soil(cohesion=0.0, adhesion=0.0, friction=30.0, tool_friction=0.0, unit_weight=18e3):
    return Soil(*np.array([[cohesion], [adhesion], [np.radians(friction)], [np.radians(tool_friction)], [unit_weight]]))


def test_coulombs_passive_thrust_on_a_rough_wall():
    assert cut(soil(tool_friction=10), 4.0, UPRIGHT).force == pytest.approx(596.635e3, abs=1)


def test_rankines_passive_thrust_in_cohesive_soil():
    wedge = cut(soil(cohesion=10e3), 1.0, UPRIGHT)
    assert wedge.force == pytest.approx(61.641e3, abs=1)
    assert np.degrees(wedge.failure_angle) == pytest.approx(45 - 30 / 2)
    assert passive_thrust(soil(cohesion=10e3), 1.0) == pytest.approx(61.641e3, abs=1)


def balance(ground, depth, rake, surcharge, failure_angles):
    """The blade's whole force on each trial wedge, as (forward, up), from the two equations of its equilibrium."""
    up_blade = np.array([-np.cos(rake), np.sin(rake)])
    off_blade = np.array([np.sin(rake), np.cos(rake)])
    up_plane = np.column_stack([np.cos(failure_angles), np.sin(failure_angles)])
    off_plane = np.column_stack([-np.sin(failure_angles), np.cos(failure_angles)])
    top = depth / np.tan(rake) + depth / np.tan(failure_angles)

    # The wedge slides up both faces, so all friction, cohesion and adhesion on it point down them.
    adhesion = -up_blade * ground.adhesion * depth / np.sin(rake)
    cohesion = -up_plane * (ground.cohesion * depth / np.sin(failure_angles))[:, None]
    weight = np.outer(top * (ground.unit_weight * depth / 2 + surcharge), [0, -1])
    blade = off_blade - np.tan(ground.tool_friction_angle) * up_blade
    plane = off_plane - np.tan(ground.friction_angle) * up_plane
    directions = np.stack([np.broadcast_to(blade, plane.shape), plane], axis=2)
    normals = np.linalg.solve(directions, -(adhesion + cohesion + weight)[..., None])[..., 0]
    return normals[:, :1] * blade + adhesion


@pytest.mark.parametrize("seed", range(25))
def test_the_load_is_that_of_the_weakest_wedge_in_equilibrium(seed):
    draw = np.random.default_rng(seed).uniform
    cohesion = draw(0, 105e3) * (seed % 5 > 0)
    ground = Soil(*np.array([cohesion, draw(0, cohesion), draw(0.3, 0.8), draw(0.2, 0.4), draw(17e3, 22e3)]))
    depth, rake, surcharge = draw(0.02, 1.0), draw(0.35, 1.4), draw(0, 30e3)
    angles = np.linspace(0, np.pi - rake - ground.friction_angle - ground.tool_friction_angle, 20_000)[1:-1]
    forces = balance(ground, depth, rake, surcharge, angles)
    weakest = forces[:, 0].argmin()

    wedge = cut(ground, depth, rake, surcharge)
    assert [wedge.draft, wedge.down] == pytest.approx(forces[weakest], rel=1e-6, abs=0.01)
    assert wedge.failure_angle == pytest.approx(angles[weakest], abs=2e-4)


@pytest.mark.filterwarnings("error")
def test_a_blade_out_of_the_ground_feels_nothing_even_in_sand():
    assert cut(soil(), 0.0, 0.6)[:3] == (0, 0, 0)
