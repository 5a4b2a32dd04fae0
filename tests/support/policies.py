"""Actors built by the installed rsl_rl, saved as its runner saves them, to compare loaded policies with."""

import copy

import torch
from rsl_rl.utils import resolve_class
from tensordict import TensorDict

from support.event_files import write_params

GAUSSIAN = {"class_name": "GaussianDistribution"}
KINDS = {
    "plain": {"obs_normalization": False},
    "normalised": {},
    "lstm": {"class_name": "RNNModel", "rnn_type": "lstm", "rnn_hidden_dim": 5, "rnn_num_layers": 2},
    "gru": {"class_name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 5, "rnn_num_layers": 2},
}


def batch(groups):
    return TensorDict(groups, batch_size=[len(next(iter(groups.values())))])


def observations(num_envs=6):
    """Far from zero, so that leaving out the normaliser shows."""
    return {"policy": 100 + 3 * torch.randn(num_envs, 7)}


def save_actor(folder, groups=None, name="model_3.pt", **settings):
    """Returns the checkpoint's path, and the library's own model."""
    groups = groups or observations(64)
    defaults = {"class_name": "MLPModel", "hidden_dims": [8, 8], "activation": "elu", "obs_normalization": True}
    settings = {**defaults, "distribution_cfg": GAUSSIAN, **settings}
    model_class, arguments = resolve_class(copy.deepcopy(settings))
    model = model_class(batch(groups), {"actor": list(groups)}, "actor", 3, **arguments)
    model.update_normalization(batch(groups))
    write_params(folder, agent={"actor": settings, "obs_groups": {"actor": list(groups)}, "clip_actions": 0.01})
    torch.save({"actor_state_dict": model.state_dict(), "optimizer_state_dict": {}, "iter": 0}, folder / name)
    return folder / name, model.eval().requires_grad_(False)


def export_onnx(model, path, dynamo=False):
    exported = model.as_onnx().eval()
    names = {"input_names": exported.input_names, "output_names": exported.output_names}
    path.parent.mkdir(exist_ok=True)
    torch.onnx.export(exported, exported.get_dummy_inputs(), path, opset_version=18, dynamo=dynamo, **names)
    return path


def export_torchscript(model, path):
    path.parent.mkdir(exist_ok=True)
    torch.jit.script(model.as_jit()).save(str(path))
    return path


def assert_acts_like(policy, model, draw=observations):
    """Over several steps, in which some envs finish and then all start again."""
    for done in ([0, 0, 0, 0, 0, 0], [1, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 0], None, None):
        groups = draw()
        torch.testing.assert_close(policy(groups), model(batch(groups)), atol=2e-5, rtol=1e-4)
        for one in (policy, model):
            one.reset(None if done is None else torch.tensor(done, dtype=torch.bool))


def edit_checkpoint(path, change):
    content = torch.load(path)
    change(content)
    torch.save(content, path)
