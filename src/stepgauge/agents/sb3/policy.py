"""The policy in a Stable-Baselines3 archive, with the normaliser that is saved beside it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from stepgauge.agents.checkpoint import COPY_AGAIN, read_checkpoint
from stepgauge.agents.evidence import Evidence, Reading
from stepgauge.agents.network import ACTIVATIONS, Head, Network
from stepgauge.agents.policy import Conventions, LoadedPolicy, Origin
from stepgauge.agents.sb3.library import Sb3Policy, class_name
from stepgauge.agents.weights import (
    Unrecognised,
    Weights,
    activation_name,
    checked,
    row,
    section,
    unwrapped,
)
from stepgauge.base.errors import InputError
from stepgauge.base.files import refuse_placeholder
from stepgauge.base.pickles import Unopened, read_pickle
from stepgauge.runs.folder import Run

_PLAIN: dict[str, tuple[str, tuple[str, ...], str | None, str]] = {
    "common.policies.ActorCriticPolicy": (
        *("tanh", ("mlp_extractor.shared_net", "mlp_extractor.policy_net"), "action_net"),
        r"log_std|value_net\.|mlp_extractor\.value_net\.",
    ),
    "sac.policies.SACPolicy": ("relu", ("actor.latent_pi",), "actor.mu", r"actor\.log_std\.|critic"),
    "td3.policies.TD3Policy": ("relu", ("actor.mu",), None, r"actor_target\.|critic"),
    "dqn.policies.DQNPolicy": ("relu", ("q_net.q_net",), None, r"q_net_target\."),
}
"""For each policy class: its default activation, its MLPs, its last layer, and what only training uses."""


def recognises(content: Mapping[str, Any]) -> bool:
    """Whether these are the entries that `read_checkpoint` gives for a Stable-Baselines3 archive."""
    return "policy_class" in section(content, "data")


def open_checkpoint(content: Mapping[str, Any], evidence: Evidence) -> LoadedPolicy:
    """The policy that acts as `predict(deterministic=True)` does behind the run's `VecNormalize`."""
    origin, data, state = evidence.origin, content["data"], unwrapped(content["weights"])
    notes: list[str] = []
    normalisers = _normalisers(origin.path, data, evidence.run, notes)
    policy: LoadedPolicy
    try:
        network = _recognise(state, data, normalisers.get("", {}))
        # The archive is its own config.
        policy = evidence.settle(content, data, lambda *_: Reading(origin, network, network.activation))
    except Unrecognised:
        policy = Sb3Policy(origin, state, data, normalisers)
    policy.description = f"Stable-Baselines3: {policy.description}"
    policy.notes += notes
    return policy


def conventions(origin: Origin, run: Run) -> Conventions:
    """Whether the run normalises. The bounds of its actions are in its archives, and not in its config."""
    normalised = bool((run.agent_config() or {}).get("normalize_input")) or any(run.path.glob("*vecnormalize*.pkl"))
    for checkpoint in reversed(run.checkpoints):
        with suppress(InputError, KeyError, AttributeError):
            return Conventions(origin, normalised, _bounds(read_checkpoint(checkpoint)["data"]))
    unknown = InputError(
        f"Stable-Baselines3 clips the actions of {origin.path} to bounds that only a checkpoint of its run records.",
        "Copy the run's model.zip into it.",
    )
    return Conventions(origin, normalised, unknown=unknown)


def _bounds(data: Mapping[str, Any]) -> dict[str, Tensor]:
    space = data["action_space"]
    return {end: row(space.attribute(end)) for end in ("low", "high")} if space.name.endswith(".Box") else {}


def _recognise(state: Mapping[str, Any], data: Mapping[str, Any], normaliser: Mapping[str, Tensor]) -> Network:
    kind = class_name(data["policy_class"]).removeprefix("stable_baselines3.")
    options = section(data, "policy_kwargs")
    space = data["observation_space"]
    is_vector = space.name.endswith(".Box") and np.ndim(space.attribute("low")) < 3
    if kind not in _PLAIN or not is_vector or not data["action_space"].name.endswith((".Box", ".Discrete")):
        raise Unrecognised("it is not an MLP on a vector")
    configured, mlps, last, training_only = _PLAIN[kind]
    if chosen := options.get("activation_fn"):
        configured = activation_name(class_name(chosen).removeprefix("torch.nn.modules.activation."))
    extractor = options.get("features_extractor_class")
    if configured not in ACTIVATIONS or (extractor and not class_name(extractor).endswith(".FlattenExtractor")):
        raise Unrecognised("it has custom parts")
    weights = Weights(state)
    weights.drop(training_only)
    for name in mlps:
        weights.take_mlp(name)
    if last:
        weights.take_dense(last)
    weights.require_all_taken()
    tensors = {**weights.tensors, **normaliser}
    bounds = _bounds(data)
    head: Head = "mean"
    if bounds and (kind.startswith(("sac", "td3")) or options.get("squash_output")):
        head = "tanh"
        tensors |= {"scale": (bounds["high"] - bounds["low"]) / 2, "offset": (bounds["high"] + bounds["low"]) / 2}
    else:
        tensors |= bounds
    return checked(Network(tensors, weights.dense_layers, configured, head=head))


def _normalisers(path: Path, data: Mapping[str, Any], run: Run, notes: list[str]) -> dict[str, dict[str, Tensor]]:
    """The normaliser's tensors for each key of the observations, or under "" if they are one array."""
    # The model keeps its last raw observation only when it trains behind a VecNormalize.
    if data.get("_last_original_obs") is None and not (run.agent_config() or {}).get("normalize_input"):
        return {}
    own, shared = _normaliser_files(path, run)
    file = next(filter(Path.exists, (*own, *shared)), None)
    if file is None:
        raise InputError(
            f"{path} was trained behind a VecNormalize, whose statistics are not beside it.",
            f"Copy {own[0].name} from the run too.",
        )
    if file not in own and re.search(r"_\d+_steps$", path.stem):
        notes.append(
            f"The run saved its normaliser only once, as {file.name}. Earlier checkpoints use that too, "
            "although its statistics were different when they were saved."
        )
    try:
        with open(file, "rb") as stream:
            refuse_placeholder(file, stream.peek(64))
            wrapper = read_pickle(stream)
        if not wrapper.attribute("norm_obs"):
            return {}
        moments = wrapper.attribute("obs_rms")
        return {
            key: {
                "mean": row(one.attribute("mean")),
                "divisor": row(np.sqrt(one.attribute("var") + wrapper.attribute("epsilon"))),
                "normalised_limit": row(wrapper.attribute("clip_obs")),
            }
            for key, one in ({"": moments} if isinstance(moments, Unopened) else moments).items()
        }
    except InputError:
        raise
    except Exception as error:  # A damaged pickle raises any kind.
        raise InputError(f"{file} is cut short, or is not a saved VecNormalize.", COPY_AGAIN) from error


def _normaliser_files(path: Path, run: Run) -> tuple[list[Path], list[Path]]:
    """Where a checkpoint's own normaliser would be, and then where the run's last one would."""
    own = re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1", path.stem, count=1)
    shared = [
        folder / name for folder in (path.parent, run.path) for name in ("model_vecnormalize.pkl", "vecnormalize.pkl")
    ]
    zoo = sorted(path.parent.glob("*/vecnormalize.pkl"))
    return [path.with_name(f"{own}.pkl")], [*shared, path.with_name("vec_normalize.pkl"), *zoo[: len(zoo) == 1]]
