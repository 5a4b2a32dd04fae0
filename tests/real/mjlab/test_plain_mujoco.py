"""The plain MuJoCo task on the MuJoCo 3 that mjlab pins, and beside mjlab itself."""

import mujoco
import pytest

import stepgauge
from support.cli import run_stepgauge
from support.trotter import GENTLE, urdf, write_trotter


def test_a_urdf_is_scored_and_repaired_on_mujoco_3(tmp_path, inline_jobs):
    assert mujoco.__version__.startswith("3.")
    files, words = write_trotter(tmp_path, urdf()), [*GENTLE, "model.armature=0.01", "episode_length_s=2"]
    scored = stepgauge.evaluate(
        files.policy, num_envs=8, perturb=["friction=0.8", "payload=1"], overrides=words, **files.flags
    )
    assert scored.episodes.succeeded.all()
    assert 0.3 < scored.to_json()["feet"]["FL_knee_link"]["duty_factor"]["value"] < 0.9
    stepgauge.export(files.policy, tmp_path / "bundle", steps=25, overrides=words, **files.flags)
    answer = stepgauge.sim2sim(tmp_path / "bundle", num_envs=10, overrides=[*words, "model.flipped=[RL_knee]"])
    assert [repair.kind for repair in answer.repairs] == ["joint_sign"]


@pytest.mark.full
def test_the_sample_humanoid_tracks_as_well_as_in_mjlab_without_noise_and_events(samples, tmp_path):
    task = ["--task", "Lab-G1-Lower", "--import", samples.parent / "cases/g1_lower.py"]
    run_stepgauge("export", "--checkpoint", samples / "runs/mjlab-g1/checkpoints", *task, "-o", tmp_path / "bundle")
    held = [f"--command={command}" for command in ("0.5,0,0", "1.5,0,0.3", "-0.8,0.4,0", "0.3,-0.6,-0.5")]
    common = ["eval", "--checkpoint", tmp_path / "bundle", "--num_envs", 8, *held, "--json", "episode_length_s=10"]
    calm = [f"events.{name}=null" for name in ("push_robot", "foot_friction", "encoder_bias", "base_com")]
    theirs = run_stepgauge(*common, *task, "--device", "cpu", *calm, "observations.actor.enable_corruption=false").json
    ours = run_stepgauge(*common, "--task", "MuJoCo").json
    errors = [answer["episode_metrics"]["lin_vel_error"]["value"] for answer in (ours, theirs)]
    print(errors)
    assert errors[0] == pytest.approx(errors[1], rel=0.03)
