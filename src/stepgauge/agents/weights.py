"""Taking a state dict apart into a `Network`'s tensors. Every weight is accounted for, or it is not recognised."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.network import Network

UNSETTLED = "identity"
"""The activation of a network that has been read, until the evidence for its own has been weighed."""

_CELLS = {4: "lstm", 3: "gru"}  # By the number of gates.
_OTHER_SPELLINGS = {"silu": "swish", "leakyrelu": "lrelu", "leaky_relu": "lrelu", "celu": "crelu", "none": "identity"}


class Unrecognised(Exception):
    """The weights are not those of a standard network. The message says where they depart."""


class Weights:
    """A state dict whose entries move, one at a time, into the tensors of a `Network`.

    Attributes:
        left: The entries that have not been taken yet.
        tensors: Those that have, under `Network`'s names.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.left = dict(state)
        self.tensors: dict[str, Tensor] = {}
        self.dense_layers = 0

    def take(self, key: str) -> Tensor:
        tensor = self.left.pop(key, None)
        if not isinstance(tensor, Tensor):
            raise Unrecognised(f"it lacks {key}")
        return tensor.detach().float()

    def drop(self, pattern: str) -> None:
        """Pass over the entries whose keys start with this pattern, which the actions do not depend on."""
        self.left = {key: value for key, value in self.left.items() if not re.match(pattern, key)}

    def take_dense(self, name: str) -> None:
        """Add the linear layer of this name to the end of the MLP."""
        self._take_linear(f"{name}.weight", f"{name}.bias", f"dense{self.dense_layers}")
        self.dense_layers += 1

    def take_mlp(self, name: str) -> None:
        """Add the linear layers of a `Sequential`, whose odd places hold the activations."""
        place = 0
        while f"{name}.{place}.weight" in self.left:
            self.take_dense(f"{name}.{place}")
            place += 2

    def take_recurrent(self, name: str) -> tuple[str | None, int]:
        """Take the LSTM or GRU of this name if there is one, and give its kind and its number of layers."""
        layers = 0
        while f"{name}.weight_ih_l{layers}" in self.left:
            for side, role in (("ih", "input"), ("hh", "hidden")):
                self._take_linear(f"{name}.weight_{side}_l{layers}", f"{name}.bias_{side}_l{layers}", f"{role}{layers}")
            layers += 1
        if not layers:
            return None, 0
        size, gates = self.tensors["hidden0.weight"].shape
        if gates % size or gates // size not in _CELLS:
            raise Unrecognised("its recurrent layer is neither an LSTM nor a GRU")
        return _CELLS[gates // size], layers

    def require_all_taken(self) -> None:
        if self.left:
            raise Unrecognised(f"it has extra weights ({listed(list(self.left))})")
        if not self.dense_layers:
            raise Unrecognised("it has no MLP")

    def _take_linear(self, weight_key: str, bias_key: str, name: str) -> None:
        weight, bias = self.take(weight_key), self.take(bias_key)
        if weight.ndim != 2 or bias.shape != weight.shape[:1] or not weight.numel():
            raise Unrecognised(f"{weight_key} is not a linear layer's")
        self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"] = weight.T.contiguous(), bias[None]


def checked(network: Network) -> Network:
    """The same network, once an input is known to pass through it."""
    try:
        network.forward(torch.zeros(1, network.num_observations))
    except RuntimeError as error:
        raise Unrecognised("its layers' sizes do not follow on from one another") from error
    return network


def row(values: Any) -> Tensor:
    """A number or an array as the (1, size) float tensor that a `Network` keeps."""
    return torch.as_tensor(values).detach().float().reshape(1, -1).clone()


def unwrapped(state: Mapping[Any, Any]) -> dict[str, Any]:
    """A state dict without the prefixes that `torch.compile` and distributed training add to its keys."""
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", str(key)): value for key, value in state.items()}


def section(tree: Any, *keys: str) -> Mapping[str, Any]:
    """The mapping at these keys of a config or a checkpoint, or an empty one."""
    for key in keys:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree if isinstance(tree, Mapping) else {}


def activation_name(spelling: Any) -> str:
    """The key in `ACTIVATIONS` that any library's name for an activation would have."""
    name = str(spelling).strip().lower()
    return _OTHER_SPELLINGS.get(name, name)


def listed(names: list[Any], limit: int = 6) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + more or "none"
