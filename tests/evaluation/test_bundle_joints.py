"""A bundle meets an env's joints by name."""

import shutil

import pytest

import stepgauge
from stepgauge.base.errors import InputError


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "joint_names: [slider]",
            "joint_names: [hinge]",
            "joints of the action .* to be hinge, and this env has slider",
        ),
        ("joints: [hinge]", "joints: [slider]", "joints of the observation .* to be slider, and this env has hinge"),
    ],
)
def test_other_joints_are_refused(fixtures, tmp_path, inline_jobs, old, new, message):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("mujoco")
    manifest = shutil.copytree(fixtures / "stored/bundle-1/cartpole", tmp_path / "bundle") / "policy.yaml"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        stepgauge.evaluate(manifest.parent, num_envs=2, restore=False)
