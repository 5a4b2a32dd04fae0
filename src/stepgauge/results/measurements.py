"""Named values and the phases that group them, with the fields that Isaac Lab's benchmark files have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from stepgauge.base.errors import InputError
from stepgauge.base.files import StrPath
from stepgauge.base.jsontext import plain, read_json


@dataclass
class Measurement:
    """Something that was measured. Once stored, a NaN or an infinity in any kind of it is None."""

    name: str


@dataclass
class SingleMeasurement(Measurement):
    """One number, or a word."""

    value: Any
    unit: str = ""
    type: str = "single"


@dataclass
class StatisticalMeasurement(Measurement):
    """The mean and standard deviation of `n` observations."""

    mean: float
    std: float
    n: int
    unit: str = ""
    type: str = "statistical"


@dataclass
class BooleanMeasurement(Measurement):
    """A value that is true or false."""

    bvalue: bool
    type: str = "boolean"


@dataclass
class DictMeasurement(Measurement):
    """Several values, each with a name."""

    value: dict[str, Any]
    type: str = "dict"


@dataclass
class ListMeasurement(Measurement):
    """A list of values."""

    value: list[Any]
    type: str = "list"


@dataclass
class MetadataBase:
    """A fact about how something was measured."""

    name: str
    data: Any


@dataclass
class StringMetadata(MetadataBase):
    type: str = "string"


@dataclass
class IntMetadata(MetadataBase):
    type: str = "int"


@dataclass
class FloatMetadata(MetadataBase):
    type: str = "float"


@dataclass
class DictMetadata(MetadataBase):
    type: str = "dict"


MEASUREMENT_KINDS: dict[str, type[Measurement]] = {
    kind.type: kind
    for kind in (SingleMeasurement, StatisticalMeasurement, BooleanMeasurement, DictMeasurement, ListMeasurement)
}
METADATA_KINDS: dict[str, type[MetadataBase]] = {
    kind.type: kind for kind in (StringMetadata, IntMetadata, FloatMetadata, DictMetadata)
}


@dataclass
class TestPhase:
    """One named part of a benchmark."""

    __test__ = False  # Keeps pytest from collecting it.

    phase_name: str
    measurements: list[Measurement] = field(default_factory=list)
    metadata: list[MetadataBase] = field(default_factory=list)

    def get_measurement(self, name: str) -> Measurement | None:
        """The latest measurement with exactly this name."""
        return next((item for item in reversed(self.measurements) if item.name == name), None)

    def get_metadata_field(self, name: str, default: Any = KeyError) -> Any:
        """The data of a field, whatever its letter case and with or without the prefix that `json` files give it.

        Raises:
            KeyError: There is no such field, and no default was given.
        """
        phase = self.phase_name
        for spell in (str, lambda full: full.partition(f" {phase} ")[2], lambda full: full.replace(phase, "")):
            for item in self.metadata:
                if spell(item.name).strip().casefold() == name.casefold():
                    return item.data
        if default is KeyError:
            raise KeyError(name)
        return default

    def to_json(self) -> dict[str, Any]:
        return {
            "phase_name": self.phase_name,
            "measurements": [dict(vars(item)) for item in self.measurements],
            "metadata": [dict(vars(item)) for item in self.metadata],
        }

    @classmethod
    def from_json(cls, m: Mapping[str, Any]) -> TestPhase:
        """Rebuild what `to_json` gave, or one entry of a `json` back end's file, ours or Isaac Lab's."""
        measurements = [
            _build(MEASUREMENT_KINDS.get(entry.get("type")) or _kind_by_shape(entry), entry)
            for entry in m["measurements"]
        ]
        return cls(m["phase_name"], measurements, cls.metadata_from_dict(m))

    @classmethod
    def metadata_from_dict(cls, m: Mapping[str, Any]) -> list[MetadataBase]:
        """The items of `{"metadata": [{"name": ..., "data": ...}, ...]}`."""
        return [
            _build(METADATA_KINDS[entry["type"]], entry)
            if entry.get("type") in METADATA_KINDS
            else as_metadata(entry["name"], entry["data"])
            for entry in m["metadata"]
            if "data" in entry
        ]

    @classmethod
    def aggregate_json_files(cls, json_folder_path: StrPath) -> list[TestPhase]:
        """The phases of every `metrics*.json` in a folder. A file that cannot be read is skipped with a warning."""
        import warnings

        phases = []
        for path in sorted(Path(json_folder_path).glob("metrics*.json")):
            try:
                phases += [cls.from_json(entry) for entry in read_json(path)]
            except (InputError, LookupError, TypeError, AttributeError):
                warnings.warn(f"Skipped {path}: it is not a whole file of the json back end.", stacklevel=2)
        return phases


def as_metadata(name: str, data: Any) -> MetadataBase:
    """The kind of metadata that suits a value."""
    value = plain(data) if hasattr(data, "tolist") else data
    for python_type, kind in ((int, IntMetadata), (float, FloatMetadata), (Mapping, DictMetadata)):
        if isinstance(value, python_type):
            return kind(name, value)
    return StringMetadata(name, value)


_Item = TypeVar("_Item", bound=Measurement | MetadataBase)


def _build(kind: type[_Item], entry: Mapping[str, Any]) -> _Item:
    return kind(**{slot.name: entry[slot.name] for slot in fields(kind) if slot.name in entry})


def _kind_by_shape(entry: Mapping[str, Any]) -> type[Measurement]:
    if "value" not in entry:
        return BooleanMeasurement if "bvalue" in entry else StatisticalMeasurement
    if isinstance(entry["value"], dict):
        return DictMeasurement
    return ListMeasurement if isinstance(entry["value"], list) else SingleMeasurement
