"""A bundle meets mjlab's joints by name."""

import pytest

import stepgauge
from stepgauge.base.errors import InputError
from support.real_runs import evaluate, idle_run


@pytest.mark.full
def test_a_bundle_is_scored_only_in_its_own_order(tmp_path, inline_jobs):
    run = idle_run(tmp_path / "run", "Mjlab-Velocity-Flat-Unitree-Go1", 48, 12, group="actor", gain=0.05)
    bundle = stepgauge.export(run, tmp_path / "bundle", steps=5, num_envs=2, device="cpu").bundle
    flags = {"num_envs": 2, "benchmark_steps": 3, "fixed_horizon": True}
    own, bundled = (evaluate(path, **flags).scores.mean_return.value for path in (run, bundle))
    assert bundled == pytest.approx(own, abs=1e-5)
    text = (bundle / "policy.yaml").read_text()
    (bundle / "policy.yaml").write_text(text.replace("FL_", "@").replace("FR_", "FL_").replace("@", "FR_"))
    with pytest.raises(InputError, match="needs the joints of the action joint_pos"):
        evaluate(bundle, **flags)
