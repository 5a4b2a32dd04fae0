"""Whether a manifest's descriptions reproduce a trace that a simulator recorded."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stepgauge.deploy import pipeline
from stepgauge.deploy.manifest import UNDESCRIBED, ActionTerm, Manifest, ObservationTerm
from stepgauge.deploy.pipeline import Columns, Floats, Indices

TOLERANCE = 2e-5
"""What a simulator's float32 arithmetic explains. In a column with values above 1, it is relative to the largest."""
_FLOAT32_STEP = 2.0**-22


def differs(built: Floats, recorded: Floats) -> NDArray[np.bool_]:
    """Which of the (T, ...) values are further off than `TOLERANCE`, or are not known."""
    sizes = np.abs(recorded).max(axis=0, initial=1.0, where=np.isfinite(recorded))
    is_near: NDArray[np.bool_] = np.abs(built - recorded) <= TOLERANCE * sizes
    return ~is_near


def observation_misses(manifest: Manifest, term: ObservationTerm, recorded: Floats, trace: Columns) -> Indices:
    """The rows of a trace in which a term's (T, history, width) `recorded` values are not what it describes."""
    try:
        built = pipeline.build_term(manifest, term, trace, from_rest=True)
        if built.shape != recorded.shape:
            raise ValueError("The source has another width than the term.")
    except (ValueError, IndexError):  # As when a lab's function has a stock one's name, and another size.
        return np.arange(len(recorded))
    is_off = differs(built, recorded)
    if term.source == "clock" and term.period and manifest.control_dt:
        # A float32 clock loses precision as it runs, and may wrap a ramp one step late.
        cycles = pipeline.steps_since_reset(trace)[:, None, None] * manifest.control_dt / term.period
        scale, gaps = np.abs(term.scale or 1.0), np.abs(built - recorded)
        if term.wave == "ramp":
            gaps = np.minimum(gaps, np.abs(gaps - scale))
        is_off &= ~(gaps <= scale * (TOLERANCE + 2 * np.pi * _FLOAT32_STEP * cycles))
    return np.flatnonzero(is_off.any(axis=(1, 2)))


def wrong_observations(manifest: Manifest, trace: Columns) -> list[tuple[ObservationTerm, Indices]]:
    """Each described observation term that does not reproduce a trace, with the rows in which it does not."""
    misses = [
        (term, observation_misses(manifest, term, trace["observations"][:, place], trace))
        for term, place in zip(manifest.observations, pipeline.layout(manifest.observations), strict=True)
        if term.source != UNDESCRIBED
    ]
    return [(term, rows) for term, rows in misses if len(rows)]


def wrong_actions(manifest: Manifest, trace: Columns) -> list[tuple[ActionTerm, Indices]]:
    """The same for the action terms, and the trace's `joint_targets`."""
    is_off = differs(pipeline.build_targets(manifest, trace["actions"]), pipeline.unsmoothed_targets(manifest, trace))
    is_off[np.ix_(pipeline.steps_since_reset(trace) == 0, np.array(manifest.action_smoothing) > 0)] = False
    described = [term for term in manifest.actions if term.control != UNDESCRIBED]
    by_term = np.split(is_off, np.cumsum([term.size for term in described], dtype=int), axis=1)
    misses = [(term, np.flatnonzero(own.any(axis=1))) for term, own in zip(described, by_term, strict=False)]
    return [(term, rows) for term, rows in misses if len(rows)]
