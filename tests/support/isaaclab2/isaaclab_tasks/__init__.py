"""Env i falls after 3 + i steps, less the curriculum's level, unless the time limit of 6 comes first."""

from dataclasses import asdict, dataclass, field
from types import SimpleNamespace

import gymnasium
import numpy as np
import omni  # noqa: F401 - fails unless Kit has been started
import torch


@dataclass
class Sim:
    dt: float = 0.01
    device: str = "cuda:0"


@dataclass
class Scene:
    num_envs: int = 4096


@dataclass
class Config:
    sim: Sim = field(default_factory=Sim)
    scene: Scene = field(default_factory=Scene)
    seed: int | None = None
    decimation: int = 2

    def to_dict(self):
        return asdict(self)


class Terminations:
    """As in some 2025 releases, a term stays set until the env's next ending."""

    active_terms = ("time_out", "fell")

    def __init__(self, num_envs):
        self.flags = {name: torch.zeros(num_envs, dtype=torch.bool) for name in self.active_terms}

    def get_term(self, name):
        return self.flags[name]

    def get_term_cfg(self, name):
        return SimpleNamespace(time_out=name == "time_out")


class Env(gymnasium.Env):
    max_episode_length = 6
    single_action_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, cfg, **entry_points):
        self.num_envs, self.device, self.step_dt = cfg.scene.num_envs, cfg.sim.device, cfg.sim.dt * cfg.decimation
        self.cfg, self.scene, self.extras = cfg, SimpleNamespace(articulations={}), {}
        self.common_step_counter = self.level = self.resets = 0
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.termination_manager = Terminations(self.num_envs)
        self.curriculum_manager = SimpleNamespace(compute=self._promote)

    def _promote(self, env_ids):
        self.level += 1

    def _reset_idx(self, env_ids):
        self.curriculum_manager.compute(env_ids=env_ids)
        self.episode_length_buf[env_ids] = 0

    def reset(self, seed=None, options=None):
        torch.manual_seed(seed)
        self._reset_idx(slice(None))
        self.resets += 1
        return {"policy": torch.rand(self.num_envs, 2) * (self.resets > 1)}, {}  # The first reset differs.

    def step(self, action):
        self.common_step_counter += 1
        self.episode_length_buf += 1
        fell = self.episode_length_buf >= 3 + torch.arange(self.num_envs) - self.level
        time_out = self.episode_length_buf >= self.max_episode_length
        done = fell | time_out
        flags = self.termination_manager.flags
        flags["fell"], flags["time_out"] = (
            torch.where(done, fell, flags["fell"]),
            torch.where(done, time_out, flags["time_out"]),
        )
        self.episode_length_buf[done] = 0
        return {"policy": torch.rand(self.num_envs, 2)}, torch.ones(self.num_envs), fell, time_out, {"log": {}}


for name in ("Isaac-Stand-In-v0", "Lab-Own-v0"):
    gymnasium.register(name, Env, disable_env_checker=True, kwargs={"env_cfg_entry_point": Config})
