"""The check against training on Isaac Lab's cartpole, with the curves that Isaac Lab's own script logged."""

import shutil
from dataclasses import replace

from stepgauge.analyze.curves.disagreement import overall_check
from stepgauge.sims.input_names import input_names
from support.faults import Permuted, checked, with_activation
from support.real_runs import open_evaluator


def test_the_sample_cartpole_agrees_and_each_fault_is_caught(samples, tmp_path, inline_jobs):
    run = shutil.copytree(samples / "made/isaaclab-cartpole-40", tmp_path / "cartpole")
    with open_evaluator(run, num_envs=96) as (evaluator, last):
        checkpoints = [evaluator.load(run / f"model_{iteration}.pt") for iteration in (78, 66, 2)]
        *sound, relu = checked(evaluator, [*checkpoints, replace(last, policy=with_activation(last.policy, "relu"))])
        swapped = checked(evaluator, checkpoints, Permuted([1, 0, 3, 2], [0]))
        names = input_names(evaluator.simulator, evaluator.env, "policy", 4)
    assert [check.status for check in sound] == ["agrees", "agrees", "unchecked"]
    assert [check.status for check in (relu, *swapped)] == ["disagrees", "disagrees", "disagrees", "unchecked"]
    assert "pole_pos" in [finding.name for finding in overall_check(swapped).findings]
    assert names == [
        f"joint_{of}_rel[{joint}]" for of in ("pos", "vel") for joint in ("slider_to_cart", "cart_to_pole")
    ]
