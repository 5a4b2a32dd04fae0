"""The files of an mjlab task's world, which no config names."""

import shutil
from pathlib import Path

from stepgauge.evaluation.file_watcher import FileWatcher
from stepgauge.evaluation.world_files import world_files
from stepgauge.protocols import TaskRequest
from stepgauge.sims.registry import open_task


def go1_files(num_envs, seed):
    with FileWatcher() as watcher:
        task = open_task(TaskRequest("Mjlab-Velocity-Flat-Unitree-Go1", num_envs, seed, "cpu"))[1]
        env = task.make_env()
    world = world_files(task.config(), watcher, env)
    env.close()
    return world


def test_the_robots_model_counts_and_the_seed_the_env_count_and_its_place_do_not(tmp_path, monkeypatch):
    from mjlab.asset_zoo.robots.unitree_go1 import go1_constants

    stock = go1_files(4, 0)
    assert stock.unknown == []
    assert {"go1.xml", "trunk.stl"} <= {Path(path).name for path in stock.digests}
    model = shutil.copytree(go1_constants.GO1_XML.parent, tmp_path / "xmls") / "go1.xml"
    monkeypatch.setattr(go1_constants, "GO1_XML", model)
    assert go1_files(2, 1).fingerprint == stock.fingerprint
    model.write_text(model.read_text().replace('mass="5.204"', 'mass="9"'))
    assert go1_files(4, 0).fingerprint != stock.fingerprint
