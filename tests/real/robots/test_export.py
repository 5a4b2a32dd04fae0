"""Bundles of Isaac Lab's tasks."""

import shutil

import mujoco
import numpy as np
import pytest

import stepgauge
from stepgauge.deploy import pipeline
from support import usd_robots

pytestmark = pytest.mark.usefixtures("inline_jobs")
LAB = {"imports": ["support.isaac_tasks"], "device": "cpu", "steps": 20}


def test_the_cartpole_is_under_effort_control_and_its_bundle_scores_as_its_checkpoint(fixtures, tmp_path):
    checkpoint = shutil.copytree(fixtures / "isaaclab-cartpole", tmp_path / "run") / "model_66.pt"
    done = stepgauge.export(checkpoint, tmp_path / "bundle", device="cpu", steps=50)
    manifest = done.manifest
    assert done.max_action_error < 1e-5
    assert (manifest.joint_names, manifest.controls, manifest.undescribed) == (["slider_to_cart"], ["effort"], [])
    assert (manifest.action_scale, manifest.stiffness, manifest.damping) == ([100], [0], [10])
    assert manifest.control_dt == pytest.approx(1 / 60, abs=1e-12)
    assert manifest.robot.joint_limits == [[-4, 4], [None, None]]
    assert manifest.model["one_step_error"] < 1e-4 * manifest.model["one_step_change"]
    flags = {"num_envs": 8, "device": "cpu", "benchmark_steps": 30, "fixed_horizon": True}
    own, bundled = (stepgauge.evaluate(path, **flags).scores.mean_return.value for path in (checkpoint, done.bundle))
    assert bundled == pytest.approx(own, abs=1e-4)


def test_a_quadruped_with_an_interleaved_history_is_described_whole(tmp_path):
    from support.real_runs import idle_run

    settings = ("observations.policy.history_length=2", "observations.policy.history_order=time")
    run = idle_run(tmp_path / "run", "Lab-Go2-Flat", 96, 12, *settings, imports=LAB["imports"], gain=0.05)
    done = stepgauge.export(run, tmp_path / "bundle", **LAB)
    manifest = done.manifest
    assert (manifest.undescribed, {(term.history, term.interleaved) for term in manifest.observations}) == (
        [],
        {(2, True)},
    )
    assert (manifest.stiffness, manifest.damping, manifest.robot.effort_limit) == (
        [25] * 12,
        [0.5] * 12,
        pytest.approx([23.7, 23.7, 45.43] * 4),
    )
    assert stepgauge.verify(done.bundle).verdict == "match"


@pytest.mark.parametrize("task", ["Isaac-Cartpole-Direct", pytest.param("Lab-Cartpole-Noisy", marks=pytest.mark.full)])
def test_the_direct_cartpole_is_worked_out_whole(new_run, tmp_path, task):
    manifest = stepgauge.export(new_run(task, gain=0.3), tmp_path / "bundle", **LAB).manifest
    joints = ["slider_to_cart", "cart_to_pole"]
    assert [(term.source, term.joints) for term in manifest.observations] == [
        ("joint_pos", joints),
        ("joint_vel", joints),
    ]
    assert (manifest.undescribed, manifest.joint_names, manifest.controls) == ([], joints[:1], ["effort"])
    assert manifest.action_scale == [100]


@pytest.mark.full
def test_the_direct_anymal_is_worked_out_whole_though_its_policy_does_nothing(new_run, tmp_path):
    done = stepgauge.export(new_run("Lab-Anymal-Direct"), tmp_path / "bundle", **LAB)
    manifest = done.manifest
    wanted = ["base_lin_vel", "base_ang_vel", "projected_gravity", "command", "joint_pos", "joint_vel", "last_action"]
    assert [term.source for term in manifest.observations] == wanted
    assert (manifest.observations[3].column, manifest.observations[4].offset) == ("command", manifest.default_joint_pos)
    assert manifest.commands == {"command": {axis: [-1, 1] for axis in ("lin_vel_x", "lin_vel_y", "ang_vel_z")}}
    assert (manifest.joint_names, manifest.controls) == (manifest.robot.joint_names, ["position"] * 12)
    assert (manifest.action_scale, manifest.action_offset) == ([0.5] * 12, manifest.default_joint_pos)
    assert (manifest.stiffness, manifest.robot.held_joint_pos) == ([60] * 12, [None] * 12)
    assert manifest.model["conversion_error"] < 0.01
    assert (manifest.model["pd"], manifest.model["solver_dt"]) == ("implicit", manifest.physics_dt / 2)
    model = mujoco.MjModel.from_xml_path(str(done.bundle / manifest.model["file"]))
    assert (model.nu, model.opt.timestep, model.body("base").pos.tolist()) == (0, manifest.physics_dt, [0, 0, 0.42])
    assert model.body_mass.sum() == pytest.approx(usd_robots.QUADRUPED_KG)  # And not what some env drew.
    assert [model.joint(at).name for at in range(1, model.njnt)] == manifest.robot.joint_names
    assert stepgauge.verify(done.bundle).verdict == "match"


@pytest.mark.full
@pytest.mark.parametrize(("task", "left"), [("Lab-Go2-Gait", []), ("Lab-Go2-Leg-Length", ["observation leg_length"])])
def test_a_gait_clock_with_a_history_is_worked_out_and_a_planted_term_is_not(new_run, tmp_path, task, left):
    bundle = stepgauge.load_bundle(stepgauge.export(new_run(task, gain=0.02), tmp_path / "bundle", **LAB).bundle)
    manifest, trace = bundle.manifest, bundle.reference
    gait, legs, padding = manifest.observations[7:10]
    assert manifest.undescribed == left
    assert (gait.source, gait.history, gait.period, gait.phase, gait.stops_below) == ("clock", 3, 0.6, [0, 0.25], 0.1)
    assert (legs.joints, legs.scale, padding.source) == (["FR_thigh_joint", "FL_thigh_joint"], [2, 2], "constant")
    if not left:
        controller = pipeline.Controller(manifest, 1)
        for row in ({name: column[step, None] for name, column in trace.items()} for step in range(len(trace["time"]))):
            np.testing.assert_allclose(controller.observe(row), row["observations"], atol=1e-5)
            np.testing.assert_allclose(controller.act(row["actions"], row), row["joint_targets"], atol=1e-5)


@pytest.mark.full
def test_a_height_scan_of_flat_ground_is_not_taken_for_the_base_s_height(new_run, tmp_path):
    rough = stepgauge.export(new_run("Lab-Go2-Rough", gain=0.02), tmp_path / "scan", **LAB)
    assert rough.manifest.undescribed == ["observation height_scan"]
    model = mujoco.MjModel.from_xml_path(str(rough.bundle / "model/scene.xml"))
    assert model.geom_type[model.geom_bodyid == 0].tolist() == [mujoco.mjtGeom.mjGEOM_PLANE]


@pytest.mark.full
def test_a_model_keeps_a_joint_that_follows_another_and_an_object_with_a_mesh(new_run, tmp_path):
    done = stepgauge.export(new_run("Lab-Geared", gain=0.1), tmp_path / "bundle", **LAB)
    assert done.manifest.model["one_step_error"] < 0.01 * done.manifest.model["one_step_change"]
    model = mujoco.MjModel.from_xml_path(str(done.bundle / "model/scene.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 100)
    assert (model.neq, model.nmesh) == (1, 1)
    np.testing.assert_allclose(data.body("Block").xpos[:2], [1, 0], atol=5e-3)
    corners = data.geom_xpos[-1] + model.mesh_vert @ data.geom_xmat[-1].reshape(3, 3).T
    np.testing.assert_allclose([corners.min(axis=0), corners.max(axis=0)], [[0.8, -0.2, 0], [1.2, 0.2, 0.1]], atol=5e-3)


@pytest.mark.full
def test_a_model_has_what_the_task_set_after_it_was_built_and_a_wrong_one_is_left_out(new_run, tmp_path, monkeypatch):
    from stepgauge.sims.isaaclab import mjcf

    settings = ("events.add_base_mass.params.mass_distribution_params=[1.5,1.5]", "events.base_com=null")
    settings += ("scene.robot.actuators.base_legs.armature=0.02", "scene.robot.actuators.base_legs.friction=0.1")
    run = new_run("Lab-Go2-Flat", *settings, gain=0.05)
    done = stepgauge.export(run, tmp_path / "bundle", overrides=settings, **LAB)
    model = mujoco.MjModel.from_xml_path(str(done.bundle / "model/scene.xml"))
    assert model.body("base").mass[0] == pytest.approx(1.5 * usd_robots.BASE_KG)
    np.testing.assert_allclose([model.dof_armature[6:], model.dof_frictionloss[6:]], [[0.02] * 12, [0.1] * 12])
    right = mjcf.scene_xml
    monkeypatch.setattr(mjcf, "scene_xml", lambda *given: right(*given).replace('armature="0.02"', ""))
    done = stepgauge.export(run, tmp_path / "wrong", overrides=settings, **LAB)
    assert (done.manifest.model, (done.bundle / "model").exists()) == (None, False)
    assert any("does not predict the trace" in warning for warning in done.warnings)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "control"),
    [
        ("JointVelocityActionCfg", "velocity"),
        ("RelativeJointPositionActionCfg", "relative_position"),
        ("EMAJointPositionToLimitsActionCfg", "position"),
    ],
)
def test_other_actions_are_described_and_random_gains_are_switched_off(new_run, tmp_path, monkeypatch, name, control):
    from isaaclab.envs import mdp
    from isaaclab.managers import EventTermCfg, SceneEntityCfg

    from stepgauge.sims.isaaclab.task import IsaacLabTask

    def change(task, *given):
        build(task, *given)
        more = {"alpha": 0.25} if name.startswith("EMA") else {}
        task.raw.actions.joint_pos = getattr(mdp, name)(asset_name="robot", joint_names=[".*"], scale=0.5, **more)
        task.raw.observations.policy.joint_pos.func = mdp.joint_pos_limit_normalized
        draws = {"asset_cfg": SceneEntityCfg("robot"), "stiffness_distribution_params": (0.5, 2), "operation": "scale"}
        task.raw.events.gains = EventTermCfg(func=mdp.randomize_actuator_gains, mode="reset", params=draws)

    build = IsaacLabTask.__init__
    monkeypatch.setattr(IsaacLabTask, "__init__", change)
    manifest = stepgauge.export(new_run("Lab-Go2-Flat", gain=0.02), tmp_path / "bundle", **LAB).manifest
    assert (manifest.undescribed, manifest.controls, manifest.stiffness) == ([], [control] * 12, [25] * 12)
    assert manifest.action_smoothing == [0.75 * name.startswith("EMA")] * 12
