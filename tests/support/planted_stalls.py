"""Reward terms with the mistakes that `bench ops` looks for. `--import` adds those in $PLANTED to any managed task."""

import os

import torch

from stepgauge.bench.launch import BenchLaunch


def clean(env):
    return env.episode_length_buf.float() * 2


def item(env):
    age = env.episode_length_buf.float()
    return age / (1 + age.max().item())  # planted: item


def mask(env):
    age = env.episode_length_buf.float()
    return age - age[age > 2].sum()  # planted: boolean mask


def cpu(env):
    age = env.episode_length_buf.float()
    env.ages_for_a_plot = age.cpu()  # planted: cpu
    return age


def loop(env):
    age = env.episode_length_buf.float()
    return torch.stack([age[index] * 2 for index in range(env.num_envs)])  # planted: loop over envs


def make_env(launch, reset=True, original=BenchLaunch.make_env):
    config = launch.task.raw
    terms = config.rewards if isinstance(config.rewards, dict) else vars(config.rewards)
    kind = type(next(term for term in terms.values() if hasattr(term, "func")))
    for mistake in (item, mask, cpu, loop):
        is_planted = mistake.__name__ in os.environ["PLANTED"].split()
        terms[f"with_{mistake.__name__}"] = kind(func=mistake if is_planted else clean, weight=1.0)
    return original(launch, reset)


BenchLaunch.make_env = make_env
