"""Named values and the phases that group them."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar


@dataclass
class Measurement:
    name: str
    type: ClassVar[str]


@dataclass
class SingleMeasurement(Measurement):
    value: Any
    unit: str
    type = "single"


@dataclass
class StatisticalMeasurement(Measurement):
    mean: float
    std: float
    n: int
    unit: str
    type = "statistical"


@dataclass
class BooleanMeasurement(Measurement):
    bvalue: bool
    type = "boolean"


@dataclass
class DictMeasurement(Measurement):
    value: dict[str, Any]
    type = "dict"


@dataclass
class ListMeasurement(Measurement):
    value: list[Any]
    type = "list"


@dataclass
class Metadata:
    name: str
    data: Any
    type: ClassVar[str]


class StringMetadata(Metadata):
    type = "string"


class IntMetadata(Metadata):
    type = "int"


class FloatMetadata(Metadata):
    type = "float"


class DictMetadata(Metadata):
    type = "dict"


@dataclass
class TestPhase:
    __test__ = False

    phase_name: str
    measurements: list[Measurement] = field(default_factory=list)
    metadata: list[Metadata] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "phase_name": self.phase_name,
            "measurements": [{**asdict(item), "type": item.type} for item in self.measurements],
            "metadata": [{**asdict(item), "type": item.type} for item in self.metadata],
        }

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> TestPhase:
        def build(base: Any, items: list[dict[str, Any]]) -> list[Any]:
            kinds = {kind.type: kind for kind in base.__subclasses__()}
            return [kinds[item["type"]](**{k: v for k, v in item.items() if k != "type"}) for item in items]

        return cls(
            document["phase_name"], build(Measurement, document["measurements"]), build(Metadata, document["metadata"])
        )
