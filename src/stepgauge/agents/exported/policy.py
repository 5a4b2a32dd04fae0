"""An export as its run played it: with the normaliser and the clipping that the run's config names, or not at all."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from stepgauge.agents.exported.onnx_policy import OnnxPolicy
from stepgauge.agents.exported.provenance import acts_alike, source_of
from stepgauge.agents.exported.torchscript import TorchScriptPolicy
from stepgauge.agents.network import NORMALISER, bound, prepare
from stepgauge.agents.policy import Conventions, LoadedPolicy, NetworkPolicy, Origin, hash_weights
from stepgauge.agents.registry import LEARNERS
from stepgauge.base.errors import InputError
from stepgauge.deploy.bundle import Bundle
from stepgauge.protocols import Done, PolicyInput
from stepgauge.runs import layout
from stepgauge.runs.folder import Run

_TAKE_IT_OUT = "If the graph does all of that itself, copy it out of the run's folder to score it as it is."


class ProcessedPolicy(LoadedPolicy):
    """An export with steps added before and after it.

    Attributes:
        lacks_normaliser: Whether the normaliser is among those steps, so that the export is wrong on its own.
    """

    def __init__(self, graph: LoadedPolicy, steps: Mapping[str, Tensor]) -> None:
        super().__init__(graph.origin, hash_weights(steps, graph.weights_hash), graph.description)
        self._graph = graph
        self._steps = {name: tensor.to(graph.origin.device) for name, tensor in steps.items()}
        self.lacks_normaliser = "mean" in steps
        self.notes = list(graph.notes)
        self._describe()

    def __call__(self, observations: PolicyInput) -> Tensor:
        if self.lacks_normaliser:
            inputs: Any = prepare(self._steps, self.origin.features(observations, self._steps["mean"].shape[-1]))
        else:
            groups = self.origin.select(observations)
            inputs = {name: prepare(self._steps, group) for name, group in groups.items()}
            inputs = inputs if isinstance(observations, Mapping) else inputs["policy"]
        actions = bound(self._steps, self._graph(inputs))
        self._describe()
        return actions

    def reset(self, done: Done | None = None) -> None:
        self._graph.reset(done)

    def _describe(self) -> None:
        """A TorchScript module's sizes are known only once it has run."""
        graph = self._graph
        self.num_observations, self.num_actions = graph.num_observations, graph.num_actions
        self.is_recurrent = graph.is_recurrent
        self.notes += [note for note in graph.notes if note not in self.notes]


def open_bundle(origin: Origin, bundle: Bundle) -> LoadedPolicy:
    """A bundle's graph, which already holds all that its run did around the network."""
    bundle.require_graph()
    groups = tuple(dict.fromkeys(term.group for term in bundle.manifest.observations))
    return OnnxPolicy(replace(origin, groups=groups))


def open_export(origin: Origin, kind: str, run: Run, open_checkpoint: Callable[[Path], LoadedPolicy]) -> LoadedPolicy:
    """Load an ONNX or TorchScript file, and add what its run does around the network and its graph does not."""
    run.agent_config()  # A damaged one is reported, since it may name a normaliser.
    around = LEARNERS.get(run.library or "", LEARNERS["rsl_rl"]).reader().conventions(origin, run)
    is_leapp = layout.leapp_description(origin.path) is not None
    if kind == "torchscript" and is_leapp:
        raise InputError(
            f"{origin.path} is a LEAPP export in TorchScript, which takes the robot's state and not observations.",
            "Give the run's checkpoint, or export it again with the default method, ONNX.",
        )
    graph = OnnxPolicy(around.origin) if kind == "onnx" else TorchScriptPolicy(around.origin)
    lacks_normaliser = around.normalised and not graph.scales_input
    if around.unknown and not lacks_normaliser:
        graph.unsettled = InputError(around.unknown.problem, f"{around.unknown.fix} {_TAKE_IT_OUT}")
        return graph
    if not (lacks_normaliser or around.clips or is_leapp):
        return graph
    checkpoint = None
    with suppress(InputError):
        if source := source_of(origin.path, run.checkpoints):
            checkpoint = open_checkpoint(source)
    if checkpoint and checkpoint.unsettled:
        graph.unsettled = checkpoint.unsettled
        return graph
    if isinstance(checkpoint, NetworkPolicy):
        return _like_checkpoint(graph, checkpoint, around)
    if lacks_normaliser or ("gain" in around.clips and not is_leapp):
        raise InputError(
            f"The run of {origin.path} "
            + ("normalises its input, and the graph does not." if lacks_normaliser else "rescales its actions.")
            + " The checkpoint that it was exported from would supply that, but is not in the run.",
            f"Give a checkpoint of the run, or copy that one into it. {_TAKE_IT_OUT}",
        )
    if is_leapp:
        graph.unsettled = InputError(
            f"{origin.path} is a LEAPP export, and only the checkpoint that it was made from, if that is a plain "
            "network, can show which part of the graph is the policy.",
            "Give that checkpoint, or copy it into the run.",
        )
        return graph
    return ProcessedPolicy(graph, around.clips)


def _like_checkpoint(graph: LoadedPolicy, checkpoint: NetworkPolicy, around: Conventions) -> LoadedPolicy:
    """The export with the fewest added steps that make it act as the checkpoint with the same weights does."""
    normaliser = {name: tensor for name, tensor in checkpoint.network.tensors.items() if name in NORMALISER}
    # Clipping twice does no harm, but rescaling twice does, so a graph may need the input's clip alone.
    choices = [around.clips, {name: tensor for name, tensor in around.clips.items() if name == "input_limit"}]
    for steps in (*choices, *({**clips, **normaliser} for clips in choices)):
        policy = ProcessedPolicy(graph, steps) if steps else graph
        if acts_alike(checkpoint, policy):
            if "mean" in steps:
                policy.notes.append(
                    f"{graph.origin.path.name} lacks its run's input normaliser. "
                    f"It is scored with that of {checkpoint.origin.path.name}, and would fail without it."
                )
            return policy
    raise InputError(
        f"{graph.origin.path} has the weights of {checkpoint.origin.path.name} but gives other actions, "
        "with or without the run's normaliser and clipping.",
        f"Give the checkpoint, or export it again. {_TAKE_IT_OUT}",
    )
