"""A vector of Gymnasium envs behind the `Env` seam."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces

from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.protocols import ActionSpace, Array, Observations, Step
from stepgauge.sims.seeding import seed_everything

_SUCCESS_KEYS = ("is_success", "success")
_PROBE_STEPS = 2000
_WEIGHED_BYTES = 2**27


class _MemoryCheck:
    """Sees each env as it is built. Each is an object of its own, so the first few show what all of them will take."""

    def __init__(self, name: str, num_envs: int) -> None:
        self._name, self._num_envs = name, num_envs
        self._built = self._start = 0

    def __call__(self, env: Any) -> Any:
        self._built += 1
        if self._built == 2:  # The first also imports its libraries.
            self._start = psutil.Process().memory_info().rss
        elif self._built % 32 == 2 and (used := psutil.Process().memory_info().rss - self._start) > _WEIGHED_BYTES:
            needed = used * (self._num_envs - self._built) / (self._built - 2)
            if needed > (free := psutil.virtual_memory().available):
                raise InputError(
                    f"{self._num_envs:,} envs of {self._name} would take about {units.size(used + needed)}, "
                    f"and {units.size(used + free)} of memory is free.",
                    "Lower --num_envs.",
                )
        return env


class GymnasiumEnv:
    """Steps its envs one after another, resetting each within the step that ends it.

    An env's own vector version is passed over: those reset a step late, which would add a step of no episode.
    """

    device = "cpu"
    terms: Sequence[str] = ("success", "terminated", "time_out")
    time_out_terms: Sequence[str] = ("time_out",)

    def __init__(self, name: str, num_envs: int, max_episode_steps: int | None, arguments: dict[str, Any]) -> None:
        if not hasattr(gymnasium.vector, "AutoresetMode"):
            raise InputError(f"Gymnasium {gymnasium.__version__} is too old.", "Run: pip install 'gymnasium>=1.1'")
        vector: Any = gymnasium.make_vec(
            name,
            num_envs,
            vectorization_mode="sync",
            vector_kwargs={"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP},
            max_episode_steps=max_episode_steps,
            wrappers=[_MemoryCheck(name, num_envs)],
            **arguments,
        )
        self.raw = vector
        self.num_envs = num_envs
        self.max_episode_length = max_episode_steps
        first = self.raw.envs[0].unwrapped
        self.step_dt: float | None = getattr(first, "dt", getattr(first, "tau", None))
        self._space = self.raw.single_action_space
        self.action_space = _describe(self._space, name)
        self._last_info: Mapping[str, Any] = {}
        self._terminated = self._truncated = np.zeros(num_envs, dtype=bool)
        self._reports_success: bool | None = None

    @property
    def success_terms(self) -> Sequence[str]:
        """Empty for an env that never speaks of success, whose rate is unknown rather than 0%."""
        if self._reports_success is None:
            self._reports_success = self._probe_for_success()
        return ("success",) if self._reports_success else ()

    def reset(self, seed: int) -> Observations:
        # Given one integer, Gymnasium seeds env i with seed + i: seeds 0 and 1 would share all episodes but one.
        seeds = [(seed * self.num_envs + index) % 2**31 for index in range(self.num_envs)]
        seed_everything(seed)  # For envs that draw from the global generators.
        return self._flatten(self.raw.reset(seed=seeds)[0])

    def step(self, actions: Array) -> Step:
        if self.action_space.discrete:
            actions = actions + self._space.start
        else:
            actions = np.clip(actions.reshape(self.num_envs, *self._space.shape), self._space.low, self._space.high)
        observations, reward, self._terminated, self._truncated, info = self.raw.step(actions)
        self._last_info = info.get("final_info", {})
        return Step(self._flatten(observations), reward, self._terminated, self._truncated)

    def fired_terms(self) -> Mapping[str, Array]:
        success = np.zeros(self.num_envs, dtype=bool)
        for key in _SUCCESS_KEYS:
            if key in self._last_info:
                self._reports_success = True
                success |= np.asarray(self._last_info[key], dtype=bool).reshape(self.num_envs, -1).all(axis=1)
        return {"success": success, "terminated": self._terminated & ~success, "time_out": self._truncated}

    def episode_metrics(self) -> Mapping[str, Array]:
        """The numbers under `info["episode_metrics"]` on an episode's last step."""
        offered = self._last_info.get("episode_metrics", {})
        return {
            name: np.where(offered[f"_{name}"], values, np.nan)
            for name, values in offered.items()
            if not name.startswith("_")
        }

    def native(self, array: Array) -> Array:
        return np.asarray(array, dtype=self._space.dtype)

    def synchronize(self) -> None:
        pass

    def freeze_curriculum(self) -> None:
        pass

    def stagger_episodes(self) -> None:
        """Left undone: the time limit is a wrapper's own."""

    def training_log(self) -> Mapping[str, Any]:
        ended = self._terminated | self._truncated
        if not ended.any():
            return {}
        shares = {name: float(fired[ended].mean()) for name, fired in self.fired_terms().items()}
        if not self._reports_success:
            del shares["success"]
        return {f"Episode_Termination/{name}": share for name, share in shares.items()}

    def close(self) -> None:
        self.raw.close()

    def _flatten(self, batch: Any) -> Observations:
        space = self.raw.single_observation_space
        if not isinstance(space, spaces.Box):
            batch = [
                spaces.flatten(space, one) for one in gymnasium.vector.utils.iterate(self.raw.observation_space, batch)
            ]
        return {"policy": np.asarray(batch, dtype=np.float32).reshape(self.num_envs, -1)}

    def _probe_for_success(self) -> bool:
        """Play one episode at random in the first env. Whatever follows starts with a reset."""
        env = self.raw.envs[0]
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(_PROBE_STEPS):
            *_, terminated, truncated, info = env.step(env.action_space.sample())
            if any(key in info for key in _SUCCESS_KEYS):
                return True
            if terminated or truncated:
                break
        return False


def _describe(space: gymnasium.Space[Any], name: str) -> ActionSpace:
    if isinstance(space, spaces.Discrete):
        return ActionSpace(int(space.n), discrete=True)
    if isinstance(space, spaces.Box):
        return ActionSpace(space.low.size, space.low.ravel().tolist(), space.high.ravel().tolist())
    raise InputError(f"{name} takes {type(space).__name__} actions.", "Wrap it so that it takes Box or Discrete ones.")
