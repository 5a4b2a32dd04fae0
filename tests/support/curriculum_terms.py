"""Curriculum terms of the kinds that labs write, which follow the policy's results and log only the forward speed."""

import torch

COMMAND, REWARD = "base_velocity", "track_lin_vel_xy_exp"


def passes(env, env_ids, reward=REWARD):
    if env.common_step_counter % env.max_episode_length:
        return False
    earned = env.reward_manager._episode_sums[reward][env_ids].mean() / env.max_episode_length_s
    return earned > 0.8 * env.reward_manager.get_term_cfg(reward).weight


def wider(ends, limits):
    return [max(ends[0] - 0.1, limits[0]), min(ends[1] + 0.1, limits[1])]


def widen(env, env_ids, command=COMMAND, reward=REWARD, forward=(-1.0, 1.0)):
    """The config holds the first stage."""
    ranges = env.command_manager.get_term(command).cfg.ranges
    if passes(env, env_ids, reward):
        ranges.lin_vel_x, ranges.lin_vel_y = wider(ranges.lin_vel_x, forward), wider(ranges.lin_vel_y, (-0.6, 0.6))
    return torch.tensor(ranges.lin_vel_x[1])


def narrow_then_widen(env, env_ids):
    """The config holds the last stage."""
    ranges = env.command_manager.get_term(COMMAND).cfg.ranges
    if env.common_step_counter == 0:
        env.full_ranges = {name: getattr(ranges, name) for name in ("lin_vel_x", "lin_vel_y")}
        for name, ends in env.full_ranges.items():
            setattr(ranges, name, [0.1 * end for end in ends])
    if passes(env, env_ids):
        for name, limits in env.full_ranges.items():
            setattr(ranges, name, wider(getattr(ranges, name), limits))
    return torch.tensor(ranges.lin_vel_x[1])
