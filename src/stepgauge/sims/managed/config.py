"""The configs of Isaac Lab and mjlab: their saved form, and the parts of a robot's that ship with a policy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import yaml

from stepgauge.base.yamlfile import parse_yaml

_GAIN_OR_LIMIT = re.compile(r"stiffness|damping|saturation_effort|(\w+_)?(effort|velocity)_limit(_sim)?|\w+_names_expr")


def as_saved(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's dict as it reads back from the `params/*.yaml` that these simulators write."""
    dumper = getattr(yaml, "CDumper", yaml.Dumper)
    data: dict[str, Any] = parse_yaml(yaml.dump(config, Dumper=dumper, sort_keys=False), "the task's config")
    return data


def robot_settings(robot: str, actuators: Mapping[str, Any]) -> list[str]:
    """The dotted keys of a robot's default pose, and of its actuators' joints, gains and limits.

    Armature and friction are left out: they describe the machine, where these configure its controller.

    Args:
        robot: The key of the robot's section.
        actuators: Each actuator's config, by its key within that section.
    """
    fields = [f"{key}.{name}" for key, one in actuators.items() if one for name in vars(one)]
    shipped = [field for field in fields if _GAIN_OR_LIMIT.fullmatch(field.rpartition(".")[2])]
    return [f"{robot}.{key}" for key in ("init_state.joint_pos", *shipped)]
