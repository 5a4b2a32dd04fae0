"""Agent configs for tasks that bring none of their own: PPO for rsl_rl, and the same for each other library."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.protocols import TaskRequest


def ppo_config(
    experiment_name: str,
    *,
    max_iterations: int,
    save_interval: int,
    num_steps_per_env: int,
    hidden_dims: Sequence[int],
    obs_normalization: bool = True,
    init_std: float = 1.0,
    **algorithm: Any,
) -> dict[str, Any]:
    """A whole config for `OnPolicyRunner`. Further keywords replace PPO's settings."""

    def network(distribution: dict[str, Any] | None) -> dict[str, Any]:
        return {
            "class_name": "MLPModel",
            "hidden_dims": list(hidden_dims),
            "activation": "elu",
            "obs_normalization": obs_normalization,
            "distribution_cfg": distribution,
        }

    return {
        "class_name": "OnPolicyRunner",
        "seed": 42,
        "device": "cpu",
        "experiment_name": experiment_name,
        "run_name": "",
        "logger": "tensorboard",
        "wandb_project": "stepgauge",
        "max_iterations": max_iterations,
        "save_interval": save_interval,
        "num_steps_per_env": num_steps_per_env,
        "init_at_random_ep_len": True,
        "clip_actions": None,
        "check_for_nan": True,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": network({"class_name": "GaussianDistribution", "init_std": init_std, "std_type": "scalar"}),
        "critic": network(None),
        "algorithm": {
            "class_name": "PPO",
            "num_learning_epochs": 4,
            "num_mini_batches": 4,
            "learning_rate": 1e-3,
            "schedule": "adaptive",
            "desired_kl": 0.01,
            "gamma": 0.99,
            "lam": 0.95,
            "clip_param": 0.2,
            "entropy_coef": 0.005,
            "value_loss_coef": 1.0,
            "use_clipped_value_loss": True,
            "max_grad_norm": 1.0,
            "rnd_cfg": None,
            "symmetry_cfg": None,
            **algorithm,
        },
    }


def require_usual_agent(request: TaskRequest) -> None:
    """Refuse `--agent` for a task that has one config for each library."""
    if request.agent_entry_point != f"{request.rl_library}_cfg_entry_point":
        raise InputError(
            f"{request.task} has no agent config {request.agent}: only Isaac Lab's tasks register several.",
            "Leave out --agent, and change settings with agent.KEY=VALUE.",
        )


def agent_for(request: TaskRequest, ppo: dict[str, Any]) -> dict[str, Any]:
    """A `ppo_config` in the layout of the request's library, as Isaac Lab's own configs spell that."""
    require_usual_agent(request)
    translate = {"skrl": _for_skrl, "rl_games": _for_rl_games, "sb3": _for_sb3}.get(request.rl_library)
    if translate is None:
        return ppo
    if ppo["obs_groups"]["actor"] != ["policy"]:
        raise InputError(f"{request.task} has an agent config only for rsl_rl.", "Leave out --rl_library.")
    return translate(ppo, ppo["actor"], ppo["algorithm"])


def seed_of(agent: Mapping[str, Any]) -> int | None:
    """The seed in any library's config."""
    seed: int | None = agent.get("params", agent).get("seed")
    return seed


def _for_skrl(ppo: Mapping[str, Any], actor: Mapping[str, Any], algorithm: Mapping[str, Any]) -> dict[str, Any]:
    def model(kind: str, output: str) -> dict[str, Any]:
        layers = {"name": "net", "input": "OBSERVATIONS", "layers": list(actor["hidden_dims"]), "activations": "elu"}
        return {"class": kind, "clip_actions": False, "network": [layers], "output": output}

    steps, log_std = ppo["num_steps_per_env"], math.log(actor["distribution_cfg"]["init_std"])
    return {
        "seed": ppo["seed"],
        "models": {
            "separate": True,
            "policy": {**model("GaussianMixin", "ACTIONS"), "initial_log_std": log_std},
            "value": model("DeterministicMixin", "ONE"),
        },
        "memory": {"class": "RandomMemory", "memory_size": -1},
        "agent": {
            "class": "PPO",
            "rollouts": steps,
            "learning_epochs": algorithm["num_learning_epochs"],
            "mini_batches": algorithm["num_mini_batches"],
            "discount_factor": algorithm["gamma"],
            "lambda": algorithm["lam"],
            "learning_rate": algorithm["learning_rate"],
            "learning_rate_scheduler": "KLAdaptiveLR",
            "learning_rate_scheduler_kwargs": {"kl_threshold": algorithm["desired_kl"]},
            "state_preprocessor": "RunningStandardScaler" if actor["obs_normalization"] else None,
            "state_preprocessor_kwargs": None,
            "value_preprocessor": "RunningStandardScaler",
            "value_preprocessor_kwargs": None,
            "grad_norm_clip": algorithm["max_grad_norm"],
            "ratio_clip": algorithm["clip_param"],
            "entropy_loss_scale": algorithm["entropy_coef"],
            "value_loss_scale": algorithm["value_loss_coef"],
            "time_limit_bootstrap": False,  # skrl 2 would value the first observation of the next episode.
            "experiment": {
                "directory": ppo["experiment_name"],
                "experiment_name": "",
                "write_interval": steps,
                "checkpoint_interval": ppo["save_interval"] * steps,
            },
        },
        "trainer": {
            "class": "SequentialTrainer",
            "timesteps": ppo["max_iterations"] * steps,
            "environment_info": "log",
        },
    }


def _for_rl_games(ppo: Mapping[str, Any], actor: Mapping[str, Any], algorithm: Mapping[str, Any]) -> dict[str, Any]:
    gaussian = {
        "mu_activation": "None",
        "sigma_activation": "None",
        "mu_init": {"name": "default"},
        "sigma_init": {"name": "const_initializer", "val": math.log(actor["distribution_cfg"]["init_std"])},
        "fixed_sigma": True,
    }
    mlp = {"units": list(actor["hidden_dims"]), "activation": "elu", "initializer": {"name": "default"}}
    config = {
        "name": ppo["experiment_name"],
        "env_name": "rlgpu",
        "device": ppo["device"],
        "device_name": ppo["device"],
        "torch_compile": False,
        "mixed_precision": False,
        "max_epochs": ppo["max_iterations"],
        "save_frequency": ppo["save_interval"],
        "horizon_length": ppo["num_steps_per_env"],
        "minibatch_size_per_env": ppo["num_steps_per_env"] // algorithm["num_mini_batches"],
        "mini_epochs": algorithm["num_learning_epochs"],
        "clip_actions": False,  # True would also stretch them to the bounds.
        "normalize_input": actor["obs_normalization"],
        "normalize_value": True,
        "normalize_advantage": True,
        "value_bootstrap": True,
        "reward_shaper": {"scale_value": 1.0},
        "gamma": algorithm["gamma"],
        "tau": algorithm["lam"],
        "learning_rate": algorithm["learning_rate"],
        "lr_schedule": "adaptive",
        "kl_threshold": algorithm["desired_kl"],
        "e_clip": algorithm["clip_param"],
        "clip_value": algorithm["use_clipped_value_loss"],
        "entropy_coef": algorithm["entropy_coef"],
        "critic_coef": 2 * algorithm["value_loss_coef"],  # rl_games halves it.
        "bounds_loss_coef": 0.0,
        "truncate_grads": True,
        "grad_norm": algorithm["max_grad_norm"],
    }
    return {
        "params": {
            "seed": ppo["seed"],
            "env": {"clip_observations": math.inf, "clip_actions": math.inf},
            "algo": {"name": "a2c_continuous"},
            "model": {"name": "continuous_a2c_logstd"},
            "network": {"name": "actor_critic", "separate": True, "space": {"continuous": gaussian}, "mlp": mlp},
            "config": config,
        }
    }


def _for_sb3(ppo: Mapping[str, Any], actor: Mapping[str, Any], algorithm: Mapping[str, Any]) -> dict[str, Any]:
    network = {"activation_fn": "nn.ELU", "net_arch": list(actor["hidden_dims"])}
    return {
        "seed": ppo["seed"],
        "device": ppo["device"],
        "policy": "MlpPolicy",
        "policy_kwargs": {**network, "log_std_init": math.log(actor["distribution_cfg"]["init_std"])},
        "n_timesteps": 1_000_000,
        "n_steps": ppo["num_steps_per_env"],
        "n_minibatches": algorithm["num_mini_batches"],
        "n_epochs": algorithm["num_learning_epochs"],
        "normalize_input": actor["obs_normalization"],
        "normalize_value": actor["obs_normalization"],
        "gamma": algorithm["gamma"],
        "gae_lambda": algorithm["lam"],
        "learning_rate": algorithm["learning_rate"],
        "clip_range": algorithm["clip_param"],
        "ent_coef": algorithm["entropy_coef"],
        "vf_coef": algorithm["value_loss_coef"],
        "max_grad_norm": algorithm["max_grad_norm"],
    }
