"""The real envs and managers of Isaac Lab 2.x, in this process."""

import shutil
from importlib import metadata

import numpy as np
import pytest

import stepgauge
from stepgauge.base.errors import InputError
from stepgauge.sims.registry import get_simulator
from support.adapter_suite import AdapterSuite
from support.isaac_quadruped import HeldQuadruped, Quadruped
from support.real_runs import evaluate, idle_run
from support.robot_suite import host

pytestmark = pytest.mark.usefixtures("inline_jobs")
LAB = ["support.isaac2_tasks"]
GO2 = "Isaac-Velocity-Flat-Unitree-Go2-v0"


@pytest.fixture(scope="module", autouse=True)
def kit():
    """Closing Kit would end pytest, so it belongs to a simulator that is never closed."""
    get_simulator("isaaclab").tasks()


class TestManagerBased(AdapterSuite):
    task, simulator, overrides = "Isaac-Cartpole-v0", "isaaclab", ("episode_length_s=0.5",)


class TestDirect(TestManagerBased):
    task = "Isaac-Cartpole-Direct-v0"


class TestGo2(Quadruped):
    task, sensor, torque_limit, gain, imports = GO2, "contact_forces", {"": 23.5}, 1.0, ()

    def torque(self, robot):
        return robot.data.applied_torque

    def contact_forces(self, sensor):
        watched, names = sensor.find_bodies(".*foot")
        return host(sensor.data.net_forces_w)[:, watched], names

    def engine(self, raw):
        robot = raw.scene["robot"]
        state, [legs] = robot.root_physx_view.state, robot.actuators.values()
        return {
            "payload": host(state["masses"]).sum(axis=1),
            "friction": host(state["material_properties"])[..., :2],
            "gains": np.hstack([host(legs.stiffness), host(legs.damping)]),
            "push": host(state["root_velocities"])[:, :2],
        }


class TestHeldCommands(HeldQuadruped):
    task, imports = GO2, ()


def test_a_policy_trained_on_3_0_balances_and_the_engines_own_gains_can_be_changed(fixtures, tmp_path):
    run = shutil.copytree(fixtures / "isaaclab-cartpole", tmp_path / "run")
    flags = {"task": "Isaac-Cartpole-v0", "num_envs": 32, "success": "time_out", "restore": False}
    found = stepgauge.robustness(run, **flags, perturb=["gains=20"], episodes_per_level=16).to_json()
    control, damped = (level["mean_return"] for level in found["sweeps"][0]["levels"])
    assert control["value"] > 4
    assert damped["high"] < control["low"]


def test_a_quadruped_that_was_trained_on_newton_is_refused(tmp_path):
    def edit(config):
        config["sim"]["physics"] = {"class_type": "isaaclab_newton.physics.mjwarp_manager:NewtonMJWarpManager"}

    with pytest.raises(InputError, match=r"in the order mjwarp, and Isaac Lab 2\.x"):
        evaluate(idle_run(tmp_path / "run", GO2, 48, 12, edit=edit), restore=False)


def test_scattered_clocks_do_not_shorten_episodes(tmp_path):
    run = idle_run(tmp_path / "run", "Lab-Staggered-v0", 4, 1, imports=LAB)
    assert evaluate(run, imports=LAB).episodes["return"].tolist() == [99] * 8


@pytest.mark.skipif(metadata.version("isaaclab") < "2.3", reason="Dexsuite is new in 2.3")
def test_a_curriculum_is_frozen_where_training_left_it(tmp_path):
    run = idle_run(tmp_path / "run", "Lab-Gravity-v0", 4, 1, imports=LAB, iteration=299)
    returns = [evaluate(run, imports=LAB, curriculum=at).scores.mean_return.value for at in ("trained", 1000, "start")]
    assert returns == pytest.approx([109.81, 9.81, 0], abs=1e-3)


def test_envs_are_spread_over_the_terrains_levels(tmp_path):
    run = idle_run(tmp_path / "run", "Lab-Go2-Rough-v0", 48, 12, imports=LAB)
    groups = evaluate(run, "episode_length_s=0.1", imports=LAB, num_envs=16).scores.breakdown
    assert [(one.label, one.episodes) for one in groups["terrain_level"]] == [(str(level), 4) for level in range(4)]


def test_a_team_of_agents_is_scored_as_one(tmp_path):
    run = idle_run(tmp_path / "run", "Isaac-Cart-Double-Pendulum-Direct-v0", 7, 2)
    episodes = evaluate(run, "episode_length_s=0.2").episodes
    assert episodes.outcome_counts() == {"time_out": 8}
    assert np.ptp(episodes["return"]) > 0


def test_a_runs_action_scale_and_gains_are_restored_and_exported(tmp_path):
    changes = {"env.actions.joint_pos.scale": 0.1, "env.scene.robot.actuators.base_legs.stiffness": 30.0}
    run = idle_run(tmp_path / "run", GO2, 48, 12, *(f"{key}={value}" for key, value in changes.items()), gain=0.05)
    assert {one["key"]: one["run"] for one in evaluate(run, benchmark_steps=2).setup.restored} == changes
    done = stepgauge.export(run, tmp_path / "bundle", device="cpu", steps=20)
    manifest = done.manifest
    assert (manifest.undescribed, manifest.action_scale, manifest.stiffness) == ([], [0.1] * 12, [30] * 12)
    assert stepgauge.verify(done.bundle).verdict == "match"
    assert evaluate(done.bundle, benchmark_steps=2).contract.physics == "physx"
    text = (done.bundle / "policy.yaml").read_text()
    (done.bundle / "policy.yaml").write_text(text.replace("FL_", "@").replace("FR_", "FL_").replace("@", "FR_"))
    with pytest.raises(InputError, match="needs the joints of the action joint_pos to be FR_hip"):
        evaluate(done.bundle)
