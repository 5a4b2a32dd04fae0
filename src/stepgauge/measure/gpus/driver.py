"""What is asked of the NVIDIA driver, whichever way it is reached."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature (software)",
    0x40: "temperature (hardware)",
    0x80: "power brake",
}
"""The bits of NVML's clock event reasons that slow a busy GPU. The others mean idle, or a chosen setting."""


class GpuError(Exception):
    """The driver cannot be reached, or did not answer. The text is the reason."""


@dataclass(frozen=True)
class Gpu:
    """A whole GPU, or one MIG instance of it.

    Attributes:
        index: NVML's number for the whole GPU, which follows the PCI bus. CUDA may count differently.
        parent: For a MIG instance, the UUID of the whole GPU.
        legacy_name: For a MIG instance, its `MIG-GPU-<uuid>/<instance>/<compute instance>` name.
    """

    index: int
    uuid: str
    name: str
    memory_bytes: int | None = None
    compute_capability: str | None = None
    parent: str | None = None
    legacy_name: str | None = None


Reading = dict[str, float | str]
"""Each of `memory` (bytes), `utilization` (%), `power` (W), `sm_clock`, `memory_clock` (MHz), `temperature` (C)
and `throttle` (a bit mask), as a number, or as text that says why there is none."""


class Driver(Protocol):
    """Any method may raise `GpuError`."""

    name: str

    def versions(self) -> dict[str, str]:
        """`nvidia_driver`, where known."""

    def devices(self) -> list[Gpu]:
        """Every GPU, each followed by its MIG instances."""

    def read(self, gpus: Sequence[Gpu]) -> list[Reading]:
        """The present state of each."""

    def processes(self, gpus: Sequence[Gpu]) -> list[dict[int, int | None]]:
        """For each, the ids of the processes on it, with the bytes that they hold where known."""
