"""Checkpoints under names of the user's own, and the folders of RL Zoo."""

import shutil
import zipfile

import pytest
import torch

from stepgauge import InputError
from stepgauge.agents.loading import open_policy
from stepgauge.runs.folder import Run, find_runs, open_run

ZOO_CONFIG = "!!python/object/apply:collections.OrderedDict\n- - - gamma\n    - {}\n  - - normalize\n    - {}\n"


@pytest.mark.parametrize(
    ("fixture", "name", "library"),
    [
        ("sb3-2.9.2", "ppo_walker.zip", "sb3"),
        ("skrl-2.1.1", "walker.pt", "skrl"),
        ("rl_games-1.6.5", "walker.pth", "rl_games"),
        ("rsl-2.3.3-ppo", "walker.pth", "rsl_rl"),
        ("rsl-6.1.0-distill", "policy.pt", "rsl_rl"),
    ],
)
def test_a_checkpoint_is_found_by_what_it_holds(fixtures, tmp_path, fixture, name, library):
    (tmp_path / "run").mkdir()
    saved = shutil.copy(Run(fixtures / "checkpoints" / fixture).checkpoints[-1], tmp_path / "run" / name)
    run = open_run(tmp_path)
    assert (run.checkpoints, run.exports, run.library) == ([saved], [], library)


def test_other_archives_and_copies_beside_runs_are_no_runs(fixtures, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("data", "")
    torch.save({"model_state_dict": torch.nn.Linear(1, 1).state_dict()}, tmp_path / "classifier.pt")
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    assert find_runs(tmp_path) == []
    run = shutil.copytree(fixtures / "checkpoints/rsl-6.1.0-ppo", tmp_path / "rsl_rl/walker/run")
    shutil.copy(run / "model_4.pt", tmp_path / "best.pt")
    assert find_runs(tmp_path) == [Run(run)]


def zoo_run(fixtures, folder, gamma=0.99, normalize="true"):
    (settings := folder / "Walker-v1_1/Walker-v1").mkdir(parents=True)
    shutil.copy(fixtures / "checkpoints/sb3-2.9.2/model.zip", settings.parent / "Walker-v1.zip")
    shutil.copy(fixtures / "checkpoints/sb3-2.9.2/model_vecnormalize.pkl", settings / "vecnormalize.pkl")
    (settings / "config.yml").write_text(ZOO_CONFIG.format(gamma, normalize))
    (settings / "args.yml").write_text("env: Walker-v1")
    return settings.parent


def test_the_runs_of_rl_zoo(cli, fixtures, tmp_path):
    a2c, ppo = zoo_run(fixtures, tmp_path / "a2c"), zoo_run(fixtures, tmp_path / "ppo", gamma=0.9)
    runs = [(run.name, run.task) for run in find_runs(tmp_path)]
    assert runs == [("a2c/Walker-v1_1", "Walker-v1"), ("ppo/Walker-v1_1", "Walker-v1")]
    assert open_run("ppo/Walker-v1_1", tmp_path).path == ppo
    assert cli("diff", a2c, ppo, "--json").json["changed"] == [
        {"key": "gamma", "a": 0.99, "b": 0.9, "kind": "behaviour"}
    ]
    wanted = open_policy(fixtures / "checkpoints/sb3-2.9.2/model.zip").weights_hash
    assert open_policy(ppo / "Walker-v1.zip").weights_hash == wanted
    (ppo / "Walker-v1/vecnormalize.pkl").unlink()
    with pytest.raises(InputError, match="was trained behind a VecNormalize"):
        open_policy(ppo / "Walker-v1.zip")
    (ppo / "Walker-v1/config.yml").write_text(ZOO_CONFIG.format(0.9, "dict(norm_obs=False, norm_reward=True)"))
    assert "normaliser" not in open_policy(ppo / "Walker-v1.zip").description
