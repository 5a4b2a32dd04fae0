"""What Nsight Systems and PyTorch record alike about CUDA."""

from __future__ import annotations

import re

import numpy as np

from stepgauge.trace.profile import Integers, Operations, Syncs

_WAITS = re.compile(r"cu(da)?(Stream|Device|Ctx|Event|Thread)Synchronize")


def is_sync(api_name: str) -> bool:
    """Whether a CUDA call holds the CPU until the GPU catches up. `cudaStreamWaitEvent` holds only a stream."""
    return _WAITS.match(api_name) is not None


def join(work: Integers, calls: Integers) -> tuple[Operations, Syncs]:
    """Match GPU work to the calls that launched it.

    Args:
        work: Rows of (key, device, kind of work, name, start, end, bytes). A key below zero matches nothing.
        calls: Rows of (key, thread, start, end, whether it is a sync).
    """
    work = work[work[:, 5] > 0]  # CUPTI leaves both times at zero when it could not take them.
    launches = np.zeros((len(work), 3), dtype=np.int64)
    launches[:, 0] = -1
    if len(calls):
        # Of two rows with one key, a runtime call and the driver call inside it, the earlier is the program's own.
        calls = calls[np.lexsort((calls[:, 2], calls[:, 0]))]
        at = np.minimum(np.searchsorted(calls[:, 0], work[:, 0]), len(calls) - 1)
        known = (calls[at, 0] == work[:, 0]) & (work[:, 0] >= 0)
        launches[known] = calls[at[known], 1:4]
        repeated = np.append(False, (calls[1:, 0] == calls[:-1, 0]) & (calls[1:, 0] >= 0))
        calls = calls[~repeated]
    return Operations(*np.hstack([work[:, 1:], launches]).T), Syncs(*calls[calls[:, 4] == 1, 1:4].T)
