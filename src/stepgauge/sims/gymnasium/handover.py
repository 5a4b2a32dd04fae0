"""A Gymnasium env, described to a controller. Its observation is one array, which only traces can explain."""

from __future__ import annotations

from gymnasium.vector import SyncVectorEnv

from stepgauge.base import plugins
from stepgauge.protocols import Env
from stepgauge.sims.handover import Handover


def open_handover(env: Env) -> Handover:
    """MuJoCo is imported only for an env that runs on it."""
    is_loop = isinstance(env.raw, SyncVectorEnv)
    is_mujoco = is_loop and all(hasattr(env.raw.envs[0].unwrapped, name) for name in ("model", "data", "fullpath"))
    kind: type[Handover] = plugins.load(f"{__package__}.mujoco_env:MujocoEnvHandover") if is_mujoco else Handover
    return kind(env)
