"""A bundle's folder: opening one, and running its graph."""

from __future__ import annotations

import os
import shlex
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.base.files import StrPath, absolute_path, file_sha256, refuse_placeholder
from stepgauge.base.plugins import require
from stepgauge.deploy.layout import ALWAYS_WRITTEN, GRAPH, MANIFEST, MOTION, REFERENCE, set_aside
from stepgauge.deploy.manifest import CONTROLS, UNDESCRIBED, Manifest, ObservationTerm, read_manifest
from stepgauge.deploy.pipeline import ALL_TARGETS, SOURCES, Floats, Indices, build_observations, build_targets

MAX_ARRAY_BYTES = 2**30
_AGAIN = "Copy the bundle again, or export it again."
NEEDED_KEYS = {
    "joint_pos": ("joints",),
    "joint_vel": ("joints",),
    "command": ("column",),
    "sensor": ("column",),
    "clock": ("period", "phase"),
}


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
            all_targets = {kind: columns.pop(name) for kind, name in ALL_TARGETS.items() if name in columns}
            if self.manifest.joint_names and all_targets.keys() >= set(self.manifest.controls):
                # The export left actions undescribed, and the user may have filled them in since.
                driven = zip(self.manifest.controls, self.manifest.joint_names, strict=True)
                index = self.manifest.robot.joint_names.index
                columns["joint_targets"] = np.column_stack([all_targets[kind][:, index(name)] for kind, name in driven])
            # The manifest's parts are only ever used on such columns, so this shows that they fit together.
            build_observations(self.manifest, columns).reshape(columns["observations"].shape)
            build_targets(self.manifest, columns["actions"]).reshape(columns["joint_targets"].shape)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            fix = f"If it was edited, check each term's size and the lengths of its lists. Otherwise: {_AGAIN}"
            raise InputError(f"{self.path}: {MANIFEST} does not fit {REFERENCE} ({error!s:.200}).", fix) from error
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
    folder = given.parent if given.name in (*ALWAYS_WRITTEN, MOTION) and given.is_file() else given
    if not os.path.isfile(folder / MANIFEST):
        if folder.name and not folder.exists() and set_aside(folder).is_dir():
            back = shlex.join(["mv", str(set_aside(folder)), str(folder)])
            raise InputError(f"An export was stopped as it replaced {path}.", f"Put the old bundle back: {back}")
        what = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        raise InputError(f"{path} is not a bundle: {what}.", "Give the folder that `stepgauge export` wrote.")
    manifest = read_manifest(folder / MANIFEST)
    for term in manifest.observations:
        _require_complete(term, manifest, f"{folder / MANIFEST}: the observation {term.name}")
    for action in manifest.actions:
        _require_among(
            action.control, [*CONTROLS, UNDESCRIBED], f"{folder / MANIFEST}: the action {action.name}", "control"
        )
    if motion := manifest.motion:
        manifest = replace(manifest, motion=replace(motion, arrays=read_arrays(folder / motion.file)))
    return Bundle(folder, manifest)


def _require_complete(term: ObservationTerm, manifest: Manifest, place: str) -> None:
    """Refuse a term, as a user may have filled it in, that does not say what it reads."""
    _require_among(term.source, [*SOURCES, UNDESCRIBED], place, "source")
    _require_among(term.history_start or "zeros", ["zeros"], place, "history_start")
    _require_among(term.wave or "sine", ["sine", "ramp"], place, "wave")
    lacking = [key for key in NEEDED_KEYS.get(term.source, ()) if not getattr(term, key)]
    if lacking or (term.stops_below and not term.column):
        raise InputError(f"{place} has the source {term.source}, and no `{(lacking or ['column'])[0]}`.", "Add it.")
    for joint in term.joints or ():
        _require_among(joint, manifest.robot.joint_names, place, "joint")
    if term.lags is not None and (
        not isinstance(term.lags, list)
        or len(term.lags) != term.history
        or not all(isinstance(lag, int) and lag >= 0 for lag in term.lags)
    ):
        raise InputError(
            f"{place} has the lags {term.lags!r:.80}.",
            f"List an age for each of its {term.history} frames, in whole control steps from 0.",
        )


def _require_among(value: object, choices: list[str], place: str, key: str) -> None:
    if value not in choices:
        fix = did_you_mean(str(value), choices, f"Give one of {', '.join(choices)}.")
        raise InputError(f"{place} has the unknown {key} {value!r:.80}.", fix)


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


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn a failure to read this `.npz` file into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen kinds on damaged input.
        raise InputError(
            f"{path} is cut short, damaged, or not an .npz file ({error!s:.200}).", "Copy it again."
        ) from error


def read_arrays(path: Path) -> Mapping[str, Any]:
    """The numeric arrays of an `.npz` file. Pickled objects are left unopened."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.", "Check the path.")
    with refusing_damage(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARRAY_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of 1 GiB.", "Save a shorter stretch.")
            pickled = {name for name in archive.namelist() if b"'|O'" in archive.open(name).read(128)}
        with np.load(path, allow_pickle=False) as content:
            arrays = {name: np.asarray(content[name]) for name in content.files if f"{name}.npy" not in pickled}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "fiub"}
