"""Keeping a worker's idle threads from spinning.

After each parallel region, OpenMP's threads spin for milliseconds in case another follows. On a busy machine they spin
while the thread that they wait for has no core, and so they take the core that it needs. A short spin still bridges
the gaps between torch's operations on an idle machine. The number of threads stays the same, and so do the results.

LLVM's runtime, which conda's torch brings, is left alone. With a short `KMP_BLOCKTIME`, training on a busy machine used
half as much CPU time again as with the default, and a ranking on an idle one took longer.
"""

from __future__ import annotations

import os

from stepgauge.jobs.job import Job

_SHORT_SPIN = {"GOMP_SPINCOUNT": "1000"}  # GNU's runtime, which torch's Linux wheels bring. Its default is 300,000.
_OWN_CHOICES = (*_SHORT_SPIN, "OMP_WAIT_POLICY")


def thread_settings(job: Job) -> dict[str, str]:
    """Variables for a job's worker. A benchmark gets none, and neither does a user who has said how threads wait."""
    is_benchmark = job.target.startswith("stepgauge.bench.")
    return {} if is_benchmark or any(name in os.environ for name in _OWN_CHOICES) else dict(_SHORT_SPIN)
