"""ONNX and TorchScript files as a bundle's graph."""

import numpy as np
import pytest
import torch

pytest.importorskip("onnxruntime")

import onnx
import onnxruntime

from stepgauge.agents.exported.bundle_graph import write_exported_graph
from stepgauge.agents.exported.policy import ProcessedPolicy
from stepgauge.agents.loading import open_policy
from stepgauge.base.errors import Refusal
from support.policies import KINDS, export_onnx, export_torchscript, observations, save_actor

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters'.


def assert_acts_alike(policy, groups, folder):
    """For a whole batch, with the state fed back. Returns the state's shapes."""
    (folder / "bundle").mkdir()
    shapes = write_exported_graph(policy, {name: rows.shape[1:] for name, rows in groups.items()}, folder / "bundle/a")
    assert [file.name for file in (folder / "bundle").iterdir()] == ["a"]
    onnx.checker.check_model(onnx.load(folder / "bundle/a", format="protobuf"))
    session, count = onnxruntime.InferenceSession(folder / "bundle/a"), len(next(iter(groups.values())))
    state = {name: np.zeros([size or count for size in shape], np.float32) for name, shape in shapes.items()}
    outputs, clip = ["actions", *(name.replace("_in", "_out") for name in state)], policy.clip_actions or np.inf
    policy.reset()
    for step in range(4):
        shown = {name: rows + step for name, rows in groups.items()}
        flat = torch.hstack([rows.flatten(1) for rows in shown.values()]).numpy()
        actions, *carried = session.run(outputs, {"obs": flat, **state})
        state = dict(zip(state, carried, strict=True))
        np.testing.assert_allclose(actions, policy(shown).clamp(-clip, clip), atol=1e-5, rtol=1e-5)
    return shapes


@pytest.mark.parametrize("kind", ["normalised", "lstm", "gru"])
@pytest.mark.parametrize(("export", "name"), [(export_onnx, "policy.onnx"), (export_torchscript, "policy.pt")])
def test_rsl_rl_s_exports(tmp_path, kind, export, name):
    model = save_actor(tmp_path / "run", **KINDS[kind])[1]
    state = assert_acts_alike(open_policy(export(model, tmp_path / "alone" / name)), observations(), tmp_path)
    assert state == {name: [2, None, 5] for name in {"lstm": ("h_in", "c_in"), "gru": ("h_in",)}.get(kind, ())}


def test_weights_in_a_second_file_a_camera_and_the_run_s_clip(tmp_path):
    groups = {**observations(), "camera": torch.rand(6, 3, 8, 8)}
    model = save_actor(tmp_path, groups, class_name="CNNModel", cnn_cfg={"output_channels": [2], "kernel_size": 3})[1]
    path = export_onnx(model, tmp_path / "exported/policy.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="policy.onnx.data", size_threshold=0)
    assert (tmp_path / "exported/policy.onnx.data").stat().st_size
    policy = open_policy(path)
    assert policy.clip_actions == 0.01
    assert_acts_alike(policy, groups, tmp_path)


class Centred(torch.nn.Module):
    """It mixes the envs of a batch, so it has to be run on one at a time."""

    def forward(self, x, memory):
        return x - x.mean() + memory.sum(), 0.5 * memory + x.flatten()[:3]


@pytest.mark.parametrize(("shape", "state"), [((1, 4), (2, 1, 3)), ((1, 4), (1, 3)), ((4,), (3,))])
def test_a_batch_of_one_that_is_written_in(tmp_path, shape, state):
    names = {"input_names": ["x", "memory_in"], "output_names": ["mu", "memory_out"]}
    torch.onnx.export(Centred(), (torch.zeros(shape), torch.zeros(state)), tmp_path / "a.onnx", dynamo=False, **names)
    policy = open_policy(tmp_path / "a.onnx")
    assert not policy.graph.is_batched
    assert list(assert_acts_alike(policy, {"policy": torch.randn(5, 4)}, tmp_path)) == ["state0_in"]


def test_every_step_around_an_export_is_put_in_the_graph(tmp_path):
    torch.jit.script(torch.nn.Linear(4, 2)).save(str(tmp_path / "policy.pt"))
    steps = {"input_limit": [2.0], "mean": [0.5] * 4, "divisor": [0.7] * 4, "normalised_limit": [3.0]}
    steps |= {"scale": [2.0, 3.0], "offset": [0.1, 0.2], "low": [-1.0, -2.0], "high": [1.0, 2.0], "gain": [4.0, 5.0]}
    policy = ProcessedPolicy(
        open_policy(tmp_path / "policy.pt"), {key: torch.tensor([row]) for key, row in steps.items()}
    )
    assert_acts_alike(policy, {"policy": 2 * torch.randn(64, 4)}, tmp_path)


class History(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.past = torch.ones(1, 3, 4)

    def forward(self, obs):
        self.past = torch.cat([obs[:, None], self.past[:, :2]], dim=1)
        return {"value": obs, "actions": self.past.sum(dim=1)}


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, obs):
        self.steps += 1
        return self.steps * obs


def test_torchscript_state_of_any_name_and_start_is_carried_unless_it_is_no_tensor(tmp_path):
    for module in (History(), Counter()):
        torch.jit.script(module).save(str(tmp_path / f"{type(module).__name__}.pt"))
    assert_acts_alike(open_policy(tmp_path / "History.pt"), {"policy": torch.randn(5, 4)}, tmp_path)
    with pytest.raises(Refusal, match=r"state \(steps\) that is not a tensor"):
        write_exported_graph(open_policy(tmp_path / "Counter.pt"), {"policy": [4]}, tmp_path / "a.onnx")


@pytest.mark.parametrize(("name", "size"), [("gym-g1/motion.pt", 47), ("lab-g1/policy.onnx", 480)])
def test_other_people_s_exports(samples, tmp_path, name, size):
    assert_acts_alike(open_policy(samples / "sim2sim" / name), {"policy": torch.randn(3, size)}, tmp_path)
