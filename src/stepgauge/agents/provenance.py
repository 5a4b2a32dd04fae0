"""Which checkpoint an export came from. The weights are compared as bytes, so TorchScript is never loaded."""

from __future__ import annotations

import hashlib
import zipfile
from pathlib import Path

import torch

from stepgauge.agents.checkpoint import file_kind
from stepgauge.agents.network import Network
from stepgauge.agents.onnx_policy import read_onnx
from stepgauge.agents.policy import LoadedPolicy

_PROBE_ENVS, _PROBE_STEPS = 8, 3
_TOLERANCE = 1e-3


def exported_weights(path: Path) -> set[bytes]:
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


def signature(network: Network) -> list[set[bytes]]:
    """For each dense layer, the digests of its weights both ways round, since exporters differ."""
    weights = [network.tensors[f"dense{layer}.weight"].cpu().numpy() for layer in range(network.dense_layers)]
    return [{_digest(weight.tobytes()), _digest(weight.T.tobytes())} for weight in weights]


def acts_alike(a: LoadedPolicy, b: LoadedPolicy) -> bool:
    """Whether two policies agree on random observations. Equal weights do not, if one lacks the normaliser."""
    if a.num_observations is None or (a.num_observations, a.num_actions) != (b.num_observations, b.num_actions):
        return False
    probes = torch.randn(_PROBE_STEPS, _PROBE_ENVS, a.num_observations, generator=torch.Generator().manual_seed(0))
    a.reset()
    b.reset()
    return all(torch.allclose(a(probe), b(probe), rtol=_TOLERANCE, atol=_TOLERANCE) for probe in probes)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
