"""The RL libraries' standard networks as plain tensors: an MLP, with any normaliser, LSTM or GRU, and clipping.

One forward pass serves one network on (N, features), and B stacked networks on (B, N, features).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": functional.elu,
    "selu": functional.selu,
    "relu": functional.relu,
    "crelu": functional.celu,
    "lrelu": functional.leaky_relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "gelu": functional.gelu,
    "swish": functional.silu,
    "mish": functional.mish,
    "identity": lambda x: x,
}
"""By the names that rsl_rl's configs use."""

Head = Literal["mean", "mean_and_std", "squashed", "beta", "tanh"]
"""How the last layer's outputs become actions. All but "mean" and "tanh" have two outputs for each action."""

NORMALISER = ("mean", "divisor", "normalised_limit")


def prepare(tensors: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """Clip observations to `input_limit`, normalise them, and clip them to `normalised_limit`, where each is given."""
    if "input_limit" in tensors:
        x = x.clamp(-tensors["input_limit"], tensors["input_limit"])
    if "mean" in tensors:
        x = (x - tensors["mean"]) / tensors["divisor"]
    if "normalised_limit" in tensors:
        x = x.clamp(-tensors["normalised_limit"], tensors["normalised_limit"])
    return x


def bound(tensors: Mapping[str, Tensor], actions: Tensor) -> Tensor:
    """Clip actions between `low` and `high`, and multiply them by `gain`, where each is given."""
    if "low" in tensors:
        actions = actions.clamp(tensors["low"], tensors["high"])
    return actions * tensors["gain"] if "gain" in tensors else actions


@dataclass(frozen=True)
class Network:
    """The tensors and the choices that decide a policy's actions.

    Attributes:
        tensors: `<layer>.weight` (in, out) and `<layer>.bias` (1, out) for each of `dense<i>`, `input<i>` and
            `hidden<i>`; `norm.weight` and `norm.bias` for a layer norm after the recurrent layers; `scale` and `offset`
            (1, out) for a bounded head; and those of `prepare` and `bound`, each (1, size) or (1, 1).
        cell: "lstm", "gru" or None.
        recurrent_last: Whether the recurrent layers come just before the last dense layer, and not before the first.
    """

    tensors: dict[str, Tensor]
    dense_layers: int
    activation: str
    cell: str | None = None
    recurrent_layers: int = 0
    head: Head = "mean"
    recurrent_last: bool = False

    @property
    def num_observations(self) -> int:
        return self.tensors["input0.weight" if self.cell and not self.recurrent_last else "dense0.weight"].shape[-2]

    @property
    def widths(self) -> list[int]:
        """The outputs of each dense layer."""
        return [self.tensors[f"dense{index}.weight"].shape[-1] for index in range(self.dense_layers)]

    @property
    def num_actions(self) -> int:
        return self.widths[-1] // (1 if self.head in ("mean", "tanh") else 2)

    @property
    def architecture(self) -> Hashable:
        """Equal for networks that can be stacked."""
        shapes = tuple((name, tuple(tensor.shape)) for name, tensor in sorted(self.tensors.items()))
        return self.activation, self.cell, self.head, shapes, *["recurrent_last"] * self.recurrent_last

    def describe(self, activation: str | None = None) -> str:
        """`normaliser, 48 > LSTM 256 > 128 > 12, elu`, or with other words for the activation."""
        sizes = [self.tensors[f"hidden{index}.weight"].shape[-2] for index in range(self.recurrent_layers)]
        cells, hidden = [f"{self.cell} {size}".upper() for size in sizes], self.widths[:-1]
        stages = [*hidden, *cells] if self.recurrent_last else [*cells, *hidden]
        chain = " > ".join(map(str, [self.num_observations, *stages, self.num_actions]))
        parts = ["normaliser", chain] if "mean" in self.tensors else [chain]
        return ", ".join([*parts, activation or self.activation] if hidden else parts)

    def to(self, device: torch.device) -> Network:
        return replace(self, tensors={name: tensor.to(device) for name, tensor in self.tensors.items()})

    def forward(self, x: Tensor, state: Sequence[Tensor] = ()) -> tuple[Tensor, list[Tensor]]:
        """The actions, and the recurrent state for the next step. An empty state is the start of an episode."""
        x = prepare(self.tensors, x)
        next_state = []
        recurrent_at = self.dense_layers - 1 if self.recurrent_last else 0
        for layer in range(self.dense_layers):
            x = ACTIVATIONS[self.activation](x) if layer else x
            if layer == recurrent_at:
                for index in range(self.recurrent_layers):
                    x, kept = self._recur(index, x, state[index] if state else None)
                    next_state.append(kept)
                if "norm.weight" in self.tensors:
                    width = int(x.shape[-1])  # A traced size is a tensor, which ONNX cannot take here.
                    x = functional.layer_norm(x, [width]) * self.tensors["norm.weight"] + self.tensors["norm.bias"]
            x = self._linear(f"dense{layer}", x)
        return bound(self.tensors, self._actions(x)), next_state

    def _linear(self, layer: str, x: Tensor) -> Tensor:
        multiply_add = torch.addmm if x.ndim == 2 else torch.baddbmm
        return multiply_add(self.tensors[f"{layer}.bias"], x, self.tensors[f"{layer}.weight"])

    def _recur(self, layer: int, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """One step of a layer, with torch's order of gates. An LSTM's state is its output and its cell side by side."""
        size = self.tensors[f"hidden{layer}.weight"].shape[-2]
        if state is None:
            state = x.new_zeros((*x.shape[:-1], size * (2 if self.cell == "lstm" else 1)))
        hidden = state[..., :size]
        from_input, from_hidden = self._linear(f"input{layer}", x), self._linear(f"hidden{layer}", hidden)
        if self.cell == "lstm":
            admit, keep, candidate, emit = (from_input + from_hidden).chunk(4, dim=-1)
            cell = keep.sigmoid() * state[..., size:] + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
            return hidden, torch.cat([hidden, cell], dim=-1)
        recall, keep = (from_input[..., : 2 * size] + from_hidden[..., : 2 * size]).sigmoid().chunk(2, dim=-1)
        candidate = (from_input[..., 2 * size :] + recall * from_hidden[..., 2 * size :]).tanh()
        hidden = torch.lerp(candidate, hidden, keep)
        return hidden, hidden

    def _actions(self, outputs: Tensor) -> Tensor:
        if self.head == "mean":
            return outputs
        if self.head == "tanh":
            return self.tensors.get("offset", 0.0) + self.tensors.get("scale", 1.0) * outputs.tanh()
        first, second = outputs.chunk(2, dim=-1)
        if self.head == "mean_and_std":
            return first
        if self.head == "squashed":
            unit = first.tanh()
        else:
            alpha, beta = functional.softplus(first) + 1, functional.softplus(second) + 1
            unit = alpha / (alpha + beta)
        return self.tensors["offset"] + self.tensors["scale"] * unit


def stack(networks: Sequence[Network]) -> Network:
    """Networks of one architecture as one, with a leading dimension on every tensor."""
    tensors = {name: torch.stack([network.tensors[name] for network in networks]) for name in networks[0].tensors}
    return replace(networks[0], tensors=tensors)
