"""The checks of policies and rollouts. They run on a GPU if there is one, and otherwise on the CPU."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from stepgauge.agents.loading import open_policy
from stepgauge.agents.network import Network
from stepgauge.agents.policy import LoadedPolicy, NetworkPolicy, Origin
from stepgauge.agents.stacked import StackedPolicy
from stepgauge.evaluation.metrics.robot import RobotMetrics
from stepgauge.evaluation.perturbations.dealer import Dealer, Levels
from stepgauge.evaluation.perturbations.policy import GroupKey, InputSpread
from stepgauge.evaluation.rollout import Horizon, Rollouts, task_terms
from stepgauge.protocols import Policy
from stepgauge.results.conditions import CONTROL, Condition
from stepgauge.results.episodes import Episodes
from stepgauge.workflows.self_test import sliders
from stepgauge.workflows.self_test.checks import expect

CELLS = (None, nn.LSTM, nn.GRU)
_INPUTS, _HIDDEN, _ACTIONS, _ENVS = 11, 32, 3, 60
_ACTION_TOLERANCE = 1e-4
_WORKED_OUT = {
    "action_delay": 2,
    "observation_delay": 3,
    "dropped_actions": 1,
    "action_scale": 0.5,
    "friction": 2,
    "payload": 1.5,
    "gains": 1.5,
}
_DRAWN = {"observation_noise": 1, "push": 1}
_CONDITIONS = [CONTROL, *(Condition(name, level) for name, level in (_WORKED_OUT | _DRAWN).items())]


class Actor(nn.Module):
    """A random actor made of torch's own layers, with the names that rsl_rl saves them under."""

    def __init__(self, cell: type[nn.LSTM | nn.GRU] | None, inputs: int = _INPUTS, actions: int = _ACTIONS) -> None:
        super().__init__()
        self.rnn = nn.ModuleDict({"rnn": cell(inputs, _HIDDEN)} if cell else {})
        self.mlp = nn.Sequential(nn.Linear(_HIDDEN if cell else inputs, _HIDDEN), nn.ELU(), nn.Linear(_HIDDEN, actions))

    def forward(self, steps: Tensor) -> Tensor:
        """The (T, N, actions) of one episode's (T, N, inputs)."""
        actions: Tensor = self.mlp(self.rnn["rnn"](steps)[0] if self.rnn else steps)
        return actions

    def save(self, path: Path) -> Path:
        torch.save({"actor_state_dict": self.state_dict()}, path)
        return path

    def loaded(self, device: str) -> LoadedPolicy:
        """The same actor as stepgauge reads it from a checkpoint."""
        with tempfile.TemporaryDirectory() as folder:
            return open_policy(self.save(Path(folder, "model_0.pt")), device, activation="elu")


def single_policies(device: str) -> str:
    """An MLP, an LSTM and a GRU act on the device as torch's own layers do on the CPU."""
    torch.manual_seed(0)
    actors = [Actor(cell) for cell in CELLS]
    errors = [_action_error(one.loaded(device), [one], [0] * _ENVS, device) for one in actors]
    return _judge(errors, f"An MLP, an LSTM and a GRU on {device}")


def stacked_policies(device: str) -> str:
    """The same for several policies in one batch, of one architecture and of several."""
    torch.manual_seed(0)
    owner = np.random.default_rng(0).integers(3, size=_ENVS).tolist()
    errors = []
    for cells in (*([cell] * 3 for cell in CELLS), CELLS):
        actors = [Actor(cell) for cell in cells]
        stacked = StackedPolicy([one.loaded(device) for one in actors], owner)
        errors.append(_action_error(stacked, actors, owner, device))
    return _judge(errors, f"Batches of three policies on {device}")


def _action_error(policy: Policy, actors: Sequence[Actor], owner: Sequence[int], device: str) -> float:
    """Over six steps, with every other env starting a new episode after the third."""
    steps, restarts = torch.randn(6, _ENVS, _INPUTS), torch.arange(_ENVS) % 2 == 0
    given = []
    for number, observations in enumerate(steps):
        if number == 3:
            policy.reset(restarts.to(device))
        given.append(policy({"policy": observations.to(device)}).cpu())
    each = [torch.where(restarts[:, None], torch.cat([one(steps[:3]), one(steps[3:])]), one(steps)) for one in actors]
    wanted = torch.stack([each[index][:, env] for env, index in enumerate(owner)], dim=1)
    return float((torch.stack(given) - wanted).detach().abs().max())


def _judge(errors: Sequence[float], subject: str) -> str:
    worst = np.max(errors)
    return expect(worst < _ACTION_TOLERANCE, f"{subject} differ from torch's layers on the CPU by up to {worst:.1e}.")


def play_sliders(device: str) -> tuple[Episodes, Levels]:
    """One rollout with every robot metric, and with every perturbation dealt across its envs."""
    env, horizon = sliders.Sliders(_ENVS, device), Horizon(sliders.TIME_LIMIT)
    identity = Network({"dense0.weight": torch.eye(2), "dense0.bias": torch.zeros(1, 2)}, 1, "identity")
    policy, robot = NetworkPolicy(Origin(Path("identity"), torch.device(device)), identity), sliders.SliderRobot(env)
    metrics, dealer = RobotMetrics(env, robot, (), has_later_episodes=False), Dealer(env, robot, horizon)
    rollouts = Rollouts(env, task_terms(env), horizon, [metrics])

    def spreads() -> dict[GroupKey, Tensor]:
        spread = InputSpread(_ENVS, device)
        rollouts.play(policy, env.reset(0), None, [spread, metrics])
        return spread.spreads(torch.zeros(_ENVS, dtype=torch.long, device=device), 1)

    levels = dealer.deal(_CONDITIONS, 0, None)
    perturbations = dealer.perturbations(levels, 0, spreads)
    return rollouts.play(policy, env.reset(0), None, [*perturbations, metrics])[0], levels


def rollout(device: str) -> str:
    """Each episode's scores equal those worked out on the host. A random perturbation changes them, repeatably."""
    (episodes, levels), (again, _) = play_sliders(device), play_sliders(device)
    expect(np.array_equal(episodes["return"], again["return"]), "Two rollouts from one seed gave different returns.")
    scores = {name: episodes[name] for name in ("return", "length")} | {"success": episodes.succeeded}
    scores |= episodes.metrics
    for env in range(_ENVS):
        dealt = {name: values[env] for name, values in levels.items() if not np.isnan(values[env])}
        under = f"under {next(iter(dealt), 'no perturbation')}"
        wanted = _by_hand(sliders.TIME_LIMIT if env % 3 else sliders.EARLY_END, dealt)
        if dealt.keys() & _DRAWN:
            expect(abs(scores["return"][env] - wanted["return"]) > 1e-5, f"Env {env}'s return did not change {under}.")
            continue
        for name, value in wanted.items():
            agrees = np.isclose(scores[name][env], value, rtol=1e-4, atol=1e-6, equal_nan=True)
            expect(agrees, f"Env {env}'s {name} {under} is {scores[name][env]:.6g}, and should be {value:.6g}.")
    return f"{len(wanted)} scores of {_ENVS} episodes on {device} are right under {len(levels)} perturbations."


def _by_hand(length: int, levels: dict[str, float]) -> dict[str, float]:
    """One episode in NumPy, with none of the code that is being checked."""
    mass, friction = sliders.MASS + levels.get("payload", 0), levels.get("friction", sliders.FRICTION)
    gain = sliders.GAIN * levels.get("gains", 1) * levels.get("action_scale", 1) * ("dropped_actions" not in levels)
    action_delay, observation_delay = (int(levels.get(name, 0)) for name in ("action_delay", "observation_delay"))
    velocities, (actions, forces) = np.zeros((length + 1, 2)), np.zeros((2, length, 2))
    for step in range(length):
        actions[step] = sliders.COMMAND - velocities[max(0, step - observation_delay)]
        forces[step] = gain * actions[step - action_delay] if step >= action_delay else 0
        velocities[step + 1] = velocities[step] + sliders.DT * (forces[step] - friction * velocities[step]) / mass
    velocities = velocities[1:]
    power, speed = np.abs(forces * velocities).sum(axis=1).mean(), np.linalg.norm(velocities, axis=1).mean()
    left, right = np.sqrt(np.mean(forces**2, axis=0))
    return {
        "return": velocities[:, 0].sum(),
        "length": length,
        "success": length == sliders.TIME_LIMIT,
        "lin_vel_error": np.linalg.norm(sliders.COMMAND - velocities, axis=1).mean(),
        "power": power,
        "cost_of_transport": power / (9.81 * mass * speed) if speed else np.nan,
        "torque_rms": np.sqrt(np.mean(forces**2)),
        "torque_saturation": (np.abs(forces).max(axis=1) > 0.95 * sliders.FORCE_LIMIT).mean(),
        "joint_limit_violation": (sliders.DT * np.abs(velocities.cumsum(axis=0)).max(axis=1) > sliders.REACH).mean(),
        "action_rate": np.abs(np.diff(actions, axis=0)).mean(),
        "foot_slip": speed,
        "torque_asymmetry": abs(left - right) / (left + right) if left + right else np.nan,
    }
