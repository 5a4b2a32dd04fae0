"""`--command`, on a small quadruped that trots in plain MuJoCo."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import stepgauge
from stepgauge.analyze.curves.disagreement import check_evaluations
from stepgauge.base.errors import InputError, Refusal
from stepgauge.evaluation.metrics.achieved import AchievedVelocity
from stepgauge.evaluation.perturbations.commands import HeldCommands
from stepgauge.evaluation.perturbations.dealer import Dealer
from stepgauge.evaluation.rollout import Horizon
from stepgauge.results.conditions import parse_conditions
from stepgauge.sims.robot import Robot
from support.command_suite import COMMANDS, CommandSuite
from support.real_runs import evaluate, idle_run, open_evaluator
from support.trotter import write_trotter

pytestmark = pytest.mark.usefixtures("inline_jobs")


@pytest.fixture
def trotter(tmp_path):
    return write_trotter(tmp_path / "trotter")


class Commanded(Robot):
    """It takes any command, and then reports `drift` more."""

    drift = 0.0

    def command_ranges(self):
        return [(-1, 1), (0, 0), (0, 0)]

    def hold_command(self, commands):
        self.commands = commands

    def velocity_command(self):
        return self.commands + self.drift


def batch(num_envs, step_dt=0.02):
    return SimpleNamespace(num_envs=num_envs, device="cpu", step_dt=step_dt)


class TestPlainMujoco(CommandSuite):
    columns = slice(6, 9)

    @pytest.fixture
    def held(self, tmp_path):
        trotter = write_trotter(tmp_path / "trotter", cmd_scale=[1.0, 1.0, 1.0])
        overrides = ("episode_length_s=0.2", "commands.resampling_time_s=0.04")
        with open_evaluator(
            trotter.policy, *overrides, **trotter.flags, commands=COMMANDS, episodes_per_env=2
        ) as opened:
            self.group = next(iter(opened[0].built.first_observations))
            yield opened

    def base_velocity(self, raw):
        w, x, y, z = raw.qpos[:, 3:7].T
        forward = np.column_stack([1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)])
        left = np.column_stack([2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)])
        return np.column_stack([*((axis * raw.qvel[:, :3]).sum(axis=1) for axis in (forward, left)), raw.qvel[:, 5]])


def test_the_table_and_the_plot_show_signed_speeds_in_the_order_asked(trotter, cli):
    words = (
        "eval",
        *trotter.words,
        "--num_envs",
        7,
        "--command",
        "0.4,0,0",
        "--command",
        "-0.4,0,0",
        "episode_length_s=3",
    )
    scores = cli(*words, "--json").json
    forward, backward = scores["commands"]
    assert (forward["command"], backward["command"]) == ([0.4, 0, 0], [-0.4, 0, 0])
    assert {forward["episodes"], backward["episodes"]} == {3, 4}
    assert backward["achieved"]["vx"]["high"] < -0.15 < 0.15 < forward["achieved"]["vx"]["low"]
    assert scores["contract"]["commands"] == scores["spec"]["commands"] == ["0.4,0,0", "-0.4,0,0"]
    assert Path(scores["command_plot"]).read_bytes().startswith(b"\x89PNG")
    shown = cli("eval", "--rescore", scores["result"]).out
    (row,) = (line for line in shown.splitlines() if line.strip().startswith("-0.4,0,0"))
    assert f"{backward['achieved']['vx']['value']:+.2f} +/- " in row


def test_the_grid_is_spelt_out_and_needs_an_env_for_each_command(trotter):
    overrides = [f"commands.{axis}" for axis in ("lin_vel_x=[-0.6,0.6]", "lin_vel_y=[-0.2,0.2]", "ang_vel_z=[0,0]")]
    overrides.append("episode_length_s=0.1")
    grid = evaluate(trotter.policy, *overrides, **trotter.flags, commands="grid", num_envs=9).spec.commands
    assert " ".join(grid) == "0,0,0 -0.6,0,0 -0.3,0,0 0.3,0,0 0.6,0,0 0,-0.2,0 0,-0.1,0 0,0.1,0 0,0.2,0"
    with pytest.raises(InputError, match="8 envs cannot cover 9 commands"):
        evaluate(trotter.policy, *overrides, **trotter.flags, commands="grid")


def test_the_grid_takes_a_range_that_the_run_saved_over_the_tasks():
    saved = [{"key": "env.commands.twist.ranges.lin_vel_x", "task": [-1, 1], "run": [0, 2.0]}]
    assert HeldCommands(batch(8), Commanded(), ["grid"], lambda: saved).words == ("0,0,0", "1,0,0", "2,0,0")


def test_held_and_drawn_commands_are_never_cached_or_compared_as_alike(trotter, tmp_path):
    def speed(command):
        flags = {**trotter.flags, "num_envs": 4, "overrides": ["episode_length_s=1"], "commands": command}
        ranking = stepgauge.rank([trotter.policy], metric="achieved/vx", output_path=tmp_path / "ranking", **flags)
        assert f"--command {command}" in " ".join(ranking.reproduce)
        return ranking.candidates[0].estimate.value

    assert speed("-0.4,0,0") < 0 < speed("0.4,0,0")
    with pytest.raises(Refusal, match="commands is"):
        stepgauge.rank(sorted(tmp_path.rglob("evaluation_*.result")), saved=True)


def test_held_commands_are_not_checked_against_training(fixtures, tmp_path):
    drawn = evaluate(shutil.copytree(fixtures / "gauge-cartpole", tmp_path / "run"), num_envs=32)
    checks = check_evaluations([drawn, replace(drawn, contract=replace(drawn.contract, commands=("1,0,0",)))])
    assert [check.status for check in checks] == ["agrees", "unchecked"]
    assert "commands were held" in checks[1].reason


def test_a_sweep_holds_the_commands_too(trotter):
    flags = {**trotter.flags, "num_envs": 8, "overrides": ["episode_length_s=0.2"], "commands": ["0,0,0", "0.3,0,0"]}
    sweep = stepgauge.robustness(trotter.policy, perturb=["push=0.1"], episodes_per_level=4, **flags)
    episodes = stepgauge.load_evaluation(sweep.result.parent / sweep.checkpoints[0].rollouts[0]).episodes
    assert sorted(episodes["command/vx"][episodes["level/push"] > 0]) == [0, 0, 0.3, 0.3]
    assert not any(name.startswith("joint/") for name in episodes.metrics)


def test_a_task_with_no_command_is_refused(tmp_path, cli):
    run = idle_run(tmp_path / "ant", "Gauge-Ant", 27, 8)
    refused = cli("eval", "--checkpoint", run, "--num_envs", 2, "--command", "1,0,0", expect=2)
    assert "No command can be held: the task has no velocity command" in refused.err


def test_a_task_that_changes_a_held_command_is_refused():
    robot = Commanded()
    held, robot.drift = HeldCommands(batch(2), robot, ["1,0,0"]), 0.01
    with pytest.raises(Refusal, match="changed its velocity command"), held.holding(held.deal(0, None, {})) as (watch,):
        watch.observe({})
    assert robot.commands is None


@pytest.mark.parametrize("num_envs", [24, 61, 500])
def test_every_checkpoint_and_level_meets_each_command_equally_often(num_envs):
    env, robot = batch(num_envs), Commanded()
    owner = np.random.default_rng(0).integers(3, size=num_envs)
    levels = Dealer(env, robot, Horizon(1)).deal(parse_conditions(["none", "push=1,2", "gains=2"]), 0, owner)
    dealt = HeldCommands(env, robot, ["0,0,0", "1,0,0", "2,0,0"]).deal(0, owner, levels)[:, 0].astype(int)
    condition = np.nan_to_num(levels["push"]) + 10 * np.nan_to_num(levels["gains"])
    groups = [(owner == own) & (condition == met) for own in range(3) for met in np.unique(condition)]
    for envs in (*groups, *(owner == own for own in range(3)), owner >= 0):
        assert np.ptp(np.bincount(dealt[envs], minlength=3)) <= 1


def test_the_achieved_velocity_leaves_out_two_seconds_or_half_the_episode():
    """The robot's speed is the number of the step, and a step lasts half a second. It restarts after the twelfth."""
    robot = SimpleNamespace(base_velocity=lambda: torch.full((1, 3), float(step)))
    step, means = 0, []
    metric = AchievedVelocity(batch(1, step_dt=0.5), robot)
    for step in (*range(1, 13), 1, 2):
        means.append(metric.measure(None, torch.tensor([step == 1]))[0][0].item())
    assert means == [1, 2, 2.5, 3.5, 4, 5, 5.5, 6.5, 7, 7.5, 8, 8.5, 1, 2]
