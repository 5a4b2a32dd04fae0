"""A Gymnasium env that exists only as a vector, in each autoreset mode, on NumPy and on torch.

Env i's episodes last i + 2 steps. A step pays 1 plus its action, and the even envs succeed.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


class Countdown(VectorEnv):
    def __init__(self, num_envs, mode, on_torch, max_episode_steps=20, device="cpu", render_mode=None):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode[mode]}
        self.single_observation_space = spaces.Dict({"age": spaces.Box(0, 99, (1,))})
        self.single_action_space = spaces.Box(-9.0, 9.0, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._is_late, self._on_torch, self._limit = mode == "NEXT_STEP", on_torch, max_episode_steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age, self._ended = np.zeros(self.num_envs), np.zeros(self.num_envs, dtype=bool)
        return self._observe(), {}

    def step(self, actions):
        assert isinstance(actions, np.ndarray) != self._on_torch
        resetting, index = self._ended & self._is_late, np.arange(self.num_envs)
        self._age = np.where(resetting, 0, self._age + 1)
        reward = np.where(resetting, 0.0, 1 + np.asarray(actions)[:, 0])
        terminated = self._age == index + 2
        truncated = ~terminated & (self._age == self._limit)
        self._ended = terminated | truncated
        last = {
            "is_success": self._give(terminated & (index % 2 == 0)),
            "episode_metrics": {"age": self._give(self._age)},
        }
        if not self._is_late:
            self._age, last = np.where(self._ended, 0, self._age), {"final_info": last}
        return self._observe(), *map(self._give, (reward, terminated, truncated)), last

    def render(self):
        return [np.full((16, 16, 3), index, dtype=np.uint8) for index in range(self.num_envs)]

    def _observe(self):
        return {"age": self._give(self._age[:, None].astype(np.float32))}

    def _give(self, array):
        if not self._on_torch:
            return array
        import torch

        return torch.tensor(array)


NAMES = []
for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED"):
    for arrays in ("NumPy", "Torch"):
        name = f"Countdown-{mode}-{arrays}-v0"
        gymnasium.register(name, vector_entry_point=Countdown, kwargs={"mode": mode, "on_torch": arrays == "Torch"})
        NAMES += [f"{__name__}:{name}"] * (mode != "DISABLED")
