"""What a run's checkpoints and exports are, and which are damaged. Without torch, only whether they are whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.agents.loading import open_policy
from stepgauge.base.errors import InputError
from stepgauge.base.plugins import is_installed
from stepgauge.runs.folder import checkpoint_iteration


@dataclass
class PolicyFile:
    """One checkpoint or export.

    Attributes:
        kind: "checkpoint", "onnx" or "torchscript"; None if it is too damaged to say.
        status: "ok"; "unreadable"; "unsupported" if it is whole but stepgauge cannot run it; "diverged" if its
            weights are not finite; "mismatch" if it acts unlike its checkpoint; "unchecked" if it was not opened.
        network: The layout and architecture, in words.
        exported_from: For an export, the checkpoint with the same weights.
    """

    path: Path
    iteration: int | None
    kind: str | None = None
    status: str = "unchecked"
    problem: str | None = None
    network: str | None = None
    num_observations: int | None = None
    num_actions: int | None = None
    weights_hash: str | None = None
    exported_from: Path | None = None
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def examine(checkpoints: Sequence[Path], exports: Sequence[Path]) -> tuple[list[PolicyFile], list[PolicyFile]]:
    """Open each file, one at a time, and trace each export to its checkpoint."""
    signatures: dict[Path, list[set[bytes]]] = {}
    examined = [_examine(path, signatures) for path in checkpoints]
    exported = [_examine(path, {}) for path in exports]
    for export in exported:
        if signatures and export.status in ("ok", "unchecked"):
            _trace(export, signatures)
    return examined, exported


def _examine(path: Path, signatures: dict[Path, list[set[bytes]]]) -> PolicyFile:
    file = PolicyFile(path, checkpoint_iteration(path))
    try:
        file.kind = file_kind(path)
    except InputError as error:
        foreign = path.suffix in (".zip", ".pickle") and path.exists()
        file.status, file.problem = "unsupported" if foreign else "unreadable", str(error)
        return file
    needs = ("torch", "onnx", "onnxruntime") if file.kind == "onnx" else ("torch",)
    if file.kind == "torchscript":
        file.network = "TorchScript"
    elif missing := [package for package in needs if not is_installed(package)]:
        file.notes.append(f"Without {' and '.join(missing)}, {file.kind} files are not opened.")
    else:
        _open(file, signatures)
    return file


def _open(file: PolicyFile, signatures: dict[Path, list[set[bytes]]]) -> None:
    from stepgauge.agents.policy import NetworkPolicy
    from stepgauge.agents.provenance import signature

    try:
        policy = open_policy(file.path, torchscript=False)
    except InputError as error:
        file.status, file.problem = "unsupported" if _is_readable(file) else "unreadable", str(error)
        return
    file.status, file.network, file.notes = "ok", policy.description, policy.notes
    file.num_observations, file.num_actions = policy.num_observations, policy.num_actions
    file.weights_hash = policy.weights_hash
    if isinstance(policy, NetworkPolicy):
        signatures[file.path] = signature(policy.network)
        if not all(tensor.isfinite().all() for tensor in policy.network.tensors.values()):
            file.status, file.problem = "diverged", f"{file.path} has NaN or infinite weights: training had diverged."


def _is_readable(file: PolicyFile) -> bool:
    from stepgauge.agents.onnx_policy import read_onnx

    try:
        (read_onnx if file.kind == "onnx" else read_checkpoint)(file.path)
    except InputError:
        return False
    return True


def _trace(export: PolicyFile, signatures: dict[Path, list[set[bytes]]]) -> None:
    from stepgauge.agents.provenance import acts_alike, exported_weights

    if export.kind == "onnx" and export.status == "unchecked":
        return
    held = exported_weights(export.path)
    matches = [path for path, layers in signatures.items() if all(layer & held for layer in layers)]
    if not matches:
        export.notes.append(f"{export.path.name} was exported from none of the checkpoints here.")
        return
    export.exported_from = matches[-1]
    if export.kind == "onnx" and not acts_alike(open_policy(matches[-1]), open_policy(export.path)):
        export.status = "mismatch"
        export.problem = (
            f"{export.path} has the weights of {matches[-1].name} but gives other actions. "
            "It may lack the normaliser, or the run may have another activation than the one assumed."
        )
