"""What each command does with a policy that does not play as it did in training."""

import shutil

import pytest

pytest.importorskip("onnxruntime")
pytest.importorskip("mujoco")

from support.policies import edit_checkpoint

pytestmark = pytest.mark.usefixtures("inline_jobs")
FEW = ["--num_envs", 48]


@pytest.fixture
def sound(fixtures, tmp_path):
    return shutil.copytree(fixtures / "gauge-cartpole", tmp_path / "run")


@pytest.fixture
def reordered(sound):
    """As if the task had come to list its inputs in another order since."""

    def reorder(content):
        for name, tensor in content["actor_state_dict"].items():
            if tensor.shape[-1:] == (4,):
                content["actor_state_dict"][name] = tensor[:, [1, 0, 3, 2]]

    for path in sound.glob("model_*.pt"):
        edit_checkpoint(path, reorder)
    return sound


def test_a_sound_run_passes_through_every_command(sound, cli):
    assert cli("eval", "--checkpoint", sound, *FEW, "--json").json["training_check"]["status"] == "agrees"
    ranking = cli("rank", sound, *FEW, "--json").json
    assert ranking["training_check"]["status"] == "agrees"
    assert cli("export", "--checkpoint", ranking["result"], "--output", "bundle", "--json").json["warnings"] == []


def test_eval_and_robustness_lead_with_what_is_off(reordered, cli):
    for words in (["eval"], ["robustness", "--perturb", "action_delay=1", "--episodes_per_level", 24]):
        first, *rest = cli(*words, "--checkpoint", reordered, *FEW).out.splitlines()
        assert "does not play as it did in training" in first
        assert "pole_angle" in " ".join(rest[:12])


def test_export_stops_unless_it_is_told_to_go_on(reordered, cli, tmp_path):
    assert "--allow_mismatch" in cli("export", "--checkpoint", reordered, "--output", "bundle", expect=1).err
    assert not (tmp_path / "bundle").exists()
    exported = cli("export", "--checkpoint", reordered, "--output", "bundle", "--allow_mismatch", "--json").json
    assert "does not play as it did in training" in exported["warnings"][0]


def test_rank_gives_no_pick_unless_it_is_told_to(reordered, cli):
    ranking = cli("rank", reordered, *FEW, "--json", expect=1).json
    assert (ranking["pick"], ranking["training_check"]["status"]) == (None, "disagrees")
    assert cli("rank", reordered, "--saved", "--json", expect=1).json["pick"] is None
    allowed = cli("rank", reordered, *FEW, "--allow_mismatch", "--json").json
    assert allowed["pick"]
    cli("export", "--checkpoint", allowed["result"], "--output", "bundle", expect=1)


def test_a_harder_test_is_not_held_against_training(sound, cli):
    check = cli("eval", "--checkpoint", sound, *FEW, "actions.scale=0.01", "--json").json["training_check"]
    assert (check["status"], "actions.scale" in check["reason"]) == ("unchecked", True)
