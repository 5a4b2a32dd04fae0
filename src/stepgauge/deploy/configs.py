"""What a controller's config states, read from any of the known formats into one form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stepgauge.base.errors import InputError
from stepgauge.base.yamlfile import read_yaml
from stepgauge.base.yamltags import bare_scalar
from stepgauge.deploy.bundle import open_session
from stepgauge.deploy.layout import MANIFEST
from stepgauge.deploy.manifest import UNDESCRIBED, Manifest

PER_JOINT = ("default_joint_pos", "action_offset", "action_scale", "stiffness", "damping", "action_smoothing")
CLIPS = ("action_clip", "target_clip")
_FORMATS = "Give a policy.yaml, unitree_rl_lab's deploy.yaml, rl_sar's config.yaml, or an ONNX file that mjlab wrote."
_NAMES = ("name", "joint_names", "joints")
_UNBOUNDED = [None, None]
_UNITREE_CONTROLS = {"JointPositionAction": "position", "JointVelocityAction": "velocity"}
_RL_SAR_SCALES = {"commands": "commands_scale", "ang_vel_body": "ang_vel_scale", "ang_vel_world": "ang_vel_scale"}


@dataclass
class Settings:
    """A controller's settings. Whatever its format does not state is None, or absent.

    Attributes:
        joint_names, controls: In the order of the actions.
        joints: For keys of `PER_JOINT` and `CLIPS`, one value for each action, or one for all.
        terms: Each observation term's `name`, with any of the other keys that a manifest has for it. `lags` is the age
            of each frame, in input order.
        notes: What the file has, but that cannot be compared.
    """

    format: str
    control_dt: float | None = None
    joint_names: list[str] | None = None
    joints: dict[str, Any] = field(default_factory=dict)
    terms: list[dict[str, Any]] | None = None
    normalizer: Any = None
    controls: list[str] | None = None
    notes: list[str] = field(default_factory=list)


def read_settings(path: Path, manifest: Manifest) -> Settings:
    """Recognise a config by its keys. A bundle's folder stands for its manifest."""
    path = path / MANIFEST if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no file {path}.", _FORMATS)
    document = (
        open_session(path).get_modelmeta().custom_metadata_map if path.suffix.lower() == ".onnx" else read_yaml(path)
    )
    document = document if path.suffix.lower() == ".onnx" else _unquoted(document)
    keys = set(document) if isinstance(document, Mapping) else set()
    sections = {
        key: one
        for key in keys
        if isinstance(one := document[key], Mapping) and {"rl_kp", "default_dof_pos"} & set(one)
    }
    if len(sections) > 1:
        raise InputError(
            f"{path} holds {len(sections)} of rl_sar's configs.", "Copy the one to check into a file of its own."
        )
    try:
        if path.suffix.lower() == ".onnx":
            if "joint_names" in keys:
                return _mjlab(document, manifest)
        elif keys & {"joint_ids_map", "step_dt"}:
            return _unitree(document, manifest)
        elif sections or "rl_kp" in keys:
            return _rl_sar(next(iter(sections.values()), document), path)
        elif keys & {"control_dt", "joint_names", *PER_JOINT}:
            return _own(document)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        what = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{path} does not have the layout of its format: {what}.", "Correct it, or copy it again."
        ) from error
    raise InputError(f"{path} is not a controller's config in a known format.", _FORMATS)


def _own(document: Mapping[str, Any]) -> Settings:
    terms = None if document.get("observations") is None else [dict(term) for term in document["observations"]]
    for term in terms or ():
        term["name"] = str(term["name"])
        if "history" in term:
            term["lags"] = _oldest_first(term["history"])
        if "source" in term:  # A whole entry leaves out a scale or a clip that it does not have.
            term |= {"scale": term.get("scale") or 1.0, "clip": term.get("clip") or _UNBOUNDED}
    names = None if document.get("joint_names") is None else [str(name) for name in document["joint_names"]]
    joints = {key: document[key] for key in (*PER_JOINT, *CLIPS) if document.get(key) is not None}
    normalizer = document.get("normalizer", None) or ({} if "normalizer" in document else None)
    driving = [term for term in document.get("actions") or () if term["control"] != UNDESCRIBED]
    controls = [term["control"] for term in driving for _ in range(min(term["size"], 10_000))]
    return Settings("stepgauge manifest", document.get("control_dt"), names, joints, terms, normalizer, controls)


def _unitree(document: Mapping[str, Any], manifest: Manifest) -> Settings:
    """Poses and actions are in the simulator's order of joints, and gains in the SDK's. The map joins the two."""
    settings = Settings("unitree_rl_lab deploy.yaml", document.get("step_dt"))
    motors = document.get("joint_ids_map") or range(len(manifest.robot.joint_names))
    actions = [(term, term.get("joint_ids") or range(len(motors))) for term in (document.get("actions") or {}).values()]
    driven = [joint for _, joints in actions for joint in joints] or range(len(motors))
    kinds = [_UNITREE_CONTROLS.get(name, "") for name in document.get("actions") or ()]
    if all(kinds):
        settings.controls = [kind for kind, (_, joints) in zip(kinds, actions, strict=True) for _ in joints]
    if pose := document.get("default_joint_pos"):
        settings.joints["default_joint_pos"] = _picked("default_joint_pos", pose, driven)
    for key in filter(document.get, ("stiffness", "damping")):
        settings.joints[key] = _picked(key, document[key], _picked("joint_ids_map", motors, driven))
    for key, own, default in (
        ("scale", "action_scale", 1.0),
        ("offset", "action_offset", 0.0),
        ("clip", "target_clip", None),
    ):
        parts = [(term.get(key), len(joints)) for term, joints in actions]
        each = [
            given if isinstance(given, list) else [given or default or (_UNBOUNDED if key == "clip" else 0.0)] * n
            for given, n in parts
        ]
        settings.joints |= {own: [value for values in each for value in values]} if actions else {}
    if len(motors) == len(names := manifest.robot.joint_names) and any(term.get("joint_ids") for term, _ in actions):
        settings.joint_names = _picked("the robot", names, driven)
    settings.notes.append("Which motor each entry of joint_ids_map is: the file does not name the motors.")
    if observations := document.get("observations"):
        settings.terms = [
            {
                "name": name,
                "scale": term.get("scale") or 1.0,
                "clip": term.get("clip") or _UNBOUNDED,
                "lags": _oldest_first(term.get("history_length")),
                "interleaved": bool(observations.get("use_gym_history")),
            }
            for name, term in observations.items()
            if isinstance(term, Mapping)
        ]
    return settings


def _rl_sar(own: Mapping[str, Any], path: Path) -> Settings:
    """Every list is in the policy's order. A `base.yaml` in a folder above has the rate and the motors' names."""
    bases = [file for folder in path.absolute().parents[:3] if (file := folder / "base.yaml").is_file()]
    base = next(iter(read_yaml(bases[0]).values())) if bases else {}
    config = {**{key: base[key] for key in ("dt", "decimation", "joint_names") if key in base}, **own}
    settings = Settings("rl_sar config.yaml" + " with its base.yaml" * bool(bases))
    if "dt" in config and "decimation" in config:
        settings.control_dt = float(f"{float(config['dt']) * int(config['decimation']):.12g}")
    if "joint_names" in config and "joint_mapping" in config:
        settings.joint_names = _picked("joint_names", config["joint_names"], config["joint_mapping"])
    keys = {
        "default_dof_pos": "default_joint_pos",
        "action_scale": "action_scale",
        "rl_kp": "stiffness",
        "rl_kd": "damping",
    }
    settings.joints = {name: config[key] for key, name in keys.items() if key in config}
    if "default_dof_pos" in config:
        wheels = config.get("wheel_indices") or ()  # They are given a speed, with no offset.
        settings.controls = ["velocity" if at in wheels else "position" for at in range(len(config["default_dof_pos"]))]
        settings.joints["action_offset"] = [
            0 if at in wheels else one for at, one in enumerate(config["default_dof_pos"])
        ]
    if hips := config.get("hip_scale_reduction_indices"):
        scale = np.full(config["num_of_dofs"], config["action_scale"], dtype=float)
        scale[hips] *= config["hip_scale_reduction"]
        settings.joints["action_scale"] = scale.round(12).tolist()
    if config.get("clip_actions_lower") and config.get("clip_actions_upper"):
        settings.joints["action_clip"] = list(
            zip(config["clip_actions_lower"], config["clip_actions_upper"], strict=True)
        )
    if "observations" in config:
        settings.terms = [
            {
                "name": name,
                "scale": config.get(_RL_SAR_SCALES.get(name, f"{name}_scale"), 1.0),
                "scaled_clip": [-config["clip_obs"], config["clip_obs"]] if "clip_obs" in config else _UNBOUNDED,
                "lags": config.get("observations_history") or [0],
                "interleaved": config.get("observations_history_priority", "time") == "time",
            }
            for name in config["observations"]
        ]
    return settings


def _mjlab(metadata: Mapping[str, str], manifest: Manifest) -> Settings:
    """The names and the pose are of every joint, the gains of the actuated ones, and the scale of the driven."""

    def entries(key: str) -> list[list[float]]:
        return (
            [[float(part) for part in entry.split(";")] for entry in metadata[key].split(",")]
            if key in metadata
            else []
        )

    names, robot = metadata["joint_names"].split(","), manifest.robot
    driven = [name for name in names if name in manifest.joint_names]
    settings = Settings(
        "mjlab ONNX metadata", joint_names=driven if len(driven) == len(manifest.joint_names) else names
    )
    passive = {
        name for name, *gains in zip(robot.joint_names, robot.stiffness, robot.damping, strict=True) if not any(gains)
    }
    for key, own in (("default_joint_pos",) * 2, ("joint_stiffness", "stiffness"), ("joint_damping", "damping")):
        values = [value for value, *_ in entries(key)]
        owners = names if len(values) == len(names) else [name for name in names if name not in passive]
        if len(values) == len(owners):
            by_name = dict(zip(owners, values, strict=True))
            settings.joints[own] = [by_name.get(name, 0.0) for name in settings.joint_names or ()]
        elif values:
            settings.notes.append(
                f"The {own}: the file has {len(values)} values for {len(names)} joints, without naming them."
            )
            settings.joints[own] = None
    if scale := [value for value, *_ in entries("action_scale")]:
        settings.joints["action_scale"] = scale[0] if len(scale) == 1 else scale
    if "observation_names" in metadata:
        settings.terms = [{"name": name} for name in metadata["observation_names"].split(",")]
        for key, own in (("scale", "scale"), ("clip", "clip"), ("history_length", "lags")):
            for term, values in zip(settings.terms, entries(f"observation_terms_{key}"), strict=False):
                term[own] = _oldest_first(values[0]) if own == "lags" else values[0] if len(values) == 1 else values
    return settings


def _unquoted(value: Any) -> Any:
    """With numbers for the ones in quotes, as the controllers' own YAML library reads them."""
    if isinstance(value, Mapping):
        return {key: item if key in _NAMES else _unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    return bare_scalar(value) if isinstance(value, str) else value


def _picked(what: str, values: Sequence[Any], indices: Sequence[int]) -> list[Any]:
    if beyond := [at for at in indices if not 0 <= at < len(values)]:
        raise ValueError(f"{what} has {len(values)} entries, and entry {beyond[0]} is asked for")
    return [values[at] for at in indices]


def _oldest_first(history: float | None) -> list[int]:
    if (history or 0) > 10_000:
        raise ValueError(f"a history of {history} frames is over the limit of 10,000")
    return list(range(max(1, int(history or 1))))[::-1]
