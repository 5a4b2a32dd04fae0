"""The values of the NumPy arrays and torch tensors that PyYAML writes into a config as base64. Nothing is unpickled."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepgauge.base.yamlfile import MAX_VALUES

_STORAGES = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "BFloat16": "u2",
    "Bool": "?",
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
    "Char": "i1",
    "Byte": "u1",
}
_LENGTH_BYTES = 8
_NUMPY_ARRAY = ("numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct")


def array_values(tagged: Mapping[str, Any]) -> Any:
    """An array or a tensor as nested lists. Any other mapping, and one that is damaged, is returned as it is."""
    maker = str(tagged.get("__tag__")).partition(":")[2]
    with suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError):
        if maker in _NUMPY_ARRAY:
            return _listed(_array(*tagged["state"][-4:]))
        if maker == "torch._utils._rebuild_tensor_v2":
            return _listed(_tensor(*tagged["items"][:4]))
        if maker == "torch._utils._rebuild_parameter":
            return array_values(tagged["items"][0])
    return tagged


def _array(shape: list[int], dtype: Mapping[str, Any], is_fortran: bool, content: Any) -> NDArray[Any]:
    _check_size(shape)
    if isinstance(content, list):  # An array of objects holds them as they are, in C's order.
        return np.fromiter(content, object).reshape(shape)
    kind = np.dtype(str(dtype["args"][0])).newbyteorder(">" if dtype["state"][1] == ">" else "<")
    if kind.kind not in "biufU":
        raise TypeError(kind)
    return np.frombuffer(base64.b64decode(content), kind).reshape(shape, order="F" if is_fortran else "C")


def _tensor(storage: Mapping[str, Any], offset: int, shape: list[int], strides: list[int]) -> NDArray[Any]:
    """A tensor is a view of its storage, which may hold more."""
    _check_size(shape)
    name = storage["storage"].removesuffix("Storage")
    values = np.frombuffer(base64.b64decode(storage["items"][0])[_LENGTH_BYTES:], "<" + _STORAGES[name])
    if name == "BFloat16":  # The upper half of a float32.
        values = (values.astype(np.uint32) << 16).view(np.float32)
    places = sum((axis * stride for axis, stride in zip(np.indices(shape, sparse=True), strides, strict=True)), offset)
    return np.asarray(values[places])


def _check_size(shape: list[int]) -> None:
    if not all(type(size) is int for size in shape) or math.prod(max(1, size) for size in shape) > MAX_VALUES:
        raise ValueError(shape)


def _listed(array: NDArray[Any]) -> Any:
    """Each number by the shortest digits of its own precision, so that a float32's 0.1 stays 0.1."""
    is_short = array.dtype.kind == "f" and array.dtype.itemsize != 8
    return (array.astype(str).astype(np.float64) if is_short else array).tolist()
