from pathlib import Path

import numpy as np
import pytest
from mujoco.batch import Batch

from stepgauge import load_result
from stepgauge.sims.builtin import assets

MICRO = ("bench", "micro", "--num_iterations", 3, "--num_instances", 4, "--num_joints", 2)


@pytest.mark.parametrize("mock", [(), ("--mock",)])
def test_every_component_is_timed_in_every_mode(cli, inline, mock):
    answer = cli(*MICRO, *mock, "--json").json
    components = ("articulation", "rigid_object", "rigid_object_collection")
    modes = ("numpy_list", "numpy_array", "numpy_mask", "property")
    found = {(call["name"].partition(".")[0], call["mode"]) for call in answer["calls"]}
    assert found == {(component, mode) for component in components for mode in modes}
    assert (answer["skipped"], answer["settings"]["mock"], answer["settings"]["num_envs"]) == ({}, bool(mock), 4)
    assert answer["timer_s"] > 0
    first = answer["calls"][0]
    raw = load_result(answer["result"]).samples[f"{first['mode']}/{first['name']}_ns"]
    assert (len(raw), first["time_s"]["value"]) == (3, pytest.approx(np.mean(raw) / 1e9))


def test_flags_narrow_it_and_isaac_labs_mode_names_work(cli, inline):
    words = ("--component", "rigid_object", "--mode", "torch_tensor,warp_mask", "--only", "write_*_pose*")
    table = [line.split() for line in cli(*MICRO, *words).out.splitlines()]
    assert ["Method", "numpy_array", "numpy_mask"] in table
    assert [row[0] for row in table if row and row[0].startswith(("write", "set"))] == ["write_root_pose_to_sim"]


def test_a_call_that_fails_is_reported_and_the_rest_go_on(cli, inline, monkeypatch):
    monkeypatch.setattr(Batch, "set_const", lambda self, envs: 1 / 0)
    answer = cli(*MICRO, "--component", "rigid_object", "--mode", "list", "--json").json
    assert answer["skipped"] == {"rigid_object.set_masses (numpy_list)": "ZeroDivisionError: division by zero"}
    assert len(answer["calls"]) == 3
    assert "1 call could not be timed" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--component", "articulaton"), "Did you mean articulation"),
        (("--mode", "tensors"), "Did you mean tensor"),
        (("--only", "set_mases"), "Did you mean set_masses"),
        (("--task", "CartPole-v1"), "no assets to time"),
    ],
)
def test_a_choice_of_nothing_is_refused(cli, inline, words, message):
    assert message in cli(*MICRO, *words, expect=2).err
    assert not list(Path().glob("*.result"))


def test_a_built_in_writer_reaches_the_simulation():
    asset = assets.BatchAsset(Batch(assets._model(roots=2, joints=0), 3), 2, "body")
    asset.write("write_body_pose_to_sim", [[1, 2, 3, 1, 0, 0, 0, 4, 5, 6, 1, 0, 0, 0]], np.array([False, True, False]))
    assert asset.read("body_pos_w")[:2].tolist() == [[[0, 0, 1], [0, 1, 1]], [[1, 2, 3], [4, 5, 6]]]
