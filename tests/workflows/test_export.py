"""Bundles of the built-in tasks and of every library's checkpoints."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

pytest.importorskip("onnxruntime")
pytest.importorskip("mujoco")
pytest.importorskip("rsl_rl")

import onnxruntime
import torch

import stepgauge
from stepgauge.agents.graph import write_graph
from stepgauge.agents.loading import open_policy
from stepgauge.agents.network import ACTIVATIONS, Network
from stepgauge.agents.policy import NetworkPolicy, Origin
from stepgauge.base.errors import Refusal
from stepgauge.base.files import file_sha256
from stepgauge.deploy.manifest import ObservationTerm
from stepgauge.evaluation import describing
from stepgauge.sims.builtin.cartpole import Cartpole
from stepgauge.sims.builtin.handover import BuiltinHandover
from stepgauge.sims.handover import Handover
from support import policies
from support.deploy import example
from support.real_runs import idle_run

pytestmark = pytest.mark.usefixtures("inline_jobs")
CHECKPOINTS = Path(__file__).parents[1] / "fixtures/checkpoints"


@pytest.fixture
def run(tmp_path):
    """A cartpole that was trained with a weaker motor than the task now has, and that stays up."""
    folder = idle_run(tmp_path / "run", "Gauge-Cartpole", 4, 1, "actions.scale=0.8")
    weights = torch.tensor([[0.1, 4.0, 0.25, 0.8]])
    policies.edit_checkpoint(
        folder / "model_99.pt", lambda one: one["actor_state_dict"].update({"mlp.0.weight": weights})
    )
    return folder


def assert_graph_acts_like(policy, groups, path, steps=4):
    """For a batch of another size than it was traced with, with any state fed back."""
    state = write_graph(policy, {name: one.shape[1:] for name, one in groups.items()}, path)
    session, count = onnxruntime.InferenceSession(path), len(next(iter(groups.values())))
    assert (session.get_inputs()[0].name, session.get_outputs()[0].name) == ("obs", "actions")
    state = {name: np.zeros([size or count for size in shape], np.float32) for name, shape in state.items()}
    policy.reset()
    for step in range(steps):
        shown = {name: one + step for name, one in groups.items()}
        actions, *carried = session.run(
            None, {"obs": torch.hstack([one.flatten(1) for one in shown.values()]).numpy(), **state}
        )
        state, clip = dict(zip(state, carried, strict=True)), policy.clip_actions or np.inf
        np.testing.assert_allclose(actions, policy(shown).clamp(-clip, clip), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "name", ["rsl-2.3.3-gru", "rsl-6.1.0-ppo", "skrl-2.1.1", "rl_games-1.6.5", "rl_games-1.6.5-lstm", "sb3-2.9.2"]
)
def test_each_library_s_graph_acts_as_its_checkpoint_does(name, tmp_path):
    policy = open_policy(
        next(file for file in (CHECKPOINTS / name).rglob("*") if file.suffix in (".pt", ".pth", ".zip"))
    )
    assert_graph_acts_like(policy, {"policy": 3 * torch.randn(5, policy.num_observations)}, tmp_path / "a.onnx")


def test_every_activation_can_be_traced(tmp_path):
    tensors = {
        f"dense{at}.{part}": torch.randn(rows, 3) for at in (0, 1) for part, rows in (("weight", 3), ("bias", 1))
    }
    for name in ACTIVATIONS:
        policy = NetworkPolicy(Origin(tmp_path, torch.device("cpu")), Network(tensors, 2, name))
        assert_graph_acts_like(policy, {"policy": torch.randn(5, 3)}, tmp_path / "a.onnx", steps=1)


def test_two_lstm_layers_and_the_run_s_clipping_are_in_the_graph(tmp_path):
    policy = open_policy(policies.save_actor(tmp_path, **policies.KINDS["lstm"])[0])
    assert policy.clip_actions == 0.01
    assert_graph_acts_like(policy, policies.observations(), tmp_path / "a.onnx")


def test_a_network_that_only_its_own_class_can_run_is_traced(tmp_path):
    groups = {"policy": torch.randn(5, 7), "camera": torch.randn(5, 1, 8, 8)}
    cnn = {"camera": {"output_channels": [2], "kernel_size": 3}}
    path, _ = policies.save_actor(tmp_path, groups, class_name="CNNModel", cnn_cfg=cnn)
    assert_graph_acts_like(open_policy(path), groups, tmp_path / "a.onnx")


def test_a_bundle_has_the_run_s_settings_and_drives_plain_mujoco(run, cli):
    done = cli("export", "--checkpoint", run, "-o", "out", "--json").json
    assert (done["bundle"], done["steps"], done["undescribed"]) == (str(Path("out").absolute()), 200, [])
    assert done["max_action_error"] < 1e-5
    manifest = yaml.safe_load(Path("out/policy.yaml").read_text())
    assert (manifest["control_dt"], manifest["joint_names"], manifest["action_scale"]) == (0.02, ["slider"], [0.8 * 20])
    trace = np.load("out/reference.npz")
    np.testing.assert_allclose(trace["joint_targets"], 16 * trace["actions"].clip(-1, 1), rtol=1e-6)
    assert manifest["robot"]["joint_limits"][1] == [None, None]
    assert manifest["model"]["one_step_error"] < 1e-4 * manifest["model"]["one_step_change"]
    readme = Path("out/README.md").read_text()
    assert file_sha256("out/policy.onnx") in readme
    assert file_sha256(run / "model_99.pt") in readme

    robot = example.Robot(Path("out"), manifest)
    robot.data.qpos[:], robot.data.qvel[:] = trace["joint_pos"][0], trace["joint_vel"][0]
    log = example.run(example.Controller(Path("out"), manifest), robot, [], 1)
    np.testing.assert_allclose(log["joint_pos"], trace["joint_pos"][:50], atol=1e-4)
    np.savez("log.npz", **log)
    assert cli("verify", "out", "--log", "log.npz", "--config", "out/policy.yaml", "--json").json["verdict"] == "match"


def test_the_excavator_s_speeds_are_smoothed_and_its_soil_is_undescribed(tmp_path):
    done = stepgauge.export(idle_run(tmp_path / "run", "Gauge-Excavator", 27, 4, gain=0.1), tmp_path / "out", steps=40)
    manifest, trace = done.manifest, dict(np.load(tmp_path / "out/reference.npz"))
    assert done.max_action_error < 1e-5
    assert (manifest.controls, manifest.action_scale) == (["velocity"] * 4, [0.4, 0.2, 0.4, 0.7])
    assert (manifest.action_smoothing, manifest.damping) == ([0.5] * 4, [6e5, 3e6, 1.45e6, 4.3e5])
    assert [term.source for term in manifest.observations[:5]] == [
        "joint_pos",
        "joint_vel",
        "undescribed",
        "last_target",
        "undescribed",
    ]
    assert stepgauge.verify(done.bundle).verdict == "match"
    sharp = trace["actions"].clip(-1, 1) * manifest.action_scale
    for targets, kind in ((trace["joint_targets"] / 2, "action_scale"), (sharp, "action_smoothing")):
        np.savez(tmp_path / "log.npz", actions=trace["actions"], joint_targets=targets)
        assert [one.kind for one in stepgauge.verify(done.bundle, log=tmp_path / "log.npz").findings] == [kind]


def test_the_ant_s_quaternion_is_checked(tmp_path):
    done = stepgauge.export(idle_run(tmp_path / "run", "Gauge-Ant", 27, 8, gain=0.3), tmp_path / "out", steps=40)
    assert done.manifest.undescribed == []
    trace = dict(np.load(tmp_path / "out/reference.npz"))
    trace["observations"][:, 1:5] = np.roll(trace["observations"][:, 1:5], -1, axis=1)
    np.savez(tmp_path / "log.npz", **trace)
    assert [one.kind for one in stepgauge.verify(done.bundle, log=tmp_path / "log.npz").findings] == [
        "quaternion_order"
    ]


def test_a_recurrent_policy_s_state_is_checked(tmp_path, monkeypatch):
    settings = {**policies.KINDS["lstm"], "hidden_dims": [8]}
    path, _ = policies.save_actor(tmp_path / "run", {"policy": torch.randn(64, 11)}, **settings)
    (tmp_path / "run/params/agent.yaml").write_text(
        (tmp_path / "run/params/agent.yaml").read_text().replace("0.01", "9")
    )
    done = stepgauge.export(path, tmp_path / "out", task="Hopper-v5", steps=30)
    assert done.max_action_error < 1e-5
    assert done.manifest.recurrent_state == {"h_in": [2, None, 5], "c_in": [2, None, 5]}
    assert (done.manifest.action_scale, done.manifest.undescribed) == ([200.0] * 3, [])
    pose, speed = done.manifest.observations
    assert (pose.joints, speed.joints) == (done.manifest.robot.joint_names[1:], done.manifest.robot.joint_names)
    assert (pose.source, speed.source) == ("joint_pos", "joint_vel")
    bundle = stepgauge.load_bundle(done.bundle)
    forgetful = bundle.act(bundle.reference["observations"], np.zeros(done.steps))
    np.savez(tmp_path / "log.npz", observations=bundle.reference["observations"], actions=forgetful)
    assert [one.kind for one in stepgauge.verify(done.bundle, log=tmp_path / "log.npz").findings] == ["recurrent_state"]
    monkeypatch.chdir(done.bundle)
    shown = {}
    exec(Path("README.md").read_text().split("```python")[1].split("```")[0], shown)
    np.testing.assert_allclose(shown["actions"][0], bundle.reference["actions"][-1], atol=1e-5)


def test_a_term_that_the_trace_contradicts_is_worked_out_anew_or_left_undescribed(run, tmp_path, monkeypatch):
    observations, targets = BuiltinHandover.observations, BuiltinHandover.targets
    wrong = ObservationTerm("cart_position", 1, "joint_vel", joints=["slider"])
    monkeypatch.setattr(BuiltinHandover, "observations", lambda *given: [wrong, *observations(*given)[1:]])
    monkeypatch.setattr(BuiltinHandover, "targets", lambda *given: 1.01 * targets(*given))
    done = stepgauge.export(run, tmp_path / "out", steps=30)
    assert done.manifest.observations[0] == ObservationTerm("cart_position", 1, "joint_pos", joints=["slider"])
    assert (done.manifest.undescribed, done.manifest.joint_names) == (["action actions"], [])
    assert stepgauge.verify(done.bundle).verdict == "match"


def test_a_description_that_only_the_first_traces_bear_out_is_not_kept(run, tmp_path, monkeypatch):
    """The cart's position is seen twice as large from the moment that something has been fitted."""
    terms, infer, factor = Cartpole._observation_terms, describing.infer_observations, [1]

    def infer_and_change(*given):
        factor[0] = 2
        return infer(*given)

    monkeypatch.setattr(BuiltinHandover, "observations", lambda *given: [])
    monkeypatch.setattr(describing, "infer_observations", infer_and_change)
    monkeypatch.setattr(
        Cartpole, "_observation_terms", lambda env: {**terms(env), "cart_position": factor[0] * env.qpos[:, :1]}
    )
    manifest = stepgauge.export(run, tmp_path / "out", steps=30).manifest
    assert [(term.source, term.joints) for term in manifest.observations] == [
        ("undescribed", None),
        ("joint_pos", ["hinge"]),
        ("joint_vel", ["slider", "hinge"]),
    ]


def test_what_a_user_fills_in_is_checked_against_the_reference_trace(run, cli, monkeypatch):
    def all_targets(handover):
        efforts = np.pad(handover.targets(None), [(0, 0), (0, 1)])
        return {"position": 0 * efforts, "velocity": 0 * efforts, "effort": efforts}

    right = stepgauge.export(run, "described", steps=30).manifest
    monkeypatch.setattr(BuiltinHandover, "observations", lambda *given: [])
    monkeypatch.setattr(BuiltinHandover, "actions", Handover.actions)
    monkeypatch.setattr(BuiltinHandover, "all_targets", all_targets)
    inferred = stepgauge.export(run, "inferred", steps=30).manifest
    assert (inferred.drives, inferred.undescribed) == (right.drives, [])
    monkeypatch.setattr(describing, "_inferred", lambda manifest, *given: manifest)
    assert stepgauge.export(run, "out", steps=30).manifest.undescribed == ["observation policy", "action actions"]

    def filled_in(expect, first=(), **changes):
        terms = [replace(right.observations[0], **dict(first)), *right.observations[1:]]
        Path("out/policy.yaml").write_text(replace(right, observations=terms, **changes).to_yaml())
        return cli("verify", "out", expect=expect)

    assert "State to observation, for 4 of 4 terms" in filled_in(0).out
    assert "observation cart_position does not give" in filled_in(1, {"scale": [1.01]}).out
    assert "action actions does not give" in filled_in(1, action_scale=[20.0]).out
    assert "action actions does not give" in filled_in(1, joint_names=["hinge"]).out
    assert "reads goal, which" in filled_in(1, {"source": "command", "column": "goal"}).out
    for mistake, words in (
        ({"source": "joint_position"}, "joint_pos?"),
        ({"joints": ["slide"]}, "slider?"),
        ({"source": "clock"}, "no `period`"),
        ({"lags": [-1]}, "whole control steps"),
        ({"scale": [1, 2]}, "lengths of its lists"),
    ):
        assert words in filled_in(2, mistake).err.replace("'", "")


@pytest.mark.filterwarnings("ignore")  # The exporters'.
@pytest.mark.parametrize("name", ["policy.onnx", "policy.pt"])
def test_a_recurrent_export_and_a_task_make_a_bundle_that_scores_as_the_file_does(tmp_path, cli, name):
    model = policies.save_actor(tmp_path / "run", {"policy": torch.randn(64, 11)}, **policies.KINDS["lstm"])[1]
    export = policies.export_onnx if name.endswith("onnx") else policies.export_torchscript
    file = export(model, tmp_path / "shipped" / name)
    assert "--task" in cli("export", "--checkpoint", file, "-o", "out", expect=2).err
    done = cli("export", "--checkpoint", file, "--task", "Hopper-v5", "-o", "out", "--steps", 20, "--json").json
    assert (done["undescribed"], stepgauge.verify("out").verdict) == ([], "match")
    own, bundled = (
        stepgauge.evaluate(path, task="Hopper-v5", num_envs=3, benchmark_steps=20, fixed_horizon=True)
        for path in (file, "out")
    )
    assert bundled.scores.mean_return.value == pytest.approx(own.scores.mean_return.value, rel=1e-4)


def test_a_bundle_is_whole_or_absent_and_is_replaced_only_on_request(run, cli, monkeypatch, tmp_path):
    words = ("export", "--checkpoint", run, "--steps", 5, "-o")
    assert "is not a bundle" in cli(*words, run, "--force", expect=2).err
    cli(*words, "out")
    Path("out/model/notes.txt").write_text("mine")
    before = Path("out/policy.yaml").read_text()
    assert "--force" in cli(*words, "out", expect=2).err
    with monkeypatch.context() as patch:
        patch.setattr("stepgauge.agents.graph._Graph.forward", lambda self, obs: (obs[:, :1],))
        for folder in ("out", "new"):
            with pytest.raises(Refusal, match="gives other actions"):
                stepgauge.export(run, folder, force=True, steps=5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]
    assert Path("out/policy.yaml").read_text() == before
    assert "your value of env.decimation" in cli(*words, "out", "--force", "decimation=1").err
    manifest = stepgauge.load_bundle("out").manifest
    assert (manifest.control_dt, manifest.files) == (0.01, ["model/scene.xml"])
    assert Path("out/model/notes.txt").read_text() == "mine"


def test_rank_prints_the_export_of_its_pick_whose_readme_has_its_scores(run, cli):
    shutil.copy(idle_run(Path("idle"), "Gauge-Cartpole", 4, 1) / "model_99.pt", run / "model_199.pt")
    lines = cli("rank", run, "--num_envs", 16, "episode_length_s=1").out.splitlines()
    cli(
        "robustness",
        "--checkpoint",
        run / "model_99.pt",
        "--perturb",
        "action_delay=20",
        "--num_envs",
        32,
        "--episodes_per_level",
        16,
        "episode_length_s=1",
    )
    cli(*shlex.split(next(line for line in lines if "to export it" in line))[4:])
    readme = Path("bundle/README.md").read_text()
    assert all(
        words in readme for words in ("model_99.pt", "picked it", "| Success rate | 100", "| action_delay | 20 steps")
    )

    moved = Path(shutil.move(run, "moved"))
    result = next(
        file for file in moved.rglob("*.result") if json.loads(file.read_text().split("\n")[0])["kind"] == "ranking"
    )
    assert stepgauge.export(result, "again", steps=5).checkpoint == (moved / "model_99.pt").absolute()
    shutil.copy(moved / "model_199.pt", moved / "model_99.pt")
    assert "has changed since it was scored" in cli("export", "--checkpoint", result, "-o", "third", expect=1).err


def test_eval_rank_and_robustness_take_a_bundle_without_its_run(run, cli):
    few = ("--num_envs", 8, "--json", "episode_length_s=1")
    cli("export", "--checkpoint", run, "-o", run / "exported", "--steps", 5)
    wanted = cli("eval", "--checkpoint", run, *few).json
    assert wanted["checkpoint"].endswith("model_99.pt")
    shutil.move(run / "exported", "out")
    shutil.rmtree(run)
    scores = cli("eval", "--checkpoint", "out", *few).json
    assert scores["mean_return"] == pytest.approx(wanted["mean_return"], abs=1e-5)
    assert (scores["restored"], scores["curriculum"], scores["warnings"]) == (
        wanted["restored"],
        wanted["curriculum"],
        wanted["warnings"],
    )
    assert cli("rank", "out", *few).json["pick"] == str(Path("out/policy.onnx").absolute())
    swept = cli(
        "robustness", "--checkpoint", "out", "--perturb", "action_delay=1", "--episodes_per_level", 4, *few
    ).json
    assert [one["perturbation"] for one in swept["sweeps"]] == ["action_delay"]
    assert "already an export" in cli("export", "--checkpoint", "out", "-o", "other", expect=2).err
