"""A loaded policy as one ONNX graph: `obs` to `actions`, with its normaliser and clipping inside."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from stepgauge.agents.policy import LoadedPolicy, NetworkPolicy
from stepgauge.base.errors import Refusal

OPSET = 17
OWN_EXPORTER = "Export it with the code that trained it. `stepgauge eval` can score that file."


def write_graph(policy: LoadedPolicy, groups: Mapping[str, Sequence[int]], path: Path) -> dict[str, list[int | None]]:
    """Trace a policy that is on the CPU, for any batch size.

    Args:
        policy: One that has not been called in inference mode.
        groups: The shape of one env's value of each observation group. `obs` is all of them, flattened and joined.
        path: The file to write.

    Returns:
        The (layers, None, size) shape of `h_in` and `c_in`, as far as the policy has them.
    """
    if policy.is_recurrent and not isinstance(policy, NetworkPolicy):
        raise Refusal(
            f"{policy.origin.path} ({policy.description}) has a recurrent state that cannot be exported.", OWN_EXPORTER
        )
    module = _Graph(policy, groups)
    inputs = {
        "obs": torch.zeros(2, sum(module.sizes)),
        **{name: torch.zeros(size) for name, size in module.state.items()},
    }
    outputs = ["actions", *(name.replace("_in", "_out") for name in module.state)]
    axes = {name: {0 if name in ("obs", "actions") else 1: "batch"} for name in (*inputs, *outputs)}
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # They are about what a trace may get wrong, and the caller checks it.
            module(*inputs.values())
            # The tracer finds weights through submodules, and a policy's own class is built on its first call.
            module.parts.extend(one for one in vars(policy).values() if isinstance(one, torch.nn.Module))
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                str(path),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # A library's or a lab's code may raise anything.
        reason = " ".join(str(error).split())[:300]
        raise Refusal(
            f"{policy.origin.path} ({policy.description}) cannot be traced: {reason}", OWN_EXPORTER
        ) from error
    return {name: [layers, None, size] for name, (layers, _, size) in module.state.items()}


class _Graph(torch.nn.Module):
    def __init__(self, policy: LoadedPolicy, groups: Mapping[str, Sequence[int]]) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList()
        self.sizes = [math.prod(shape) for shape in groups.values()]
        self.state: dict[str, tuple[int, int, int]] = {}
        self._policy, self._groups = policy, groups
        if isinstance(policy, NetworkPolicy) and (network := policy.network).cell:
            shape = network.recurrent_layers, 2, network.tensors["hidden0.weight"].shape[0]
            self.state = dict.fromkeys(("h_in", "c_in") if network.cell == "lstm" else ("h_in",), shape)

    def forward(self, obs: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        carried: Sequence[Tensor] = ()
        if isinstance(self._policy, NetworkPolicy):
            actions, layers = self._policy.network.forward(obs, torch.cat(state, dim=-1).unbind() if state else ())
            carried = torch.stack(layers).chunk(len(state), dim=-1) if state else ()
        else:
            parts = zip(self._groups.items(), torch.split(obs, self.sizes, dim=1), strict=True)
            actions = self._policy({name: part.reshape(-1, *shape) for (name, shape), part in parts})
        clip = self._policy.clip_actions
        return (actions if clip is None else actions.clamp(-clip, clip), *carried)
