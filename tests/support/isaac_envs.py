"""A lab's subclasses of Isaac Lab 3's stock direct envs."""

import torch
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv


class CountsResets(CartpoleEnv):
    resets = 0

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.resets += 1


class PartlySuccessful(CartpoleEnv):
    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.extras["log"]["Metrics/success_rate"] = torch.full((self.num_envs,), 0.5).mean()
