"""The check against training on a trained humanoid, whose run has a normaliser and no curves."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from stepgauge.sims.input_names import input_names
from support.faults import Permuted, checked, with_activation, without_normaliser
from support.real_runs import idle_run, open_evaluator

BREADTH_FIRST = np.array([0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 4, 10, 5, 11])
INPUTS = np.r_[:9, 9 + BREADTH_FIRST, 24 + BREADTH_FIRST, 39 + BREADTH_FIRST, 54:57]


@pytest.mark.full
def test_the_sample_humanoid_agrees_and_each_fault_is_caught(samples, tmp_path, inline_jobs):
    run = shutil.copytree(samples / "runs/mjlab-g1/checkpoints", tmp_path / "g1")
    task = {"task": "Lab-G1-Lower", "imports": (str(samples.parent / "cases/g1_lower.py"),), "restore": False}
    with open_evaluator(run, **task, num_envs=16, benchmark_steps=150) as (evaluator, last):
        faulty = [replace(last, policy=with_activation(last.policy, "relu"))]
        faulty.append(replace(last, policy=without_normaliser(last.policy)))
        sound, graph, *others = checked(evaluator, [last, evaluator.load(max(run.glob("*.onnx"))), *faulty])
        (permuted,) = checked(evaluator, [last], Permuted(INPUTS, np.argsort(BREADTH_FIRST)))
    assert (sound.status, graph.status) == ("agrees", "agrees")
    assert [check.status for check in (*others, permuted)] == ["disagrees"] * 3
    assert any(finding.name.endswith("_joint]") for finding in permuted.findings)


def test_inputs_are_named_by_term_and_joint_and_keep_their_noise(tmp_path, inline_jobs):
    run = idle_run(tmp_path / "go1", "Mjlab-Velocity-Flat-Unitree-Go1", 48, 12, group="actor")
    with open_evaluator(run, num_envs=2) as (evaluator, _):
        names, env = input_names(evaluator.simulator, evaluator.env, "actor", 48), evaluator.env.raw
        joints = env.scene["robot"].joint_names
        assert env.observation_manager.get_term_cfg("actor", "joint_vel").noise is not None
    assert names[8:45] == [
        "projected_gravity[2]",
        *(f"{term}[{joint}]" for term in ("joint_pos", "joint_vel", "actions") for joint in joints),
    ]
