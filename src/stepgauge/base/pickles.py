"""Reading pickles and torch files without running them.

A pickle is a program that calls whatever it names. Here no name is ever imported. Those of tensors, NumPy arrays and
plain containers lead to the few functions below, and every other one gives an `Unopened` that only keeps its data.
torch's own `weights_only` loader refuses a whole file over one such object, and is not safe before torch 2.6.
"""

from __future__ import annotations

import math
import pickle
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

_TORCH_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
}
_MAX_BROADCAST = 2**24
"""How many elements a tensor may have beyond those that the file holds for it."""


class Unopened:
    """An object that was not built. A class or function that the pickle only names is a subclass of this.

    Attributes:
        name: The class or function that would have built it, as `module.name`.
        arguments: What that would have been called with.
        state: What the object would then have been given, which is usually a dict of its attributes.
        entries: The keys and values, or the items, that would have been put in it.
    """

    name = "object"
    arguments: tuple[Any, ...]
    state: Any
    entries: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Unopened:
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, []
        return self

    def __call__(self, *arguments: Any) -> Unopened:
        return type(self)(*arguments)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def append(self, item: Any) -> None:
        self.entries.append(item)

    add = append

    def attribute(self, name: str, default: Any = None) -> Any:
        """One of the attributes that the object was saved with."""
        return self.state.get(name, default) if isinstance(self.state, dict) else default


def read_pickle(stream: IO[bytes]) -> Any:
    """The data in a plain pickle. A damaged one raises any kind of exception."""
    return _Reader(stream, lambda identity: Unopened()).load()


def read_torch(stream: IO[bytes], *, tensors: bool = True) -> Any:
    """The data that `torch.save` wrote, with its tensors on the CPU. A damaged file raises any kind of exception.

    Args:
        stream: The file, in the zip format or the one from before torch 1.6.
        tensors: Pass False to leave them unopened, which is quick and needs no torch.
    """
    is_archive = stream.read(2) == b"PK"
    stream.seek(0)
    if not is_archive:
        return _read_legacy(stream, tensors)
    with zipfile.ZipFile(stream) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        storages: dict[str, Any] = {}

        def storage(identity: Any) -> Any:
            _, kind, key, *_ = identity
            if key not in storages:
                storages[key] = _storage(kind, bytearray(archive.read(members[f"data/{key}"])))
            return storages[key]

        with archive.open(members["data.pkl"]) as data:
            return _Reader(data, storage if tensors else lambda identity: Unopened()).load()


def _read_legacy(stream: IO[bytes], tensors: bool) -> Any:
    """Three pickles of header, the content, the keys of its storages, and then each storage after its length."""
    for _ in range(3):
        read_pickle(stream)
    start, kinds = stream.tell(), {}
    content = _Reader(stream, lambda identity: kinds.update({identity[2]: identity[1]})).load()
    if not tensors:
        return content
    storages = {}
    for key in read_pickle(stream):
        size = int.from_bytes(stream.read(8), "little") * _storage(kinds[key], bytearray()).element_size()
        storages[key] = _storage(kinds[key], bytearray(stream.read(size)))
    stream.seek(start)
    return _Reader(stream, lambda identity: storages[identity[2]]).load()


def _storage(kind: Any, content: bytearray) -> Any:
    import torch

    name = _TORCH_DTYPES.get(kind.name.removeprefix("torch.").removesuffix("Storage"))
    if name is None:
        return Unopened()
    dtype = getattr(torch, name)
    with torch.inference_mode(False):
        return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *rest: Any) -> Any:
    if storage is None or isinstance(storage, Unopened):
        return Unopened()
    if math.prod(map(int, size)) > storage.numel() + _MAX_BROADCAST:
        raise ValueError("a tensor is far larger than its data")
    return storage.as_strided(size, stride, offset)  # Which checks that it lies within the storage.


class _Array(np.ndarray):
    """NumPy pickles an array as an empty one that is then given its content. One of objects stays empty."""

    def fill_from(self, state: Any) -> None:
        *_, shape, dtype, is_fortran, content = state
        if isinstance(array := _array(content, dtype, shape, "F" if is_fortran else "C"), np.ndarray):
            checked: Any = (1, array.shape, array.dtype, False, array.tobytes())
            super().__setstate__(checked)


def _array(content: Any, dtype: Any, shape: Any, order: Any = "C", *rest: Any) -> Any:
    kind = np.dtype(str(dtype.arguments[0]))
    if kind.kind not in "biuf" or order not in ("C", "F"):
        return Unopened(content)
    values = np.frombuffer(content, kind.newbyteorder(">" if dtype.state[1] == ">" else "<"))
    return values.reshape(shape, order=order).astype(kind)


def _number(dtype: Any, content: Any) -> Any:
    array = _array(content, dtype, ())
    return array.item() if isinstance(array, np.ndarray) else array


_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda items=(): dict(items),
    "collections.defaultdict": lambda factory=None: {},
    "_codecs.encode": lambda text, codec: str.encode(text, "latin1"),  # How protocol 2 writes bytes.
    "__builtin__.bytes": lambda: b"",
    "torch.Size": lambda sizes: tuple(sizes),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *rest: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, state: rebuild(*arguments),
    "numpy.core.multiarray._reconstruct": lambda *arguments: _Array((0,)),
    "numpy.core.multiarray.scalar": _number,
    "numpy.core.numeric._frombuffer": _array,
}


class _Reader(pickle._Unpickler):
    """The unpickler written in Python, since only it lets the setting of an object's state be replaced."""

    stack: list[Any]

    def __init__(self, stream: IO[bytes], storage: Callable[[Any], Any]) -> None:
        super().__init__(stream)
        self._storage = storage

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        builder = _BUILDERS.get(full_name.replace("numpy._core.", "numpy.core."))
        return builder or type("Unopened", (Unopened,), {"name": full_name})

    def persistent_load(self, identity: Any) -> Any:
        return self._storage(identity)

    def _set_state(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Unopened):
            target.state = state
        elif isinstance(target, _Array):
            target.fill_from(state)

    dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _set_state}  # type: ignore[dict-item]  # noqa: RUF012
