"""The names and the saved configs of one version of Isaac Lab, as another reads them."""

from types import SimpleNamespace

import pytest

from stepgauge.base.errors import InputError
from stepgauge.base.yamlfile import read_yaml
from stepgauge.protocols import SavedRun
from stepgauge.sims.isaaclab.engines import engine_of
from stepgauge.sims.isaaclab.names import registered_name
from stepgauge.sims.isaaclab.saved import in_terms_of, require_same_inputs

NAMES = {
    "Isaac-Velocity-Flat-Unitree-Go2-v0": "Isaac-Velocity-Flat-UnitreeGo2",
    "Isaac-Velocity-Flat-Anymal-C-v0": "IsaacContrib-Velocity-Flat-AnymalC",
    "Isaac-Velocity-Flat-Anymal-C-Direct-v0": "IsaacContrib-Velocity-Flat-AnymalC-Direct",
    "Isaac-Repose-Cube-Shadow-Vision-Direct-v0": "Isaac-Reorient-Cube-Shadow-Camera-Direct",
    "Isaac-Lift-Cube-Franka-v0": "IsaacContrib-Lift-Cube-Franka",
}
OLD = ("effort_limit", "velocity_limit", "effort_limit_sim", "velocity_limit_sim")
NEW = ("actuator_effort_limit", "actuator_velocity_limit", "joint_effort_limit", "joint_velocity_limit")


@pytest.mark.parametrize(("old", "new"), NAMES.items())
def test_a_stock_task_is_found_in_both_directions(old, new):
    assert (registered_name(old, [*NAMES.values()]), registered_name(new, [*NAMES])) == (new, old)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Isaac-Velocity-Flat-Unitree-Go2-Play-v0", "no Play variant.*Isaac-Velocity-Flat-UnitreeGo2"),
        ("Isaac-Velocity-Flat-Unitree-Go1-v0", "has no task"),
        ("Velocity-Flat-Unitree-Go2-v0", "has no task"),
        ("Isaac-Lift-Cube-Franka-v1", "has no task"),
    ],
)
def test_a_near_name_is_not_taken_for_it(typed, message):
    with pytest.raises(InputError, match=message):
        registered_name(typed, [*NAMES.values()])


def test_the_engine_is_read_from_real_configs(fixtures):
    files = ("isaaclab2-go2/env.yaml", "isaaclab-cartpole/params/env.yaml")
    assert [engine_of(read_yaml(fixtures / file)) for file in files] == ["physx", "newton_mjwarp"]


def config(version, model="DCMotor", key="robot", **limits):
    fields, sim = (OLD, {"physx": {}}) if version == 2 else (OLD + NEW, {"physics": {"class_type": "a:MJWarpManager"}})
    legs = {"class_type": f"isaaclab.actuators:{model}", **dict.fromkeys(fields), **limits}
    robot = {"prim_path": f"/{key}", "actuators": {"legs": legs}}
    return {"sim": sim, "scene": {key: robot}, "actions": {"legs": {"asset_name": key}}}


def limits(translated):
    legs = translated["scene"]["robot"]["actuators"]["legs"]
    return {name: value for name, value in legs.items() if "limit" in name and value is not None}


@pytest.mark.parametrize(
    ("model", "old", "new"),
    [
        ("DCMotor", {"effort_limit": 5, "effort_limit_sim": 6}, {"actuator_effort_limit": 5, "joint_effort_limit": 6}),
        ("DCMotor", {"velocity_limit": 7}, {"actuator_velocity_limit": 7, "joint_effort_limit": 1e9}),
        ("ImplicitActuator", {"effort_limit": 5, "velocity_limit": 7}, {"joint_effort_limit": 5}),
        ("ImplicitActuator", {"velocity_limit_sim": 7}, {"joint_velocity_limit": 7}),
    ],
)
def test_the_limits_of_2x_mean_in_3_what_they_meant(model, old, new):
    assert limits(in_terms_of(config(3, model), SavedRun("run", config(2, model, **old)))) == new


def test_the_limits_of_3_are_read_in_2x():
    saved = SavedRun("run", config(3, actuator_effort_limit=5, joint_velocity_limit=7))
    assert limits(in_terms_of(config(2), saved)) == {"effort_limit": 5, "velocity_limit_sim": 7}


def test_a_renamed_robot_is_found_and_what_refers_to_it_follows():
    translated = in_terms_of(config(3), SavedRun("run", config(3, key="go2", effort_limit=5)))
    assert (limits(translated), translated["actions"]["legs"]["asset_name"]) == ({"effort_limit": 5}, "robot")
    assert list(translated["scene"]) == ["robot"]


def test_a_rotation_of_2x_has_its_w_moved_to_the_end():
    saved = config(2)
    saved["actions"]["legs"]["body_offset"] = {"rot": [1, 2, 3, 4]}
    assert in_terms_of(config(3), SavedRun("run", saved))["actions"]["legs"]["body_offset"]["rot"] == [2, 3, 4, 1]


def test_a_policy_of_2x_that_observes_a_quaternion_is_refused_on_3():
    task, env = config(3), SimpleNamespace(observation_manager=None)
    task["observations"] = {"policy": {}, "critic": {"base": {"func": "isaaclab.envs.mdp.observations:root_quat_w"}}}
    require_same_inputs(env, task, SavedRun("run", config(2), ["policy"]))
    require_same_inputs(env, task, SavedRun("run", config(3), ["critic"]))
    with pytest.raises(InputError, match=r"env\.observations\.critic\.base has a quaternion"):
        require_same_inputs(env, task, SavedRun("run", config(2), ["critic"]))
