"""Making built-in envs, and digging with the excavator by rule instead of by a trained policy."""

import numpy as np

from stepgauge.protocols import TaskRequest
from stepgauge.sims.builtin.simulator import BuiltinSimulator


def make_env(task, *overrides, num_envs=8, **request):
    words = ["sim.threads=1", *overrides]
    return BuiltinSimulator().load_task(TaskRequest(task, num_envs, overrides=words, **request)).make_env()


def steer(env, outward, upward, rake_speed):
    """The excavator's actions that slew to the site, and move the edge and turn the bucket at these speeds."""
    dig, tick = env.digging, 0.01
    target = dig.arm.angles_for(dig.reach + outward * tick, dig.height + upward * tick, dig.rake + rake_speed * tick)
    actions = (target.T - env.qpos[:, 1:]) / tick / env.config.actions.max_speeds[1:]
    actions /= np.maximum(np.abs(actions).max(axis=1, keepdims=True), 1)
    return np.column_stack([np.clip(-4 * dig.slew_error, -1, 1), actions])


def operator(env):
    """Slew, enter, drag as deep as the soil allows, curl, lift."""
    dig = env.digging
    done = (dig.fill > 0.97) | ((dig.reach < 2.95) & (dig.fill > 0.2))
    arrived = np.abs(dig.across) < 0.3
    depth = np.minimum(env.depth_limit - 0.08, 0.35)
    effort = dig.draft / 40e3  # The drives slow under load, and stall near 50 kN.
    dive = np.clip(-1.5 * (dig.height + depth), np.where(dig.height < 0.15, -0.2, -0.5), 0.2) + 0.3 * effort**3
    drag = np.where(dig.height < 0.05, -0.55 - 0.3 * effort, 0.0)
    curled = dig.rake < -0.3
    return steer(
        env,
        np.where(done, -0.05 * ~curled, drag * arrived),
        np.where(done, np.where(curled, 0.4, 0.03), dive * arrived),
        np.where(done, 2 * (-0.45 - dig.rake), 2 * (0.6 - dig.rake)),
    )


def first_episodes(env, policy, seed=0):
    """Each env's first outcome, and its metrics by name."""
    env.reset(seed)
    outcomes = np.full(env.num_envs, "", dtype=object)
    metrics = {name: np.zeros(env.num_envs) for name in env.episode_metrics()}
    while (outcomes == "").any():
        env.step(policy(env))
        for term, fired in env.fired_terms().items():
            ended = fired & (outcomes == "")
            outcomes[ended] = term
            for name, values in env.episode_metrics().items():
                metrics[name][ended] = values[ended]
    return outcomes, metrics
