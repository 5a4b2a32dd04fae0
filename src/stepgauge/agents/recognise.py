"""Turning an actor's weights into a `Network`: every tensor is accounted for, or the actor is not recognised."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.layouts import NOISE, Actor, listed
from stepgauge.agents.network import ACTIVATIONS, Head, Network
from stepgauge.base.errors import InputError, did_you_mean

_NORMALISER_EPSILON = 0.01  # A constant of every rsl_rl release, and saved nowhere.
_NORMALISER = re.compile(r"norm|running_mean|(^|_)(obs?_rms|(obs?|observation|input)_(mean|std|var))", re.IGNORECASE)
_CELLS = {4: "lstm", 3: "gru"}  # By the number of gates.
_OTHER_SPELLINGS = {"silu": "swish", "leakyrelu": "lrelu", "leaky_relu": "lrelu", "celu": "crelu"}
_HEADS: dict[str, Head] = {
    "GaussianDistribution": "mean",
    "HeteroscedasticGaussianDistribution": "mean_and_std",
    "SquashedGaussianDistribution": "squashed",
    "BetaDistribution": "beta",
}
_STANDARD_CLASSES = (
    *("ActorCritic", "ActorCriticRecurrent", "StudentTeacher", "StudentTeacherRecurrent"),
    *("MLPModel", "RNNModel"),
)


class Unrecognised(Exception):
    """The weights are not those of a standard network. The message says where they depart."""


def custom_classes(settings: Mapping[str, Any]) -> list[str]:
    """The classes in an actor's config whose forward pass `Network` does not reproduce."""
    names = (_class_name(part) for part in (settings, settings.get("network_cfg"), settings.get("distribution_cfg")))
    return [name for name in names if name and name not in _STANDARD_CLASSES and name not in _HEADS]


def recognise(actor: Actor, settings: Mapping[str, Any], activation: str | None) -> tuple[Network, list[str]]:
    """The actor as a network, and whatever had to be assumed to get there."""
    left = dict(actor.weights)
    noise = [left.pop(key) for key in list(left) if NOISE.fullmatch(key)]
    notes: list[str] = []
    tensors: dict[str, Tensor] = {}
    cell, recurrent_layers = _take_recurrent(left, tensors)
    dense_layers = 0
    while f"mlp.{2 * dense_layers}.weight" in left:  # The odd places hold the activations.
        name = f"mlp.{2 * dense_layers}"
        _take_linear(left, f"{name}.weight", f"{name}.bias", tensors, f"dense{dense_layers}")
        dense_layers += 1
    if "obs_normalizer._mean" in left:
        tensors["mean"] = _take(left, "obs_normalizer._mean").reshape(1, -1)
        tensors["divisor"] = _take(left, "obs_normalizer._std").reshape(1, -1) + _NORMALISER_EPSILON
        left.pop("obs_normalizer._var", None)
        left.pop("obs_normalizer.count", None)
    head = _take_head(left, settings, tensors)
    if left or not dense_layers:
        raise Unrecognised(f"it has weights that they lack ({listed(list(left))})" if left else "it has no MLP")
    if normalisers := [name for name in actor.unused if _NORMALISER.search(name)]:
        raise Unrecognised(f"it has a normaliser that they lack ({listed(normalisers)})")
    chosen = _activation(settings.get("activation"), activation, notes)
    if chosen == "crelu" and not actor.separate and not activation:
        notes.append("crelu is assumed to be CELU. In rsl_rl 1 it is ReLU: for such a run, give --activation relu.")
    network = Network(tensors, dense_layers, chosen, cell, recurrent_layers, head)
    _check_sizes(network, noise)
    if not noise and not settings and head == "mean":
        notes.append("With no agent config and no saved action noise, the last layer is assumed to give the actions.")
    return network, notes + _disagreements(network, actor.role, settings)


def _take(left: dict[str, Any], key: str) -> Tensor:
    tensor = left.pop(key, None)
    if not isinstance(tensor, Tensor):
        raise Unrecognised(f"it lacks {key}")
    return tensor.detach().float()


def _take_linear(left: dict[str, Any], weight_key: str, bias_key: str, tensors: dict[str, Tensor], name: str) -> None:
    weight, bias = _take(left, weight_key), _take(left, bias_key)
    if weight.ndim != 2 or bias.shape != weight.shape[:1] or not weight.numel():
        raise Unrecognised(f"{weight_key} is not a linear layer's")
    tensors[f"{name}.weight"], tensors[f"{name}.bias"] = weight.T.contiguous(), bias[None]


def _take_recurrent(left: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[str | None, int]:
    layers = 0
    while f"rnn.rnn.weight_ih_l{layers}" in left:
        for side, name in (("ih", "input"), ("hh", "hidden")):
            ending = f"{side}_l{layers}"
            _take_linear(left, f"rnn.rnn.weight_{ending}", f"rnn.rnn.bias_{ending}", tensors, f"{name}{layers}")
        layers += 1
    if not layers:
        return None, 0
    size, gates = tensors["hidden0.weight"].shape
    if gates % size or gates // size not in _CELLS:
        raise Unrecognised("its recurrent layer is neither an LSTM nor a GRU")
    return _CELLS[gates // size], layers


def _take_head(left: dict[str, Any], settings: Mapping[str, Any], tensors: dict[str, Tensor]) -> Head:
    distribution = settings.get("distribution_cfg") or {}
    head = _HEADS.get(_class_name(distribution), "mean_and_std" if settings.get("state_dependent_std") else "mean")
    if head == "squashed" or "distribution.range_scale" in left:
        for name in ("scale", "offset"):
            tensors[name] = _take(left, f"distribution.range_{name}").reshape(1, -1)
        return "squashed"
    if head == "beta":
        low, high = distribution.get("action_range") or (-1, 1)
        tensors["scale"], tensors["offset"] = torch.tensor([[float(high - low)]]), torch.tensor([[float(low)]])
    return head


def _check_sizes(network: Network, noise: list[Any]) -> None:
    try:
        network.forward(torch.zeros(1, network.num_observations))
    except RuntimeError as error:
        raise Unrecognised("its layers' sizes do not follow on from one another") from error
    if any(getattr(tensor, "shape", ())[-1:] not in ((), (1,), (network.num_actions,)) for tensor in noise):
        raise Unrecognised("its last layer and its action noise differ in size")


def _activation(configured: Any, given: str | None, notes: list[str]) -> str:
    if not configured and not given:
        notes.append("No params/agent.yaml names the activation, so ELU is assumed. For another, give --activation.")
    name, saved = (str(spelling or "elu").strip().lower() for spelling in (given or configured, configured))
    name = _OTHER_SPELLINGS.get(name, name)
    if name not in ACTIVATIONS:
        fix = did_you_mean(name, ACTIVATIONS, f"Give --activation one of {', '.join(ACTIVATIONS)}.")
        raise InputError(f"The activation {given or configured!r} is not one of rsl_rl's.", fix)
    if configured and name != _OTHER_SPELLINGS.get(saved, saved):
        notes.append(f"The activation is {name} as you asked, but the run's config says {configured}.")
    return name


def _disagreements(network: Network, role: str, settings: Mapping[str, Any]) -> list[str]:
    """Signs that the config, and so the activation read from it, belongs to another run."""
    found = []
    widths = settings.get("hidden_dims") or settings.get(f"{role}_hidden_dims")
    if isinstance(widths, list) and -1 not in widths and widths != network.widths[:-1]:
        found.append(f"hidden layers of {widths}, but the checkpoint has {network.widths[:-1]}")
    if "mean" not in network.tensors and (
        settings.get("obs_normalization") or settings.get(f"{role}_obs_normalization")
    ):
        found.append("a normaliser, but the checkpoint has none")
    return [f"The run's config asks for {what}. Check that the two belong together." for what in found]


def _class_name(section: Any) -> str:
    """Without the module, if the class is one of rsl_rl's own."""
    name = str(section.get("class_name") or "") if isinstance(section, Mapping) else ""
    return name.replace(":", ".").rpartition(".")[2] if name.startswith("rsl_rl.") else name
