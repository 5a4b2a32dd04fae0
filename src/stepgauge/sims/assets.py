"""What a simulator offers to `bench micro`.

Its "assets" extension is `open_assets(task, request, close_later)`, which gives `Assets`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

COMPONENTS = ("articulation", "rigid_object", "rigid_object_collection")
SENSORS = ("contact_sensor", "ray_caster")
"""Components that are timed only when they are named, since each needs a scene of its own and steps its physics."""
TERRAINS = ("plane", "rough")
SENSOR = "sensor"
"""The mode of a sensor's calls."""
PROPERTY = "property"
"""The mode of reading a data property. Other modes end in `_list`, `_tensor`, `_array` or `_mask`."""


@dataclass(frozen=True)
class AssetRequest:
    """The assets to build. An articulation is a free chain of `num_joints` hinges; a collection has `num_bodies`."""

    components: Sequence[str]
    num_instances: int
    num_bodies: int
    num_joints: int
    mock: bool


@dataclass(frozen=True)
class SensorRequest:
    """The sensors to build, for the "sensors" extension, which is called as `open_assets` is.

    Attributes:
        decimation: Physics steps between two reads of the contact sensor.
        history_length: Steps of contact forces that it keeps.
        grid_size, grid_resolution: The side of a ray caster's square of rays, and their spacing, in metres.
        terrains: What the rays are cast at.
    """

    components: Sequence[str]
    num_instances: int
    decimation: int
    history_length: int
    grid_size: float
    grid_resolution: float
    terrains: Sequence[str]


@dataclass(frozen=True)
class Call:
    """One method in one input mode, or one property.

    Attributes:
        prepare: Makes the inputs, or makes cached data stale, and returns the call to time. Either may raise
            `NotImplementedError` to be skipped.
    """

    component: str
    name: str
    mode: str
    prepare: Callable[[], Callable[[], object]]


@dataclass(frozen=True)
class Assets:
    """`calls` may be lazy: each is timed before the next is asked for."""

    device: str
    physics: str
    synchronize: Callable[[], object]
    calls: Iterable[Call]
