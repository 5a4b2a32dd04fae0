"""The commands on real PhysX. Those of docs/physics-engines.md run as that page gives them."""

import shutil
import subprocess

import pytest

from support.bench_suite import BenchSuite
from support.cli import run_stepgauge
from support.manual import ROOT, blocks, check_output
from support.playback import motion, read_mp4

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]
PHYSX = "physics=ovphysx"


@pytest.fixture
def run(fixtures, tmp_path):
    return shutil.copytree(fixtures / "isaaclab-cartpole", tmp_path / "cartpole")


class TestBench(BenchSuite):
    task, simulator, overrides = "Isaac-Cartpole", "isaaclab", (PHYSX,)


@pytest.mark.parametrize(
    "components", ["articulation,rigid_object,rigid_object_collection", "contact_sensor,ray_caster"]
)
def test_micro_times_every_call(components, tmp_path):
    sizes = ("--num_iterations", 2, "--warmup_steps", 0, "--num_instances", 3, "--num_joints", 2)
    answer = run_stepgauge("bench", "micro", *sizes, "--component", components, "--json", PHYSX, cwd=tmp_path).json
    assert (answer["skipped"], answer["physics"], answer["settings"]["physics"]) == ({}, "ovphysx", "ovphysx")
    assert {call["name"].partition(".")[0] for call in answer["calls"]} == set(components.split(","))


def test_an_episode_is_replayed_and_its_bundle_names_the_engine(run, tmp_path):
    """`physics=physx` leaves Isaac Lab to choose, and without Kit it chooses ovphysx."""
    checkpoint = ("--checkpoint", run / "model_2.pt")
    scores = run_stepgauge("eval", *checkpoint, "--num_envs", 6, "--json", "physics=physx").json
    assert scores["contract"]["physics"] == "ovphysx"
    words = ("--episode", 4, "--simulate", "--steps", 30, "--size", "320x240", "--json")
    shown = run_stepgauge("play", "--replay", scores["result"], *words).json
    assert shown["reproduced"]
    assert motion(read_mp4(shown["video"])[0]) > 0.0002
    run_stepgauge("export", *checkpoint, "-o", tmp_path / "bundle", "--steps", 20, PHYSX)
    assert "isaaclab 3.0.0 with ovphysx" in (tmp_path / "bundle/README.md").read_text()


def test_the_page_on_choosing_an_engine(run, tmp_path):
    page = ROOT / "docs/physics-engines.md"
    for block in blocks(page):
        if "file" in block.marks:
            (tmp_path / block.marks["file"]).write_text(block.text)
        elif block.marks.get("tested"):
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(["bash", "-ec", block.text], cwd=tmp_path, **output)
            assert done.returncode == 0, done.stdout
            check_output(page, block, done.stdout, tmp_path)
