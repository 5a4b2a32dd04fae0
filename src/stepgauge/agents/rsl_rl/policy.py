"""The policy in a checkpoint of any rsl_rl release or fork: a standard network, or else the lab's own class."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stepgauge.agents.built import EXPORT_INSTEAD, import_advice
from stepgauge.agents.checkpoint import read_checkpoint
from stepgauge.agents.policy import Conventions, LoadedPolicy, NetworkPolicy, Origin
from stepgauge.agents.rsl_rl.layouts import NOISE, Actor, find_actor, recognises
from stepgauge.agents.rsl_rl.library import ActorCriticPolicy, ModelPolicy, own_class
from stepgauge.agents.rsl_rl.recognise import custom_classes, recognise
from stepgauge.agents.weights import Unrecognised, listed, section
from stepgauge.base.errors import InputError
from stepgauge.runs.folder import Run

__all__ = ["conventions", "open_checkpoint", "recognises"]

_STANDARD = re.compile(r"mlp\.\d+\.|rnn\.rnn\.|obs_normalizer\.|distribution\.range_")


def open_checkpoint(content: Mapping[str, Any], origin: Origin, run: Run, activation: str | None) -> LoadedPolicy:
    """The policy that acts as the runner's `get_inference_policy` does."""
    agent = run.agent_config() or {}
    actor = find_actor(content)
    policy = _actor_policy(_with_settings(origin, agent, actor), actor, run, agent, activation)
    policy.description = f"{actor.versions}{', distilled' if actor.role == 'student' else ''}: {policy.description}"
    if actor.unused:
        policy.notes.append(f"The checkpoint also holds {', '.join(actor.unused)}, assumed to serve only training.")
    return policy


def conventions(origin: Origin, run: Run) -> Conventions:
    """rsl_rl clips nothing itself, and its exporters keep the normaliser in the graph."""
    agent = run.agent_config() or {}
    role = "student" if section(agent, "student") or "student_hidden_dims" in section(agent, "policy") else "actor"
    settings = _with_older_flag(section(agent, role) or section(agent, "policy"), agent, role)
    normalised = settings.get("obs_normalization") or settings.get(f"{role}_obs_normalization")
    return Conventions(_with_settings(origin, agent), bool(normalised))


def _actor_policy(
    origin: Origin, actor: Actor, run: Run, agent: Mapping[str, Any], activation: str | None
) -> LoadedPolicy:
    settings = actor.settings(agent)
    custom = custom_classes(settings)
    extra = [key for key in actor.weights if not _STANDARD.match(key) and not NOISE.fullmatch(key)]
    refusal = None
    if (custom or extra) and (model_class := own_class(actor, settings, [] if custom else extra)):
        try:
            return (ModelPolicy if actor.separate else ActorCriticPolicy)(origin, actor, settings, model_class)
        except InputError as error:  # A class within it is missing.
            refusal = error
    settings = _with_older_flag(settings, agent, actor.role)
    if (extra or custom) and (proof := _proof(origin, run, actor, settings, activation, extra)):
        policy = _standard_policy(origin, _without(actor, extra), settings, activation)
        unused = f"its other weights ({listed(extra)}) are left out" if extra else f"{custom[0]} is not needed"
        policy.notes.append(f"The standard network gives the same actions as the run's {proof}, so {unused}.")
        return policy
    if custom and actor.separate:
        raise refusal or InputError(
            f"{origin.path} is a {custom[0]}, which is not a model class of the installed rsl_rl "
            "or of an imported module.",
            import_advice(custom[0]),
        )
    try:
        policy = _standard_policy(origin, actor, settings, activation)
    except Unrecognised as error:
        advice = import_advice(custom[0] if custom else "its class") if extra else EXPORT_INSTEAD
        raise InputError(
            f"{origin.path}{f', a {custom[0]},' if custom else ''} is not one of rsl_rl's standard networks: {error}.",
            advice if settings else f"Copy the run's params/ too. {advice}",
        ) from error
    if custom:
        policy.notes.append(
            f"The run's class {custom[0]} has the standard weights, and is assumed to use them as usual. "
            "To run the class itself, give its module to --import."
        )
    return policy


def _standard_policy(origin: Origin, actor: Actor, settings: Mapping[str, Any], activation: str | None) -> LoadedPolicy:
    network, notes = recognise(actor, settings, activation)
    policy = NetworkPolicy(origin, network)
    policy.notes += notes
    return policy


def _without(actor: Actor, keys: list[str]) -> Actor:
    return replace(actor, weights={key: value for key, value in actor.weights.items() if key not in keys})


def _proof(
    origin: Origin, run: Run, actor: Actor, settings: Mapping[str, Any], activation: str | None, extra: list[str]
) -> str | None:
    """The name of an ONNX export that acts as the standard network does, for the checkpoint that it was made from.

    The checkpoints of one run share a class, so what holds for that one holds for any with the same entries.
    """
    from stepgauge.agents.exported.onnx_policy import OnnxPolicy
    from stepgauge.agents.exported.provenance import acts_alike, source_of

    def standard(other: Actor) -> LoadedPolicy:
        return _standard_policy(origin, _without(other, extra), settings, activation)

    with suppress(InputError, Unrecognised):
        standard(actor)
        for export in (file for file in run.exports if file.suffix == ".onnx"):
            with suppress(InputError, Unrecognised):
                source = source_of(export, [*run.checkpoints, origin.path])
                other = find_actor(read_checkpoint(source)) if source else None
                exported = OnnxPolicy(replace(origin, path=export))
                if other and other.weights.keys() == actor.weights.keys() and acts_alike(standard(other), exported):
                    return export.name
    return None


def _with_older_flag(settings: Mapping[str, Any], agent: Mapping[str, Any], role: str) -> Mapping[str, Any]:
    """Before rsl_rl 3, the runner's config asked for the normaliser, and not the actor's."""
    declined = settings.get("obs_normalization") is False or settings.get(f"{role}_obs_normalization") is False
    return (
        {**settings, "obs_normalization": True} if agent.get("empirical_normalization") and not declined else settings
    )


def _with_settings(origin: Origin, agent: Mapping[str, Any], actor: Actor | None = None) -> Origin:
    # From rsl_rl 4 on, the set of groups is named after the model; before, it was always "policy".
    sets: tuple[str, ...] = ("student", "actor", "policy")
    if actor:
        sets = (actor.role, "policy", "actor") if actor.separate else ("policy", actor.role)
    by_set = section(agent, "obs_groups")
    groups = next((by_set[name] for name in sets if by_set.get(name)), ())
    clip = agent.get("clip_actions")
    return replace(
        origin,
        groups=tuple(map(str, groups)) if isinstance(groups, (list, tuple)) else (str(groups),),
        default_groups=sets if actor else ("actor", "policy"),
        clip_actions=float(clip) if isinstance(clip, (int, float)) and not isinstance(clip, bool) else None,
    )
