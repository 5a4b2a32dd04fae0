"""Measuring each input of a policy as it plays, beside the statistics that its normaliser kept in training."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepgauge.agents.checkpoint import file_kind
from stepgauge.agents.exported.onnx_episode import read_onnx
from stepgauge.agents.exported.provenance import source_of
from stepgauge.agents.loading import describe_policy
from stepgauge.agents.policy import LoadedPolicy, NetworkPolicy
from stepgauge.base.errors import InputError
from stepgauge.evaluation.perturbations.base import Perturbation
from stepgauge.evaluation.perturbations.policy import InputSpread
from stepgauge.protocols import Env, Simulator
from stepgauge.results.training_check import InputFigures
from stepgauge.runs.folder import BundleRun, Run, checkpoint_iteration, run_of
from stepgauge.sims.input_names import input_names

_LEAST_SPREAD = 1e-2
"""What rsl_rl adds to every spread. Without it, rounding in an input that never varied would look like a departure."""
_OTHERS_TRIED = 3
"""How many of a run's last checkpoints, and of its exports, are searched for a normaliser that a file lacks."""


@dataclass(frozen=True)
class TrainedInputs:
    """The (size,) mean and standard deviation of a policy's inputs over its training, as kept in the file `source`.

    Attributes:
        limit: What the inputs were clipped to before they were counted.
    """

    source: Path
    mean: NDArray[np.float64]
    spread: NDArray[np.float64]
    limit: float = math.inf


def trained_inputs(policy: LoadedPolicy) -> TrainedInputs | None:
    """The statistics in a policy's own normaliser or, if it has none, in that of another file of its run."""
    for statistics in _normalisers(policy):
        if statistics and policy.num_observations in (None, len(statistics.mean)):
            return statistics
    return None


class InputWatch(Perturbation):
    """A hook that changes nothing, and measures each policy's inputs over the first episode of each of its envs.

    It serves one rollout, and costs nothing there for policies whose runs left no statistics to compare with.

    Args:
        simulator, env: Where they play.
        policies, owner: As `Evaluator.play` is given them.
    """

    def __init__(
        self, simulator: Simulator, env: Env, policies: Sequence[LoadedPolicy], owner: NDArray[np.intp] | None = None
    ) -> None:
        self._simulator, self._env, self._policies = simulator, env, policies
        self._owner = np.zeros(env.num_envs, dtype=np.intp) if owner is None else owner
        self._trained = [trained_inputs(policy) for policy in policies]
        self._spread = InputSpread(env.num_envs, env.device)
        # Policies that see the same groups, clipped alike, share one set of sums.
        self._views: dict[str, tuple[LoadedPolicy, float]] = {}
        for policy, trained in zip(policies, self._trained, strict=True):
            if trained:
                self._views[_view(policy, trained)] = policy, trained.limit
        self._names: dict[str, list[str]] = {}

    def observe(self, observations: dict[str, Any]) -> dict[str, Any]:
        seen = {}
        for view, (policy, limit) in self._views.items():
            features = policy.origin.features(observations, None)
            seen[view] = features.clamp(-limit, limit) if math.isfinite(limit) else features
            if view not in self._names:
                sizes = {group: values[0].numel() for group, values in policy.origin.select(observations).items()}
                self._names[view] = [
                    name
                    for group, size in sizes.items()
                    for name in input_names(self._simulator, self._env, group, size)
                ]
        self._spread.observe(seen)
        return observations

    def reset(self, done: Any) -> None:
        self._spread.reset(done)

    def figures(self) -> list[InputFigures]:
        """Those of each policy, once the rollout is over."""
        moments = {view: self._spread.moments((view,)).cpu().numpy() for view in self._names}
        figures = []
        for index, (policy, trained) in enumerate(zip(self._policies, self._trained, strict=True)):
            iteration, envs = _exported_iteration(policy), self._owner == index
            names = self._names.get(_view(policy, trained), []) if trained else []
            if trained and envs.any() and len(names) == len(trained.mean):
                figures.append(_figures(iteration, names, trained, moments[_view(policy, trained)][:, envs]))
            else:
                figures.append(InputFigures(iteration))
        return figures


def _view(policy: LoadedPolicy, trained: TrainedInputs) -> str:
    return repr((policy.origin.groups, policy.origin.default_groups, trained.limit))


def _figures(
    iteration: int | None, names: list[str], trained: TrainedInputs, moments: NDArray[np.float64]
) -> InputFigures:
    """From (3, envs, size) moments. An input that was never finite in an env is at no distance there."""
    count, total, squares = moments
    departure = (squares - 2 * trained.mean * total + count * trained.mean**2).clip(min=0) / count.clip(min=1)
    distance = np.quantile(np.sqrt(departure), 0.5, axis=0, method="lower") / trained.spread.clip(min=_LEAST_SPREAD)
    steps = count.sum(axis=0).clip(min=1)
    mean = total.sum(axis=0) / steps
    spread = np.sqrt((squares.sum(axis=0) / steps - mean**2).clip(min=0))
    columns = trained.mean, trained.spread, mean, spread, distance
    rounded = [[float(f"{value:.4g}") for value in column] for column in columns]
    return InputFigures(iteration, trained.source.name, len(count), names, *rounded)


def _exported_iteration(policy: LoadedPolicy) -> int | None:
    if isinstance(run := run_of(policy.origin.path), BundleRun):
        iteration: int | None = run.bundle.manifest.source.get("iteration")
        return iteration
    source = _source_checkpoint(policy)
    return checkpoint_iteration(source) if source else None


def _source_checkpoint(policy: LoadedPolicy) -> Path | None:
    """The checkpoint of its run that an export was made from."""
    path = policy.origin.path
    return None if policy.library or file_kind(path) == "checkpoint" else source_of(path, run_of(path).checkpoints)


def _normalisers(policy: LoadedPolicy) -> Iterator[TrainedInputs | None]:
    """What each place in which a policy's statistics may be found holds, the nearest first."""
    path = policy.origin.path
    run = run_of(path)
    if isinstance(run, BundleRun) and (recorded := run.bundle.manifest.normalizer):
        yield _statistics(path, recorded.mean, recorded.divisor)
        return
    if isinstance(policy, NetworkPolicy):
        yield _of_network(policy)
        files = []
    elif policy.library:  # Its own class runs it, and may do anything with its inputs.
        return
    else:
        files = [*filter(None, [_source_checkpoint(policy)]), path]
    with suppress(OSError):  # A training may delete its old checkpoints, and a user the whole run.
        files += [file for file in _last_files(run, path.parent.stat().st_mtime_ns) if file != path]
    for file in files:
        with suppress(OSError):
            yield _of_file(file, file.stat().st_mtime_ns)


@lru_cache(maxsize=64)
def _last_files(run: Run, modified: int) -> list[Path]:
    """Listed again only when a folder has changed, since this is asked for each of a run's checkpoints."""
    return [file for files in (run.checkpoints, run.exports) for file in files[::-1][:_OTHERS_TRIED]]


@lru_cache(maxsize=256)
def _of_file(file: Path, modified: int) -> TrainedInputs | None:
    """TorchScript, being a program, is not opened."""
    with suppress(InputError):  # Whoever plays that file reports it.
        kind = file_kind(file)
        if kind == "onnx":
            return _of_graph(file)
        if kind == "checkpoint" and isinstance(policy := describe_policy(file), NetworkPolicy):
            return _of_network(policy)
    return None


def _of_network(policy: NetworkPolicy) -> TrainedInputs | None:
    tensors = policy.network.tensors
    if "mean" not in tensors:
        return None
    limit = float(tensors["input_limit"].max()) if "input_limit" in tensors else math.inf
    return _statistics(policy.origin.path, tensors["mean"].cpu(), tensors["divisor"].cpu(), limit)


def _of_graph(file: Path) -> TrainedInputs | None:
    """The constants of an ONNX graph that begins with `(input - mean) / divisor`, as most exports do."""
    graph = read_onnx(file).graph
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    value, operands = graph.input[0].name, []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Flatten", "Reshape", "Identity", "Concat") and node.input[0] == value:
            value = node.output[0]
    for operation in ("Sub", "Div"):
        node = next((node for node in graph.node if node.op_type == operation and node.input[0] == value), None)
        if node is None or node.input[1] not in constants:
            return None
        value = node.output[0]
        operands.append(numpy_helper.to_array(constants[node.input[1]]))
    return _statistics(file, operands[0], operands[1])


def _statistics(source: Path, mean: ArrayLike, divisor: ArrayLike, limit: float = math.inf) -> TrainedInputs | None:
    """None for a normaliser that has counted nothing, and so still has a mean of zero, or that has met a NaN."""
    centre, spread = (np.asarray(values).astype(np.float64).ravel() for values in (mean, divisor))
    if centre.shape != spread.shape or not centre.any() or not np.isfinite([centre, spread]).all():
        return None
    return TrainedInputs(source, centre, spread, limit)
