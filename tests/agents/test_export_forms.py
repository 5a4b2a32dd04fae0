"""Exports from people's own scripts, and exports in runs that saved no config."""

import shutil

import pytest
import torch
from torch import Tensor, nn

from stepgauge import InputError
from stepgauge.agents.loading import open_policy
from support.event_files import write_params
from support.policies import KINDS, assert_acts_like, edit_checkpoint, export_onnx, export_torchscript, save_actor

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters'.

EXPORTERS = {"policy.onnx": export_onnx, "policy.pt": export_torchscript}


class Function(nn.Module):
    """A linear layer from 4 to 3, and what `use` makes of it."""

    def __init__(self, use):
        super().__init__()
        self.layer, self.use = nn.Linear(4, 3).requires_grad_(False), use

    def forward(self, *inputs):
        return self.use(self.layer, *inputs)


def to_onnx(folder, module, *example, inputs=None, outputs=None):
    path = folder / "policy.onnx"
    torch.onnx.export(module, example, path, dynamo=False, input_names=inputs, output_names=outputs)
    return path


def traced(folder, module, *example):
    torch.jit.trace(module, example, check_trace=False, strict=False).save(str(folder / "policy.pt"))
    return folder / "policy.pt"


class Lstm(nn.Module):
    """Gives its cell before its hidden state, so that pairing them by position is wrong."""

    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(4, 5, 2), nn.Linear(5, 3)

    def forward(self, x, hidden, cell):
        y, (hidden, cell) = self.rnn(x[None], (hidden, cell))
        return self.head(y[0]), cell, hidden


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (["x", "hidden_in", "cell_in"], ["y", "cell_out", "hidden_out"]),
        (["input", "h0", "c0"], ["output", "cn", "hn"]),
        (["obs", "out_state.1", "hidden_state.1"], ["mu", "next_b", "next_a"]),
        (None, None),
    ],
)
def test_an_lstm_s_state_is_fed_back_under_any_names(tmp_path, inputs, outputs):
    model, state = Lstm().requires_grad_(False), [torch.zeros(2, 6, 5) for _ in range(2)]
    example = torch.zeros(1, 4), torch.zeros(2, 1, 5), torch.zeros(2, 1, 5)
    policy = open_policy(to_onnx(tmp_path, model, *example, inputs=inputs, outputs=outputs))
    for step in range(4):
        x, done = torch.randn(6, 4), torch.arange(6) == step
        wanted, cell, hidden = model(x, *state)
        torch.testing.assert_close(policy(x), wanted, atol=1e-5, rtol=0)
        policy.reset(done)
        state = [part.masked_fill(done[None, :, None], 0) for part in (hidden, cell)]


@pytest.mark.parametrize("shape", [(1, 3), (1, 2, 3)])
def test_a_state_whose_first_axis_counts_envs(tmp_path, shape):
    def use(layer, x, carry):
        total = carry + layer(x).reshape(-1, *[1] * (len(shape) - 2), 3)
        return total, total.flatten(1)[:, :2]

    model, x = Function(use), torch.randn(2, 4)
    names = {"inputs": ["obs", "past"], "outputs": ["next_past", "y"]}
    policy = open_policy(to_onnx(tmp_path, model, x[:1], torch.zeros(shape), **names))
    policy(x)
    policy.reset(torch.tensor([True, False]))
    torch.testing.assert_close(policy(x), model.layer(x)[:, :2] * torch.tensor([[1], [2]]))


def test_a_state_with_no_way_back_is_named_as_the_cause(tmp_path):
    model = Function(lambda layer, x, hidden: layer(x) + hidden[:, :3])
    with pytest.raises(InputError, match="recurrent state 'hidden'"):
        open_policy(to_onnx(tmp_path, model, torch.zeros(1, 4), torch.zeros(1, 8), inputs=["obs", "hidden"]))
    with pytest.raises(InputError, match="takes 2 inputs"):
        open_policy(traced(tmp_path, model, torch.zeros(1, 4), torch.zeros(1, 8)))


@pytest.mark.parametrize(
    "outputs", [["value", "log_std", "mu"], ["a", "continuous_actions", "deterministic_continuous_actions"]]
)
def test_the_actions_are_found_among_other_outputs(tmp_path, outputs):
    model, x = Function(lambda layer, x: (x.sum(1, keepdim=True), layer(x).exp(), layer(x))), torch.randn(5, 4)
    torch.testing.assert_close(open_policy(to_onnx(tmp_path, model, x[:1], outputs=outputs))(x), model.layer(x))


@pytest.mark.parametrize(
    "use", [lambda layer, x: (layer(x), x.sum(1)), lambda layer, x: {"value": x.sum(1), "actions": layer(x)}]
)
def test_torchscript_with_several_outputs(tmp_path, use):
    model, x = Function(use), torch.randn(5, 4)
    torch.testing.assert_close(open_policy(traced(tmp_path, model, x[:1]))(x), model.layer(x))


@pytest.mark.parametrize("export", [to_onnx, traced])
@pytest.mark.parametrize(
    ("shape", "use"),
    [
        ((1, 4), lambda layer, x: layer(x.view(1, 4))),
        ((1, 4), lambda layer, x: layer(x[0])),
        ((1, 4), lambda layer, x: layer(x - x.mean())),
        ((4,), lambda layer, x: layer(torch.cat([x[2:], x[:2]]).unsqueeze(0).expand(1, 4)) + x[3]),
    ],
)
def test_a_batch_of_one_that_is_written_in(tmp_path, export, shape, use):
    model, x = Function(use), torch.randn(5, 4)
    wanted = torch.stack([model(row.reshape(shape)).flatten() for row in x])
    torch.testing.assert_close(open_policy(export(tmp_path, model, torch.zeros(shape)))(x), wanted)


def test_a_graph_that_was_traced_on_all_envs_or_in_float64(tmp_path):
    model, x = Function(lambda layer, x: layer(x.view(8, 4))), torch.randn(5, 4)
    torch.testing.assert_close(open_policy(to_onnx(tmp_path, model, torch.zeros(8, 4)))(x), model.layer(x))
    double = Function(lambda layer, x: layer(x)).double()
    policy = open_policy(to_onnx(tmp_path, double, torch.zeros(1, 4).double()))
    torch.testing.assert_close(policy(x), double(x.double()).float())


@pytest.mark.parametrize("noise", [torch.randn_like, lambda mean: torch.randn(1, 3)])
def test_gaussian_noise_is_taken_out_of_onnx_and_refused_in_torchscript(tmp_path, noise):
    model, x = Function(lambda layer, x: (layer(x) + 0.5 * noise(layer(x))).tanh()), torch.randn(5, 4)
    policy = open_policy(to_onnx(tmp_path, model, x[:1]))
    torch.testing.assert_close(policy(x), model.layer(x).tanh())
    assert "samples its actions" in policy.notes[0]
    with pytest.raises(InputError, match="samples its actions at random"):
        open_policy(traced(tmp_path, model, x[:1]))(x)


@pytest.mark.parametrize(
    "use", [lambda layer, x: layer(x + torch.randn_like(x)), lambda layer, x: layer(x) * torch.rand(1, 3)]
)
def test_randomness_that_has_no_mean_action_is_refused(tmp_path, use):
    with pytest.raises(InputError, match="samples at random"):
        open_policy(to_onnx(tmp_path, Function(use), torch.zeros(1, 4)))


def test_torchscript_that_samples_only_when_asked_to(tmp_path):
    class Optional(nn.Module):
        def forward(self, x: Tensor, sample: bool = False) -> Tensor:
            return x + torch.randn_like(x) if sample else x

    torch.jit.script(Optional()).save(str(tmp_path / "policy.pt"))
    assert open_policy(tmp_path / "policy.pt")(torch.ones(2, 2)).tolist() == [[1, 1], [1, 1]]


def test_the_index_of_a_choice(tmp_path):
    model, x = Function(lambda layer, x: layer(x).argmax(dim=1)), torch.randn(5, 4)
    torch.testing.assert_close(open_policy(to_onnx(tmp_path, model, x[:1]))(x), model.layer(x))
    with pytest.raises(InputError, match="index of its choice"):
        open_policy(traced(tmp_path, model, x[:1]))(x)


def without_normaliser(model, export, path):
    normaliser, model.obs_normalizer = model.obs_normalizer, nn.Identity()
    export(model, path)
    model.obs_normalizer = normaliser
    return path


@pytest.mark.parametrize("kind", ["normalised", "lstm"])
@pytest.mark.parametrize("name", EXPORTERS)
def test_a_dropped_normaliser_is_put_back_with_no_config(cli, tmp_path, name, kind):
    _, model = save_actor(tmp_path, **KINDS[kind])
    shutil.rmtree(tmp_path / "params")
    path = without_normaliser(model, EXPORTERS[name], tmp_path / "exported" / name)
    policy = open_policy(path)
    assert_acts_like(policy, model)
    assert "lacks its run's input normaliser" in policy.notes[-1]
    (examined,) = cli("inspect", tmp_path, "--json").json["runs"][0]["exports"]
    assert (examined["status"], "normaliser" in examined["problem"]) == ("mismatch", True)
    save_actor(tmp_path, **KINDS[kind])  # Other weights, so that the export's own checkpoint is gone.
    shutil.rmtree(tmp_path / "params")
    with pytest.raises(InputError, match="normalises its input, and the graph does not"):
        open_policy(path)


@pytest.mark.parametrize("name", EXPORTERS)
def test_a_check_that_cannot_run_is_no_pass(cli, tmp_path, name):
    checkpoint, model = save_actor(tmp_path)
    edit_checkpoint(checkpoint, lambda content: content["actor_state_dict"].update({"film.weight": torch.ones(2, 2)}))
    write_params(tmp_path, agent={"actor": {"class_name": "lab:Film", "activation": "relu"}})
    path = EXPORTERS[name](model, tmp_path / "exported" / name)
    policy = open_policy(path)
    assert_acts_like(policy, model)
    assert "is run unchecked" in policy.notes[0]
    assert cli("inspect", tmp_path, "--json").json["runs"][0]["exports"][0]["status"] == "unchecked"
    with pytest.raises(InputError, match=r"the graph does not.*cannot be compared"):
        open_policy(without_normaliser(model, EXPORTERS[name], path))


def test_an_export_may_hold_the_wrapper_s_clip_but_not_a_scale(tmp_path):
    _, model = save_actor(tmp_path, obs_normalization=False)
    x = torch.randn(5, 7)
    clipped = nn.Sequential(model.mlp, nn.Hardtanh(-0.01, 0.01))
    torch.testing.assert_close(open_policy(to_onnx(tmp_path, clipped, x[:1]))(x), clipped(x))
    shutil.rmtree(tmp_path / "params")
    scaled = Function(lambda layer, x: 0.25 * layer(x))
    scaled.layer = model.mlp
    with pytest.raises(InputError, match="gives other actions"):
        open_policy(to_onnx(tmp_path, scaled, x[:1]))
