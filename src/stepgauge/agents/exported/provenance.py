"""Which checkpoint an export came from. The weights are compared as bytes, so TorchScript is never loaded."""

from __future__ import annotations

import hashlib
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
from stepgauge.agents.policy import LoadedPolicy
from stepgauge.base.errors import InputError

_PROBE_ENVS, _PROBE_SPREADS = 32, (0.3, 1.0, 3.0, 10.0)
_TOLERANCE = 1e-3
_TRAINING_ONLY = re.compile("optim|critic|teacher")


def source_of(export: Path, checkpoints: Sequence[Path]) -> Path | None:
    """The checkpoint that holds the most of an export's weight matrices, and the later of two that hold as many."""
    held = _exported_weights(export)
    counts = {path: len(held & _matrices(path, path.stat().st_mtime_ns)) for path in checkpoints if path.exists()}
    best = max(reversed(counts), key=counts.__getitem__, default=None)
    return best if best and counts[best] else None


def acts_alike(a: LoadedPolicy, b: LoadedPolicy) -> bool:
    """Whether `b` agrees with `a` on random observations. Equal weights do not, if one lacks the normaliser."""
    if a.num_observations is None or b.num_observations not in (None, a.num_observations):
        return False
    generator = torch.Generator().manual_seed(0)
    a.reset()
    b.reset()
    try:
        for spread in _PROBE_SPREADS:
            probe = spread * torch.randn(_PROBE_ENVS, a.num_observations, generator=generator)
            wanted, given = a(probe), b(probe)
            tolerance = _TOLERANCE * max(1.0, float(wanted.abs().max()))
            if wanted.shape != given.shape or not torch.allclose(given, wanted, rtol=0, atol=tolerance):
                return False
    finally:
        a.reset()
        b.reset()
    return True


def _exported_weights(path: Path) -> set[bytes]:
    """A digest of each tensor in an ONNX or TorchScript file."""
    if file_kind(path) == "onnx":
        tensors = read_onnx(path).graph.initializer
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
