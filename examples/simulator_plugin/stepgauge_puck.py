"""A whole third-party simulator for stepgauge: push a puck to the middle of a table without sliding off it."""

from copy import deepcopy
from importlib import metadata
from types import MappingProxyType

import numpy as np

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.protocols import ActionSpace, Step, untimed
from stepgauge.sims.devices import cpu_only
from stepgauge.sims.overrides import apply_overrides, parse_overrides, set_value
from stepgauge.sims.viewing import no_window


class PuckSimulator:
    name = "puck"
    extensions = MappingProxyType({"viewer": "stepgauge_puck:PuckViewer"})

    def version(self):
        return metadata.version("stepgauge-puck")

    def tasks(self):
        return ["Puck-Reach"]

    def load_task(self, request, phase=untimed):
        if request.task not in self.tasks():
            raise InputError(f"There is no task {request.task!r}.", did_you_mean(request.task, self.tasks()))
        cpu_only(request.device, request.task)
        with phase("task_config"):
            return PuckTask(request)


class PuckTask:
    notes = ()
    policy_settings = ("dt", "max_force")
    incidental_settings = ("num_envs",)

    def __init__(self, request):
        self.name = request.task
        self.seed = request.seed or 0
        self._config = {"num_envs": 256, "dt": 0.1, "max_force": 1.0, "max_steps": 40, "goal_radius": 0.1}
        network = {"class_name": "MLPModel", "hidden_dims": [32, 32], "activation": "elu"}
        self._agent = {
            "class_name": "OnPolicyRunner",
            "experiment_name": "puck",
            "max_iterations": 20,
            "save_interval": 5,
            "num_steps_per_env": 16,
            "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
            "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
            "critic": deepcopy(network),
            "algorithm": {"class_name": "PPO", "gamma": 0.95},
        }
        overrides = parse_overrides(request.overrides)
        apply_overrides(self._config, overrides, "env")
        apply_overrides(self._agent, overrides, "agent")
        if request.num_envs is not None:
            self._config["num_envs"] = request.num_envs

    def config(self):
        return deepcopy(self._config)

    def set(self, key, value):
        set_value(self._config, key, value)

    def agent_config(self):
        return deepcopy(self._agent)

    def make_env(self, phase=untimed):
        with phase("env_creation"):
            return PuckEnv(self.seed, **self._config)


class PuckEnv:
    device = "cpu"
    action_space = ActionSpace(2, [-1.0, -1.0], [1.0, 1.0])
    terms = ("fell_off", "reached", "time_out")
    time_out_terms = ("time_out",)
    success_terms = ("reached",)

    def __init__(self, seed, num_envs, dt, max_force, max_steps, goal_radius):
        self.raw = self
        self.num_envs, self.step_dt, self.max_episode_length = num_envs, dt, max_steps
        self.max_force, self.goal_radius = max_force, goal_radius
        self.position, self.velocity = np.zeros((2, num_envs, 2))
        self._age = np.zeros(num_envs, dtype=int)
        self._fired, self._metrics = {}, {}
        self.reset(seed)

    def reset(self, seed):
        self._rng = np.random.default_rng(seed)
        return self._restart(np.ones(self.num_envs, dtype=bool))

    def step(self, actions):
        self.velocity += self.step_dt * (self.max_force * np.clip(actions, -1, 1) - self.velocity)
        self.position += self.step_dt * self.velocity
        self._age += 1
        distance = np.linalg.norm(self.position, axis=1)
        fell_off, reached = ~(distance < 1), distance < self.goal_radius  # A NaN falls off.
        terminated = fell_off | reached
        truncated = (self._age >= self.max_episode_length) & ~terminated
        self._fired = {"fell_off": fell_off, "reached": reached, "time_out": truncated}
        self._metrics = {"final_speed": np.linalg.norm(self.velocity, axis=1)}
        reward = (reached - 2.0 * fell_off - 0.1 * distance).astype(np.float32)
        return Step(self._restart(terminated | truncated), reward, terminated, truncated)

    def _restart(self, done):
        angle = self._rng.uniform(0, 2 * np.pi, done.sum())
        self.position[done] = 0.6 * np.column_stack([np.cos(angle), np.sin(angle)])
        self.velocity[done] = self._age[done] = 0
        return {"policy": np.hstack([self.position, self.velocity]).astype(np.float32)}

    def fired_terms(self):
        return self._fired

    def episode_metrics(self):
        return self._metrics

    def native(self, array):
        return np.asarray(array)

    def stagger_episodes(self):
        self._age[:] = self._rng.integers(self.max_episode_length, size=self.num_envs)

    def training_log(self):
        return {}

    def synchronize(self):
        pass

    def freeze_curriculum(self):
        pass

    def close(self):
        pass


class PuckViewer:
    """Optional. It lets `stepgauge play` film the task."""

    def __init__(self, task, view):
        if view.live:
            raise no_window("the puck has none")
        self._index = view.env_index
        rows, columns = np.indices((view.height, view.width))
        self._points = np.dstack([columns - view.width / 2, view.height / 2 - rows]) * 2 / min(view.width, view.height)

    def attach(self, env):
        self._env = env.raw

    def frame(self):
        picture = np.zeros((*self._points.shape[:2], 3), dtype=np.uint8)
        table, goal = ((0, 0), 1.0, (230, 230, 230)), ((0, 0), self._env.goal_radius, (60, 170, 90))
        for centre, radius, colour in (table, goal, (self._env.position[self._index], 0.06, (220, 30, 30))):
            picture[np.linalg.norm(self._points - centre, axis=2) < radius] = colour
        return picture

    def close(self):
        pass
