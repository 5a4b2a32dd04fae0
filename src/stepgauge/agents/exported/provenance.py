"""Which checkpoint an export came from. The weights are compared as bytes, so TorchScript is never loaded."""

from __future__ import annotations

import hashlib
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.agents.exported.onnx_policy import read_onnx
from stepgauge.agents.network import Network
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import InputError

_PROBE_ENVS, _PROBE_SPREADS = 32, (0.3, 1.0, 3.0, 10.0)
TOLERANCE = 1e-3
"""The largest `action_gap` between two policies that act alike."""
_TRAINING_ONLY = re.compile("optim|critic|teacher")


def source_of(export: Path, checkpoints: Sequence[Path]) -> Path | None:
    """The checkpoint that holds the most of an export's weight matrices, and the later of two that hold as many."""
    held = _exported_weights(export)
    counts = {path: len(held & _matrices(path, path.stat().st_mtime_ns)) for path in checkpoints if path.exists()}
    best = max(reversed(counts), key=counts.__getitem__, default=None)
    return best if best and counts[best] else None


def holds_network(export: Path, network: Network) -> bool:
    """Whether an export holds every weight matrix of a network, and not just a frozen part that runs may share."""
    held = _exported_weights(export)
    layers = re.compile(r"(dense|input|hidden)\d+\.weight")
    matrices = [tensor.numpy() for name, tensor in network.tensors.items() if layers.fullmatch(name)]
    return all(_digest(matrix.tobytes()) in held or _digest(matrix.T.tobytes()) in held for matrix in matrices)


def acts_alike(a: LoadedPolicy, b: LoadedPolicy) -> bool:
    """Whether `b` agrees with `a` on random observations. Equal weights do not, if one lacks the normaliser."""
    if a.num_observations is None or b.num_observations not in (None, a.num_observations):
        return False
    steps = probes(a.num_observations)
    return action_gap(play(a, steps), play(b, steps)) <= TOLERANCE


def probes(num_observations: int) -> list[Tensor]:
    """A few steps of random (envs, observations), each more widely spread than the last. They are always the same."""
    generator = torch.Generator().manual_seed(0)
    return [spread * torch.randn(_PROBE_ENVS, num_observations, generator=generator) for spread in _PROBE_SPREADS]


def play(policy: LoadedPolicy, steps: Sequence[Tensor]) -> list[Tensor]:
    """A policy's actions at each step of one episode. Its state is cleared before and after."""
    policy.reset()
    try:
        return [policy(step) for step in steps]
    finally:
        policy.reset()


def action_gap(wanted: Sequence[Tensor], given: Sequence[Tensor]) -> float:
    """The largest difference at any step, relative to that step's largest action if that is over 1."""
    if any(ours.shape != theirs.shape for ours, theirs in zip(wanted, given, strict=True)):
        return math.inf
    gaps = [
        (ours - theirs).abs().max() / ours.abs().max().clamp(min=1) for ours, theirs in zip(wanted, given, strict=True)
    ]
    return float(torch.stack(gaps).max().nan_to_num(math.inf))


def _exported_weights(path: Path) -> set[bytes]:
    """A digest of each tensor in an ONNX or TorchScript file."""
    if file_kind(path) == "onnx":
        graph = read_onnx(path).graph
        constants = [node.attribute[0] for node in graph.node if node.op_type == "Constant" and node.attribute]
        tensors = [*graph.initializer, *(constant.t for constant in constants if constant.HasField("t"))]
        from onnx import numpy_helper

        return {_digest(numpy_helper.to_array(tensor).tobytes()) for tensor in tensors}
    if not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.split("/")[-2:-1] in (["data"], ["constants"])]
        return {_digest(archive.read(name)) for name in names}


@lru_cache(maxsize=4096)
def _matrices(checkpoint: Path, modified: int) -> frozenset[bytes]:
    """The digests of a checkpoint's weight matrices both ways round, since exporters differ."""
    with suppress(InputError):
        if file_kind(checkpoint) == "checkpoint":
            arrays = [tensor.float().numpy() for tensor in _weights(read_checkpoint(checkpoint), depth=3)]
            return frozenset(_digest(one.tobytes()) for array in arrays for one in (array, array.T))
    return frozenset()


def _weights(entries: Mapping[Any, Any], depth: int) -> list[Tensor]:
    found = []
    for key, value in entries.items():
        if _TRAINING_ONLY.match(str(key)):
            continue
        if isinstance(value, Tensor) and value.ndim > 1 and "weight" in str(key):
            found.append(value)
        elif isinstance(value, Mapping) and depth > 1:
            found += _weights(value, depth - 1)
    return found


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
