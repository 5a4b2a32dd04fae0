"""`profile` on mjlab's cartpole."""

import sys

from stepgauge.trace.check import check_trace
from support.cli import run_stepgauge


def test_the_preset_matches_what_is_installed():
    assert {entry.status for entry in check_trace("mjlab").entries} == {"ok"}


def test_training_is_split_into_physics_and_terms(tmp_path):
    train = ["-m", "stepgauge", "train", "--task", "Mjlab-Cartpole-Balance", "--num_envs", 8, "--max_iterations", 3]
    words = ["profile", "run", "--json", "-o", "mjlab", "--skip", 1, "--iterations", 2, "--", sys.executable, *train]
    document = run_stepgauge(*words, cwd=tmp_path).json
    called, split = {row["name"]: row["calls"] for row in document["ranges"]}, document["iteration"]
    steps = called["mjlab.envs.manager_based_rl_env.ManagerBasedRlEnv.step"]
    assert (split["count"], steps) == (2, called["rsl_rl.algorithms.ppo.PPO.act"])
    for kind in ("reward.", "termination.", "observation."):
        assert {count for name, count in called.items() if name.startswith(kind)} == {steps}
    assert split["domains"]["Physics"] > split["unattributed_ns"]
    assert document["warnings"] == []
    assert "stepgauge" not in next(tmp_path.glob("logs/**/env.yaml")).read_text()
