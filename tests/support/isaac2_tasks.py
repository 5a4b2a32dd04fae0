"""A lab's own tasks for Isaac Lab 2.x. As any lab's module does, this one needs Kit running before it is imported."""

import ctypes

import gymnasium
import torch
from isaaclab.envs import mdp
from isaaclab.managers import CurriculumTermCfg, EventTermCfg, RewardTermCfg
from isaaclab.terrains import MeshPlaneTerrainCfg, MeshPyramidStairsTerrainCfg
from isaaclab.utils import configclass
from isaaclab_tasks.direct.cartpole.cartpole_env import CartpoleEnv
from isaaclab_tasks.utils import load_cfg_from_registry


def register(name, stock, env_class=None):
    """Register a stock task under another name, with a function that changes its config."""

    def decorate(change):
        def make_config():
            config = load_cfg_from_registry(stock, "env_cfg_entry_point")
            change(config)
            return config

        spec = gymnasium.spec(stock)
        kwargs = {**spec.kwargs, "env_cfg_entry_point": make_config}
        gymnasium.register(name, env_class or spec.entry_point, disable_env_checker=True, kwargs=kwargs)

    return decorate


@register("Lab-Cartpole-v0", "Isaac-Cartpole-v0")
def short_episodes(config):
    config.episode_length_s = 1.0


@register("Lab-Segfault-v0", "Isaac-Cartpole-v0")
def crashing(config):
    ctypes.string_at(0)


class Staggered(CartpoleEnv):
    """Each step is worth 1 and nothing fails. Like the stock Anymal's, a reset of every env scatters their clocks."""

    def _get_rewards(self):
        return torch.ones(self.num_envs)

    def _get_dones(self):
        fell, timed_out = super()._get_dones()
        return torch.zeros_like(fell), timed_out

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        if len(env_ids) == self.num_envs:
            self.episode_length_buf[:] = torch.randint_like(self.episode_length_buf, self.max_episode_length)


@register("Lab-Staggered-v0", "Isaac-Cartpole-Direct-v0", Staggered)
def hundred_steps(config):
    config.episode_length_s = 99.5 / 60


def gravity(env):
    return torch.full((env.num_envs,), -env.sim.physics_sim_view.get_gravity()[2])


@register("Lab-Gravity-v0", "Isaac-Cartpole-v0")
def rising_gravity(config):
    """Dexsuite's curriculum, which is new in 2.3. An episode of one second is worth g, and 100 more late on."""
    from isaaclab_tasks.manager_based.manipulation.dexsuite.adr_curriculum import CurriculumCfg

    @configclass
    class Curriculum:
        adr = CurriculumCfg().adr
        gravity_adr = CurriculumCfg().gravity_adr
        bonus = CurriculumTermCfg(
            func=mdp.modify_reward_weight, params={"term_name": "alive", "weight": 100.0, "num_steps": 5000}
        )

    @configclass
    class Rewards:
        weight = RewardTermCfg(func=gravity, weight=1.0)
        alive = RewardTermCfg(func=mdp.is_alive, weight=0.0)

    zero = {"gravity_distribution_params": ([0.0, 0.0, 0.0], [0.0, 0.0, 0.0]), "operation": "abs"}
    config.events.variable_gravity = EventTermCfg(func=mdp.randomize_physics_scene_gravity, mode="reset", params=zero)
    config.curriculum, config.rewards, config.episode_length_s = Curriculum(), Rewards(), 1.0
    config.terminations.cart_out_of_bounds = None


@register("Lab-Go2-Rough-v0", "Isaac-Velocity-Rough-Unitree-Go2-v0")
def small_terrain(config):
    """Without the height scan, whose rays need a USD mesh."""
    config.scene.height_scanner = config.observations.policy.height_scan = None
    generator = config.scene.terrain.terrain_generator
    stairs = MeshPyramidStairsTerrainCfg(step_height_range=(0.02, 0.1), step_width=0.5, platform_width=3.0)
    generator.sub_terrains = {"flat": MeshPlaneTerrainCfg(), "stairs": stairs}
    generator.num_rows, generator.num_cols, generator.border_width = 4, 2, 1.0
    config.scene.terrain.max_init_terrain_level = 0
