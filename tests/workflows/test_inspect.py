import pytest
import torch

from support.event_files import LFS_POINTER, flat, write_events, write_params
from support.policies import KINDS, edit_checkpoint, export_onnx, export_torchscript, save_actor

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporters'.


def test_a_run_with_everything_wrong(cli, tmp_path):
    run = tmp_path / "run"
    paths = [save_actor(run, name=f"model_{iteration}.pt")[0] for iteration in (50, 900, 1000, 1100, 1200)]
    paths[1].write_bytes(paths[1].read_bytes()[:2000])
    paths[2].write_bytes(LFS_POINTER)
    edit_checkpoint(paths[3], lambda content: content["actor_state_dict"]["mlp.0.bias"].fill_(torch.nan))
    edit_checkpoint(paths[4], lambda content: content["actor_state_dict"].update({"encoder.weight": torch.ones(1)}))
    write_params(run, env="a: [")
    write_events(run, {"Train/mean_reward": flat(range(0, 700, 100), 1)}, started=1000)
    write_events(run, {"Train/mean_reward": flat(range(500, 1400, 100), 1)}, started=2000)
    (found,) = cli("inspect", run, "--json").json["runs"]
    assert [file["status"] for file in found["checkpoints"]] == [
        "ok",
        "unreadable",
        "unreadable",
        "diverged",
        "unsupported",
    ]
    assert (found["library"], found["iterations"], len(found["problems"])) == ("rsl_rl", 1301, 5)
    text = cli("inspect", run).out
    for expected in ("normaliser, 7 > 8 > 8 > 3, elu", "resumed at 500", "model_900.pt is cut short", "env.yaml, line"):
        assert expected in text
    assert "LFS pointer" in cli("inspect", paths[2], expect=2).err


@pytest.mark.parametrize("kind", ["normalised", "lstm"])
def test_exports_are_traced_to_their_checkpoint_without_running_torchscript(cli, tmp_path, monkeypatch, kind):
    models = [save_actor(tmp_path, name=f"model_{number}.pt", **KINDS[kind])[1] for number in range(4)]
    (tmp_path / "model_3.pt").unlink()
    export_onnx(models[3], tmp_path / "exported/orphan.onnx")
    export_onnx(models[0], tmp_path / "exported/policy.onnx")
    export_torchscript(models[1], tmp_path / "exported/policy.pt")
    models[2].obs_normalizer = torch.nn.Identity()
    export_onnx(models[2], tmp_path / "exported/unnormalised.onnx")
    monkeypatch.delattr(torch.jit, "load")
    exports = cli("inspect", tmp_path, "--json").json["runs"][0]["exports"]
    assert [(export["exported_from"], export["status"]) for export in exports] == [
        (None, "ok"),
        (str(tmp_path / "model_0.pt"), "ok"),
        (str(tmp_path / "model_1.pt"), "unchecked"),
        (str(tmp_path / "model_2.pt"), "mismatch"),
    ]
    assert "from model_1.pt" in cli("inspect", tmp_path / "exported/policy.pt").out


def test_a_folder_of_runs_and_a_folder_of_none(cli, fixtures, tmp_path):
    answer = cli("inspect", fixtures / "checkpoints", "--json").json
    assert (len(answer["runs"]), answer["problems"]) == (14, [])
    assert "There is no run" in cli("inspect", tmp_path, expect=2).err


def test_real_folders(cli, samples):
    answer = cli("inspect", samples / "runs", "--json").json
    runs = {run["path"].rpartition("/")[2]: run for run in answer["runs"]}
    assert answer["problems"] == [f"Stopped early, after {done} iterations." for done in ("652 of 1,000", "10 of 100")]
    assert [export["exported_from"][-8:] for export in runs["checkpoints"]["exports"]] == ["12200.pt", "14900.pt"]
    assert runs["checkpoints"]["resumed_from"]["load_checkpoint"] == "model_12200.pt"
    assert (runs["Cartpole"]["library"], len(runs["Cartpole"]["attempts"])) == ("rl_games", 3)
    assert len(runs["PongNoFrameskip-v4"]["attempts"]) == 2
