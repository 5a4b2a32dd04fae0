"""From a checkpoint or an export to a policy."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath
from stepgauge.base.plugins import require
from stepgauge.runs.folder import run_of

if TYPE_CHECKING:
    from stepgauge.agents.layouts import Actor
    from stepgauge.agents.policy import LoadedPolicy, Origin


class PolicyWarning(UserWarning):
    """Something had to be assumed to run a policy. The same text is in its `notes`."""


def load_policy(
    path: StrPath, device: Any = "cpu", activation: str | None = None, *, torchscript: bool = True
) -> LoadedPolicy:
    """Load a checkpoint of any rsl_rl release, or an ONNX or TorchScript export.

    Args:
        path: The file. The `params/agent.yaml` of its run is read too.
        device: Where the policy runs, and where its actions are.
        activation: The MLP's activation, for a run with no saved config. It is not in the weights.
        torchscript: Pass False for a file that was found and not named by the user: TorchScript is a program.

    Raises:
        InputError: The file is damaged, or running it would take a guess.
    """
    policy = open_policy(path, device, activation, torchscript=torchscript)
    for note in policy.notes:
        warnings.warn(note, PolicyWarning, stacklevel=2)
    return policy


def open_policy(
    path: StrPath, device: Any = "cpu", activation: str | None = None, *, torchscript: bool = True
) -> LoadedPolicy:
    """`load_policy` without the warnings, for callers that show the policy's `notes` themselves."""
    file = Path(os.path.expanduser(path))
    kind = file_kind(file)
    require("torch", "rl", "Running a policy")
    agent = run_of(file).agent_config() or {}
    if kind == "onnx":
        from stepgauge.agents.onnx_policy import OnnxPolicy

        return OnnxPolicy(_origin(file, device, agent))
    if kind == "torchscript":
        if not torchscript:
            raise InputError(f"{file} is TorchScript, and loading it runs its code.", "If you trust it, name the file.")
        from stepgauge.agents.torchscript import TorchScriptPolicy

        return TorchScriptPolicy(_origin(file, device, agent))
    from stepgauge.agents.layouts import find_actor

    actor = find_actor(read_checkpoint(file), file)
    policy = _actor_policy(_origin(file, device, agent, actor), actor, agent, activation)
    policy.description = f"{actor.versions}{', distilled' if actor.role == 'student' else ''}: {policy.description}"
    if actor.unused:
        policy.notes.append(f"The checkpoint also holds {', '.join(actor.unused)}, assumed to serve only training.")
    return policy


def _actor_policy(origin: Origin, actor: Actor, agent: Mapping[str, Any], activation: str | None) -> LoadedPolicy:
    from stepgauge.agents.library import EXPORT_INSTEAD, LibraryPolicy
    from stepgauge.agents.policy import NetworkPolicy
    from stepgauge.agents.recognise import Unrecognised, custom_classes, recognise

    settings = actor.settings(agent)
    custom = custom_classes(settings)
    if custom and actor.separate:
        return LibraryPolicy(origin, actor, settings)
    try:
        network, notes = recognise(actor, _with_older_flag(settings, agent, actor.role), activation)
    except Unrecognised as error:
        named = f", a {custom[0]}," if custom else ""
        raise InputError(
            f"{origin.path}{named} is not one of rsl_rl's standard networks: {error}.",
            EXPORT_INSTEAD if settings or not actor.separate else f"Copy the run's params/ too. Or: {EXPORT_INSTEAD}",
        ) from error
    policy = NetworkPolicy(origin, network)
    policy.notes += notes
    if custom:
        policy.notes.append(
            f"The run's class {custom[0]} has the standard weights, and is assumed to use them as usual."
        )
    return policy


def _with_older_flag(settings: Mapping[str, Any], agent: Mapping[str, Any], role: str) -> Mapping[str, Any]:
    """Before rsl_rl 3, the runner's config asked for the normaliser, and not the actor's."""
    declined = settings.get("obs_normalization") is False or settings.get(f"{role}_obs_normalization") is False
    return (
        {**settings, "obs_normalization": True} if agent.get("empirical_normalization") and not declined else settings
    )


def _origin(file: Path, device: Any, agent: Mapping[str, Any], actor: Actor | None = None) -> Origin:
    import torch

    from stepgauge.agents.policy import Origin

    try:
        target = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(
            f"torch cannot use the device {device!r} here.", "Use cpu, or a GPU that torch sees."
        ) from error
    # From rsl_rl 4 on, the set of groups is named after the model; before, it was always "policy".
    sets: tuple[str, ...] = ("student", "actor", "policy")
    if actor:
        sets = (actor.role, "policy", "actor") if actor.separate else ("policy", actor.role)
    by_set = agent.get("obs_groups")
    groups = next((by_set[name] for name in sets if by_set.get(name)), ()) if isinstance(by_set, Mapping) else ()
    clip = agent.get("clip_actions")
    return Origin(
        file,
        target,
        tuple(map(str, groups)) if isinstance(groups, (list, tuple)) else (str(groups),),
        sets if actor else ("actor", "policy"),
        float(clip) if isinstance(clip, (int, float)) and not isinstance(clip, bool) else None,
    )
