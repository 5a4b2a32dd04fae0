"""A bundle's folder: opening one, running its graph, and putting a new one in place whole or not at all."""

from __future__ import annotations

import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.base.files import (
    StrPath,
    absolute_path,
    file_sha256,
    refuse_placeholder,
    unique_token,
    writable_folder,
)
from stepgauge.base.plugins import require
from stepgauge.deploy.layout import ENV_CONFIG, GRAPH, MANIFEST, MODEL, README, REFERENCE, is_bundle
from stepgauge.deploy.manifest import Manifest, read_manifest
from stepgauge.deploy.pipeline import Floats, Indices, build_observations, build_targets

MAX_ARRAY_BYTES = 2**30
_OWN = (GRAPH, MANIFEST, REFERENCE, README, ENV_CONFIG, MODEL)
_AGAIN = "Copy the bundle again, or export it again."


@dataclass(frozen=True)
class Bundle:
    """An exported policy with its manifest. The graph and the reference trace are read on first use."""

    path: Path
    manifest: Manifest

    @cached_property
    def reference(self) -> dict[str, Floats]:
        """The trace's (T, width) columns."""
        try:
            arrays = read_arrays(self.path / REFERENCE)
            columns = {name: one.astype(float).reshape(len(one), -1) for name, one in arrays.items()}
            # The manifest's parts are only ever used on such columns, so this shows that they fit together.
            build_observations(self.manifest, columns).reshape(columns["observations"].shape)
            build_targets(self.manifest, columns["actions"]).reshape(columns["joint_targets"].shape)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(f"{self.path}: {MANIFEST} does not fit {REFERENCE} ({error!s:.200}).", _AGAIN) from error
        return columns

    def require_graph(self) -> Path:
        """The graph's file, once it is known to be the one that the manifest describes."""
        file = self.path / GRAPH
        if not file.is_file():
            raise InputError(f"{self.path} has no {GRAPH}.", _AGAIN)
        if file_sha256(file) != self.manifest.policy_sha256:
            with open(file, "rb") as stream:
                refuse_placeholder(file, stream.read(64))
            raise InputError(f"{file} is not the file that was exported: its SHA-256 differs.", _AGAIN)
        return file

    def act(self, observations: Floats, age: Indices) -> Floats:
        """The (T, actions) for (T, observations). Recurrent state starts from zero where the (T,) `age` is 0."""
        inputs, shapes = observations.astype(np.float32), self.manifest.recurrent_state
        if not shapes:
            batches = np.split(inputs, range(1024, len(inputs), 1024))
            return np.concatenate([self._session.run(["actions"], {"obs": one})[0] for one in batches], dtype=float)
        blank = {name: np.zeros([size or 1 for size in shape], np.float32) for name, shape in shapes.items()}
        outputs, rows, state = ["actions", *(name.replace("_in", "_out") for name in shapes)], [], blank
        for row, steps in zip(inputs, age, strict=True):
            actions, *carried = self._session.run(outputs, {"obs": row[None], **(state if steps else blank)})
            state = dict(zip(shapes, carried, strict=True))
            rows.append(actions)
        return np.concatenate(rows, dtype=float)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.require_graph())


def load_bundle(path: StrPath) -> Bundle:
    """Open a bundle, given its folder or one of its files."""
    given = absolute_path(path)
    folder = given.parent if given.name in _OWN and given.is_file() else given
    if not os.path.isfile(folder / MANIFEST):
        what = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{path} is not a bundle: {what}.", "Give the folder that `stepgauge export` wrote.")
    return Bundle(folder, read_manifest(folder / MANIFEST))


def open_session(file: Path) -> Any:
    """An ONNX Runtime session on one core of the CPU."""
    runtime = require("onnxruntime", "onnx", "Opening an ONNX file")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return runtime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class.
        raise InputError(
            f"onnxruntime cannot load {file}: {error!s:.300}", "Copy it again, or upgrade onnxruntime."
        ) from error


def read_arrays(path: Path) -> Mapping[str, Any]:
    """The numeric arrays of an `.npz` file. Pickled objects are left unopened."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.", "Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of 1 GiB.", "Save a shorter stretch.")
            pickled = {name for name in archive.namelist() if b"'|O'" in archive.open(name).read(128)}
        with np.load(path, allow_pickle=False) as content:
            arrays = {name: np.asarray(content[name]) for name in content.files if f"{name}.npy" not in pickled}
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on damaged input.
        raise InputError(
            f"{path} is cut short, damaged, or not an .npz file ({error!s:.200}).", "Copy it again."
        ) from error
    return {name: array for name, array in arrays.items() if array.dtype.kind in "fiub"}


def check_destination(folder: Path, force: bool) -> None:
    """Refuse a place that a new bundle may not take."""
    if is_bundle(folder):
        if not force:
            raise InputError(f"{folder} already holds a bundle.", "Add --force to replace it, or choose another -o.")
    elif folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists, and is not a bundle.", "Give -o a new or empty folder.")


@contextmanager
def staged_bundle(folder: Path, force: bool) -> Iterator[Path]:
    """A scratch folder that becomes `folder` if the block raises nothing. What was added to an old bundle stays."""
    check_destination(folder, force)
    target = folder.resolve()
    scratch = writable_folder(target.with_name(f".{unique_token()}.tmp"))
    old = scratch.with_suffix(".old")
    try:
        yield scratch
        check_destination(folder, force)
        if target.exists():
            target.rename(old)
        scratch.rename(target)
        for entry in old.iterdir() if old.exists() else ():
            if entry.name not in _OWN:
                entry.rename(target / entry.name)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror}.", "Free some space, or choose another -o."
        ) from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(scratch, ignore_errors=True)
