"""The rsl_rl settings for tasks that bring none of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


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
