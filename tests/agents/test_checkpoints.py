import shutil
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
import yaml
from rsl_rl.algorithms import Distillation

from stepgauge import InputError, load_policy
from stepgauge.agents.network import ACTIVATIONS
from support.event_files import LFS_POINTER, write_params
from support.policies import KINDS, assert_acts_like, edit_checkpoint, observations, save_actor

pytestmark = pytest.mark.filterwarnings("error::stepgauge.agents.loading.PolicyWarning")

RELEASES = [f"rsl-{version}-{kind}" for version in ("2.3.3", "3.1.2", "6.1.0") for kind in ("ppo", "gru", "distill")]


def assert_gives_reference(folder):
    policy, reference = load_policy(folder / "model_4.pt"), np.load(folder / "reference_actions.npz")
    actions = [policy(torch.from_numpy(step)).numpy() for step in reference["obs"]]
    np.testing.assert_allclose(actions, reference["actions"], atol=1e-5)
    assert (policy.num_observations, policy.num_actions, policy.is_recurrent) == (9, 3, "gru" in folder.name)


@pytest.mark.parametrize("release", RELEASES)
def test_every_layout_gives_its_release_s_actions(fixtures, release):
    assert_gives_reference(fixtures / "checkpoints" / release)


def test_every_sample_gives_its_reference_actions(samples):
    folders = sorted(samples.glob("made/rsl-*"))
    assert folders
    for folder in folders:
        assert_gives_reference(folder)


def distribution(name, **settings):
    return {"distribution_cfg": {"class_name": f"{name}Distribution", **settings}}


VARIANTS = {
    **{name: KINDS[name] for name in ("plain", "lstm", "gru")},
    **{name: {"activation": name} for name in ACTIVATIONS},
    "log_std": distribution("Gaussian", std_type="log"),
    "heteroscedastic": distribution("HeteroscedasticGaussian"),
    "squashed": distribution("SquashedGaussian", action_range=[-2, 5]),
    "beta": distribution("Beta", action_range=[-2, 5]),
    "deterministic": {"distribution_cfg": None},
    "residual": {"network_cfg": {"class_name": "ResidualMLP", "hidden_dim": 8}},
    "residual_squashed": {"network_cfg": {"class_name": "ResidualMLP"}, **distribution("SquashedGaussian")},
}


@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
def test_actions_are_the_library_s_own(tmp_path, variant, normalise):
    path, model = save_actor(tmp_path, **{**VARIANTS[variant], "obs_normalization": normalise})
    policy = load_policy(path)
    assert_acts_like(policy, model, observations if normalise else lambda: {"policy": torch.randn(6, 7)})
    assert (policy.clip_actions, policy.num_actions) == (0.01, 3)


@pytest.mark.parametrize("normalise", [True, False])
@pytest.mark.parametrize("kind", ["plain", "lstm", "gru"])
def test_a_distilled_student_acts_and_not_its_teacher(tmp_path, kind, normalise):
    settings = {**KINDS[kind], "obs_normalization": normalise}
    path, student = save_actor(tmp_path, **settings)
    teacher = save_actor(tmp_path / "teacher")[1]
    torch.save(Distillation(student, teacher, Namespace(num_transitions_per_env=15)).save(), path)
    actor = yaml.safe_load((tmp_path / "params/agent.yaml").read_text())["actor"]
    write_params(tmp_path, agent={"student": actor, "obs_groups": {"student": ["policy"], "teacher": ["policy"]}})
    policy = load_policy(path)
    assert ("distilled" in policy.description, "mean" in policy.network.tensors) == (True, normalise)
    assert_acts_like(policy, student, observations if normalise else lambda: {"policy": torch.randn(6, 7)})


@pytest.mark.parametrize("normalise", [True, False])
def test_a_cnn_goes_through_the_library(tmp_path, normalise):
    def draw():
        return {**observations(), "camera": torch.rand(6, 3, 8, 8)}

    cnn = {"output_channels": [2], "kernel_size": 3}
    path, model = save_actor(tmp_path, draw(), class_name="CNNModel", cnn_cfg=cnn, obs_normalization=normalise)
    assert_acts_like(load_policy(path), model, draw)
    with pytest.raises(InputError, match="does not fit"):
        load_policy(path)({**observations(), "camera": torch.rand(6, 3, 9, 9)})
    shutil.rmtree(tmp_path / "params")
    with pytest.raises(InputError, match=r"cnns\.camera.*params/"):
        load_policy(path)


def test_a_lab_s_class_is_used_only_once_the_user_has_imported_it(tmp_path, monkeypatch):
    source = "from rsl_rl.models import MLPModel\nclass Bounded(MLPModel):\n"
    (tmp_path / "lab_models.py").write_text(source + " def forward(self, obs): return super().forward(obs).tanh()")
    monkeypatch.syspath_prepend(tmp_path)
    path, model = save_actor(tmp_path, class_name="lab_models:Bounded")
    assert_acts_like(load_policy(path), model)
    del sys.modules["lab_models"]
    with pytest.raises(InputError, match=r"lab_models:Bounded.*--import lab_models"):
        load_policy(path)
    assert "lab_models" not in sys.modules
    write_params(tmp_path, agent={"actor": {"class_name": "os:mkdir"}})
    with pytest.raises(InputError, match="os:mkdir, which is not a model class"):
        load_policy(path)


def test_groups_are_concatenated_in_the_run_s_order(tmp_path):
    def draw():
        return {"critic": torch.rand(6, 9), "arm": torch.rand(6, 2), "base": torch.rand(6, 5)}

    path, model = save_actor(tmp_path, {"base": torch.rand(6, 5), "arm": torch.rand(6, 2)})
    policy = load_policy(path)
    assert_acts_like(policy, model, draw)
    for wrong, message in (
        (observations(), "needs the observation group 'base'"),
        (torch.zeros(6, 8), "takes 7 observations, but was given 8"),
        (torch.zeros(7), r"shape \(7,\)"),
        ({"base": {"height": 1}, "arm": 1}, "was given a dict"),
    ):
        with pytest.raises(InputError, match=message):
            policy(wrong)


def test_a_normaliser_that_was_stripped_out_is_refused(fixtures, tmp_path):
    path = shutil.copytree(fixtures / "checkpoints/rsl-2.3.3-ppo", tmp_path / "run") / "model_4.pt"
    torch.save(torch.load(path)["model_state_dict"], path)
    with pytest.raises(InputError, match="has no input normaliser, but its run's config asks for one"):
        load_policy(path, activation="elu")
    # rsl_rl 3 makes none for Isaac Lab's unset flag, whatever the older one says.
    policy = {"activation": "elu", "actor_obs_normalization": {}}
    write_params(path.parent, agent={"empirical_normalization": True, "policy": policy})
    assert load_policy(path).description.endswith(": 9 > 16 > 16 > 3, elu")


def test_the_hash_follows_the_actions_alone(tmp_path):
    path, _ = save_actor(tmp_path)
    before = load_policy(path).weights_hash
    edit_checkpoint(path, lambda content: content.update(iter=9, infos={"best": np.float64(1), "all": np.ones(2)}))
    edit = torch.load(path, weights_only=False)
    assert load_policy(path).weights_hash == before
    edit["actor_state_dict"]["obs_normalizer._mean"] += 1
    torch.save(edit, path)
    assert load_policy(path).weights_hash != before


def test_a_checkpoint_saved_on_a_gpu_loads(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        path, model = save_actor(tmp_path)
    assert b"cuda:3" in path.read_bytes()
    assert_acts_like(load_policy(path), model)
    assert load_policy(path, "meta")(observations()).device.type == "meta"
    with pytest.raises(InputError, match="device 'cuda:99'"):
        load_policy(path, "cuda:99")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["model_state_dict"].update({"privileged_encoder.weight": torch.ones(2)}), "privileged_enc"),
        (lambda c: c["model_state_dict"].update({"actor.1.weight": torch.ones(16)}), "mlp.1.weight"),
        (lambda c: c["model_state_dict"].pop("actor.2.bias"), "lacks mlp.2.bias"),
        (lambda c: c["model_state_dict"].update({"actor.2.weight": torch.ones(16, 5)}), "sizes"),
        (lambda c: [c["model_state_dict"].pop(f"actor.4.{part}") for part in ("weight", "bias")], "differ in size"),
        (lambda c: c.update(my_normalizer=c.pop("obs_norm_state_dict")), "my_normalizer"),
        (lambda c: c.update(obs_rms={"mean": np.ones(9), "var": np.ones(9)}), "normaliser.*obs_rms"),
        (lambda c: c.update(obs_mean=torch.ones(9)), "normaliser.*obs_mean"),
        (lambda c: c.update(normalizers={"policy": {"mean": torch.ones(9)}}), "normalizers"),
        (lambda c: c.update(model=c.pop("model_state_dict"), epoch=1), "not a checkpoint of rsl_rl, skrl"),
    ],
)
def test_weights_are_never_left_over_or_missing(fixtures, tmp_path, change, message):
    path = shutil.copytree(fixtures / "checkpoints/rsl-2.3.3-ppo", tmp_path / "run") / "model_4.pt"
    edit_checkpoint(path, change)
    with pytest.raises(InputError, match=message):
        load_policy(path)


@pytest.mark.parametrize(
    ("entry", "may_act"),
    [
        ({"0.weight": torch.ones(2, 5)}, True),
        ([torch.ones(2, 5)], True),
        (torch.nn.Linear(2, 5), True),
        (np.ones(7), True),
        ({"gain": torch.ones(1, 3)}, True),
        (torch.tensor(1.0), False),
        ({"levels": torch.ones(64), "origins": torch.ones(64, 3), "generator": torch.get_rng_state()}, False),
        (Namespace(seed=1), False),
    ],
)
def test_an_entry_beside_the_actor_is_refused_only_if_it_could_act(tmp_path, entry, may_act):
    path, model = save_actor(tmp_path)
    edit_checkpoint(path, lambda content: content.update(extra=entry))
    if may_act:
        with pytest.raises(InputError, match=r"also holds extra.*ONNX export"):
            load_policy(path)
    else:
        assert_acts_like(load_policy(path), model)


def flip_a_weight(content, model):
    at = content.index(model.mlp[0].weight.numpy().tobytes())
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content, model: b"", "is empty"),
        (lambda content, model: LFS_POINTER, "LFS pointer"),
        (lambda content, model: content[: len(content) // 2], "cut short"),
        (lambda content, model: bytes(len(content)), "partly copied"),
        (lambda content, model: b"<html>Sign in</html>", "not a PyTorch checkpoint"),
        (flip_a_weight, "checksum"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    path, model = save_actor(tmp_path)
    path.write_bytes(damage(path.read_bytes(), model))
    with pytest.raises(InputError, match=message):
        load_policy(path)
