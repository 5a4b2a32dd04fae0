"""The driver through the `nvidia-smi` program, for where NVML's Python binding does not work."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from stepgauge.measure.gpus.driver import Gpu, GpuError, Reading

_TIME_LIMIT_S = 10
_MIB = 2**20
_FIELDS = {
    "memory": "memory.used",
    "utilization": "utilization.gpu",
    "power": "power.draw",
    "sm_clock": "clocks.sm",
    "memory_clock": "clocks.mem",
    "temperature": "temperature.gpu",
}
_THROTTLE_FIELDS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")  # Renamed in driver 535.
_LISTED_GPU = re.compile(r"GPU \d+: .* \(UUID: (\S+)\)")
_LISTED_INSTANCE = re.compile(r"\s+(MIG \S+)\s+Device\s+\d+: \(UUID: (\S+)\)")


class NvidiaSmi:
    """One field that the driver does not know fails a whole query, so the newer ones are asked for apart."""

    name = "nvidia-smi"

    def __init__(self) -> None:
        self._rows = _query("gpu", ["uuid", "index", "memory.total", "driver_version", "name"])
        self._fields: dict[str, str] | None = None

    def versions(self) -> dict[str, str]:
        return {"nvidia_driver": self._rows[0][3]} if self._rows else {}

    def devices(self) -> list[Gpu]:
        capabilities, listing = {}, ""
        with suppress(GpuError):
            capabilities = {row[0]: row[1] for row in _query("gpu", ["uuid", "compute_cap"]) if row[1][:1].isdigit()}
        with suppress(GpuError):
            listing = _run("-L")
        found = []
        for uuid, index, total, _, name in self._rows:
            size = _number(total, _MIB)
            gpu = Gpu(int(index), uuid, name, None if isinstance(size, str) else int(size), capabilities.get(uuid))
            found += [gpu, *_instances(listing, gpu)]
        return found

    def read(self, gpus: Sequence[Gpu]) -> list[Reading]:
        if self._fields is None:
            throttle = next(filter(_is_known, _THROTTLE_FIELDS), None)
            self._fields = _FIELDS | ({"throttle": throttle} if throttle else {})
        rows = {uuid: texts for uuid, *texts in _query("gpu", ["uuid", *self._fields.values()])}
        readings = []
        for gpu in gpus:
            reason = "nvidia-smi gives no such figure for " + ("a MIG instance" if gpu.parent else "this GPU")
            reading: Reading = dict.fromkeys([*_FIELDS, "throttle"], reason)
            for quantity, text in zip(self._fields, rows.get(gpu.uuid, ()), strict=False):
                reading[quantity] = _number(text, _MIB if quantity == "memory" else 1)
            readings.append(reading)
        return readings

    def processes(self, gpus: Sequence[Gpu]) -> list[dict[int, int | None]]:
        held: dict[str, dict[int, int | None]] = {}
        for uuid, pid, used in _query("compute-apps", ["gpu_uuid", "pid", "used_memory"]):
            if pid.isdigit():
                held.setdefault(uuid, {})[int(pid)] = int(used) * _MIB if used.isdigit() else None
        return [held.get(gpu.uuid, {}) for gpu in gpus]


def _instances(listing: str, gpu: Gpu) -> list[Gpu]:
    """`nvidia-smi -L` lists a GPU's MIG instances, indented, under it."""
    found, owner = [], None
    for line in listing.splitlines():
        if whole := _LISTED_GPU.match(line):
            owner = whole.group(1)
        elif owner == gpu.uuid and (part := _LISTED_INSTANCE.match(line)):
            name = f"{gpu.name} {part.group(1)}"
            found.append(Gpu(gpu.index, part.group(2), name, None, gpu.compute_capability, gpu.uuid))
    return found


def _is_known(field: str) -> bool:
    try:
        return bool(_query("gpu", ["uuid", field]))
    except GpuError:
        return False


def _number(text: str, scale: int) -> float | str:
    """A figure, or why not: a missing one reads `[N/A]`, `[Not Supported]` or the like."""
    try:
        return float(int(text, 16)) if text.startswith("0x") else float(text) * scale
    except ValueError:
        return f"nvidia-smi reads {text}"


def _query(subject: str, fields: Sequence[str]) -> list[list[str]]:
    """Rows with one text a field. Only the last field may hold a comma. Other lines are notices."""
    output = _run(f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits")
    rows = ([text.strip() for text in line.split(",", len(fields) - 1)] for line in output.splitlines())
    return [row for row in rows if len(row) == len(fields) and row[0].startswith(("GPU-", "MIG-"))]


def _run(*words: str) -> str:
    try:
        done = subprocess.run(
            ["nvidia-smi", *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIME_LIMIT_S
        )
    except FileNotFoundError as error:
        raise GpuError("nvidia-smi: not on the PATH") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GpuError(f"nvidia-smi: {error}") from error
    output = done.stdout.decode(errors="replace")
    if done.returncode != 0:
        said = (output + done.stderr.decode(errors="replace")).strip().splitlines()
        raise GpuError(f"nvidia-smi: {said[0] if said else f'exit code {done.returncode}'}")
    return output
