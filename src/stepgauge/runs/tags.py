"""What a tag means, whichever library wrote it and however it spelt it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

ITERATION, ENV_STEP, SECOND = "iteration", "env step", "second"


@dataclass(frozen=True)
class Family:
    """One library's names, in the form that `spelling` gives, and what its step counts."""

    library: str
    step: str
    reward: str
    length: str
    speed: str = ""


FAMILIES = (
    Family("rsl_rl", ITERATION, "train/mean_reward", "train/mean_episode_length", "perf/total_fps"),
    Family("rsl_rl", ITERATION, "training/mean_reward", "training/mean_episode_length", "performance/steps_per_second"),
    Family("skrl", "timestep", "reward/total_reward_(mean)", "episode/total_timesteps_(mean)"),
    Family("rl_games", ITERATION, "rewards/iter", "episode_lengths/iter", "performance/step_inference_rl_update_fps"),
    Family("rl_games", ITERATION, "rewards0/iter", "episode_lengths/iter"),
    Family("Stable-Baselines3", ENV_STEP, "rollout/ep_rew_mean", "rollout/ep_len_mean", "time/fps"),
    Family("CleanRL", ENV_STEP, "charts/episodic_return", "charts/episodic_length", "charts/sps"),
    *(Family("", "step", name, "episode_length") for name in ("mean_reward", "episode_reward", "reward", "return")),
)

# rl_games puts `Episode/` before what the env logs, and skrl `Info / `.
_OUTCOME = re.compile(r"(?:^|/ ?)episode[ _](termination|count)s? ?/ ?(.+)", re.IGNORECASE)
_REWARD_TERM = re.compile(r"(?:^|/ ?)episode[ _]reward ?/ ?(.+)", re.IGNORECASE)
_CURRICULUM = re.compile(r"(?:^|/ ?)curriculum ?/ ?(.+)", re.IGNORECASE)
_LEGGED_GYM_TERM = re.compile(r"Episode/rew_(.+)")
_LEGGED_GYM_CURRICULUM = re.compile(r"Episode/(terrain_level|max_command_.+)")

_VALUE_LOSSES = {
    *("loss/value_function", "loss/value"),  # rsl_rl
    *("loss/value_loss", "loss/critic_loss"),  # skrl
    *("losses/c_loss", "losses/c1_loss"),  # rl_games
    *("train/value_loss", "train/critic_loss"),  # Stable-Baselines3
    *("losses/value_loss", "losses/qf_loss"),  # CleanRL
}
_STDS = {"policy/mean_noise_std", "policy/mean_std", "model/mean_policy_std", "policy/standard_deviation", "train/std"}
_LEARNING_RATES = {"loss/learning_rate", "optimizer/learning_rate"}

RL_GAMES_EPOCHS = "info/epochs"
"""Its value is the epoch, and its step the env steps by then."""


def spelling(tag: str) -> str:
    """One form for `Perf/collection time` and `Perf/collection_time`."""
    return "/".join(part.strip().replace(" ", "_") for part in tag.casefold().split("/"))


def meaning(tag: str) -> str:
    """Equal for tags that hold the same quantity, such as `Train/mean_reward` and `Training/mean_reward`."""
    return _QUANTITIES.get(spelling(tag)) or spelling(tag)


def family_of(tags: Iterable[str]) -> Family | None:
    """The library whose names these are. A run in which no episode ever ended has only the speed to go by."""
    spelt = set(map(spelling, tags))
    by_reward = (family for family in FAMILIES if family.reward in spelt)
    return next(by_reward, None) or next((f for f in FAMILIES if spelt & ({f.length, f.speed} - {""})), None)


def own_names(tags: Iterable[str], family: Family | None, quantity: str) -> list[str]:
    """The tags that hold "reward" or "length" under any name that this family's library has had for it."""
    library = family and family.library
    names = {getattr(one, quantity) for one in FAMILIES if one is family or (library and one.library == library)}
    return [tag for tag in tags if spelling(tag) in names]


def step_unit(tag: str, logged: Iterable[str]) -> str:
    """What one tag's step counts, given all the tags of its log."""
    family = family_of(logged)
    if counts_seconds(tag):
        return SECOND
    if family and family.library == "rl_games" and not (tag.endswith("/iter") or tag.startswith("Episode/")):
        return ENV_STEP
    return family.step if family else "step"


def counts_seconds(tag: str) -> bool:
    """Such a tag's step is the time since the process started, so even a resume takes it back to zero."""
    return tag.endswith("/time")


def is_reward(tag: str) -> bool:
    """Whether this is any library's name for the mean return."""
    return spelling(tag) in _REWARDS


def outcome_of(tag: str) -> tuple[str, str] | None:
    """For a tag about how episodes end: "termination" or "count", and the outcome's name."""
    match = _OUTCOME.search(tag)
    return (match[1].lower(), match[2]) if match else None


def reward_term_of(tag: str) -> str | None:
    """The reward term whose sum over an episode this tag holds."""
    match = _REWARD_TERM.search(tag)
    return match[1] if match else None


def curriculum_of(tag: str) -> str | None:
    """The curriculum term whose state this tag holds, as "term" or "term/part"."""
    match = _CURRICULUM.search(tag)
    return match[1] if match else None


def legged_gym_term_of(tag: str) -> str | None:
    """As `reward_term_of`, for legged_gym, whose terms need not add up to its reward."""
    match = _LEGGED_GYM_TERM.fullmatch(tag)
    return match[1] if match else None


def legged_gym_curriculum_of(tag: str) -> str | None:
    """As `curriculum_of`, for legged_gym."""
    match = _LEGGED_GYM_CURRICULUM.fullmatch(tag)
    return match[1] if match else None


def is_value_loss(tag: str) -> bool:
    """Whether this is any library's name for the critic's loss."""
    return spelling(tag) in _VALUE_LOSSES


def is_std(tag: str) -> bool:
    """Whether this is any library's name for the mean standard deviation of the actions. rl_games logs none."""
    return spelling(tag) in _STDS


def is_learning_rate(tag: str) -> bool:
    """Whether this is rsl_rl's learning rate."""
    return spelling(tag) in _LEARNING_RATES


def is_core(tag: str) -> bool:
    """Whether this tag holds the reward, the episode length or an outcome."""
    return spelling(tag) in _CORE or outcome_of(tag) is not None


def is_progress(tag: str) -> bool:
    """Whether this is a core tag, a reward term's or the curriculum's."""
    return is_core(tag) or bool(reward_term_of(tag) or curriculum_of(tag))


def is_health(tag: str) -> bool:
    """Whether a training is judged by this tag. The core figure needs no others."""
    tests = (is_progress, is_value_loss, is_std, is_learning_rate, legged_gym_term_of, legged_gym_curriculum_of)
    return tag == RL_GAMES_EPOCHS or any(test(tag) for test in tests)


_QUANTITIES = {
    getattr(family, quantity): f"<{quantity}>"
    for family in FAMILIES
    for quantity in ("reward", "length", "speed")
    if family.library and getattr(family, quantity)  # A bare `reward` may be logged beside any of them.
}
_CORE = {name for family in FAMILIES for name in (family.reward, family.length)}
_REWARDS = {family.reward for family in FAMILIES}
