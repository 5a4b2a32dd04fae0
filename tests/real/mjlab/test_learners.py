"""mjlab's own networks and runners."""

import subprocess
import sys
from dataclasses import asdict

import pytest
import torch
from tensordict import TensorDict

from support.cli import run_stepgauge
from support.event_files import write_params

LOAD = """
import sys, torch, stepgauge
from stepgauge.agents.loading import open_policy
groups, wanted = torch.load("reference.pt")
torch.testing.assert_close(open_policy("shipped/model_0.pt")(groups), wanted)
try:
    open_policy("script/model_0.pt")
except stepgauge.InputError as error:
    print(error)
assert "mjlab.scripts.train" not in sys.modules
"""


def test_a_network_that_mjlab_ships_needs_no_import_and_a_file_can_import_nothing_else(tmp_path):
    import mjlab.tasks  # noqa: F401
    from mjlab.rl.spatial_softmax import SpatialSoftmaxCNNModel
    from mjlab.tasks.registry import load_rl_cfg

    agent = asdict(load_rl_cfg("Mjlab-Lift-Cube-Yam-Depth"))
    groups = dict(zip(agent["obs_groups"]["actor"], (torch.randn(3, 9), torch.rand(3, 1, 32, 32)), strict=True))
    options = {key: agent["actor"][key] for key in ("hidden_dims", "activation", "obs_normalization", "cnn_cfg")}
    noise = dict(agent["actor"]["distribution_cfg"])
    batch = TensorDict(groups, batch_size=[3])
    model = SpatialSoftmaxCNNModel(batch, agent["obs_groups"], "actor", 7, distribution_cfg=noise, **options).eval()
    torch.save((groups, model(batch).detach()), tmp_path / "reference.pt")
    for run, name in (("shipped", agent["actor"]["class_name"]), ("script", "mjlab.scripts.train:TrainConfig")):
        saved = {"actor": {**agent["actor"], "class_name": name}, "obs_groups": {"actor": list(groups)}}
        write_params(tmp_path / run, agent=saved)
        torch.save({"actor_state_dict": model.state_dict()}, tmp_path / run / "model_0.pt")
    done = subprocess.run([sys.executable, "-c", LOAD], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "mjlab.scripts.train:TrainConfig, which is not a model class" in done.stdout


@pytest.mark.full
def test_the_task_s_own_runner_trains_so_mjlab_resumes_its_curriculum_and_terms_get_ranges(tmp_path):
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl import RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_env_cfg, load_rl_cfg, load_runner_cls

    name = "Mjlab-Velocity-Flat-Unitree-Go1"
    train = ("-m", "stepgauge", "train", "--task", name, "--num_envs", 2, "--max_iterations", 2, "episode_length_s=0.2")
    profile = run_stepgauge("profile", "run", "--json", "-o", "go1", "--", sys.executable, *train, cwd=tmp_path).json
    called = {row["name"]: row["calls"] for row in profile["ranges"]}
    assert (
        called["action.joint_pos.process"] == 2 * 24 == called["action.joint_pos.apply"] / 4 <= called["command.twist"]
    )
    assert called["curriculum.command_vel"] == called["event.reset_base"] == called["command.twist.reset"] > 1
    (run,) = tmp_path.glob("logs/rsl_rl/*/*")
    assert (run / f"{run.name}.onnx").is_file()  # Only this task's runner exports.
    config = load_env_cfg(name)
    config.scene.num_envs = 2
    env = ManagerBasedRlEnv(config, "cpu")
    load_runner_cls(name)(RslRlVecEnvWrapper(env), asdict(load_rl_cfg(name))).load(str(run / "model_1.pt"))
    assert env.common_step_counter == 2 * 24
