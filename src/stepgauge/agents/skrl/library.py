"""skrl networks beyond a plain MLP, built by the installed skrl from the run's config.

skrl pastes a network's description into Python source and runs it. So the description is first checked to hold
nothing but sizes, names and arithmetic on the inputs.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from stepgauge.agents.built import EXPORT_INSTEAD, BuiltPolicy, tensors_of
from stepgauge.agents.network import bound, prepare
from stepgauge.agents.policy import Origin, hash_weights
from stepgauge.agents.registry import LEARNERS
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import dumps
from stepgauge.protocols import PolicyInput

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_TOKENS = {"OBSERVATIONS", "STATES", "ACTIONS", "ONE", "OBSERVATION_SPACE", "NUM_OBSERVATIONS", "NUM_ACTIONS"}
_ACTIVATIONS = {"elu", "leaky_relu", "relu", "selu", "sigmoid", "softmax", "softplus", "softsign", "tanh"}
_FUNCTIONS = {"concatenate", "permute", "one_hot_encoding", *_ACTIVATIONS}
_ARITHMETIC = (
    *(ast.Expression, ast.Load, ast.Subscript, ast.Slice, ast.Tuple, ast.List),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.UnaryOp, ast.USub),
)


class InstantiatedPolicy(BuiltPolicy):
    """A network from skrl's model instantiator. `around` holds the tensors of its scaler and its action bounds."""

    def __init__(
        self, origin: Origin, state: Mapping[str, Any], model: Mapping[str, Any], around: Mapping[str, Tensor]
    ) -> None:
        self._network = [
            {key: container[key] for key in ("name", "input", "layers", "activations") if key in container}
            for container in model["network"]
        ]
        self._output = model.get("output", "ACTIONS")
        if problem := _first_problem(self._network, self._output):
            raise InputError(
                f"The config of {origin.path} has {problem!r:.80} in its network, which skrl would run as Python.",
                f"A network may hold only sizes, names and arithmetic. {EXPORT_INSTEAD}",
            )
        learner = LEARNERS["skrl"]
        learner.require(f"The network of {origin.path}")
        weights_hash = hash_weights({**tensors_of(state), **around}, dumps([self._network, self._output]))
        names = ", ".join(container["name"] for container in self._network)
        super().__init__(origin, weights_hash, f"{names}, built by skrl {learner.version()}")
        self._state = state
        self._around = {name: tensor.to(origin.device) for name, tensor in around.items()}
        biases = [key for key in state if key.endswith(".bias")]
        self.num_actions = len(state["policy_layer.bias" if "policy_layer.bias" in state else biases[-1]])

    def _inputs(self, observations: PolicyInput) -> Any:
        return self.origin.group(observations)

    def _build(self, inputs: Any) -> Any:
        from gymnasium.spaces import Box
        from skrl.utils.model_instantiators.torch import deterministic_model

        spaces = {"observation_space": _space(inputs), "action_space": Box(-np.inf, np.inf, (self.num_actions or 0,))}
        if not (LEARNERS["skrl"].version() or "").startswith("1."):
            spaces["state_space"] = spaces["observation_space"]
        # Whatever its distribution, the policy's mean is the output of this network.
        model = deterministic_model(**spaces, device=self.origin.device, network=self._network, output=self._output)
        last = list(model.state_dict())[-1].rpartition(".")[0]
        model.load_state_dict({key.replace("policy_layer", last): value for key, value in self._state.items()})
        return model.to(self.origin.device).eval()

    def _act(self, inputs: Any) -> Tensor:
        from skrl.utils.spaces.torch import flatten_tensorized_space

        flat = prepare(self._around, flatten_tensorized_space(inputs))
        return bound(self._around, self._model.compute({"observations": flat, "states": flat}, "policy")[0])


def _space(inputs: Any) -> Any:
    from gymnasium import spaces

    if isinstance(inputs, Tensor):
        return spaces.Box(-np.inf, np.inf, tuple(inputs.shape[1:]))
    if isinstance(inputs, Mapping):
        return spaces.Dict({name: _space(part) for name, part in inputs.items()})
    return spaces.Tuple([_space(part) for part in inputs])


def _first_problem(network: list[dict[str, Any]], output: Any) -> Any:
    """The first part of a network's description that is more than data and arithmetic, or None."""
    names = set(_TOKENS)
    for container in network:
        if not _NAME.fullmatch(str(container["name"])) or container["name"] in ("self", "nn", "torch", *_FUNCTIONS):
            return container["name"] or "no name"
        if not _is_arithmetic(container["input"], names):
            return container["input"] or "no input"
        if not _is_data(container["layers"]):
            return container["layers"]
        names.add(container["name"])
    return None if _is_arithmetic(output, names) else output or "no output"


def _is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(_NAME.fullmatch(str(key)) and _is_data(item) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        return all(map(_is_data, value))
    if isinstance(value, str):
        return value in _TOKENS or value.lower() in ("flatten", "same", "valid")
    return value is None or isinstance(value, (int, float))


def _is_arithmetic(source: Any, names: set[str]) -> bool:
    try:
        tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError, TypeError):
        return False

    def is_allowed(node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS
        if isinstance(node, ast.Name):
            return node.id in names or node.id in _FUNCTIONS
        if isinstance(node, ast.Constant):
            return re.fullmatch(r"[\w./ -]*", str(node.value)) is not None
        return isinstance(node, _ARITHMETIC)

    return all(map(is_allowed, ast.walk(tree)))
