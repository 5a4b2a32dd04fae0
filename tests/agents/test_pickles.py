"""Reading a checkpoint builds its arrays and plain data, and runs none of it."""

import base64
import collections
import io
import json
import os
import pickle
import pickletools
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from stepgauge import InputError, load_policy
from stepgauge.base.pickles import Unopened, read_pickle, read_torch
from stepgauge.runs.folder import Run
from support.policies import assert_acts_like, edit_checkpoint, save_actor


def saved(content, **options):
    stream = io.BytesIO()
    torch.save(content, stream, **options)
    return io.BytesIO(stream.getvalue())


@pytest.mark.parametrize("is_archive", [True, False])
def test_tensors_are_those_that_torch_reads(is_archive):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {
        "view": base[1:, ::2].T,
        "base": torch.nn.Parameter(base),
        "broadcast": torch.ones(1).expand(3, 2),
        "empty": torch.zeros(0, 3),
        **{str(dtype): torch.tensor(3).to(dtype) for dtype in (torch.bfloat16, torch.bool, torch.int64, torch.float64)},
    }
    stream = saved({"state": collections.OrderedDict(tensors), "epoch": 7}, _use_new_zipfile_serialization=is_archive)
    torch.testing.assert_close(read_torch(stream)["state"], tensors, atol=0, rtol=0)
    stream.seek(0)
    assert read_torch(stream, tensors=False)["epoch"] == 7


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_are_built_and_other_objects_only_keep_their_data(protocol):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i4"), np.array(True), np.zeros((0, 2))]
    content = [arrays, np.float32(1.5), SimpleNamespace(mean=np.ones(2)), collections.deque([1]), np.array([os])[:0]]
    built, number, namespace, queue, _ = read_pickle(io.BytesIO(pickle.dumps(content, protocol)))
    assert [one.tolist() for one in built] == [one.tolist() for one in arrays]
    assert (number, namespace.name, namespace.attribute("mean").tolist()) == (1.5, "types.SimpleNamespace", [1, 1])
    assert isinstance(queue, Unopened)


def test_a_tensor_cannot_reach_past_its_data_or_claim_terabytes():
    class Claim:
        def __init__(self, size, stride):
            self.shape = size, stride

        def __reduce__(self):
            rebuild, (storage, *_) = torch.ones(4).__reduce_ex__(2)
            return rebuild, (storage, 0, *self.shape, False, {})

    for claim in (Claim((400,), (1,)), Claim((10**6, 10**6), (0, 0))):
        with pytest.raises((RuntimeError, ValueError)):
            read_torch(saved(claim))


def test_a_pickled_normaliser_is_passed_over_unless_it_may_be_the_actor_s(tmp_path, monkeypatch):
    path, model = save_actor(tmp_path)
    edit_checkpoint(path, lambda content: content.update(amp_normalizer=SimpleNamespace(mean=np.ones(7))))
    content = torch.load(path, weights_only=False)
    monkeypatch.delattr(torch, "load")  # Which is why the version of torch does not matter.
    assert_acts_like(load_policy(path), model)
    torch.save({**content, "obs_normalizer": SimpleNamespace(mean=[0.0] * 7)}, path)
    with pytest.raises(InputError, match=r"an unknown normaliser \(obs_normalizer\)"):
        load_policy(path)
    torch.save(torch.nn.Linear(2, 2), path)
    with pytest.raises(InputError, match=r"pickled object \(torch\.nn\.modules\.linear\.Linear\)"):
        load_policy(path)


@pytest.mark.parametrize("name", ["rsl-6.1.0-ppo", "skrl-2.1.1", "rl_games-1.6.5", "sb3-2.9.2"])
def test_no_command_runs_what_a_checkpoint_holds(cli, fixtures, tmp_path, inline_jobs, name):
    marker = tmp_path / "sprung"

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    pickle.loads(pickle.dumps(Trap()))
    marker.rmdir()  # So the trap works.
    run = Run(shutil.copytree(fixtures / "checkpoints" / name, tmp_path / "run"))
    path = run.checkpoints[-1]
    before = load_policy(path).weights_hash
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
        trap = {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()}
        members["data"] = json.dumps({**json.loads(members["data"]), "lr_schedule": trap})
        members["pytorch_variables.pth"] = saved(Trap()).read()
        with zipfile.ZipFile(path, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
        normaliser = run.path / "model_vecnormalize.pkl"
        called_then_dropped = pickletools.optimize(pickle.dumps(Trap(), 2))[:-1] + pickle.POP
        normaliser.write_bytes(called_then_dropped + normaliser.read_bytes())
    else:
        torch.save({**torch.load(path, weights_only=False), "infos": Trap()}, path)
    (run.path / "params").mkdir(exist_ok=True)
    (run.path / "params/agent.pkl").write_bytes(pickle.dumps(Trap()))
    assert load_policy(path).weights_hash == before
    task = ("--task", "Gauge-Cartpole", "--num_envs", 2)
    for words in (
        ("inspect", run.path),
        ("diff", path, path),
        ("curves", run.path),
        ("report", run.path),
        ("eval", "--checkpoint", path, *task),
        ("robustness", "--checkpoint", path, *task),
        ("play", "--checkpoint", path, "--video", "film.gif", *task),
        ("rank", run.path, "--allow_smoke", *task),
        ("export", "--checkpoint", path, "-o", "bundle", *task),
        ("verify", fixtures / "stored/bundle-1/cartpole", "--config", path, "--log", path),
    ):
        outcome = cli(*words, expect=None)
        assert (
            words[0] not in ("eval", "robustness", "rank") or "observations, but was given" in outcome.err + outcome.out
        )
    assert not marker.exists()
