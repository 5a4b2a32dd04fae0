"""Runs made by the installed skrl, rl_games and Stable-Baselines3, each with the library's own deterministic player.

A player is called with observations and with the envs that finished on the step before. Run as a script, this writes
the fixtures that tests/agents reads without those libraries:  python -m support.learners FOLDER NAME...
"""

import copy
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
import yaml
from gymnasium import spaces

NUM_ENVS = 6
FINISHED = torch.tensor([[0] * 6, [1, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 0], [0] * 6], dtype=torch.bool)
VECTOR = spaces.Box(-np.inf, np.inf, (5,))
ACTIONS = spaces.Box(-np.inf, np.inf, (2,))


def draw(space=VECTOR, count=NUM_ENVS):
    """Off centre and wide, so that a missing normaliser or clip shows."""
    if isinstance(space, spaces.Dict):
        return {name: draw(part, count) for name, part in space.items()}
    if space.dtype == np.uint8:
        return torch.randint(256, (count, *space.shape), dtype=torch.uint8)
    return 1 + 4 * torch.randn(count, *space.shape)


def assert_plays_like(policy, player, space=VECTOR):
    for finished in FINISHED:
        observations = draw(space)
        policy.reset(finished)
        actions, wanted = policy({"policy": observations}), torch.as_tensor(player(observations, finished))
        actions = actions if wanted.is_floating_point() else actions.argmax(dim=-1)
        torch.testing.assert_close(actions, wanted, atol=1e-5, rtol=0)


def write_config(folder, config):
    (folder / "params").mkdir(parents=True, exist_ok=True)
    (folder / "params/agent.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def shake(module):
    """New networks give actions near zero, which no clip would change."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))


def skrl_config(separate=False, scaler=True, **policy):
    source = "STATES" if _is_skrl_1() else "OBSERVATIONS"
    network = [{"name": "net", "input": source, "layers": [8, 8], "activations": "elu"}]
    policy = {"class": "GaussianMixin", "clip_actions": False, "network": network, "output": "ACTIONS", **policy}
    value = {"class": "DeterministicMixin", "network": copy.deepcopy(policy["network"]), "output": "ONE"}
    return {
        "seed": 1,
        "models": {"separate": separate, "policy": policy, "value": value},
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "PPO",
            "rollouts": 16,
            "mini_batches": 1,
            "learning_epochs": 2,
            "state_preprocessor": "RunningStandardScaler" if scaler else None,
            "state_preprocessor_kwargs": {"clip_threshold": 2.0} if scaler else None,
            "experiment": {"directory": "made", "experiment_name": "", "write_interval": 0, "checkpoint_interval": 0},
        },
        "trainer": {"class": "SequentialTrainer", "timesteps": 160, "close_environment_at_exit": False},
    }


def skrl_agent(config, space=VECTOR, actions=ACTIONS):
    from skrl.utils.runner.torch import Runner

    env = SimpleNamespace(
        device="cpu", num_envs=NUM_ENVS, num_agents=1, observation_space=space, state_space=None, action_space=actions
    )
    config = copy.deepcopy(config)
    config["agent"]["experiment"] |= {"write_interval": 0, "checkpoint_interval": 0}
    config["trainer"]["close_environment_at_exit"] = False
    return Runner(env, config).agent


def skrl_player(agent):
    from skrl.utils.spaces.torch import flatten_tensorized_space

    def play(observations, finished):
        inputs = [flatten_tensorized_space(observations), *[None] * (not _is_skrl_1())]
        with torch.no_grad():
            outputs = agent.act(*inputs, timestep=0, timesteps=0)[-1]
        return outputs["mean_actions"] if "mean_actions" in outputs else outputs["net_output"].argmax(dim=-1)

    return play


def save_skrl(folder, space=VECTOR, actions=ACTIONS, normalise=True, **settings):
    from skrl.utils.spaces.torch import flatten_tensorized_space

    config = skrl_config(scaler=normalise, **settings)
    agent = skrl_agent(config, space, actions)
    shake(agent.policy)
    scaler = agent._state_preprocessor if _is_skrl_1() else agent._observation_preprocessor
    scaler(flatten_tensorized_space(draw(space, 64)), train=True)
    write_config(folder, config)
    (folder / "checkpoints").mkdir(exist_ok=True)
    agent.save(str(folder / "checkpoints/agent_160.pt"))
    return folder / "checkpoints/agent_160.pt", skrl_player(agent)


def rl_games_config(limit=2.0, rescale=True, discrete=False, **network):
    continuous = {
        **dict.fromkeys(("mu_activation", "sigma_activation"), "None"),
        "mu_init": {"name": "default"},
        "sigma_init": {"name": "const_initializer", "val": 0},
        "fixed_sigma": True,
    }
    mlp = {"units": [8, 8], "activation": "elu", "initializer": {"name": "default"}}
    space = {"discrete": None} if discrete else {"continuous": continuous | network.pop("head", {})}
    ppo = {
        "gamma": 0.99,
        "tau": 0.95,
        "learning_rate": 1e-3,
        "lr_schedule": "constant",
        "e_clip": 0.2,
        "entropy_coef": 0.0,
        "critic_coef": 1,
        "grad_norm": 1.0,
        "clip_value": False,
        "bounds_loss_coef": 0.0,
        "normalize_advantage": True,
        "horizon_length": 16,
        "minibatch_size": 64,
        "mini_epochs": 2,
    }
    config = {"name": "made", "env_name": "rlgpu", "normalize_input": True, "clip_actions": rescale, "max_epochs": 10}
    return {
        "params": {
            "seed": 1,
            "env": {"clip_observations": 6.0, "clip_actions": limit},
            "algo": {"name": "a2c_discrete" if discrete else "a2c_continuous"},
            "model": {"name": "discrete_a2c" if discrete else "continuous_a2c_logstd"},
            "network": {"name": "actor_critic", "space": space, "mlp": mlp | network.pop("mlp", {}), **network},
            "config": {**config, **ppo, "reward_shaper": {"scale_value": 1.0}, "torch_compile": False},
        }
    }


def rl_games_player(config, space=VECTOR, num_actions=2, checkpoint=None):
    """rl_games' player behind the clipping of Isaac Lab's wrapper, and the player's model."""
    from rl_games.torch_runner import Runner

    config = copy.deepcopy(config)
    params = config["params"]
    inputs, outputs = params["env"]["clip_observations"], params["env"]["clip_actions"]
    discrete = "discrete" in params["network"]["space"]
    actions = spaces.Discrete(num_actions) if discrete else spaces.Box(-outputs, outputs, (num_actions,))
    params["torch_threads"] = 1
    params["config"] |= {"device_name": "cpu", "env_info": {"observation_space": space, "action_space": actions}}
    runner = Runner()
    runner.load(config)
    player = runner.create_player()
    if checkpoint:
        player.restore(str(checkpoint))
    player.get_batch_size(draw(space), 1)
    player.reset()

    def play(observations, finished):
        for state in player.states or ():
            state[:, finished] = 0
        actions = player.get_action(observations.clamp(-inputs, inputs), is_deterministic=True)
        return actions if discrete else actions.clamp(-outputs, outputs)

    return play, player.model


def save_rl_games(folder, space=VECTOR, normalise=True, **settings):
    config = rl_games_config(**copy.deepcopy(settings))
    config["params"]["config"]["normalize_input"] = normalise
    play, model = rl_games_player(config, space, 3 if settings.get("discrete") else 2)
    shake(model)
    if normalise:
        model.running_mean_std.train()(0.1 * draw(space, 64))
    model.eval()
    write_config(folder, config)
    (folder / "nn").mkdir(exist_ok=True)
    torch.save({"model": model.state_dict(), "epoch": 20, "last_mean_rewards": np.float32(1)}, folder / "nn/made.pth")
    return folder / "nn/made.pth", play


class Drifting(gymnasium.Env):
    """Observations that wander, each feature on a scale of its own, so that a model can be trained a little."""

    def __init__(self, space, actions):
        self.observation_space, self.action_space = space, actions
        self._random = np.random.default_rng(int(torch.randint(1000, ())))

    def reset(self, *, seed=None, options=None):
        self._last = None
        return self.step(None)[0], {}

    def step(self, action):
        self._last = self._after(self._last, self.observation_space)
        return self._last, float(self._random.normal()), False, False, {}

    def _after(self, last, space):
        if isinstance(space, spaces.Dict):
            return {name: self._after(last and last[name], part) for name, part in space.items()}
        if space.dtype == np.uint8:
            return space.sample()
        change = np.geomspace(0.3, 5, space.shape[-1]) * self._random.normal(size=space.shape)
        return (1 + change if last is None else last + 0.1 * change).astype(space.dtype)


def sb3_player(model, normaliser=None):
    def play(observations, finished):
        is_dict = isinstance(observations, dict)
        arrays = {name: part.numpy() for name, part in observations.items()} if is_dict else observations.numpy()
        return model.predict(normaliser.normalize_obs(arrays) if normaliser else arrays, deterministic=True)[0]

    return play


def sb3_model(env, algorithm="PPO", policy="MlpPolicy", **options):
    """A small model of Stable-Baselines3 or sb3-contrib."""
    import sb3_contrib
    import stable_baselines3

    on_policy = {"n_steps": 16, "batch_size": 16}
    sizes = {
        "PPO": on_policy,
        "TRPO": on_policy,
        "MaskablePPO": on_policy,
        "A2C": {"n_steps": 16},
        "ARS": {"n_delta": 1},
    }
    settings = sizes.get(algorithm, {"buffer_size": 256, "batch_size": 16})
    if options.pop("use_sde", False):
        settings = {**settings, "use_sde": True}
    options = options if policy == "LinearPolicy" else {"net_arch": [8, 8], **options}
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    return kind(policy, env, policy_kwargs=options, device="cpu", seed=0, **settings)


def save_sb3(folder, space=VECTOR, actions=None, normalise=True, **settings):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    actions = actions or spaces.Box(np.float32([-0.5, -3]), np.float32([0.25, 1]))
    num_envs = 1 if settings.get("algorithm") == "ARS" else 2
    env = DummyVecEnv([lambda: gymnasium.wrappers.TimeLimit(Drifting(space, actions), 20)] * num_envs)
    env = VecNormalize(env, clip_obs=4.0) if normalise else env
    model = sb3_model(env, **settings)
    model.learn(32)
    shake(model.policy)
    folder.mkdir(exist_ok=True)
    model.save(folder / "model.zip")
    if normalise:
        env.save(folder / "model_vecnormalize.pkl")
    return folder / "model.zip", sb3_player(model, env if normalise else None)


def _is_skrl_1():
    import skrl

    return skrl.__version__.startswith("1.")


FIXTURES = {
    "skrl-1.4.3": save_skrl,
    "skrl-2.1.1": lambda folder: save_skrl(folder, separate=True),
    "rl_games-1.6.5": save_rl_games,
    "rl_games-1.6.5-lstm": lambda folder: save_rl_games(
        folder, rnn={"name": "lstm", "units": 4, "layers": 2, "before_mlp": True, "layer_norm": True}
    ),
    "sb3-2.9.2": save_sb3,
}

if __name__ == "__main__":
    for name in sys.argv[2:]:
        run = Path(sys.argv[1], name)
        _, player = FIXTURES[name](run)
        steps = [draw() for _ in FINISHED]
        played = [np.asarray(player(*step)) for step in zip(steps, FINISHED, strict=True)]
        np.savez(run / "reference_actions.npz", obs=np.stack(steps), finished=FINISHED.numpy(), actions=played)
