import pytest
import torch

from stepgauge import InputError
from stepgauge.agents.loading import open_policy
from stepgauge.runs.folder import find_runs
from support.policies import KINDS, assert_acts_like, export_onnx, export_torchscript, observations, save_actor

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters'.


@pytest.mark.parametrize(("kind", "dynamo"), [*((kind, False) for kind in KINDS), ("lstm", True)])
def test_onnx_runs_a_whole_batch(tmp_path, kind, dynamo):
    _, model = save_actor(tmp_path, **KINDS[kind])
    policy = open_policy(export_onnx(model, tmp_path / "exported/policy.onnx", dynamo))
    assert policy.notes == []
    assert (policy.num_observations, policy.num_actions, policy.is_recurrent) == (7, 3, "rnn_type" in KINDS[kind])
    assert_acts_like(policy, model)


def test_onnx_with_a_camera_input(tmp_path):
    def draw():
        return {**observations(), "camera": torch.rand(6, 3, 8, 8)}

    _, model = save_actor(tmp_path, draw(), class_name="CNNModel", cnn_cfg={"output_channels": [2], "kernel_size": 3})
    assert_acts_like(open_policy(export_onnx(model, tmp_path / "exported/policy.onnx")), model, draw)


def test_an_export_that_mixes_the_batch_is_run_one_env_at_a_time(tmp_path):
    class Centred(torch.nn.Module):
        def forward(self, obs):
            return obs - obs.mean()

    torch.onnx.export(Centred(), (torch.zeros(1, 4),), tmp_path / "policy.onnx", dynamo=False)
    policy, x = open_policy(tmp_path / "policy.onnx"), torch.randn(5, 4)
    torch.testing.assert_close(policy(x), x - x.mean(dim=1, keepdim=True))
    assert "batch of one" in policy.notes[0]


def test_inputs_that_the_actions_do_not_use_are_not_needed(tmp_path):
    class Tracking(torch.nn.Module):
        def forward(self, obs, time_step):
            return time_step + 1, obs * 2

    names = {"input_names": ["obs", "time_step"], "output_names": ["joint_pos", "actions"]}
    torch.onnx.export(
        Tracking(), (torch.zeros(1, 4), torch.zeros(1, 1)), tmp_path / "policy.onnx", dynamo=False, **names
    )
    assert open_policy(tmp_path / "policy.onnx")(torch.ones(2, 4)).tolist() == [[2] * 4] * 2


def test_a_half_copied_onnx_file(tmp_path):
    path = export_onnx(save_actor(tmp_path)[1], tmp_path / "policy.onnx")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        open_policy(path)


@pytest.mark.parametrize("kind", KINDS)
def test_torchscript_runs_a_whole_batch_when_it_is_named(tmp_path, kind):
    _, model = save_actor(tmp_path, **KINDS[kind])
    path = export_torchscript(model, tmp_path / "exported/policy.pt")
    assert_acts_like(open_policy(path), model)
    with pytest.raises(InputError, match=r"fails on observations of shape \(2, 9\)"):
        open_policy(path)(torch.zeros(2, 9))
    with pytest.raises(InputError, match="loading it runs its code"):
        open_policy(path, torchscript=False)


def test_real_checkpoints_give_their_exports_actions(samples):
    pairs = 0
    for run in find_runs(samples / "runs"):
        for checkpoint, export in zip(run.checkpoints, run.exports, strict=False):
            policy = open_policy(checkpoint)
            x = torch.randn(32, policy.num_observations)
            torch.testing.assert_close(policy(x), open_policy(export)(x), atol=1e-4, rtol=1e-4)
            pairs += 1
    assert pairs == 4
