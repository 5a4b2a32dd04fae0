"""Bundles of mjlab's robots, and the example controller on them."""

import itertools
import shutil

import mujoco
import numpy as np
import pytest
from mjlab.rl.exporter_utils import attach_metadata_to_onnx, get_base_metadata

import stepgauge
from support.cli import run_stepgauge
from support.deploy import KINDS, drive
from support.real_runs import evaluate, idle_run, open_evaluator

GO1 = "Mjlab-Velocity-Flat-Unitree-Go1"


def test_go1_with_a_history_is_described_whole_and_agrees_with_mjlab_s_own_metadata(tmp_path, inline_jobs):
    settings = ("observations.actor.history_length=2", "observations.actor.terms.joint_vel.scale=0.05")
    run = idle_run(tmp_path / "run", GO1, 96, 12, *settings, group="actor", gain=0.05)
    done = stepgauge.export(run, tmp_path / "bundle", steps=25, num_envs=2, device="cpu")
    assert done.max_action_error < 1e-5
    assert (done.manifest.undescribed, done.manifest.control_dt, done.steps) == ([], 0.02, 25)
    with open_evaluator(run, num_envs=2) as (evaluator, _):
        theirs = shutil.copy(done.bundle / "policy.onnx", tmp_path / "mjlab.onnx")
        attach_metadata_to_onnx(theirs, get_base_metadata(evaluator.env.raw, "run"))
        live = evaluator.env.raw.sim.mj_model
    found = stepgauge.verify(done.bundle, config=theirs)
    assert (found.verdict, found.not_compared) == ("match", ["control rate"])
    assert all(
        word in found.checked[0] for word in ("names", "stiffness", "damping", "action_scale", "scales", "history")
    )
    saved = mujoco.MjModel.from_xml_path(str(done.bundle / "model/scene.xml"))
    assert (saved.opt.timestep, saved.opt.cone, saved.nmesh) == (live.opt.timestep, live.opt.cone, live.nmesh)
    np.testing.assert_allclose(saved.jnt_range[1:], done.manifest.robot.joint_limits, rtol=1e-5)
    np.testing.assert_allclose(saved.body_mass, live.body_mass, rtol=1e-5)
    for kinds in ((), ("history_order",)):
        np.savez(tmp_path / "log.npz", **drive(done.bundle, *kinds, seconds=1))
        assert tuple(one.kind for one in stepgauge.verify(done.bundle, log=tmp_path / "log.npz").findings) == kinds


@pytest.mark.full
def test_mjlab_s_metadata_for_two_action_terms_and_three_kinds_of_actuator_matches(tmp_path, inline_jobs):
    module = ("support.mjlab_wheels",)
    run = idle_run(tmp_path / "run", "Lab-Go1-Wheels", 48, 12, imports=module, group="actor", gain=0.05)
    done = stepgauge.export(run, tmp_path / "bundle", imports=module, steps=15, num_envs=2, device="cpu")
    assert done.manifest.controls == ["position"] * 8 + ["velocity"] * 4
    with open_evaluator(run, imports=module, num_envs=2) as (evaluator, _):
        metadata = get_base_metadata(evaluator.env.raw, "run")
    assert metadata["joint_stiffness"][:3] == [20, 1, 2]
    for change, kinds in (({}, []), ({"action_scale": 0.5}, ["action_scale"])):
        theirs = shutil.copy(done.bundle / "policy.onnx", tmp_path / "mjlab.onnx")
        attach_metadata_to_onnx(theirs, metadata | change)
        verification = stepgauge.verify(done.bundle, config=theirs)
        assert ([finding.kind for finding in verification.findings], verification.not_understood) == (kinds, [])


@pytest.mark.full
def test_an_arm_s_own_terms_are_marked_undescribed(tmp_path, inline_jobs):
    run = idle_run(tmp_path / "run", "Mjlab-Lift-Cube-Yam", 29, 7, group="actor", gain=0.05)
    done = stepgauge.export(run, tmp_path / "bundle", steps=20, num_envs=2, device="cpu")
    assert done.manifest.undescribed == ["observation ee_to_cube", "observation cube_to_goal"]
    assert (len(done.manifest.joint_names), done.manifest.model["prefix"]) == (7, "robot/")


@pytest.mark.full
def test_motion_tracking_is_described_whole_and_brings_its_motion(tmp_path, inline_jobs):
    random, frames, bodies = np.random.default_rng(0), 20, 30
    turns = random.normal([1, 0, 0, 0], 0.03, (frames, bodies, 4))
    motion = {name: random.normal(0, 0.05, (frames, 29)) for name in ("joint_pos", "joint_vel")}
    motion |= {name: np.zeros((frames, bodies, 3)) for name in ("body_lin_vel_w", "body_ang_vel_w")}
    motion["body_pos_w"] = random.normal([0, 0, 0.8], 0.01, (frames, bodies, 3))
    motion["body_quat_w"] = turns / np.linalg.norm(turns, axis=2, keepdims=True)
    np.savez(tmp_path / "dance.npz", fps=[50], **motion)
    settings = (f"commands.motion.motion_file={tmp_path / 'dance.npz'}", "terminations.ee_body_pos=null")
    run = idle_run(tmp_path / "run", "Mjlab-Tracking-Flat-Unitree-G1", 160, 29, *settings, group="actor", gain=0.02)
    done = stepgauge.export(run, tmp_path / "bundle", overrides=settings, steps=20, num_envs=2, device="cpu")
    manifest = done.manifest
    assert (manifest.undescribed, manifest.motion.anchor_body) == ([], "torso_link")
    assert 3 < done.steps < 20  # The motion ends first.
    assert [term.source for term in manifest.observations[:3]] == [
        "motion_joints",
        "motion_anchor_pos",
        "motion_anchor_ori",
    ]
    assert (done.bundle / "motion.npz").read_bytes() == (tmp_path / "dance.npz").read_bytes()
    (tmp_path / "dance.npz").unlink()
    assert stepgauge.verify(done.bundle).verdict == "match"
    own = f"commands.motion.motion_file={done.bundle / 'motion.npz'}"
    assert len(evaluate(done.bundle, own, num_envs=2, benchmark_steps=2, fixed_horizon=True).episodes["return"]) == 2
    np.savez(done.bundle / "motion.npz", **{name: values[::-1] for name, values in motion.items()})
    assert [finding.kind for finding in stepgauge.verify(done.bundle).findings] == ["description"] * 3


@pytest.mark.full
class TestSampleHumanoid:
    @pytest.fixture(scope="class")
    def bundle(self, samples, tmp_path_factory):
        folder, run = tmp_path_factory.mktemp("g1") / "bundle", samples / "runs/mjlab-g1/checkpoints"
        task = ("--task", "Lab-G1-Lower", "--import", samples.parent / "cases/g1_lower.py")
        assert (
            run_stepgauge("export", "--checkpoint", run, *task, "-o", folder, "--json").json["max_action_error"] < 1e-5
        )
        return folder

    def kinds(self, bundle, log):
        np.savez(bundle.parent / "log.npz", **log)
        return {one.kind for one in stepgauge.verify(bundle, log=bundle.parent / "log.npz").findings}

    def test_it_walks_for_ten_seconds_at_its_commanded_speed(self, bundle):
        log = drive(bundle, seconds=10, command=(0.8, 0, 0))
        assert log["base_pos"][:, 2].min() > 0.7
        assert log["base_lin_vel"][:, :2].mean(axis=0) == pytest.approx([0.8, 0], abs=0.08)
        assert self.kinds(bundle, log) == set()

    def test_every_mistake_and_every_pair_is_named(self, bundle):
        kinds = [kind for kind in KINDS if kind != "history_order"]  # It has no history.
        for planted in (*itertools.combinations(kinds, 1), *itertools.combinations(kinds, 2)):
            assert self.kinds(bundle, drive(bundle, *planted, swapped=6)) == set(planted)

    def test_a_hundred_correct_logs_in_float32_raise_no_finding(self, bundle):
        for command in np.random.default_rng(0).uniform([-1, -0.5, -0.7], [2, 0.5, 0.7], (100, 3)):
            log = drive(bundle, command=command)
            assert self.kinds(bundle, {name: values.astype(np.float32) for name, values in log.items()}) == set()
