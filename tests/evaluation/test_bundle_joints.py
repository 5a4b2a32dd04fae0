"""A bundle meets an env's joints by name."""

import shutil
from types import SimpleNamespace

import pytest

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.deploy.manifest import ActionTerm, DrivenJoint, ObservationTerm, RobotJoints
from stepgauge.evaluation.bundle_joints import require_same_joints
from support.traces import JOINTS, manifest_of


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


def test_terms_that_were_worked_out_need_all_the_robot_s_joints_in_their_order():
    def direct_env(joints):
        return SimpleNamespace(actions=list, observations=lambda group: [], robot=lambda: RobotJoints(joints))

    manifest = manifest_of([ObservationTerm("policy", 4, "joint_pos", joints=JOINTS)])
    manifest = manifest.with_drives([(ActionTerm("actions", 4, "position"), [DrivenJoint(name, 1) for name in JOINTS])])
    require_same_joints("bundle", manifest, direct_env(JOINTS))
    with pytest.raises(InputError, match="the robot's joints to be hip, knee"):
        require_same_joints("bundle", manifest, direct_env(JOINTS[::-1]))
