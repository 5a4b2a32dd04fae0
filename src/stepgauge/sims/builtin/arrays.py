"""Names for the kinds of array that the built-in tasks pass around."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Ids: TypeAlias = NDArray[np.intp]
Words: TypeAlias = NDArray[np.uint64]
