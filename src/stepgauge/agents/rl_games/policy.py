"""The policy in an rl_games checkpoint, with the clipping of its player and of Isaac Lab's wrapper."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.built import EXPORT_INSTEAD, BuiltPolicy, tensors_of
from stepgauge.agents.evidence import Evidence, Reading, cell_misfit, layers_misfit
from stepgauge.agents.network import Network, bound, prepare
from stepgauge.agents.policy import Conventions, LoadedPolicy, Origin, hash_weights
from stepgauge.agents.registry import LEARNERS
from stepgauge.agents.saved_agent import saved_agent
from stepgauge.agents.weights import (
    UNSETTLED,
    Unrecognised,
    Weights,
    activation_name,
    checked,
    row,
    section,
    unwrapped,
)
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import dumps
from stepgauge.protocols import PolicyInput
from stepgauge.runs.folder import Run, read_config

_EPSILON, _NORMALISED_LIMIT = 1e-5, 5.0  # Constants of rl_games' RunningMeanStd.
_PLAIN_MODELS = (None, "continuous_a2c_logstd", "continuous_a2c", "continuous_amp", "discrete_a2c")
_UNIT_ACTIONS = "unit_actions"
"""Marks the config of an IsaacGymEnvs task, whose action space is -1 to 1 whatever it clips actions to."""
_TRAINING_ONLY = r"value_mean_std\.|a2c_network\.(value\.|critic_|c_rnn\.|c_layer_norm\.|sigma|_disc_)"


def recognises(content: Mapping[str, Any]) -> bool:
    """Whether these are the entries of one of rl_games' actor-critic checkpoints."""
    return any("a2c_network." in str(key) for key in section(content, "model"))


def open_checkpoint(content: Mapping[str, Any], evidence: Evidence) -> LoadedPolicy:
    """The policy that acts as rl_games' deterministic player does."""
    origin, params = evidence.origin, _params(evidence.run, content)
    policy: LoadedPolicy
    try:
        policy = evidence.settle(content, {"params": params} if params else {}, partial(_read, origin))
    except Unrecognised as error:
        if not section(params, "network"):
            raise InputError(
                f"{origin.path} is not one of rl_games' plain networks: {error}.",
                f"Copy the run's params/ too, so that rl_games can build it. Or: {EXPORT_INSTEAD}",
            ) from error
        state = _state(content)
        around = _conventions(origin, params, _is_discrete(state))
        _require_normaliser(around, state)
        policy = _RlGamesModel(around, state, params)
        policy.unsettled = around.unknown
    policy.description = f"rl_games: {policy.description}"
    return policy


def conventions(origin: Origin, run: Run) -> Conventions:
    """The groups, the normaliser and the clipping that a run's config names."""
    params = _params(run, {})
    return _conventions(origin, params, is_discrete="discrete" in section(params, "network", "space"))


def _params(run: Run, content: Mapping[str, Any]) -> Mapping[str, Any]:
    """From Isaac Lab's `params/agent.yaml`, the `config.yaml` of IsaacGymEnvs and its successors, or the like."""
    if params := section(run.agent_config(), "params"):
        return params
    config = read_config(file) if (file := run.path / "config.yaml").is_file() else {}
    if params := section(config, "train", "params"):
        task = section(config, "task", "env")
        limits = {"clip_observations": task.get("clipObservations"), "clip_actions": task.get("clipActions")}
        return {**params, "env": limits, _UNIT_ACTIONS: True}
    return section(config, "params") or section(
        saved_agent(run, content, lambda agent: section(agent, "params", "network")), "params"
    )


def _conventions(origin: Origin, params: Mapping[str, Any], is_discrete: bool) -> Conventions:
    """The player clips an action to 1 and scales it to the action space, whose bound Isaac Lab's wrapper sets."""
    env, config = section(params, "env"), section(params, "config")
    clips = {}
    if math.isfinite(limit := float(env.get("clip_observations") or math.inf)):
        clips["input_limit"] = row(limit)
    limit = float(env.get("clip_actions") or math.inf)
    rescales = not is_discrete and config.get("clip_actions", True)
    if rescales and params.get(_UNIT_ACTIONS):
        rescales, limit = False, min(limit, 1)
    if rescales:
        clips |= {"low": row(-1), "high": row(1)}
        if limit not in (1, math.inf):
            clips["gain"] = row(limit)
    elif not is_discrete and math.isfinite(limit):
        clips |= {"low": row(-limit), "high": row(limit)}
    unknown = None
    if not params or (rescales and math.isinf(limit)):
        unknown = InputError(
            f"rl_games clips the observations of {origin.path} and scales its actions, and nothing says how far.",
            "Copy the run's params/ too. Or give the bounds that it was trained with in its params/agent.yaml, as in "
            "`params: {env: {clip_observations: .inf, clip_actions: 1.0}}`.",
        )
    groups = tuple(map(str, section(env, "obs_groups").get("obs") or ()))
    return Conventions(replace(origin, groups=groups), bool(config.get("normalize_input")), clips, unknown)


def _state(content: Mapping[str, Any]) -> dict[str, Any]:
    """The model's state dict. Before rl_games 1.4 the normaliser was saved beside it."""
    beside = {f"running_mean_std.{key}": value for key, value in section(content, "running_mean_std").items()}
    return unwrapped(content["model"]) | beside


def _is_discrete(state: Mapping[str, Any]) -> bool:
    return any(key.startswith("a2c_network.logits") for key in state)


def _require_normaliser(around: Conventions, state: Mapping[str, Any]) -> None:
    if around.normalised and not any(key.startswith("running_mean_std.") for key in state):
        raise InputError(
            f"{around.origin.path} has no input normaliser, but its run's config asks for one.",
            "Check that the checkpoint and the config belong together.",
        )


def _read(origin: Origin, content: Mapping[str, Any], agent: Mapping[str, Any]) -> Reading:
    """A checkpoint as a plain network. A config that does not fit it is set aside."""
    params, state = section(agent, "params"), _state(content)
    around = _conventions(origin, params, _is_discrete(state))
    _require_normaliser(around, state)
    network = _recognise(state, params, around.clips)
    if misfit := _misfit(network, params):
        bare = _read(origin, content, {})
        unknown = InputError(
            f"The config beside {origin.path} is not its own: it asks for {misfit}.",
            "Put the run's own config there, which says how far its actions are scaled.",
        )
        return replace(bare, misfit=misfit, unknown=unknown)
    mlp = section(params, "network", "mlp")
    activation = str(mlp["activation"]) if mlp.get("activation") else None
    return Reading(around.origin, network, activation, "units" in mlp, unknown=around.unknown)


def _misfit(network: Network, params: Mapping[str, Any]) -> str | None:
    if section(params, "config").get("normalize_input") is False and "mean" in network.tensors:
        return "no normaliser, but the checkpoint has one"
    if not isinstance(units := section(params, "network", "mlp").get("units"), (list, tuple)):
        return None
    return layers_misfit(units, network) or cell_misfit(section(params, "network", "rnn").get("name"), network)


def _recognise(state: Mapping[str, Any], params: Mapping[str, Any], clips: Mapping[str, Tensor]) -> Network:
    network = section(params, "network")
    rnn = section(network, "rnn")
    squashing = activation_name(section(network, "space", "continuous").get("mu_activation"))
    if (
        network.get("name", "actor_critic") not in ("actor_critic", "amp")
        or section(params, "model").get("name") not in _PLAIN_MODELS
        or squashing not in ("identity", "tanh")
        or rnn.get("concat_output")
        or (rnn.get("concat_input") and not rnn.get("before_mlp"))
    ):
        raise Unrecognised("its config asks for another network")
    weights = Weights(state)
    weights.drop(_TRAINING_ONLY)
    weights.take_mlp("a2c_network.actor_mlp")
    weights.take_dense("a2c_network.mu" if "a2c_network.mu.weight" in state else "a2c_network.logits")
    own = "a_" if any(key.startswith("a2c_network.a_rnn.") for key in state) else ""
    cell, layers = weights.take_recurrent(f"a2c_network.{own}rnn.rnn")
    if cell and params and not rnn:
        raise Unrecognised("it is recurrent, and no config says whether that layer comes before the MLP")
    tensors = weights.tensors
    if f"a2c_network.{own}layer_norm.weight" in state:
        for part in ("weight", "bias"):
            tensors[f"norm.{part}"] = row(weights.take(f"a2c_network.{own}layer_norm.{part}"))
    if "running_mean_std.running_mean" in state:
        tensors["mean"] = row(weights.take("running_mean_std.running_mean"))
        tensors["divisor"] = row((weights.take("running_mean_std.running_var") + _EPSILON).sqrt())
        tensors["normalised_limit"] = row(_NORMALISED_LIMIT)
        weights.drop(r"running_mean_std\.count")
    weights.require_all_taken()
    plain = Network({**tensors, **clips}, weights.dense_layers, UNSETTLED, cell, layers)
    if cell and not params:  # Enough to describe it. It cannot be run until a config is found.
        with suppress(Unrecognised):
            return checked(plain)
    last = cell is not None and not rnn.get("before_mlp") and weights.dense_layers > 1
    return checked(replace(plain, head="tanh" if squashing == "tanh" else "mean", recurrent_last=last))


class _RlGamesModel(BuiltPolicy):
    """A model built by rl_games, whose builder finds networks only among those that have been registered."""

    def __init__(self, around: Conventions, state: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        learner = LEARNERS["rl_games"]
        learner.require(f"The network of {around.origin.path}")
        settings = {name: section(params, name) for name in ("model", "network", "env")}
        description = f"{settings['network'].get('name')}, built by rl_games {learner.version()}"
        super().__init__(
            around.origin, hash_weights({**tensors_of(state), **around.clips}, dumps(settings)), description
        )
        from rl_games.algos_torch.model_builder import ModelBuilder

        try:
            self._builder = ModelBuilder().load(copy.deepcopy(dict(params)))
        except ValueError as error:
            raise InputError(
                f"{self.origin.path} needs the model or network {error}, which rl_games does not have.",
                f"Give --import MODULE for the module that registers it. Or: {EXPORT_INSTEAD}",
            ) from error
        self._state, self._joined = state, settings["env"].get("concate_obs_groups", True)
        self._clips = {name: tensor.to(self.origin.device) for name, tensor in around.clips.items()}
        self._memory: Any = None
        self.is_recurrent = "rnn" in settings["network"]

    def _inputs(self, observations: PolicyInput) -> Any:
        groups = {name: prepare(self._clips, group) for name, group in self.origin.select(observations).items()}
        if not self._joined:
            return groups
        same_but_last = len({group.shape[:-1] for group in groups.values()}) == 1
        return torch.cat(list(groups.values()), dim=-1 if same_but_last else 1)

    def _build(self, inputs: Any) -> Any:
        outputs = [self._state.get(f"a2c_network.{name}") for name in ("mu.bias", "logits.bias", "sigma")]
        shapes = inputs.shape[1:] if self._joined else {name: tuple(group.shape[1:]) for name, group in inputs.items()}
        model = self._builder.build(
            {
                "actions_num": next(len(tensor) for tensor in outputs if tensor is not None),
                "input_shape": tuple(shapes) if self._joined else shapes,
                "value_size": len(self._state.get("a2c_network.value.bias", [0])),
                "normalize_value": "value_mean_std.count" in self._state,
                "normalize_input": any(key.startswith("running_mean_std.") for key in self._state),
            }
        )
        model.load_state_dict(self._state)
        self.is_recurrent = bool(model.is_rnn())
        return model.to(self.origin.device).eval()

    def _act(self, inputs: Any) -> Tensor:
        device = self.origin.device
        if self.is_recurrent and self._memory is None:
            self._memory = [
                part.to(device).repeat(1, self._num_envs, 1) for part in self._model.get_default_rnn_state()
            ]
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):  # It draws an action as well.
            result = self._model({"is_train": False, "prev_actions": None, "obs": inputs, "rnn_states": self._memory})
        self._memory = result["rnn_states"] if self.is_recurrent else None
        return bound(self._clips, result["mus" if "mus" in result else "logits"])

    def _clear(self, done: Tensor | None) -> None:
        if done is None or self._memory is None:
            self._memory = None
        else:
            self._memory = [part.masked_fill(done[None, :, None], 0) for part in self._memory]
