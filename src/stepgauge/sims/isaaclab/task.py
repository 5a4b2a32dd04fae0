"""A configured Isaac Lab task."""

from __future__ import annotations

import copy
import importlib
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from stepgauge.base import plugins
from stepgauge.protocols import Env, PhaseTimer, TaskRequest, untimed
from stepgauge.sims.isaaclab import kit
from stepgauge.sims.learner import seed_of
from stepgauge.sims.managed.config import as_saved, robot_settings
from stepgauge.sims.managed.env import ManagedEnv
from stepgauge.sims.overrides import set_value
from stepgauge.sims.seeding import seed_everything

_DEFAULT_SEED = 42
_ENGINES = {
    "ovphysx": "ovphysx",
    "physx": "physx",
    "mjwarp": "newton_mjwarp",
    "kamino": "newton_kamino",
    "newton": "newton",
}
_TEAMS = ("IPPO", "MAPPO")
_POLICY_WORDS = {"action", "actions", "obs", "observation", "observations"}
_TRAINING_WORDS = {"rew", "reward", "penalty", "cost", "weight", "critic", "privileged", "teacher"}


class IsaacLabTask:
    """The `Task` of a manager-based or direct env."""

    incidental_settings: Sequence[str] = (
        "seed",
        "log_dir",
        "viewer",
        "ui_window_class_type",
        "recorders",
        "video_recorders",
        "export_io_descriptors",
        "scene.num_envs",
        "scene.terrain.num_envs",
        "sim.device",
        "sim.log*",
        "sim.save_logs_to_file",
        "sim.*visualizer*",
        "*.usd_dir",  # Where a converted URDF is put.
        "*.debug_vis",
        "*visualizer_cfg",
    )

    def __init__(
        self,
        name: str,
        request: TaskRequest,
        device: str,
        env_config: Any,
        agent_config: Any,
        closers: ExitStack,
        launched: bool,
    ) -> None:
        self.name = name
        typed = request.task.rpartition(":")[2]
        self.notes: Sequence[str] = [] if typed == name else [f"{typed} is called {name} in this Isaac Lab."]
        agent_seed = seed_of(agent_config) if isinstance(agent_config, dict) else getattr(agent_config, "seed", None)
        seeds = (request.seed, agent_seed, env_config.seed, _DEFAULT_SEED)
        self.seed: int = next(seed for seed in seeds if seed is not None and seed >= 0)
        self.raw = env_config
        self._agent = agent_config
        self._request = request
        self._closers = closers
        self._launched = launched
        env_config.seed = self.seed
        env_config.sim.device = device
        if request.num_envs is not None:
            env_config.scene.num_envs = request.num_envs
        # A direct env has no `observations` or `actions`, but keys such as `action_scale`.
        keys = ["decimation", "sim.dt", *filter(_concerns_policy, vars(env_config))]
        self.policy_settings: Sequence[str] = [*keys, *_robot_settings(env_config)]

    def config(self) -> dict[str, Any]:
        return as_saved(self.raw.to_dict())

    def set(self, key: Sequence[str], value: Any) -> None:
        set_value(self.raw, key, value)

    def agent_config(self) -> dict[str, Any]:
        agent = copy.deepcopy(self._agent)  # Isaac Lab can bring a config up to date only once.
        if isinstance(agent, dict):
            return as_saved(agent)
        modernise = getattr(importlib.import_module("isaaclab_rl.rsl_rl"), "handle_deprecated_rsl_rl_cfg", None)
        if modernise is not None and hasattr(agent, "num_steps_per_env"):
            agent = modernise(agent, plugins.installed_version("rsl-rl-lib"))
        return as_saved(agent.to_dict())

    def learner_env(self, env: Any, agent: Mapping[str, Any]) -> Any:
        library = self._request.rl_library
        wrappers, inner = importlib.import_module(f"isaaclab_rl.{library}"), env.as_gymnasium()
        if library == "rsl_rl":
            return wrappers.RslRlVecEnvWrapper(inner, clip_actions=agent.get("clip_actions"))
        if library == "skrl":  # Its multi-agent learners take the agents apart.
            return wrappers.SkrlVecEnvWrapper(env.raw if agent["agent"]["class"].upper() in _TEAMS else inner)
        if library == "sb3":
            return wrappers.Sb3VecEnvWrapper(inner)
        given = agent["params"].get("env", {})
        limits = [given.get(name, math.inf) for name in ("clip_observations", "clip_actions")]
        groups = [given["obs_groups"], given.get("concate_obs_groups", True)] if given.get("obs_groups") else []
        return wrappers.RlGamesVecEnvWrapper(inner, agent["params"]["config"]["device"], *limits, *groups)

    def runner_class(self) -> type | None:
        """A task names its runner in its agent config."""
        return None

    @property
    def physics(self) -> str:
        """The engine, as Isaac Lab's benchmark files name it. `physics=physx` is settled only by the launch."""
        config = getattr(self.raw.sim, "physics", None)
        if config is None:
            return "physx"
        classes = f"{type(config).__name__} {type(getattr(config, 'solver_cfg', None)).__name__}".lower()
        return next((name for word, name in _ENGINES.items() if word in classes), type(config).__name__)

    @property
    def whitelist_name(self) -> str:
        """The default whitelist of `bench startup`. 2.x has neither a cloner of its own nor Warp kernels in a step."""
        return "isaaclab_2x" if kit.is_2x() else "isaaclab"

    def backends(self) -> dict[str, str]:
        """The physics and rendering back ends, as Isaac Lab's benchmark files name them."""
        if self._launched:
            rendering = "isaacsim_rtx" if self._request.enable_cameras else "none"
        else:
            rendering = plugins.load("isaaclab.benchmark.capture:run_config_from_env_cfg")(self.raw).rendering_backend
        return {"physics_backend": self.physics, "rendering_backend": rendering}

    def launch(self, closers: ExitStack, cameras: bool = False) -> None:
        """Start what the config calls for, in 3.x."""
        flags = {"device": self.raw.sim.device, "enable_cameras": cameras, **kit.kit_flags(self._request.kit_args)}
        with kit.launching():
            closers.enter_context(plugins.load("isaaclab.app:launch_simulation")(self.raw, flags))
        if "physx" in self.physics:
            allow_physx_without_cuda()

    def make_env(self, phase: PhaseTimer = untimed) -> Env:
        import gymnasium

        if not self._launched:
            with phase("app_launch"):
                viewers = self.raw.sim.visualizer_cfgs if self._request.render else ()
                films_in_kit = any(viewer.visualizer_type == "kit" for viewer in viewers)  # Which takes cameras.
                self.launch(self._closers, self._request.enable_cameras or films_in_kit)
        with phase("env_creation"):
            seed_everything(self.seed)
            # In 3.x frames come from a visualizer in the config, not from a render mode.
            options: dict[str, Any] = {"render_mode": "rgb_array"} if self._launched and self._request.render else {}
            env = gymnasium.make(self.name, cfg=self.raw, **options)
            if hasattr(env.unwrapped, "possible_agents"):
                from isaaclab.envs import multi_agent_to_single_agent

                return ManagedEnv(multi_agent_to_single_agent(env), self._closers.close, raw=env.unwrapped)
            return ManagedEnv(env, self._closers.close)


def allow_physx_without_cuda() -> None:
    """PhysX's assets ask Warp for pinned memory, which only CUDA can give. With no GPU to copy to, any will do."""
    import warp

    if not warp.is_cuda_available():
        host = warp.get_device("cpu")
        host.pinned_allocator = host.default_allocator


def _robot_settings(config: Any) -> list[str]:
    """The default pose, gains and limits of what the policy drives. A cabinet's joints belong to the world."""
    places = {**vars(config), **{f"scene.{name}": asset for name, asset in vars(config.scene).items()}}
    # Not with hasattr, which would import the class that a lazy "module:name" string in the config stands for.
    robots = {key: asset for key, asset in places.items() if "actuators" in getattr(asset, "__dict__", ())}
    action_terms = vars(config.actions).values() if getattr(config, "actions", None) else ()
    driven = {f"scene.{term.asset_name}" for term in action_terms if hasattr(term, "asset_name")}
    chosen = [key for key in robots if key in driven] or [key for key in robots if "robot" in key] or list(robots)
    return [
        setting
        for key in chosen
        for setting in robot_settings(key, {f"actuators.{name}": one for name, one in robots[key].actuators.items()})
    ]


def _concerns_policy(key: str) -> bool:
    words = set(key.lower().split("_"))
    return bool(words & _POLICY_WORDS) and not words & _TRAINING_WORDS and key != "compute_final_obs"
