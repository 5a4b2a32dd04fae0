"""What a run's checkpoints and exports are, and which are damaged. Without torch, only whether they are whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepgauge.agents.checkpoint import file_kind, read_checkpoint
from stepgauge.agents.loading import describe_policy
from stepgauge.base.errors import InputError
from stepgauge.base.jsontext import JsonRecord
from stepgauge.base.plugins import is_installed
from stepgauge.runs.folder import checkpoint_iteration

_MAY_BE_INFINITE = ("low", "high", "normalised_limit")
_PLAIN_STDS = ("std", "distribution.std_param")


@dataclass
class PolicyFile(JsonRecord):
    """One checkpoint or export.

    Attributes:
        kind: "checkpoint", "onnx" or "torchscript"; None if it is too damaged to say.
        status: "ok"; "unreadable"; "unsupported" if it is whole but stepgauge cannot run it; "diverged" if its
            weights are not finite; "mismatch" if it acts unlike its checkpoint; "unchecked" if it was not opened.
        network: The layout and architecture, in words.
        weights_hash: None if the run does not say how its weights act, as when nothing states the activation.
        exported_from: For an export, the checkpoint with the same weights.
        library: For a checkpoint, the RL library that wrote it.
        normaliser_std: The largest of the stds by which it divides its observations.
        smallest_std: Of its exploration noise, where rsl_rl stores that as it is and not as a logarithm.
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
    library: str | None = None
    notes: list[str] = field(default_factory=list)
    normaliser_std: float | None = None
    smallest_std: float | None = None


def examine(checkpoints: Sequence[Path], exports: Sequence[Path]) -> tuple[list[PolicyFile], list[PolicyFile]]:
    """Open each file, one at a time, and trace each export to its checkpoint."""
    examined, exported = list(map(_examine, checkpoints)), list(map(_examine, exports))
    sources = [file.path for file in examined if file.status in ("ok", "diverged") and file.kind == "checkpoint"]
    for export in exported:
        if sources and export.status in ("ok", "unchecked", "mismatch"):
            _trace(export, sources)
    return examined, exported


def _examine(path: Path) -> PolicyFile:
    file = PolicyFile(path, checkpoint_iteration(path))
    try:
        file.kind = file_kind(path)
    except InputError as error:
        foreign = path.suffix == ".pickle" and path.exists()
        file.status, file.problem = "unsupported" if foreign else "unreadable", str(error)
        return file
    needs = ("torch", "onnx", "onnxruntime") if file.kind == "onnx" else ("torch",)
    if file.kind == "torchscript":
        file.network = "TorchScript"
    elif missing := [package for package in needs if not is_installed(package)]:
        file.notes.append(f"Without {' and '.join(missing)}, {file.kind} files are not opened.")
    else:
        _open(file)
    return file


def _open(file: PolicyFile) -> None:
    from stepgauge.agents.exported.policy import ExportMismatch, ProcessedPolicy
    from stepgauge.agents.policy import NetworkPolicy

    try:
        policy = describe_policy(file.path)
    except ExportMismatch as error:
        file.status, file.problem = "mismatch", str(error)
        return
    except InputError as error:
        file.status, file.problem = "unsupported" if _is_readable(file) else "unreadable", str(error)
        return
    file.status, file.network, file.notes = "ok", policy.description, policy.notes
    file.num_observations, file.num_actions = policy.num_observations, policy.num_actions
    if policy.unsettled:
        named = "a checkpoint here" if file.kind == "checkpoint" else file.path.name  # One note for all of a run's.
        problem = policy.unsettled.problem.replace(str(file.path), named)
        file.notes.append(f"{problem} Scoring it takes more evidence, and says which.")
    else:
        file.weights_hash = policy.weights_hash
    file.library = policy.library
    if file.kind == "onnx" and (policy.unchecked or policy.unsettled):
        file.status = "unchecked"
    if isinstance(policy, ProcessedPolicy) and policy.lacks_normaliser:
        file.status, file.problem = "mismatch", file.notes.pop()
    if isinstance(policy, NetworkPolicy):
        learnt = [tensor for name, tensor in policy.network.tensors.items() if name not in _MAY_BE_INFINITE]
        if not all(tensor.isfinite().all() for tensor in learnt):
            file.status, file.problem = "diverged", f"{file.path} has NaN or infinite weights: training had diverged."
        elif "divisor" in policy.network.tensors:
            file.normaliser_std = float(policy.network.tensors["divisor"].max())
    if policy.library == "rsl_rl":
        file.smallest_std = _smallest_std(file.path)


def _smallest_std(path: Path) -> float | None:
    from torch import Tensor

    states = [state for state in read_checkpoint(path).values() if isinstance(state, Mapping)]
    stds = [state[key] for state in states for key in _PLAIN_STDS if isinstance(state.get(key), Tensor)]
    return float(stds[0].min()) if stds and stds[0].numel() and stds[0].isfinite().all() else None


def _is_readable(file: PolicyFile) -> bool:
    from stepgauge.agents.exported.onnx_episode import read_onnx

    try:
        (read_onnx if file.kind == "onnx" else read_checkpoint)(file.path)
    except InputError:
        return False
    return True


def _trace(export: PolicyFile, checkpoints: Sequence[Path]) -> None:
    """Opening an ONNX file has compared it with its checkpoint. Of TorchScript, only the text is read."""
    from stepgauge.agents.exported.activation import script_lacks_normaliser
    from stepgauge.agents.exported.provenance import source_of
    from stepgauge.agents.policy import NetworkPolicy

    if export.kind == "onnx" and not is_installed("onnx"):
        return
    export.exported_from = source = source_of(export.path, checkpoints)
    if source is None:
        export.notes.append(f"{export.path.name} was exported from none of the checkpoints here.")
    elif export.kind == "torchscript":
        policy = describe_policy(source)
        if isinstance(policy, NetworkPolicy) and script_lacks_normaliser(export.path, policy.network):
            export.status = "mismatch"
            export.problem = f"{export.path} has the weights of {source.name} but lacks its input normaliser."
