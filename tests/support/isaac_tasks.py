"""Isaac Lab 3's stock task code on robots that need no download. Use them with `--import support.isaac_tasks`."""

import gymnasium
import torch
from isaaclab import sim
from isaaclab.actuators import ImplicitActuatorCfg
from isaaclab.assets import RigidObjectCfg
from isaaclab.envs import mdp
from isaaclab.managers import (
    CurriculumTermCfg,
    EventTermCfg,
    ObservationGroupCfg,
    ObservationTermCfg,
    RewardTermCfg,
    SceneEntityCfg,
    TerminationTermCfg,
)
from isaaclab.sensors import JointWrenchSensorCfg
from isaaclab.terrains import MeshPlaneTerrainCfg, MeshPyramidStairsTerrainCfg
from isaaclab.utils import configclass
from isaaclab.utils.noise import GaussianNoiseCfg, NoiseModelCfg
from isaaclab_tasks.contrib.anymal_c_direct.anymal_c_env_cfg import AnymalCFlatEnvCfg
from isaaclab_tasks.core.lift.adr_curriculum import CurriculumCfg as LiftCurriculumCfg
from isaaclab_tasks.core.pendulum.pendulum_marl_env_cfg import PendulumMARLEnvCfg
from isaaclab_tasks.core.velocity.config.go2.flat_env_cfg import UnitreeGo2FlatEnvCfg
from isaaclab_tasks.core.velocity.config.go2.rough_env_cfg import UnitreeGo2RoughEnvCfg
from isaaclab_tasks.utils import resolve_task_config

from support import usd_robots


def register(name, stock, env_class=None):
    """Register a function that returns a config, with the agents of a stock task and by default its env class."""

    def decorate(make_config):
        spec = gymnasium.spec(stock)
        kwargs = {**spec.kwargs, "env_cfg_entry_point": make_config}
        gymnasium.register(name, env_class or spec.entry_point, disable_env_checker=True, kwargs=kwargs)
        return make_config

    return decorate


def cartpole():
    return resolve_task_config("Isaac-Cartpole", None, overrides=[])[0]


def gravity(env):
    """The gravity that the physics has, in m/s^2."""
    return -torch.as_tensor(env.sim.physics_manager.get_model().gravity.numpy())[: env.num_envs, 2]


@configclass
class GravityCurriculumCfg:
    adr = LiftCurriculumCfg().adr
    gravity_adr = LiftCurriculumCfg().gravity_adr
    late_bonus = CurriculumTermCfg(
        func=mdp.modify_reward_weight, params={"term_name": "alive", "weight": 100.0, "num_steps": 5000}
    )


@configclass
class GravityRewardsCfg:
    gravity = RewardTermCfg(func=gravity, weight=1.0)
    alive = RewardTermCfg(func=mdp.is_alive, weight=0.0)


@register("Lab-Gravity", "Isaac-Cartpole")
def rising_gravity():
    """The lift family's curriculum on the cartpole. An episode of one second is worth g, and 100 more late on."""
    config = cartpole()
    zero = {"gravity_distribution_params": ([0.0, 0.0, 0.0], [0.0, 0.0, 0.0]), "operation": "abs"}
    config.events.variable_gravity = EventTermCfg(func=mdp.randomize_physics_scene_gravity, mode="reset", params=zero)
    config.curriculum, config.rewards = GravityCurriculumCfg(), GravityRewardsCfg()
    config.terminations.cart_out_of_bounds = None
    config.episode_length_s = 1.0
    return config


@configclass
class CriticCfg(ObservationGroupCfg):
    joint_pos = ObservationTermCfg(func=mdp.joint_pos)


@register("Lab-Critic", "Isaac-Cartpole")
def with_a_critic():
    """Also has a termination that only sounds like a success, as the Allegro tasks do."""
    config = cartpole()
    config.observations.critic = CriticCfg()
    config.terminations.max_consecutive_success = TerminationTermCfg(func=mdp.time_out)
    config.rewards.success_rate = None
    config.episode_length_s = 0.2
    return config


def _with_small_quadruped(config):
    config.scene.robot.spawn.usd_path = usd_robots.quadruped(usd_robots.GO2)
    config.scene.sky_light = None
    config.scene.terrain.visual_material = None
    config.commands.base_velocity.debug_vis = False
    return config


@register("Lab-Go2-Flat", "Isaac-Velocity-Flat-UnitreeGo2")
def go2_flat():
    return _with_small_quadruped(UnitreeGo2FlatEnvCfg())


@register("Lab-Go2-Stand", "Isaac-Velocity-Flat-UnitreeGo2")
def go2_stand():
    """A second of standing, from a quiet start."""
    config = go2_flat()
    config.episode_length_s = 1.0
    config.events.reset_base.params["velocity_range"] = {}
    config.terminations.fell = TerminationTermCfg(func=mdp.bad_orientation, params={"limit_angle": 0.5})
    return config


@register("Lab-Go2-Rough", "Isaac-Velocity-Rough-UnitreeGo2")
def go2_rough():
    config = _with_small_quadruped(UnitreeGo2RoughEnvCfg())
    generator = config.scene.terrain.terrain_generator
    stairs = MeshPyramidStairsTerrainCfg(step_height_range=(0.02, 0.1), step_width=0.5, platform_width=3.0)
    generator.sub_terrains = {"flat": MeshPlaneTerrainCfg(), "stairs": stairs}
    generator.num_rows, generator.num_cols, generator.border_width = 4, 2, 1.0
    config.scene.terrain.max_init_terrain_level = 0
    return config


@register("Lab-Anymal-Direct", "IsaacContrib-Velocity-Flat-AnymalC-Direct")
def anymal_direct():
    config = AnymalCFlatEnvCfg()
    config.sim.physics = UnitreeGo2FlatEnvCfg().sim.physics
    config.scene.robot.spawn.usd_path = usd_robots.quadruped(usd_robots.ANYMAL)
    config.scene.robot.init_state.pos = (0.0, 0.0, 0.42)
    legs = ImplicitActuatorCfg(joint_names_expr=[".*"], stiffness=60.0, damping=2.0, joint_effort_limit=30.0)
    config.scene.robot.actuators = {"legs": legs}
    return config


@register("Lab-Anymal-Feet", "Isaac-Velocity-Flat-UnitreeGo2")
def anymal_feet():
    """Observes its legs through a sensor. The USD file lists this robot's legs in no sorted order."""
    config = go2_stand()
    config.scene.robot = anymal_direct().scene.robot
    config.scene.wrench = JointWrenchSensorCfg(prim_path="{ENV_REGEX_NS}/Robot")
    legs = {"sensor_cfg": SceneEntityCfg("wrench", body_names=[".*THIGH", ".*SHANK"])}
    config.observations.policy.legs = ObservationTermCfg(func=mdp.body_incoming_wrench, params=legs)
    config.rewards.feet_air_time.params["sensor_cfg"].body_names = ".*FOOT"
    return config


@register("Lab-Cartpole-Subclass", "Isaac-Cartpole-Direct", "support.isaac_envs:CountsResets")
@register("Lab-Cartpole-Partial", "Isaac-Cartpole-Direct", "support.isaac_envs:PartlySuccessful")
def direct_cartpole():
    return resolve_task_config("Isaac-Cartpole-Direct", None, overrides=[])[0]


@register("Lab-Pendulum-MARL", "Isaac-Pendulum-MARL-Direct")
def two_agents():
    config = PendulumMARLEnvCfg()
    config.scene.robot.spawn.usd_path = usd_robots.cart_double_pendulum()
    return config


@register("Lab-Cartpole-Noisy", "Isaac-Cartpole-Direct")
def noisy_direct_cartpole():
    config = direct_cartpole()
    config.observation_noise_model = config.action_noise_model = NoiseModelCfg(noise_cfg=GaussianNoiseCfg(std=0.05))
    return config


@register("Lab-Geared", "Isaac-Cartpole")
def geared_pendulum():
    """A joint that follows another, and a block with a mesh that lies on the ground."""
    config = cartpole()
    config.scene.robot.spawn.usd_path = usd_robots.cart_double_pendulum(geared=True)
    config.scene.block = RigidObjectCfg(
        prim_path="{ENV_REGEX_NS}/Block",
        spawn=sim.MeshConeCfg(
            radius=0.2,
            height=0.1,
            rigid_props=sim.RigidBodyPropertiesCfg(),
            collision_props=sim.CollisionPropertiesCfg(),
        ),
        init_state=RigidObjectCfg.InitialStateCfg(pos=(1.0, 0.0, 0.05)),
    )
    config.sim.physics.solver_cfg.njmax, config.sim.physics.solver_cfg.nconmax = 64, 16
    return config


def gait_phase(env, period):
    """A clock that stands still with the robot."""
    angle = 2 * torch.pi * ((env.episode_length_buf * env.step_dt) % period / period)
    moves = env.command_manager.get_command("base_velocity").norm(dim=1, keepdim=True) >= 0.1
    return torch.stack([angle.sin(), angle.cos()], dim=1) * moves


def front_legs(env):
    return 2 * env.scene["robot"].data.joint_pos.torch[:, [4, 1]]


def padding(env):
    return torch.zeros(env.num_envs, 1, device=env.device)


def leg_length(env):
    return env.scene["robot"].data.joint_pos.torch[:, 2:3].cos()


@register("Lab-Go2-Gait", "Isaac-Velocity-Flat-UnitreeGo2")
def go2_gait():
    """A lab's own terms, and three frames of every term."""
    config = go2_flat()
    policy = config.observations.policy
    policy.gait = ObservationTermCfg(func=gait_phase, params={"period": 0.6})
    policy.front_legs = ObservationTermCfg(func=front_legs, clip=(-100, 100))
    policy.padding = ObservationTermCfg(func=padding)
    policy.history_length = 3
    return config


@register("Lab-Go2-Leg-Length", "Isaac-Velocity-Flat-UnitreeGo2")
def go2_leg_length():
    """Also has a term that is no copy of anything."""
    config = go2_gait()
    config.observations.policy.leg_length = ObservationTermCfg(func=leg_length)
    return config
