"""A log beside its bundle: how exact its values are, and what they should have been."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from stepgauge.deploy import pipeline
from stepgauge.deploy.bundle import Bundle
from stepgauge.deploy.findings import UNEXPLAINED, Mistake, Verification, spans
from stepgauge.deploy.fitting import FEWEST_ROWS, Measured, correlations, propagated, rounding
from stepgauge.deploy.pipeline import EPISODE_START, Columns, Floats, Indices

OUTPUTS = ("observations", "actions", "joint_targets")
_ROWS_FITTED = 300


class Recording:
    """What a controller recorded, on the reference inputs or on a run of its own.

    Attributes:
        logged: The log's own columns.
        on_reference: Whether its rows are the first rows of the reference trace.
        columns: The log's and, if it is on the reference inputs, the reference's for those that it lacks.
        rounding: How far each logged value may have been moved by printing it.
    """

    def __init__(self, bundle: Bundle, logged: Columns, tolerance: float) -> None:
        self.bundle, self.manifest, self.logged, self.tolerance = bundle, bundle.manifest, logged, tolerance
        self.age = pipeline.steps_since_reset(logged)
        self.rounding = {name: rounding(one) for name, one in logged.items() if name not in ("time", EPISODE_START)}
        self.reference = {name: values[: len(self.age)] for name, values in bundle.reference.items()}
        self.fits_reference = len(self.reference["actions"]) == len(self.age)
        self.has_inputs = any(name in self.reference and name not in ("time", *OUTPUTS[1:]) for name in logged)
        self.on_reference = self.fits_reference and self._is_on_reference()
        self.columns: Columns = {**self.reference, **logged} if self.on_reference else logged

    def measured(self, name: str) -> Measured:
        """A logged column. The network mixes all its inputs, so an action's slack goes by the largest of its row."""
        sizes = np.nan_to_num(np.abs(self.columns[name]), posinf=0)
        sizes = np.broadcast_to(sizes.max(axis=1, keepdims=True), sizes.shape) if name == "actions" else sizes
        return Measured(self.columns[name], self.rounding.get(name, 0) + self.tolerance * np.maximum(1, sizes))

    def measured_reference(self, name: str) -> Measured:
        return Measured(self.reference[name], np.zeros_like(self.reference[name]))

    def repeats_reference(self, name: str) -> bool:
        """Whether the column is the reference's own on the reference's inputs, and so right whatever else is wrong."""
        return self.on_reference and not self.measured(name).differs(self.measured_reference(name)).any()

    @cached_property
    def right_observations(self) -> Measured:
        """What the state gives. NaN where that is not known."""
        built = propagated(lambda given: pipeline.build_observations(self.manifest, given), self.columns, self.rounding)
        if not self.on_reference:
            return built
        return Measured(np.where(np.isnan(built.values), self.reference["observations"], built.values), built.slack)

    def telling_rows(self, wrong: Floats) -> Indices:
        """A few hundred rows to look for a cause in: some from all over, and the first where each column is off."""
        bad = np.flatnonzero(wrong.any(axis=1))
        spaced = [rows[:: max(1, len(rows) // _ROWS_FITTED)] for rows in (np.arange(len(wrong)), bad)]
        return np.unique(np.concatenate([*spaced, wrong.argmax(axis=0)]))

    def report(
        self,
        found: Verification,
        stage: str,
        place: str,
        name: str,
        right: Measured,
        columns: Sequence[int],
        hint: str = "",
    ) -> None:
        """Note columns that differ for no known reason."""
        got, right = self.measured(name)[:, list(columns)], right[:, list(columns)]
        wrong = got.differs(right)
        gaps = np.abs(got.values - right.values)[wrong]
        size = f"by up to {gaps.max(initial=0):.3g}" if np.isfinite(gaps).all() else "with values that are not finite"
        which = f"columns {spans(columns)} differ" if len(columns) > 1 else f"column {columns[0]} differs"
        rows = np.flatnonzero(wrong.any(axis=1))
        when = f" in {len(rows):,} of {len(wrong):,} rows, first at step {rows[0]}" if len(rows) else ""
        if len(wrong) > FEWEST_ROWS and not got[1:].differs(right[:-1]).any():
            hint = "the values are right, but one step late"
        cause = f"{which} {size}{when}, and no known mistake explains it{f': {hint}' if hint else ''}"
        found.add(stage, place, Mistake(UNEXPLAINED, cause), columns=[f"{name}_{at}" for at in columns])

    def _is_on_reference(self) -> bool:
        """By the state if the log has any. Otherwise, by whether its first stage follows the reference's in part."""
        state = [name for name in self.logged if name in self.reference and name not in ("time", *OUTPUTS)]
        if moving := [name for name in state if np.ptp(self.reference[name], axis=0).any()]:
            own = {name: Measured(self.logged[name], self.rounding[name] + self.tolerance) for name in state}
            return not any(self.measured_reference(name).differs(own[name]).any() for name in moving)
        first = next(name for name in OUTPUTS if name in self.logged)
        got, right = self.logged[first], self.reference[first]
        if len(got) < FEWEST_ROWS:
            return bool(np.isclose(got, right, atol=1e-3)[right != 0].mean() > 0.5)
        varying = np.ptp(right, axis=0) > 0
        followed = np.abs(correlations(np.diff(got, axis=0), np.diff(right, axis=0))).max(axis=0) > 0.9999
        return bool(varying.any() and followed[varying].mean() >= 0.25)
