"""Ranges as NVTX, for Nsight Systems.

This speaks NVTX's stable binary interface to the library that the profiler names in the environment, as NVIDIA's C
headers do. The `nvtx` package would have to be installed for the traced interpreter, and importing it imports NumPy
before the program has had its chance to set NumPy's environment variables.
"""

from __future__ import annotations

import ctypes
import json
import os
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_char_p, c_int, c_int64, c_size_t, c_uint16, c_uint32, c_void_p
from functools import partial
from typing import Any

from .plan import CALL, CAPTURE_RANGE, OWN_DOMAIN, WAITING, Site
from .sink import Edges, Sink

LIBRARY_VARIABLE = "NVTX_INJECTION64_PATH"

_TABLE_SIZES = {1: 16, 2: 9, 3: 15, 4: 7, 5: 16, 6: 7}  # By NvtxCallbackModule. The profiler wants them all.
_DOMAIN_MODULE = 5  # NVTX_CB_MODULE_CORE2, the functions that take a domain.
_ARGB, _INT64, _ASCII, _REGISTERED = 1, 2, 1, 3


class _Attributes(ctypes.Structure):
    """nvtxEventAttributes_v2."""

    _fields_ = (
        ("version", c_uint16),
        ("size", c_uint16),
        ("category", c_uint32),
        ("color_type", c_int),
        ("color", c_uint32),
        ("payload_type", c_int),
        ("reserved", c_int),
        ("payload", c_int64),
        ("message_type", c_int),
        ("message", c_void_p),
    )


_GetFunctions = CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint32))


class _Callbacks(ctypes.Structure):
    """NvtxExportTableCallbacks."""

    _fields_ = (("size", c_size_t), ("get_functions", _GetFunctions))


_connections: list[Any] = []  # The profiler may keep the addresses that it is given.


def _connect() -> Any:
    """Let the profiler fill in tables of its functions, and return the one for domains."""
    tables = {}
    for module, size in _TABLE_SIZES.items():
        functions = (c_void_p * size)()
        addresses = [ctypes.addressof(functions) + index * ctypes.sizeof(c_void_p) for index in range(1, size)]
        tables[module] = functions, (c_void_p * (size + 1))(None, *addresses)

    def get_functions(module: int, table: Any, size: Any) -> int:
        if module in tables:
            table[0], size[0] = ctypes.addressof(tables[module][1]), _TABLE_SIZES[module]
        return module in tables

    callbacks = _Callbacks(ctypes.sizeof(_Callbacks), _GetFunctions(get_functions))
    get_table = CFUNCTYPE(c_void_p, c_uint32)(lambda which: ctypes.addressof(callbacks) if which == 1 else None)
    _connections.append((callbacks, get_table))
    if not ctypes.CDLL(os.environ[LIBRARY_VARIABLE]).InitializeInjectionNvtx2(get_table):
        raise OSError("Nsight Systems could not set up NVTX")
    return tables[_DOMAIN_MODULE][0]


class Nvtx(Sink):
    """Emits each range in its domain and colour, and the journal as marks, so that a report explains itself."""

    def __init__(self, windowed: bool) -> None:
        self._functions = functions = _connect()
        self._mark = PYFUNCTYPE(None, c_void_p, c_void_p)(functions[1])
        self._start = PYFUNCTYPE(c_int64, c_void_p, c_void_p)(functions[2])
        self._end = PYFUNCTYPE(None, c_void_p, c_int64)(functions[3])
        # These two run at every call. Declared argument types would have ctypes check and convert each time, which
        # costs more than the profiler's own work, so `_edges` converts once. Pop ignores the None that push returns.
        self._push, self._pop = PYFUNCTYPE(None)(functions[4]), PYFUNCTYPE(None)(functions[5])
        self._name_category = PYFUNCTYPE(None, c_void_p, c_uint32, c_char_p)(functions[8])
        self._register = PYFUNCTYPE(c_void_p, c_void_p, c_char_p)(functions[10])
        self._create_domain = PYFUNCTYPE(c_void_p, c_char_p)(functions[12])
        self._domains: dict[str, c_void_p] = {}
        self._categories: dict[tuple[str, str], int] = {}
        self._held: list[bytes] | None = [] if windowed else None  # Marks outside the capture would be lost.
        self._capture = self._edges(Site(CAPTURE_RANGE, OWN_DOMAIN, 0x9E9E9E, kind=WAITING))
        self._capture_token = None

    def note(self, entry: str, **fields: Any) -> None:
        text = json.dumps({"entry": entry, **fields}).encode()
        if self._held is None:
            self._emit(text)
        else:
            self._held.append(text)

    def edges(self, site: Site) -> Edges:
        self.note("site", **site._asdict())
        return self._edges(site)

    def start_capture(self) -> None:
        self._capture_token = self._capture.enter()
        held, self._held = self._held or [], None
        for text in held:
            self._emit(text)

    def stop_capture(self) -> None:
        self._capture.leave(self._capture_token)

    def _edges(self, site: Site) -> Edges:
        domain = self._domain(site.domain)
        attributes = self._attributes(_REGISTERED, self._register(domain, _encode(site.name)))
        attributes.color_type, attributes.color = _ARGB, 0xFF000000 | site.color
        if site.category:
            attributes.category = self._category(site)
        if site.kind != CALL:
            attributes.payload_type, attributes.payload = _INT64, site.kind
        enter, leave = (self._start, self._end) if site.kind == WAITING else (self._push, self._pop)
        handle = c_void_p.from_param(domain.value)
        return Edges(partial(enter, handle, ctypes.byref(attributes)), partial(leave, handle))

    def _emit(self, text: bytes) -> None:
        attributes = self._attributes(_ASCII, ctypes.cast(c_char_p(text), c_void_p).value)
        self._mark(self._domain(OWN_DOMAIN), ctypes.byref(attributes))

    def _attributes(self, message_type: int, message: int | None) -> _Attributes:
        return _Attributes(version=3, size=ctypes.sizeof(_Attributes), message_type=message_type, message=message)

    def _domain(self, name: str) -> c_void_p:
        if name not in self._domains:
            self._domains[name] = c_void_p(self._create_domain(_encode(name)))
        return self._domains[name]

    def _category(self, site: Site) -> int:
        key = site.domain, site.category
        if key not in self._categories:
            self._categories[key] = len(self._categories) + 1
            self._name_category(self._domain(site.domain), self._categories[key], _encode(site.category))
        return self._categories[key]


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
