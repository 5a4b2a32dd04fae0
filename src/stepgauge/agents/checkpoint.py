"""Opening a checkpoint without running any of it, and saying exactly why one cannot be opened."""

from __future__ import annotations

import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from stepgauge.base.errors import InputError
from stepgauge.base.files import refuse_placeholder
from stepgauge.base.plugins import require

FileKind = Literal["checkpoint", "torchscript", "onnx"]

MAX_UNPACKED_BYTES = 8 * 2**30
COPY_AGAIN = "Copy it again from where it was written."

_ZIP = b"PK\x03\x04"
_LEGACY_TORCH = b"\x80\x02\x8a\x0a"
_NUMPY_CORES = ("numpy.core.multiarray", "numpy._core.multiarray")
_NUMPY_NAMES = ["numpy.dtype", "numpy.ndarray", *(f"{core}.scalar" for core in _NUMPY_CORES)]


class _Skipped:
    """Stands in for the NumPy values that labs log in a checkpoint, which `weights_only` would refuse."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class SkippedArray(_Skipped):
    """Stands in for a NumPy array, which unlike a single number may be a normaliser or weights."""


def file_kind(path: Path) -> FileKind:
    """What a policy file is, judged by its content, once it is known to be whole. This needs no torch."""
    if path.suffix in (".pkl", ".pickle"):
        raise InputError(f"{path} is a pickle, and opening one runs code.", "Give a model_*.pt or an exported policy.")
    try:
        with open(path, "rb") as stream:
            head = stream.read(64)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Give the path of a checkpoint file.") from error
    if not head:
        raise InputError(f"{path} is empty.", COPY_AGAIN)
    refuse_placeholder(path, head)
    if head.startswith(_ZIP):
        return _archive_kind(path)
    if head.startswith(_LEGACY_TORCH):
        return "checkpoint"
    if not any(head) or _ZIP.startswith(head):
        raise InputError(f"{path} is only partly copied.", COPY_AGAIN)
    if path.suffix.lower() == ".onnx":
        return "onnx"
    raise InputError(
        f"{path} is not a PyTorch checkpoint, TorchScript or ONNX file.", "Check that it is the right file."
    )


def _archive_kind(path: Path) -> FileKind:
    """torch never checks its archive's checksums, and would load damaged weights without a word."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of 8 GiB.", "Check that it is the right file.")
            unchecked = len({member.CRC for member in members}) == 1  # torch can be told to write none.
            damaged = None if unchecked else archive.testzip()
    except InputError:
        raise
    except Exception as error:  # zipfile raises a dozen kinds on damaged input.
        raise InputError(f"{path} is cut short or damaged: it may be only partly copied.", COPY_AGAIN) from error
    if damaged:
        raise InputError(f"{path} is damaged: the checksum of {damaged} is wrong.", COPY_AGAIN)
    names = {member.filename.partition("/")[2] for member in members}
    if "data.pkl" not in names:
        raise InputError(
            f"{path} is a zip archive but not a PyTorch checkpoint; Stable-Baselines3 saves such files.",
            "Export the policy to ONNX or TorchScript, and give that file.",
        )
    return "torchscript" if "constants.pkl" in names else "checkpoint"


def read_checkpoint(path: Path) -> Mapping[str, Any]:
    """The contents of a file whose kind is "checkpoint", on the CPU wherever it was saved."""
    torch = require("torch", "rl", "Reading a checkpoint")
    if torch.__version__ < "2.6":  # torch's own version type, which compares by number.
        raise InputError(
            f"Reading {path} safely needs torch 2.6 or later, and this is {torch.__version__}.",
            "Upgrade torch, or export the policy to ONNX and give that file.",
        )
    stand_ins = [(_Skipped, name) for name in _NUMPY_NAMES]
    stand_ins += [(SkippedArray, f"{core}._reconstruct") for core in _NUMPY_CORES]
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(stand_ins):
            warnings.simplefilter("ignore")
            with open(path, "rb") as stream:
                content = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise InputError(
            f"{path} holds Python objects{f' ({named[1]})' if named else ''} besides weights, "
            "and loading those could run code.",
            "If you trust it, save its state dicts alone, or export the policy to ONNX, and give that file.",
        ) from error
    except Exception as error:
        raise InputError(f"{path} is cut short or damaged ({type(error).__name__}).", COPY_AGAIN) from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not a checkpoint.", "Give a model_*.pt of rsl_rl.")
    return content
