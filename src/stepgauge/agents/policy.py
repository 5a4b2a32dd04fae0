"""What every loaded policy has in common, and the policy that runs a standard network."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from stepgauge.agents.network import Network
from stepgauge.base.errors import InputError
from stepgauge.protocols import Done, PolicyInput

ActivationSource = Literal["given", "run", "export", "task"]


@dataclass(frozen=True)
class Origin:
    """Where a policy came from, and what its run says about using it.

    Attributes:
        groups: The observation groups to concatenate. Empty when the run does not say.
        default_groups: Otherwise, the first of these that the task has.
    """

    path: Path
    device: torch.device
    groups: tuple[str, ...] = ()
    default_groups: tuple[str, ...] = ("policy", "actor")
    clip_actions: float | None = None

    def tensor(self, array: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        """Any array on the policy's device."""
        try:
            return torch.as_tensor(array).detach().to(self.device, dtype)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self.path} takes arrays of numbers, but was given a {type(array).__name__}.",
                "Give one (envs, features) array for each observation group.",
            ) from error

    def select(self, observations: PolicyInput) -> dict[str, Tensor]:
        """The groups that the policy sees, in order. A bare array is taken to be all of them, concatenated."""
        if not isinstance(observations, Mapping):
            return {"policy": self.tensor(observations)}
        return {name: self.tensor(observations[name]) for name in self._names(observations)}

    def group(self, observations: PolicyInput) -> Any:
        """The one group that the policy sees, which may be a dict or a tuple of tensors."""
        return self._nested(
            observations[self._names(observations)[0]] if isinstance(observations, Mapping) else observations
        )

    def _nested(self, group: Any) -> Any:
        if isinstance(group, Mapping):
            return {name: self._nested(part) for name, part in group.items()}
        return tuple(map(self._nested, group)) if isinstance(group, tuple) else self.tensor(group)

    def _names(self, observations: Mapping[str, Any]) -> Sequence[str]:
        offered = list(observations.keys())
        usual = next((name for name in self.default_groups if name in offered), None)
        names = self.groups or (usual or (offered[0] if len(offered) == 1 else self.default_groups[0]),)
        if missing := [name for name in names if name not in offered]:
            raise InputError(
                f"{self.path} needs the observation group {missing[0]!r}, but the task gives {offered}.",
                "Use the task that it was trained on.",
            )
        return names

    def features(self, observations: PolicyInput, size: int | None) -> Tensor:
        """The policy's (N, size) input."""
        groups = list(self.select(observations).values())
        if any(group.ndim < 2 or len(group) != len(groups[0]) for group in groups):
            shapes = " and ".join(str(tuple(group.shape)) for group in groups)
            raise InputError(f"{self.path} was given observations of shape {shapes}.", "Give (envs, features).")
        joined = groups[0].flatten(1) if len(groups) == 1 else torch.cat([group.flatten(1) for group in groups], dim=1)
        if size is not None and joined.shape[1] != size:
            raise InputError(
                f"{self.path} takes {size} observations, but was given {joined.shape[1]}.",
                "Use the task, and the observation settings, that it was trained with.",
            )
        return joined


@dataclass(frozen=True)
class Conventions:
    """What a run's config says is done around its network.

    Attributes:
        origin: With the run's observation groups.
        normalised: Whether the input is normalised.
        clips: The tensors for `prepare` and `bound` that clip observations and actions.
        unknown: The refusal, if the run does not record a clip or a scale that its library applies.
        rescales: Whether the network's range is stretched to that of the actions, in a way that `clips` leaves out.
    """

    origin: Origin
    normalised: bool
    clips: Mapping[str, Tensor] = field(default_factory=dict)
    unknown: InputError | None = None
    rescales: bool = False


class LoadedPolicy(ABC):
    """A `Policy` read from a file.

    Attributes:
        weights_hash: Of what decides its actions; the same for two files that differ only in optimiser state.
        description: Its architecture, for people.
        notes: What the user should know about how it is run.
        caveats: Those of the notes that hold for a bundle of it too.
        library: The RL library whose checkpoint it is, as `--rl_library` spells it. None for an export.
        activation: Between its layers. None where there is no choice to make: an export, a network that its library
            builds, or a single layer.
        activation_source: Whether that was "given", or stated by the "run", an "export" or the "task".
        unsettled: Why it may not be run, for a policy that was opened only to be described.
        unchecked: For an export, why it could not be compared with the checkpoint that has its weights.
    """

    num_observations: int | None = None
    num_actions: int | None = None
    is_recurrent = False
    library: str | None = None
    activation: str | None = None
    activation_source: ActivationSource | None = None
    unsettled: InputError | None = None
    unchecked: str | None = None

    def __init__(self, origin: Origin, weights_hash: str, description: str) -> None:
        self.origin = origin
        groups = () if origin.groups in (("policy",), ("actor",)) else origin.groups
        if groups or origin.clip_actions is not None:  # The run's config changes what these weights do.
            weights_hash = hashlib.sha256(repr((weights_hash, groups, origin.clip_actions)).encode()).hexdigest()
        self.weights_hash = weights_hash
        self.description = description
        self.notes: list[str] = []
        self.caveats: list[str] = []

    @property
    def clip_actions(self) -> float | None:
        """The bound that rsl_rl's env wrapper put on actions. Calling the policy does not apply it.

        It is None for the other libraries, whose players clip: there, the call does.
        """
        return self.origin.clip_actions

    @abstractmethod
    def __call__(self, observations: PolicyInput) -> Tensor:
        """An (N, obs) array, or groups of them by name, to (N, actions) on the policy's device."""

    @abstractmethod
    def reset(self, done: Done | None = None) -> None:
        """Clear recurrent state where (N,) `done` is true, or everywhere."""

    def _finished(self, done: Done, num_envs: int) -> Tensor:
        mask = self.origin.tensor(done, torch.bool).reshape(-1)
        if len(mask) != num_envs:
            raise InputError(f"reset() was given {len(mask)} flags for {num_envs} envs.", "Give one flag for each env.")
        return mask


class NetworkPolicy(LoadedPolicy):
    """A checkpoint of one of the standard networks."""

    def __init__(self, origin: Origin, network: Network) -> None:
        super().__init__(origin, hash_weights(network.tensors, network.architecture), network.describe())
        self.network = network.to(origin.device)
        self.num_observations, self.num_actions = network.num_observations, network.num_actions
        self.is_recurrent = network.cell is not None
        self._state: Sequence[Tensor] = ()

    def __call__(self, observations: PolicyInput) -> Tensor:
        x = self.origin.features(observations, self.num_observations)
        same_envs = bool(self._state) and len(self._state[0]) == len(x)
        actions, self._state = self.network.forward(x, self._state if same_envs else ())
        return actions

    def reset(self, done: Done | None = None) -> None:
        if done is None or not self._state:
            self._state = ()
        else:
            mask = self._finished(done, len(self._state[0]))[:, None]
            self._state = [layer.masked_fill(mask, 0) for layer in self._state]


def hash_weights(tensors: Mapping[str, Tensor], choices: object) -> str:
    """A SHA-256 of named tensors and of the choices that go with them."""
    digest = hashlib.sha256(repr(choices).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().float().numpy().tobytes())
    return digest.hexdigest()
