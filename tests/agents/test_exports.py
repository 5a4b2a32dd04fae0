import shutil
from dataclasses import replace

import pytest
import torch

from stepgauge import InputError
from stepgauge.agents.loading import open_policy
from stepgauge.agents.network import ACTIVATIONS, bound, prepare
from stepgauge.runs.folder import Run, find_runs
from support.event_files import write_params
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
    with pytest.raises(InputError, match="takes 7 observations, but was given 9"):
        open_policy(path)(torch.zeros(2, 9))
    (tmp_path / "model_3.pt").unlink()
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


def export_network(network, path, before=lambda x: x, after=lambda x: x):
    """The bare MLP of a checkpoint, as people export it by hand."""
    layers = torch.nn.ModuleList(torch.nn.Linear(1, 1) for _ in range(network.dense_layers))
    for index, layer in enumerate(layers):
        layer.weight.data = network.tensors[f"dense{index}.weight"].T.contiguous()
        layer.bias.data = network.tensors[f"dense{index}.bias"][0]

    class Bare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = layers

        def forward(self, x):
            x = before(x)
            for index, layer in enumerate(self.layers):
                x = layer(ACTIVATIONS[network.activation](x) if index else x)
            return after(x)

    example = (torch.zeros(1, network.num_observations),)
    if path.suffix == ".onnx":
        torch.onnx.export(Bare(), example, path, dynamo=False)
    else:
        torch.jit.trace(Bare(), example).save(str(path))
    return path


@pytest.mark.parametrize("file", ["policy.onnx", "policy.pt"])
@pytest.mark.parametrize("name", ["sb3-2.9.2", "rl_games-1.6.5", "skrl-2.1.1", "rsl-6.1.0-ppo"])
def test_an_export_gets_its_run_s_preprocessing_or_is_refused(cli, fixtures, tmp_path, name, file):
    run = Run(shutil.copytree(fixtures / "checkpoints" / name, tmp_path / "run"))
    checkpoint = open_policy(run.checkpoints[-1])
    tensors, x = checkpoint.network.tensors, 8 * torch.randn(64, checkpoint.num_observations)
    path = run.path / file
    for before, after, lacks in (
        (lambda x: prepare(tensors, x), lambda x: bound(tensors, x), False),
        (lambda x: prepare(tensors, x), lambda x: x, False),
        (lambda x: x, lambda x: x, True),
    ):
        policy = open_policy(export_network(checkpoint.network, path, before, after))
        torch.testing.assert_close(policy(x), checkpoint(x), atol=1e-4, rtol=1e-4)
        assert any("lacks its run's input normaliser" in note for note in policy.notes) == lacks
    if file.endswith(".onnx"):
        assert "lacks its run's input normaliser" in cli("inspect", run.path, "--json").json["problems"][0]
    with pytest.raises(InputError, match="gives other actions"):
        open_policy(export_network(checkpoint.network, path, after=lambda x: -x))
    export_network(checkpoint.network, path)
    for one in run.checkpoints:
        one.unlink()
    if name.startswith("sb3"):
        write_params(run.path, agent={"n_steps": 16, "normalize_input": True})
    with pytest.raises(InputError, match="normalises its input, and the graph does not"):
        open_policy(path)
    assert open_policy(shutil.copy(path, tmp_path / file))(x).shape == checkpoint(x).shape


@pytest.mark.parametrize("file", ["policy.onnx", "policy.pt"])
def test_an_export_settles_skrl_s_activation_and_output_for_a_run_with_no_config(fixtures, tmp_path, file):
    run = Run(shutil.copytree(fixtures / "checkpoints/skrl-2.1.1", tmp_path / "run"))
    (path,) = run.checkpoints
    network = replace(open_policy(path).network, activation="relu")
    shutil.rmtree(run.path / "params")
    export_network(network, run.path / file)
    policy = open_policy(path)
    assert (policy.activation, policy.activation_source, policy.network.head) == ("relu", "export", "mean")
    export_network(network, run.path / file, after=torch.tanh)
    if file.endswith(".onnx"):
        assert open_policy(path).network.head == "tanh"
    else:  # Text does not show where the tanh is.
        with pytest.raises(InputError, match="followed by a tanh"):
            open_policy(path)


def test_an_export_outranks_the_task_for_rl_games_whose_range_only_a_config_gives(cli, fixtures, tmp_path):
    run = Run(shutil.copytree(fixtures / "checkpoints/rl_games-1.6.5", tmp_path / "run"))
    agent, network = run.agent_config(), replace(open_policy(*run.checkpoints).network, activation="selu")
    shutil.rmtree(run.path / "params")
    export = export_network(network, run.path / "policy.onnx", before=lambda x: prepare(network.tensors, x))
    policy, x = open_policy(*run.checkpoints, task_agent=lambda library: agent), torch.randn(9, 5)
    assert policy.activation_source == "export"
    torch.testing.assert_close(policy(x), network.forward(x)[0])
    with pytest.raises(InputError, match=r"nothing says how far.*copy it out"):
        open_policy(export)
    (examined,) = cli("inspect", run.path, "--json").json["runs"][0]["exports"]
    assert (examined["exported_from"], examined["status"]) == (str(run.checkpoints[0]), "unchecked")


def test_stable_baselines3_s_export_needs_a_checkpoint_for_its_bounds(fixtures, tmp_path):
    network = open_policy(fixtures / "checkpoints/sb3-2.9.2/model.zip").network
    write_params(tmp_path, agent={"n_steps": 16})
    with pytest.raises(InputError, match=r"Copy the run's model\.zip"):
        open_policy(export_network(network, tmp_path / "policy.onnx"))


class History(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.past = torch.zeros(1, 3, 4)

    def forward(self, obs):
        self.past = torch.cat([obs[:, None], self.past[:, :2]], dim=1)
        return self.past.sum(dim=[1, 2])[:, None]


class InPlace(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 1))

    def forward(self, obs):
        return self.total.add_(obs.sum(dim=1, keepdim=True))


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, obs):
        self.steps += 1
        return self.steps * obs.sum(dim=1, keepdim=True)


@pytest.mark.parametrize("kind", [History, InPlace, Counter])
def test_torchscript_state_of_any_name_is_kept_for_each_env_and_cleared(tmp_path, kind):
    torch.jit.script(torch.nn.Sequential(kind())).save(str(tmp_path / "policy.pt"))
    policy, x = open_policy(tmp_path / "policy.pt"), torch.tensor([[1.0] * 4, [2.0] * 4])
    assert [policy(x).flatten().tolist() for _ in range(2)] == [[4, 8], [8, 16]]
    policy.reset(torch.tensor([True, False]))
    assert policy(x).flatten().tolist() == [4, 24]
    policy.reset()
    assert policy(x).flatten().tolist() == [4, 8]
    assert (policy.is_recurrent, len(policy.notes)) == (True, kind is Counter)
