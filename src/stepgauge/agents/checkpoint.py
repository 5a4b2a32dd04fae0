"""Opening a checkpoint without running any of it, and saying exactly why one cannot be opened."""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Literal

from stepgauge.base.errors import InputError
from stepgauge.base.files import refuse_placeholder
from stepgauge.base.pickles import Unopened, read_pickle, read_torch
from stepgauge.base.plugins import require
from stepgauge.runs.libraries import SB3_MEMBERS

FileKind = Literal["checkpoint", "torchscript", "onnx"]

MAX_UNPACKED_BYTES = 8 * 2**30
COPY_AGAIN = "Copy it again from where it was written."

_ZIP = b"PK\x03\x04"
_LEGACY_TORCH = b"\x80\x02\x8a\x0a"


def file_kind(path: Path) -> FileKind:
    """What a policy file is, judged by its content, once it is known to be whole. This needs no torch."""
    if path.suffix in (".pkl", ".pickle"):
        raise InputError(
            f"{path} is a plain pickle, not a PyTorch checkpoint.", "Give a checkpoint or an exported policy."
        )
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
    if {member.filename for member in members} >= SB3_MEMBERS:
        return "checkpoint"
    names = {member.filename.partition("/")[2] for member in members}
    if "data.pkl" not in names:
        raise InputError(
            f"{path} is a zip archive, but not a checkpoint of PyTorch or Stable-Baselines3.",
            "If it holds a run, unpack it and give the folder.",
        )
    return "torchscript" if "constants.pkl" in names else "checkpoint"


def read_checkpoint(path: Path) -> Mapping[str, Any]:
    """The contents of a file whose kind is "checkpoint", on the CPU wherever it was saved.

    Tensors, arrays and plain data are built, and any other object is left as an `Unopened`. A Stable-Baselines3 archive
    gives its settings under "data" and its policy's state dict under "weights".
    """
    require("torch", "rl", "Reading a checkpoint")
    try:
        with open(path, "rb") as stream:
            content = _read_sb3(stream) or read_torch(stream)
    except Exception as error:  # A damaged pickle raises any kind.
        raise InputError(f"{path} is cut short or damaged ({type(error).__name__}).", COPY_AGAIN) from error
    if isinstance(content, Unopened):
        raise InputError(
            f"{path} holds a pickled object ({content.name}), and building that would run code.",
            "If you trust it, save its state dicts alone, or export the policy to ONNX, and give that file.",
        )
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not a checkpoint.", "Give a run's checkpoint.")
    return content


def _read_sb3(stream: IO[bytes]) -> dict[str, Any] | None:
    """Its settings are JSON, in which whatever JSON cannot hold is a pickle in base64."""
    if stream.read(len(_ZIP)) == _ZIP and set((archive := zipfile.ZipFile(stream)).namelist()) >= SB3_MEMBERS:
        data = json.loads(archive.read("data"))
        for key, value in data.items():
            if isinstance(value, dict) and ":serialized:" in value:
                data[key] = read_pickle(io.BytesIO(base64.b64decode(value[":serialized:"])))
        return {"data": data, "weights": read_torch(io.BytesIO(archive.read("policy.pth")))}
    stream.seek(0)
    return None
