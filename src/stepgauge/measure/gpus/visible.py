"""Which of the machine's GPUs are this process's `cuda:0`, `cuda:1` and so on.

The driver lists every GPU whatever `CUDA_VISIBLE_DEVICES` says, so its index is not CUDA's.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from stepgauge.measure.gpus.driver import Driver, Gpu, GpuError
from stepgauge.measure.gpus.nvml import Nvml
from stepgauge.measure.gpus.smi import NvidiaSmi


def open_driver() -> Driver:
    """NVML, or else `nvidia-smi`. The `GpuError` gives the reasons of both."""
    reasons = []
    for kind in (Nvml, NvidiaSmi):
        try:
            return kind()
        except GpuError as error:
            reasons.append(str(error))
    raise GpuError("; ".join(reasons))


def visible_gpus(devices: Sequence[Gpu]) -> list[Gpu]:
    """The devices in CUDA's order: by torch's word once it has started CUDA, and until then by CUDA's rules."""
    return _from_torch(devices) or _from_environment(devices)


def order_is_guessed(devices: Sequence[Gpu]) -> bool:
    """Whether `visible_gpus` may be wrong: CUDA puts the fastest model first, and NVML cannot say which that is."""
    return (
        len({gpu.name for gpu in devices if gpu.parent is None}) > 1
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and not os.environ.get("CUDA_VISIBLE_DEVICES", "").strip().startswith(("GPU-", "MIG-"))
        and not _from_torch(devices)
    )


def _from_torch(devices: Sequence[Gpu]) -> list[Gpu]:
    by_uuid = {gpu.uuid[len("GPU-") :]: gpu for gpu in devices}
    with suppress(Exception):  # No torch, a torch that gives no UUID, or a device that the driver did not list.
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            uuids = (str(cuda.get_device_properties(index).uuid) for index in range(cuda.device_count()))
            return [by_uuid[re.sub("^(GPU|MIG)-", "", uuid)] for uuid in uuids]
    return []


def _from_environment(devices: Sequence[Gpu]) -> list[Gpu]:
    """An entry that names no device ends the list, and a repeated one empties it."""
    whole = [gpu for gpu in devices if gpu.parent is None]
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    chosen: list[Gpu] = whole if listed is None else []
    for entry in map(str.strip, [] if listed is None else listed.split(",")):
        if entry.isdecimal():
            matches = whole[int(entry) : int(entry) + 1]
        elif entry.startswith(("GPU-", "MIG-")):  # The start of a UUID will do, if only one has it.
            matches = [gpu for gpu in devices if gpu.uuid.startswith(entry) or gpu.legacy_name == entry]
        else:
            matches = []
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []
        chosen.append(matches[0])
    # A GPU that is split into MIG instances can be used only through one of them, by default its first.
    return [next((part for part in devices if part.parent == gpu.uuid), gpu) for gpu in chosen]
