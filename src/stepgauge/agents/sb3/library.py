"""Stable-Baselines3 policies beyond a plain MLP, built by the installed library from the settings in the archive.

The library's own `load` unpickles those settings. Here they are rebuilt from their unopened form.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stepgauge.agents.built import EXPORT_INSTEAD, BuiltPolicy, find_classes, import_advice, tensors_of
from stepgauge.agents.network import prepare
from stepgauge.agents.policy import Origin, hash_weights
from stepgauge.agents.registry import LEARNERS
from stepgauge.agents.weights import section
from stepgauge.base.errors import InputError
from stepgauge.base.pickles import Unopened
from stepgauge.protocols import PolicyInput


def class_name(unopened: Any) -> str:
    """The full name of a pickled class. One from a script is pickled by value, and has only its bare name."""
    if isinstance(unopened, type):
        return str(unopened.name)  # type: ignore[attr-defined]
    while unopened.arguments and isinstance(unopened.arguments[0], Unopened):
        unopened = unopened.arguments[0]
    return next(argument for argument in unopened.arguments if isinstance(argument, str))


class Sb3Policy(BuiltPolicy):
    """A CNN, a policy with several inputs, or one with a lab's own feature extractor."""

    def __init__(
        self,
        origin: Origin,
        state: Mapping[str, Any],
        data: Mapping[str, Any],
        normalisers: Mapping[str, Mapping[str, Tensor]],
    ) -> None:
        learner = LEARNERS["sb3"]
        learner.require(f"The network of {origin.path}")
        self.origin = origin
        self._class = self._rebuilt(data["policy_class"])
        saved = section(data, "policy_kwargs")  # Early releases put the device there too.
        options = {key: value for key, value in saved.items() if "optimizer" not in key and key != "device"}
        self._options = self._rebuilt(options) | ({"use_sde": True} if data.get("use_sde") else {})
        self._spaces = self._space(data["observation_space"]), self._space(data["action_space"])
        statistics = {f"{key}.{name}": tensor for key, one in normalisers.items() for name, tensor in one.items()}
        weights_hash = hash_weights({**tensors_of(state), **statistics}, (self._class, self._options, self._spaces[1]))
        super().__init__(
            origin, weights_hash, f"{self._class.__name__}, built by Stable-Baselines3 {learner.version()}"
        )
        self._state, self._normalisers = state, normalisers

    def _inputs(self, observations: PolicyInput) -> Any:
        return self.origin.group(observations)

    def _build(self, inputs: Any) -> Any:
        options = dict(self._options)
        if not any(base.__name__ == "ARSPolicy" for base in self._class.__mro__):  # ARS has no optimiser.
            options["lr_schedule"] = lambda progress: 0.0
        model = self._class(*self._spaces, **options)
        model.load_state_dict(self._state)
        return model.to(self.origin.device).eval()

    def _act(self, inputs: Any) -> Tensor:
        space, action_space = self._spaces
        arrays: Any
        if not hasattr(space, "spaces"):
            arrays = self._array("", inputs, space)
        else:
            if isinstance(inputs, Tensor):  # Gymnasium's adapter flattens a dict in the order of its space.
                sizes = [int(np.prod(part.shape)) for part in space.values()]
                inputs = dict(zip(space.keys(), torch.split(inputs, sizes, dim=1), strict=True))
            arrays = {key: self._array(key, inputs[key], part) for key, part in space.items()}
        actions = torch.as_tensor(self._model.predict(arrays, deterministic=True)[0], device=self.origin.device)
        if hasattr(action_space, "n"):
            return torch.nn.functional.one_hot(actions, int(action_space.n)).float()
        return actions.flatten(1)

    def _array(self, key: str, values: Tensor, space: Any) -> Any:
        """One input as the policy's space has it. The library turns images so that their channels come first."""
        values = values.cpu()
        if values.ndim == 4 and values.shape[1:] != space.shape:
            values = values.permute(0, 3, 1, 2)
        values = prepare(self._normalisers.get(key, {}), values.reshape(len(values), -1))
        return values.numpy().reshape(len(values), *space.shape).astype(space.dtype)

    def _rebuilt(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._rebuilt(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(self._rebuilt, value))
        if not isinstance(value, (type, Unopened)):
            return value
        if not (found := find_classes(name := class_name(value))):
            raise InputError(
                f"{self.origin.path} holds a {name}, which is not a network class of Stable-Baselines3 "
                "or of an imported module.",
                import_advice(name),
            )
        if hasattr(found[0], "_process_sequence"):
            raise InputError(f"{self.origin.path} is a recurrent policy of sb3-contrib.", EXPORT_INSTEAD)
        if "action_masks" in inspect.signature(found[0].forward).parameters:  # type: ignore[attr-defined]
            raise InputError(
                f"{self.origin.path} is a policy of MaskablePPO, which needs the task's action masks.",
                "Score it with sb3-contrib's own `evaluate_policy`.",
            )
        return found[0]

    def _space(self, saved: Unopened) -> Any:
        from gymnasium import spaces

        kind = saved.name.rpartition(".")[2]
        if kind == "Box":
            low, high = (np.array(saved.attribute(end)) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=low.dtype.type)
        if kind == "Discrete":
            return spaces.Discrete(int(saved.attribute("n")))
        if kind == "Dict":
            return spaces.Dict([(key, self._space(part)) for key, part in saved.attribute("spaces").items()])
        raise InputError(f"{self.origin.path} has a {kind} space, which stepgauge does not evaluate.", EXPORT_INSTEAD)
