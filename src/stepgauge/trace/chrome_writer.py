"""Writing a Chrome trace as ranges arrive, with a lane for each domain of each thread."""

from __future__ import annotations

import gzip
import json
import zlib
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, BinaryIO

from stepgauge.trace.probe.plan import FORMAT, OWN_DOMAIN, RESUMED, WAITING, Site

_FIRST_LANE = 5_000_001  # Above every Linux process id, which viewers would take for a main thread.

# The format has no free colours, only names that Chrome's viewer reserves. These are the distinct ones.
_PALETTE = {
    "thread_state_uninterruptible": (182, 125, 143),
    "thread_state_iowait": (255, 140, 0),
    "thread_state_running": (126, 200, 148),
    "thread_state_runnable": (133, 160, 210),
    "thread_state_unknown": (199, 155, 125),
    "detailed_memory_dump": (180, 0, 180),
    "light_memory_dump": (0, 0, 180),
    "background_memory_dump": (0, 180, 180),
    "generic_work": (125, 125, 125),
    "good": (0, 125, 0),
    "terrible": (180, 0, 0),
    "yellow": (255, 255, 0),
    "olive": (100, 100, 0),
    "rail_response": (67, 135, 253),
    "rail_animation": (244, 74, 63),
    "rail_load": (13, 168, 97),
}


def color_name(color: int) -> str:
    """The reserved name that is nearest to 0xRRGGBB."""
    wanted = color.to_bytes(3, "big")
    return min(_PALETTE, key=lambda name: sum((a - b) ** 2 for a, b in zip(_PALETTE[name], wanted, strict=True)))


class ChromeWriter:
    """One event a line. After each `flush`, all that was written can be read back, even if nothing more ever is."""

    def __init__(self, file: BinaryIO, settings: Mapping[str, Any]) -> None:
        self._stream = gzip.GzipFile(filename="", mode="wb", fileobj=file, compresslevel=1)
        self._lanes: dict[tuple[int, int, str], int] = {}
        self._waits = count(1)
        self._stream.write(b'{"displayTimeUnit":"ns","stepgaugeFormat":%d,"traceEvents":[\n' % FORMAT)
        self.note(0, {"entry": "settings", **settings})

    def note(self, process: int, entry: Mapping[str, Any]) -> None:
        """Keep an entry of the journal, in an event that viewers pass over."""
        self._metadata(OWN_DOMAIN, process, 0, entry)
        if entry["entry"] == "process":
            self._metadata("process_name", process, 0, {"name": " ".join(entry["argv"])[:200]})

    def opening(self, process: int, thread: int, thread_name: str, site: Site) -> str:
        """How every event of a site on a thread begins."""
        key = process, thread, site.domain
        if key not in self._lanes:
            lane = self._lanes[key] = _FIRST_LANE + len(self._lanes)
            self._metadata("thread_name", process, lane, {"name": f"{site.domain} ({thread_name})"})
            place = {"lane": lane, "thread": thread, "domain": site.domain, "color": f"#{site.color:06X}"}
            self.note(process, {"entry": "lane", **place})
        event = {"name": site.name, "cat": site.domain, "pid": process, "tid": self._lanes[key]}
        details = {
            **({"resumed": True} if site.kind == RESUMED else {}),
            **({"category": site.category} if site.category else {}),
        }
        event |= {"cname": color_name(site.color), **({"args": details} if details else {})}
        return _compact(event)[:-1]

    def ranges(self, ranges: Iterable[tuple[tuple[str, int], int, int]]) -> None:
        """Write ranges, each given as its (opening, kind), its start and its end in nanoseconds."""
        lines = [
            f'{opening},"ph":"X","ts":{start / 1000:.3f},"dur":{(end - start) / 1000:.3f}}},\n'
            if kind != WAITING
            else self._wait(opening, start, end)
            for (opening, kind), start, end in ranges
        ]
        self._stream.write("".join(lines).encode())

    def flush(self) -> None:
        self._stream.flush(zlib.Z_SYNC_FLUSH)

    def close(self) -> None:
        self._stream.write(_compact({"name": "stepgauge_end", "ph": "M", "pid": 0, "tid": 0, "args": {}}).encode())
        self._stream.write(b"\n]}\n")
        self._stream.close()

    def _wait(self, opening: str, start: int, end: int) -> str:
        """Waits overlap freely, which only async events may: Perfetto drops other slices that do."""
        number = next(self._waits)
        ends = (("b", start), ("e", end))
        return "".join(f'{opening},"ph":"{phase}","id":{number},"ts":{time / 1000:.3f}}},\n' for phase, time in ends)

    def _metadata(self, name: str, process: int, lane: int, arguments: Mapping[str, Any]) -> None:
        event = {"name": name, "ph": "M", "pid": process, "tid": lane, "args": arguments}
        self._stream.write(f"{_compact(event)},\n".encode())


def _compact(event: Mapping[str, Any]) -> str:
    return json.dumps(event, separators=(",", ":"))
