"""The software's versions, and the state of the user's checkout."""

from __future__ import annotations

from typing import Any

from stepgauge.measure.gitstate import git_state
from stepgauge.measure.recorders.base import MeasurementData, MeasurementDataRecorder
from stepgauge.measure.versions import installed_versions
from stepgauge.results.measurements import DictMetadata, MetadataBase, StringMetadata

_NULL_WHEN_MISSING = ("kit", "isaacsim", "ovrtx", "ovphysx")  # Isaac Lab's files always have these keys.


class VersionInfoRecorder(MeasurementDataRecorder):
    """Reads everything once, on construction, and imports none of the packages."""

    def __init__(self) -> None:
        self._versions: dict[str, str | None] = {**dict.fromkeys(_NULL_WHEN_MISSING), **installed_versions()}
        self._dev: dict[str, Any] = {}
        if git := git_state():
            self._dev = {
                "commit_hash": git["commit"],
                "commit_hash_short": git["commit"][:8],
                "branch": git["branch"] or "HEAD",
                "commit_date": git["commit_date"],
                "dirty": git["dirty"],
            }

    def get_initial_data(self) -> dict[str, Any]:
        return {"version_metadata": dict(self._versions), "dev": dict(self._dev)}

    def get_data(self) -> MeasurementData:
        versions: list[MetadataBase] = [
            StringMetadata(f"{name}_version", text) for name, text in self._versions.items()
        ]
        return MeasurementData(metadata=versions + [DictMetadata("dev", self._dev)] * bool(self._dev))
