"""Turning an actor's weights into a `Network`: every tensor is accounted for, or the actor is not recognised."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.network import Head, Network
from stepgauge.agents.rsl_rl.layouts import NOISE, Actor
from stepgauge.agents.weights import Unrecognised, Weights, checked, choose_activation, listed, row

_NORMALISER_EPSILON = 0.01  # A constant of every rsl_rl release, and saved nowhere.
_NORMALISER = re.compile(r"norm|running_mean|(^|_)(obs?_rms|(obs?|observation|input)_(mean|std|var))", re.IGNORECASE)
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


def custom_classes(settings: Mapping[str, Any]) -> list[str]:
    """The classes in an actor's config whose forward pass `Network` does not reproduce."""
    names = (_class_name(part) for part in (settings, settings.get("network_cfg"), settings.get("distribution_cfg")))
    return [name for name in names if name and name not in _STANDARD_CLASSES and name not in _HEADS]


def recognise(actor: Actor, settings: Mapping[str, Any], activation: str | None) -> tuple[Network, list[str]]:
    """The actor as a network, and whatever had to be assumed to get there."""
    weights = Weights(actor.weights)
    noise = [weights.left.pop(key) for key in actor.weights if NOISE.fullmatch(key)]
    notes: list[str] = []
    cell, recurrent_layers = weights.take_recurrent("rnn.rnn")
    weights.take_mlp("mlp")
    weights.tensors |= normaliser(weights)
    head = _take_head(weights, settings)
    weights.require_all_taken()
    if normalisers := [name for name in actor.unused if _NORMALISER.search(name)]:
        raise Unrecognised(f"it has an unknown normaliser ({listed(normalisers)})")
    chosen = choose_activation(settings.get("activation"), activation, notes)
    if chosen == "crelu" and not actor.separate and not activation:
        notes.append("crelu is assumed to be CELU. In rsl_rl 1 it is ReLU: for such a run, give --activation relu.")
    network = checked(Network(weights.tensors, weights.dense_layers, chosen, cell, recurrent_layers, head))
    if any(getattr(tensor, "shape", ())[-1:] not in ((), (1,), (network.num_actions,)) for tensor in noise):
        raise Unrecognised("its last layer and its action noise differ in size")
    if not noise and not settings and head == "mean":
        notes.append("With no agent config and no saved action noise, the last layer is assumed to give the actions.")
    return network, notes + _disagreements(network, actor.role, settings)


def normaliser(weights: Weights) -> dict[str, Tensor]:
    """Take the normaliser's tensors, if there is one."""
    if "obs_normalizer._mean" not in weights.left:
        return {}
    mean, spread = (row(weights.take(f"obs_normalizer.{name}")) for name in ("_mean", "_std"))
    weights.drop(r"obs_normalizer\.(_var|count)$")
    return {"mean": mean, "divisor": spread + _NORMALISER_EPSILON}


def _take_head(weights: Weights, settings: Mapping[str, Any]) -> Head:
    tensors = weights.tensors
    distribution = settings.get("distribution_cfg") or {}
    head = _HEADS.get(_class_name(distribution), "mean_and_std" if settings.get("state_dependent_std") else "mean")
    if head == "squashed" or "distribution.range_scale" in weights.left:
        for name in ("scale", "offset"):
            tensors[name] = row(weights.take(f"distribution.range_{name}"))
        return "squashed"
    if head == "beta":
        low, high = distribution.get("action_range") or (-1, 1)
        tensors["scale"], tensors["offset"] = torch.tensor([[float(high - low)]]), torch.tensor([[float(low)]])
    return head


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
