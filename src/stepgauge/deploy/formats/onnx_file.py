"""An ONNX file, with the metadata that mjlab attaches to it if it has any.

mjlab names all the robot's joints, and not those that the policy drives. The gains are those of the joints that have
an actuator, and the action scale is that of the action term `joint_pos` alone. Only a bundle can place these.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stepgauge.base.errors import InputError
from stepgauge.deploy.bundle import open_session
from stepgauge.deploy.formats.config import LONGEST_HISTORY, ORDER, ControllerConfig
from stepgauge.deploy.formats.section import is_label
from stepgauge.deploy.manifest import Manifest

MJLAB = "mjlab ONNX metadata"
_OF_TERMS = ("observation_terms_scale", "observation_terms_clip", "observation_terms_history_length")
_KEYS = {
    *("joint_names", "default_joint_pos", "joint_stiffness", "joint_damping", "action_scale", "observation_names"),
    *("command_names", "body_names", "observation_terms_flatten_history_dim", *_OF_TERMS),
}
_SETTING_WORDS = ("joint", "stiff", "damp", "scale", "obs", "action", "clip", "_dt", "decimation", "kp", "kd")


def read(path: Path) -> ControllerConfig:
    metadata: Mapping[str, str] = open_session(path).get_modelmeta().custom_metadata_map
    is_mjlab = "joint_names" in metadata
    config = ControllerConfig(path, MJLAB if is_mjlab else "ONNX file", graph=path)
    config.lacking = ["the control rate", "the joints that the policy drives"]
    for key, text in metadata.items():
        is_read = key in _KEYS if is_mjlab else not any(word in key.lower() for word in _SETTING_WORDS)
        if not is_read and not is_label(key, text):
            config.not_understood.append(f"{key}: this entry of the metadata is not one that mjlab writes.")
    if not is_mjlab:
        config.lacking.append("their gains and the observations")
        return config

    def entries(key: str) -> list[list[float]]:
        try:
            rows = [[float(part) for part in entry.split(";")] for entry in metadata.get(key, "").split(",") if entry]
        except ValueError:
            rows = [[math.nan]]
        if any(math.isnan(value) or (math.isinf(value) and "clip" not in key) for row in rows for value in row):
            raise InputError(f"{path}: the metadata's {key} is not a list of numbers.", "Export the file again.")
        return rows

    pose, gain, damping, scale = (
        [row[0] for row in entries(key)]
        for key in ("default_joint_pos", "joint_stiffness", "joint_damping", "action_scale")
    )
    config.state_robot(joint_names=metadata["joint_names"].split(","), default_joint_pos=pose or None)
    stiffness = list(gain)
    if len(gain) == len(damping):
        # These are each actuator's MuJoCo gain and bias. Only in a position servo are they the two gains of a PD law.
        for joint, pair in enumerate(zip(gain, list(damping), strict=True)):
            if pair == (1, 0):  # A plain motor, whose law runs outside MuJoCo.
                stiffness[joint] = damping[joint] = math.nan
            elif pair[0] == pair[1]:  # A velocity servo.
                stiffness[joint] = math.nan
    config.state_robot(stiffness=stiffness or None, damping=damping or None)
    config.state(action_scale=scale or None)
    names = [name for name in metadata.get("observation_names", "").split(",") if name]
    scales, clips, histories = (entries(key) for key in _OF_TERMS)
    is_whole = all(len(rows) in (0, len(names)) for rows in (scales, clips, histories))
    if not is_whole or any(len(ends) != 2 for ends in clips) or any(row[0] > LONGEST_HISTORY for row in histories):
        raise InputError(f"{path}: the metadata's observation terms do not fit their names.", "Export the file again.")
    for index, name in enumerate(names):
        values: dict[str, Any] = {}
        if scales:
            values["scale"] = scales[index]
        if clips:
            values |= {"clip": [end if math.isfinite(end) else None for end in clips[index]], "scaled_clip": None}
        if histories:
            values["history"] = max(1, int(histories[index][0]))
        config.add_term(name, **values)
        config.stated.add(ORDER)
    return config


def place_mjlab_lists(config: ControllerConfig, bundle: Manifest) -> None:
    """Give each of the config's values its joint, going by which joints the bundle actuates and drives."""
    robot, scale = config.manifest.robot, config.manifest.action_scale
    names = robot.joint_names
    has_gains = zip(bundle.robot.joint_names, bundle.robot.stiffness, bundle.robot.damping, strict=False)
    actuated = {*bundle.joint_names, *(name for name, *gains in has_gains if gains != [0, 0])}
    config.stated.discard("action_scale")
    for key in ("default_joint_pos", "stiffness", "damping"):
        values = getattr(robot, key)
        owners = names if len(values) == len(names) else [name for name in names if name in actuated]
        if values and len(values) == len(owners):
            by_name = dict(zip(owners, values, strict=True))
            config.state_robot(**{key: [by_name.get(name, math.nan) for name in names]})
            config.state(**{key: [by_name.get(name, math.nan) for name in bundle.joint_names] or None})
        elif values:
            config.stated.discard(f"robot.{key}")
            config.doubts.append(
                f"{key}: the file has {len(values)} values for {len(names)} joints, without naming them."
            )
    config.manifest = replace(config.manifest, joint_names=list(bundle.joint_names))
    terms = [term for term in bundle.actions if term.control == "position"]
    term = next((term for term in terms if term.name == "joint_pos"), terms[0] if len(terms) == 1 else None)
    if scale and term and len(scale) in (1, term.size):
        before = replace(bundle, actions=bundle.actions[: bundle.actions.index(term)])
        placed, first = [math.nan] * len(bundle.joint_names), len(before.controls)
        placed[first : first + term.size] = scale * (term.size // len(scale))
        config.state(action_scale=placed)
    elif scale and term:
        config.state(action_scale=scale)
    elif scale:
        config.doubts.append(
            "action_scale: it is that of the action term joint_pos, which the bundle does not describe."
        )
