"""The policy in a checkpoint of skrl 1.4 or 2, with its input scaler."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.built import EXPORT_INSTEAD
from stepgauge.agents.checkpoint import read_checkpoint
from stepgauge.agents.evidence import Evidence, Reading, layers_misfit
from stepgauge.agents.network import Head, Network
from stepgauge.agents.policy import Conventions, LoadedPolicy, Origin, hash_weights
from stepgauge.agents.saved_agent import saved_agent
from stepgauge.agents.skrl.library import InstantiatedPolicy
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
from stepgauge.protocols import Done, PolicyInput
from stepgauge.runs.folder import Run

_TRAINING_ONLY = r"log_std_parameter|value_layer\."
_SCALERS = ("observation_preprocessor", "state_preprocessor")


def recognises(content: Mapping[str, Any]) -> bool:
    """Whether these are the entries of one agent, of several by name, or of a policy that was stored separately."""
    return _is_agent(content) or _is_model(content) or (bool(content) and all(map(_is_agent, content.values())))


def open_checkpoint(content: Mapping[str, Any], evidence: Evidence) -> LoadedPolicy:
    """The policy that gives skrl's mean actions. For a categorical one, where skrl samples, it gives the scores."""
    origin = evidence.origin
    if _is_model(content):
        beside = {name: origin.path.with_name(origin.path.name.replace("policy", name)) for name in _SCALERS}
        found = {name: file for name, file in beside.items() if file != origin.path and file.is_file()}
        content = {"policy": content, **{name: read_checkpoint(file) for name, file in found.items()}}
    if _is_agent(content):
        policy = _open_agent(content, evidence)
    else:
        policy = _Team(origin, {name: _open_agent(content, evidence, name) for name in content})
    policy.description = f"skrl: {policy.description}"
    return policy


def conventions(origin: Origin, run: Run) -> Conventions:
    """The group, the scaler and the clipping that a run's config names."""
    config = run.agent_config() or {}
    scaler, groups = _input(config, run, {})
    normalised = bool(section(config, "agent").get(scaler))
    return Conventions(replace(origin, default_groups=groups), normalised, _action_clips(origin, config, run))


def _is_agent(content: Any) -> bool:
    return any(isinstance(value, Tensor) for value in section(content, "policy").values())


def _is_model(content: Mapping[str, Any]) -> bool:
    return any("_container." in str(key) for key in content)


def _open_agent(content: Mapping[str, Any], evidence: Evidence, member: str | None = None) -> LoadedPolicy:
    """The policy of a checkpoint's one agent, or of the `member` of its team."""
    origin, run = evidence.origin, evidence.run

    def agent_in(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
        return checkpoint if member is None else section(checkpoint, member)

    config = saved_agent(run, content, lambda agent: section(agent, "models", "policy"))
    model = section(config, "models", "policy")
    try:
        return evidence.settle(content, config, lambda other, agent: _read(origin, run, agent_in(other), agent))
    except Unrecognised as error:
        if not model.get("network"):
            raise InputError(
                f"{origin.path} is not one of skrl's plain networks: {error}.",
                f"Copy the run's params/ too, so that skrl can build it. Or: {EXPORT_INSTEAD}",
            ) from error
    origin, around = _around(origin, run, agent_in(content), config)
    state = unwrapped(agent_in(content)["policy"])
    acting = {key: value for key, value in state.items() if not re.match(_TRAINING_ONLY, key)}
    return InstantiatedPolicy(origin, acting, model, around)


def _around(
    origin: Origin, run: Run, content: Mapping[str, Any], config: Mapping[str, Any]
) -> tuple[Origin, dict[str, Tensor]]:
    """The policy's group, and the tensors of its scaler and its action bounds."""
    if str(section(config, "models", "policy").get("class")).lower() == "multicategoricalmixin":
        raise InputError(
            f"{origin.path} takes several discrete actions at once, which stepgauge does not evaluate.",
            "Score it with the simulator's own play script.",
        )
    scaler, groups = _input(config, run, content)
    steps = {**_scaler(origin, content, config, scaler), **_action_clips(origin, config, run)}
    return replace(origin, default_groups=groups), steps


def _read(origin: Origin, run: Run, content: Mapping[str, Any], config: Mapping[str, Any]) -> Reading:
    """One agent as a plain network. A config that does not fit it is set aside."""
    model = section(config, "models", "policy")
    containers = model.get("network") or ()
    placed, around = _around(origin, run, content, config)
    names, activation = _chain(containers) if containers else (["net_container", "net"], None)
    network = _recognise(unwrapped(content["policy"]), names, str(model.get("output", "ACTIONS")), around)
    if not model:
        unknown = InputError(
            f"Nothing says whether the last layer of {origin.path} is followed by a tanh or a clip, as skrl allows.",
            "Copy the run's params/ too. Or say so in its params/agent.yaml, as in "
            "`models: {policy: {output: ACTIONS}}` or with `output: tanh(ACTIONS)`, and give --activation.",
        )
        return Reading(placed, network, unknown=unknown, heads=("mean", "tanh"))
    misfit = layers_misfit([size for part in containers for size in part["layers"]], network) if containers else None
    if "mean" in around and section(config, "agent") and not any(map(config["agent"].get, _SCALERS)):
        misfit = "no scaler, but the checkpoint has one"
    if misfit:
        unknown = InputError(
            f"The config beside {origin.path} is not its own: it asks for {misfit}.",
            "Put the run's own config there, which says what follows the last layer.",
        )
        return replace(_read(origin, run, content, {}), misfit=misfit, unknown=unknown)
    return Reading(placed, network, activation, bool(containers))


def _input(config: Mapping[str, Any], run: Run, content: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
    """The name of the scaler of the policy's input, and the groups that the input may be.

    skrl 1 calls the policy's observations states. In skrl 2 the states are the critic's, and a config that names only
    a `state_preprocessor` gets it as its `observation_preprocessor`.
    """
    agent = section(config, "agent")
    is_explicit = "observation_preprocessor" in agent
    is_renamed = "observation_preprocessor" in content
    manifest = run.manifest() or {}  # Isaac Lab 3 writes one, and needs skrl 2.
    version = str(section(manifest, "metadata").get("library_version", 2 if manifest else 1))
    is_second = is_explicit or is_renamed or "gae_lambda" in agent or not version.startswith("1")
    if is_second and "STATES" in str(section(config, "models", "policy").get("network")):
        return "state_preprocessor" if is_explicit else "", ("critic", "policy", "actor")
    return "observation_preprocessor" if is_explicit or is_renamed else "state_preprocessor", ("policy", "actor")


def _scaler(origin: Origin, content: Mapping[str, Any], config: Mapping[str, Any], name: str) -> dict[str, Tensor]:
    agent = section(config, "agent")
    configured = "state_preprocessor" if name and name not in agent else name
    saved = section(content, name)
    if not saved and not agent.get(configured):
        return {}
    if "running_mean" not in saved or agent.get(configured) not in (None, "RunningStandardScaler"):
        raise InputError(
            f"{origin.path} holds no RunningStandardScaler for the {configured} that its run uses.",
            f"Check that the checkpoint is whole and is this run's. Or: {EXPORT_INSTEAD}",
        )
    is_team = str(agent.get("class")).lower() in ("ippo", "mappo")  # skrl's runner gives their scalers no options.
    options = {} if is_team else section(agent, f"{configured}_kwargs")
    return {
        "mean": row(saved["running_mean"]),
        "divisor": row(saved["running_variance"]).sqrt() + float(options.get("epsilon", 1e-8)),
        "normalised_limit": row(float(options.get("clip_threshold", 5))),
    }


def _action_clips(origin: Origin, config: Mapping[str, Any], run: Run) -> dict[str, Tensor]:
    """A Gaussian policy's `clip_actions` bounds only its samples. These options bound what the player uses."""
    model = section(config, "models", "policy")
    is_deterministic = str(model.get("class")).lower() == "deterministicmixin"
    if not model.get("clip_actions" if is_deterministic else "clip_mean_actions"):
        return {}
    env = run.env_config()
    space = section(run.manifest(), "metadata", "action_space") or (env or {}).get("action_space")
    if space is None and "actions" not in (env or {}):
        raise InputError(
            f"{origin.path} clips its actions to the task's bounds, which its run does not record.",
            f"Copy the run's params/env.yaml too. Or: {EXPORT_INSTEAD}",
        )
    # Isaac Lab saves a direct task's space as JSON. A mere size, like a manager's actions, has no bounds.
    bounds = section(json.loads(space) if isinstance(space, str) else space)
    return {end: row(bounds[end]) for end in ("low", "high") if bounds.get(end)}


def _recognise(state: Mapping[str, Any], names: Sequence[str], output: str, around: Mapping[str, Tensor]) -> Network:
    weights = Weights(state)
    weights.drop(_TRAINING_ONLY)
    output = output.replace(" ", "")
    if output not in ("ACTIONS", "tanh(ACTIONS)"):
        raise Unrecognised("its config asks for another output")
    for name in names:
        weights.take_mlp(name)
    for name in ("policy_layer", "mean_layer"):  # A shared model keeps the policy's own layer apart.
        if f"{name}.weight" in state:
            weights.take_dense(name)
    weights.require_all_taken()
    head: Head = "mean" if output == "ACTIONS" else "tanh"
    return checked(Network({**weights.tensors, **around}, weights.dense_layers, UNSETTLED, head=head))


def _chain(containers: Sequence[Mapping[str, Any]]) -> tuple[list[str], str]:
    """The containers' names in the state dict, and their activation, if together they are one MLP."""
    sources, activations = ["OBSERVATIONS", "STATES"], set()
    for container in containers:
        if container["input"] not in sources or not all(isinstance(layer, int) for layer in container["layers"]):
            raise Unrecognised("it is not a chain of linear layers")
        sources = [container["name"]]
        if container["layers"]:
            named = container.get("activations") or "none"
            activations |= set(map(activation_name, named if isinstance(named, list) else [named]))
    # skrl leaves out an activation that it does not know, such as gelu.
    known = {"elu", "lrelu", "relu", "selu", "sigmoid", "softplus", "tanh"}
    if len(activations) != 1 or not activations <= known:
        raise Unrecognised("its layers do not share one activation")
    return [f"{container['name']}_container" for container in containers], activations.pop()


class _Team(LoadedPolicy):
    """The agents of IPPO or MAPPO. Each reads its part of the joined observations, and their actions are joined."""

    def __init__(self, origin: Origin, members: Mapping[str, LoadedPolicy]) -> None:
        description = "; ".join(f"{name}: {member.description}" for name, member in members.items())
        super().__init__(origin, hash_weights({}, [member.weights_hash for member in members.values()]), description)
        self._members = list(members.values())
        self._sizes = [member.num_observations or 0 for member in self._members]
        if not all(self._sizes):
            raise InputError(f"{origin.path} holds several agents, and not all are plain MLPs.", EXPORT_INSTEAD)
        self.num_observations = sum(self._sizes)
        self.num_actions = sum(member.num_actions or 0 for member in self._members)
        self.activation, self.activation_source = self._members[0].activation, self._members[0].activation_source
        self.unsettled = next((member.unsettled for member in self._members if member.unsettled), None)
        self.notes += dict.fromkeys(note for member in self._members for note in member.notes)

    def __call__(self, observations: PolicyInput) -> Tensor:
        parts = torch.split(self.origin.features(observations, self.num_observations), self._sizes, dim=1)
        return torch.cat([member(part) for member, part in zip(self._members, parts, strict=True)], dim=1)

    def reset(self, done: Done | None = None) -> None:
        """skrl's runner builds no recurrent networks."""
