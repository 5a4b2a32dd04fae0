"""The configs of Isaac Lab and mjlab: their saved form, and the parts of a robot's that ship with a policy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import yaml

from stepgauge.base.yamlfile import parse_yaml

GAIN_OR_LIMIT = re.compile(r"stiffness|damping|saturation_effort|(\w+_)?(effort|velocity)_limit(_sim)?|\w+_names_expr")


def as_saved(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's dict as it reads back from the `params/*.yaml` that these simulators write."""
    dumper = getattr(yaml, "CDumper", yaml.Dumper)
    data: dict[str, Any] = parse_yaml(yaml.dump(config, Dumper=dumper, sort_keys=False), "the task's config")
    return data


def members(section: object) -> Mapping[str, Any]:
    """The settings in a section of a config that is live or saved. Empty for a plain value."""
    if isinstance(section, Mapping):
        return section
    # A lazy "module:name" string would import the class that it stands for.
    return {} if isinstance(section, str) or callable(section) else getattr(section, "__dict__", {})


def robot_settings(robot: str, actuators: Mapping[str, Any]) -> list[str]:
    """The dotted keys of a robot's default pose, and of its actuators' joints, gains and limits.

    Armature and friction are left out: they describe the machine, where these configure its controller.

    Args:
        robot: The key of the robot's section.
        actuators: Each actuator's config, by its key within that section.
    """
    fields = [f"{key}.{name}" for key, group in actuators.items() for name in members(group)]
    shipped = [field for field in fields if GAIN_OR_LIMIT.fullmatch(field.rpartition(".")[2])]
    return [f"{robot}.{key}" for key in ("init_state.joint_pos", *shipped)]
