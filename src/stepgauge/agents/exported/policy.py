"""An export as its run played it: with the normaliser and the clipping of its checkpoint, or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from torch import Tensor

from stepgauge.agents.exported.onnx_policy import OnnxPolicy
from stepgauge.agents.exported.provenance import acts_alike, holds_normaliser, source_of
from stepgauge.agents.exported.torchscript import TorchScriptPolicy
from stepgauge.agents.network import ACTIVATIONS, NORMALISER, bound, prepare
from stepgauge.agents.policy import Conventions, LoadedPolicy, NetworkPolicy, Origin, hash_weights
from stepgauge.agents.registry import LEARNERS
from stepgauge.base.errors import InputError
from stepgauge.deploy.bundle import Bundle
from stepgauge.protocols import Done, PolicyInput
from stepgauge.runs import layout
from stepgauge.runs.folder import Run

_TAKE_IT_OUT = "If the graph does all of that itself, copy it out of the run's folder to score it as it is."


class ExportMismatch(InputError):
    """An export has the weights of a checkpoint, but does not act as it does."""


class ProcessedPolicy(LoadedPolicy):
    """An export with steps added before and after it.

    Attributes:
        graph: The export.
        steps: The tensors for `prepare` and `bound`, and any `scale` and `offset` of the actions.
        lacks_normaliser: Whether the normaliser is among those steps, so that the export is wrong on its own.
    """

    def __init__(self, graph: LoadedPolicy, steps: Mapping[str, Tensor]) -> None:
        super().__init__(graph.origin, hash_weights(steps, graph.weights_hash), graph.description)
        self.graph = graph
        self.steps = {name: tensor.to(graph.origin.device) for name, tensor in steps.items()}
        self.lacks_normaliser = "mean" in steps
        self.notes = list(graph.notes)
        self._describe()

    def __call__(self, observations: PolicyInput) -> Tensor:
        if self.lacks_normaliser:
            inputs: Any = prepare(self.steps, self.origin.features(observations, self.steps["mean"].shape[-1]))
        else:
            groups = self.origin.select(observations)
            inputs = {name: prepare(self.steps, group) for name, group in groups.items()}
            inputs = inputs if isinstance(observations, Mapping) else inputs["policy"]
        actions = self.graph(inputs)
        if "scale" in self.steps:
            actions = self.steps["offset"] + self.steps["scale"] * actions
        self._describe()
        return bound(self.steps, actions)

    def reset(self, done: Done | None = None) -> None:
        self.graph.reset(done)

    def _describe(self) -> None:
        """A TorchScript module's sizes are known only once it has run."""
        graph = self.graph
        self.num_observations, self.num_actions = graph.num_observations, graph.num_actions
        self.is_recurrent = graph.is_recurrent
        self.notes += [note for note in graph.notes if note not in self.notes]


def open_bundle(origin: Origin, bundle: Bundle) -> LoadedPolicy:
    """A bundle's graph, which already holds all that its run did around the network."""
    bundle.require_graph()
    groups = tuple(dict.fromkeys(term.group for term in bundle.manifest.observations))
    policy = OnnxPolicy(replace(origin, groups=groups))
    policy.caveats += bundle.manifest.source.get("caveats", [])
    policy.notes += policy.caveats
    return policy


def open_export(origin: Origin, kind: str, run: Run, open_checkpoint: Callable[[Path], LoadedPolicy]) -> LoadedPolicy:
    """Load an ONNX or TorchScript file, and add what its run does around the network and its graph does not.

    It is compared with the checkpoint of the run that has its weights, whether or not the run has a config.
    """
    run.agent_config()  # A damaged one is reported, since it may name a normaliser.
    around = LEARNERS.get(run.library or "", LEARNERS["rsl_rl"]).reader().conventions(origin, run)
    is_leapp = layout.leapp_description(origin.path) is not None
    if kind == "torchscript" and is_leapp:
        raise InputError(
            f"{origin.path} is a LEAPP export in TorchScript, which takes the robot's state and not observations.",
            "Give the run's checkpoint, or export it again with the default method, ONNX.",
        )
    graph = OnnxPolicy(around.origin) if kind == "onnx" else TorchScriptPolicy(around.origin)
    checkpoints = run.checkpoints
    source = source_of(origin.path, checkpoints)
    nearest = source or next(reversed(checkpoints), None)
    lacks_normaliser = not graph.scales_input and (around.normalised or bool(nearest and holds_normaliser(nearest)))
    if around.unknown and not lacks_normaliser:
        graph.unsettled = InputError(around.unknown.problem, f"{around.unknown.fix} {_TAKE_IT_OUT}")
        return graph
    needs_checkpoint = lacks_normaliser or is_leapp or around.rescales or "gain" in around.clips

    obstacle = "is not in the run"
    if source:
        try:
            checkpoint = open_checkpoint(source)
            if checkpoint.unsettled and (is_leapp or around.clips or checkpoint.library != "rsl_rl"):
                if needs_checkpoint:
                    graph.unsettled = checkpoint.unsettled
                    return graph
                raise checkpoint.unsettled
            return _like_checkpoint(graph, checkpoint, around)
        except ExportMismatch:
            raise
        except InputError as error:
            obstacle = f"cannot be compared with it: {error.problem.rstrip('.')}"

    if lacks_normaliser or (needs_checkpoint and not is_leapp):
        raise InputError(
            f"The run of {origin.path} "
            + ("normalises its input, and the graph does not." if lacks_normaliser else "rescales its actions.")
            + f" The checkpoint that it was exported from would supply that, but {obstacle}.",
            f"Give a checkpoint of the run, or copy that one into it. {_TAKE_IT_OUT}",
        )
    if is_leapp:
        graph.unsettled = InputError(
            f"{origin.path} is a LEAPP export, and only the checkpoint that it was made from, if that is a plain "
            "network, can show which part of the graph is the policy.",
            "Give that checkpoint, or copy it into the run.",
        )
        return graph
    policy = ProcessedPolicy(graph, around.clips) if around.clips else graph
    if source:
        policy.unchecked = (
            f"{origin.path.name} is run unchecked. It has the weights of {source.name}, which {obstacle}."
        )
        policy.notes.append(policy.unchecked)
    return policy


def _like_checkpoint(graph: LoadedPolicy, checkpoint: LoadedPolicy, around: Conventions) -> LoadedPolicy:
    """The export with the fewest added steps that make it act as the checkpoint with the same weights does.

    Raises:
        ExportMismatch: No steps do.
        InputError: The two cannot be run on the same observations.
    """
    name, source = graph.origin.path.name, checkpoint.origin.path.name
    size = checkpoint.num_observations or graph.num_observations
    if size is None:
        raise InputError("Neither of the two has a single input of a known size.")
    tensors = checkpoint.network.tensors if isinstance(checkpoint, NetworkPolicy) else {}
    normaliser = {key: tensor for key, tensor in tensors.items() if key in NORMALISER}
    stretch = {key: tensor for key, tensor in tensors.items() if key in ("scale", "offset")}
    # Clipping twice does no harm, but rescaling twice does, so a graph may need the input's clip alone.
    input_clip = {key: tensor for key, tensor in around.clips.items() if key == "input_limit"}
    choices = [
        {**before, **after}
        for before, after in product(({}, normaliser), (around.clips, input_clip, {**around.clips, **stretch}))
    ]
    if graph.num_observations in (None, size):
        for steps in {frozenset(steps): steps for steps in choices}.values():
            policy = ProcessedPolicy(graph, steps) if steps else graph
            if any(acts_alike(reading, policy, size) for reading in _readings(checkpoint)):
                if "scale" in steps:
                    policy.notes.append(f"{name} does not stretch its actions to their bounds, so that is added.")
                if "mean" in steps:
                    policy.caveats += checkpoint.caveats
                    policy.notes += checkpoint.caveats
                    policy.notes.append(
                        f"{name} lacks its run's input normaliser. "
                        f"It is scored with that of {source}, and would fail without it."
                    )
                return policy
    raise ExportMismatch(
        f"{graph.origin.path} has the weights of {source} but gives other actions, "
        "with or without the run's normaliser and clipping.",
        f"Give the checkpoint, or export it again. {_TAKE_IT_OUT}",
    )


def _readings(checkpoint: LoadedPolicy) -> Iterator[LoadedPolicy]:
    """The checkpoint, and if nothing says how its weights act, each way in which they may."""
    yield checkpoint
    if checkpoint.unsettled and isinstance(checkpoint, NetworkPolicy):
        network = checkpoint.network
        heads = {network.head}
        if network.head == "mean" and network.widths[-1] % 2 == 0:
            heads.add("mean_and_std")
        for activation, head in product(ACTIVATIONS, heads):
            yield NetworkPolicy(checkpoint.origin, replace(network, activation=activation, head=head))
