"""The policy in a Stable-Baselines3 archive, with the normaliser that is saved beside it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgauge.agents.checkpoint import read_checkpoint
from stepgauge.agents.evidence import Evidence, Reading
from stepgauge.agents.network import ACTIVATIONS, Head, Network
from stepgauge.agents.policy import Conventions, LoadedPolicy, Origin
from stepgauge.agents.sb3.library import Sb3Policy, class_name
from stepgauge.agents.sb3.normaliser import find_normaliser, stated_in_config
from stepgauge.agents.weights import (
    Unrecognised,
    Weights,
    activation_name,
    checked,
    row,
    section,
    unwrapped,
)
from stepgauge.base.errors import InputError
from stepgauge.runs.folder import Run

_PLAIN: dict[str, tuple[str, tuple[str, ...], str | None, str]] = {
    "common.policies.ActorCriticPolicy": (
        *("tanh", ("mlp_extractor.shared_net", "mlp_extractor.policy_net"), "action_net"),
        r"log_std|value_net\.|mlp_extractor\.value_net\.",
    ),
    "sac.policies.SACPolicy": ("relu", ("actor.latent_pi",), "actor.mu", r"actor\.log_std|critic"),
    "td3.policies.TD3Policy": ("relu", ("actor.mu",), None, r"actor_target\.|critic"),
    "dqn.policies.DQNPolicy": ("relu", ("q_net.q_net",), None, r"q_net_target\."),
    "tqc.policies.TQCPolicy": ("relu", ("actor.latent_pi",), "actor.mu", r"actor\.log_std|critic"),
    "qrdqn.policies.QRDQNPolicy": ("relu", ("quantile_net.quantile_net",), None, r"quantile_net_target\."),
    "ars.policies.ARSPolicy": ("relu", ("action_net",), None, "$"),
    "ars.policies.ARSLinearPolicy": ("relu", ("action_net",), None, "$"),
}
"""For each policy class: its default activation, its MLPs, its last layer, and what only training uses."""
_CLIP_MEAN = 2.0


def recognises(content: Mapping[str, Any]) -> bool:
    """Whether these are the entries that `read_checkpoint` gives for a Stable-Baselines3 archive."""
    return "policy_class" in section(content, "data")


def open_checkpoint(content: Mapping[str, Any], evidence: Evidence) -> LoadedPolicy:
    """The policy that acts as `predict(deterministic=True)` does behind the run's `VecNormalize`."""
    origin, data, state = evidence.origin, content["data"], unwrapped(content["weights"])
    normaliser = find_normaliser(origin.path, data, evidence.run)
    policy: LoadedPolicy
    try:
        network = _recognise(state, data, normaliser.tensors.get("", {}))
        # The archive is its own config.
        policy = evidence.settle(content, data, lambda *_: Reading(origin, network, network.activation))
    except Unrecognised:
        policy = Sb3Policy(origin, state, data, normaliser.tensors)
    policy.description = f"Stable-Baselines3: {policy.description}"
    policy.notes += normaliser.notes
    policy.caveats += normaliser.notes
    return policy


def conventions(origin: Origin, run: Run) -> Conventions:
    """Whether the run normalises. The bounds of its actions are in its archives, and not in its config."""
    normalised = bool(stated_in_config(run))
    for checkpoint in reversed(run.checkpoints):
        with suppress(InputError, KeyError, AttributeError):
            data = read_checkpoint(checkpoint)["data"]
            try:
                normalised = bool(find_normaliser(checkpoint, data, run).tensors)
            except InputError:  # Its statistics are missing.
                normalised = True
            bounds = _bounds(data)
            is_unit = all((bound.abs() == 1).all() for bound in bounds.values())
            return Conventions(origin, normalised, bounds, rescales=_squashes(data) and not is_unit)
    unknown = InputError(
        f"Stable-Baselines3 clips the actions of {origin.path} to bounds that only a checkpoint of its run records.",
        "Copy the run's model.zip into it.",
    )
    return Conventions(origin, normalised, unknown=unknown)


def _bounds(data: Mapping[str, Any]) -> dict[str, Tensor]:
    space = data["action_space"]
    return {end: row(space.attribute(end)) for end in ("low", "high")} if space.name.endswith(".Box") else {}


def _kind(data: Mapping[str, Any]) -> str:
    return class_name(data["policy_class"]).removeprefix("stable_baselines3.").removeprefix("sb3_contrib.")


def _squashes(data: Mapping[str, Any]) -> bool:
    """Whether the network ends in a tanh, whose range `predict` then stretches to the bounds of the actions."""
    kind = _kind(data)
    by_default = kind.startswith(("sac", "td3", "tqc", "crossq", "ars.policies.ARSPolicy"))
    return bool(section(data, "policy_kwargs").get("squash_output", by_default))


def _with_biases(state: Mapping[str, Any]) -> dict[str, Any]:
    """ARS's layers as a `Sequential` with biases. They may have none, and before 1.7 a single one stood alone."""
    layers = {key.replace("net.weight", "net.0.weight").replace("net.bias", "net.0.bias"): state[key] for key in state}
    zeros = {key.replace("weight", "bias"): torch.zeros(len(layer)) for key, layer in layers.items() if "weight" in key}
    return zeros | layers


def _recognise(state: Mapping[str, Any], data: Mapping[str, Any], normaliser: Mapping[str, Tensor]) -> Network:
    kind, options = _kind(data), section(data, "policy_kwargs")
    space = data["observation_space"]
    is_vector = space.name.endswith(".Box") and np.ndim(space.attribute("low")) < 3
    if kind not in _PLAIN or not is_vector or not data["action_space"].name.endswith((".Box", ".Discrete")):
        raise Unrecognised("it is not an MLP on a vector")
    configured, mlps, last, training_only = _PLAIN[kind]
    if chosen := options.get("activation_fn"):
        configured = activation_name(class_name(chosen).removeprefix("torch.nn.modules.activation."))
    extractor = options.get("features_extractor_class")
    if configured not in ACTIVATIONS or (extractor and not class_name(extractor).endswith(".FlattenExtractor")):
        raise Unrecognised("it has custom parts")
    weights = Weights(_with_biases(state) if kind.startswith("ars") else state)
    weights.drop(training_only)
    for name in mlps:
        weights.take_mlp(name)
    clips_mean = f"{last}.0.weight" in state  # As SAC and TQC do before the tanh, with state-dependent exploration.
    if last:
        weights.take_dense(f"{last}.0" if clips_mean else last)
    weights.require_all_taken()
    tensors = {**weights.tensors, **normaliser}
    if kind.startswith("qrdqn"):  # An action's score is the mean of its quantiles, which is one linear layer too.
        choices = int(data["action_space"].attribute("n"))
        for name in (f"dense{weights.dense_layers - 1}.{part}" for part in ("weight", "bias")):
            tensors[name] = tensors[name].reshape(len(tensors[name]), -1, choices).mean(dim=1)
    bounds = _bounds(data)
    head: Head = "mean"
    if bounds and _squashes(data):
        head = "tanh"
        tensors |= {"scale": (bounds["high"] - bounds["low"]) / 2, "offset": (bounds["high"] + bounds["low"]) / 2}
        if clips_mean:
            reach = tensors["scale"] * math.tanh(options.get("clip_mean", _CLIP_MEAN))
            tensors |= {"low": tensors["offset"] - reach, "high": tensors["offset"] + reach}
    else:
        tensors |= bounds
    return checked(Network(tensors, weights.dense_layers, configured, head=head))
