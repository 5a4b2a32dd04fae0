"""Bundles of Isaac Lab's tasks."""

import shutil

import numpy as np
import pytest

import stepgauge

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


@pytest.mark.full
def test_a_direct_task_and_a_height_scan_are_marked_undescribed(new_run, tmp_path):
    direct = stepgauge.export(new_run("Lab-Anymal-Direct", gain=0.05), tmp_path / "direct", **LAB)
    assert direct.manifest.undescribed == ["observation policy", "action actions"]
    assert np.load(direct.bundle / "reference.npz")["joint_pos"].shape[1] == 12
    rough = stepgauge.export(new_run("Lab-Go2-Rough", name="rough", gain=0.02), tmp_path / "scan", **LAB)
    assert rough.manifest.undescribed == ["observation height_scan"]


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
