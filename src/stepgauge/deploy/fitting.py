"""Explaining a block of logged columns as the right ones in another order, at another scale or about another pose.

An explanation counts only if it reproduces every value to within rounding. Nothing is called a mistake because it
merely fits best.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepgauge.deploy.findings import Mistake, factor_text, order_text, pose_text
from stepgauge.deploy.pipeline import Columns, Floats

FEWEST_ROWS = 6
"""With fewer, a scale and an offset could be made to fit by chance."""


@dataclass(frozen=True)
class Measured:
    """Values, and how far off each can be without anything being wrong."""

    values: Floats
    slack: Floats

    def __getitem__(self, key: Any) -> Measured:
        return Measured(self.values[key], self.slack[key])

    def differs(self, right: Measured) -> Any:
        """Cell by cell. Where the right value is NaN, it is not known, and nothing differs from it."""
        return ~np.isnan(right.values) & ~(np.abs(self.values - right.values) <= self.slack + right.slack)


@dataclass(frozen=True)
class Rule:
    """How a block is made from its raw columns, and what its mistakes are called.

    Attributes:
        scale: The right factor for each column.
        pose: The right default pose, if the block has one.
        subtracts: Whether the block is `scale * (raw - pose)`, and not `scale * raw + pose`.
    """

    names: Sequence[str]
    order_kind: str
    noun: str
    scale_kind: str
    scale_name: str
    scale: Floats
    pose: Floats | None = None
    subtracts: bool = False

    def apply(self, raw: Any, scale: Any, pose: Any) -> Any:
        return scale * (raw - pose) if self.subtracts else scale * raw + pose


@dataclass(frozen=True)
class Explanation:
    """The mistakes that account for a block, and the columns that they leave unexplained."""

    mistakes: list[Mistake] = field(default_factory=list)
    unexplained: list[int] = field(default_factory=list)

    @property
    def cost(self) -> float:
        """Of two explanations, the cheaper is believed."""
        return len(self.mistakes) + (10 + len(self.unexplained) / 1000 if self.unexplained else 0)

    def given(self, mistake: Mistake | None) -> Explanation:
        """The same, with the mistake that was assumed in order to get it."""
        return Explanation([mistake, *self.mistakes], self.unexplained) if mistake else self


def explain(got: Measured, raw: Measured, rule: Rule, give_up: bool = False) -> Explanation:
    """Account for (rows, n) logged values by the (rows, n) raw ones. `give_up` stops at the first that has no cause."""
    pose = np.zeros(len(rule.names)) if rule.pose is None else rule.pose
    right = Measured(rule.apply(raw.values, rule.scale, pose), np.abs(rule.scale) * raw.slack)
    wrong = np.flatnonzero(got.differs(right).any(axis=0)).tolist()
    if not wrong:
        return Explanation()
    likeness = np.abs(correlations(got.values, raw.values))
    steady = [other for other in wrong if not likeness[:, other].any()]
    sources, scales, poses = list(range(len(pose))), rule.scale.copy(), pose.copy()
    clipped, unexplained, rescaled, reposed = [], [], [], []
    for at in wrong:
        alike = [int(other) for other in np.argsort(-likeness[at])[:3] if other != at and likeness[at, other] > 0.9]
        # Constant columns have no correlation, so they are known by equality alone.
        equal = [other for other in steady if other not in sources[:at]]
        fits = (
            (freedom, other, *fit)
            for freedom in range(4)
            for other in [at, *alike, *(equal if freedom == 0 else ())]
            for fit in _fits(got[:, at], raw[:, other], rule, rule.scale[[at, other]], pose[[at, other]], freedom)
        )
        if _is_clipped(got[:, at], right[:, at]):
            clipped.append(at)
        elif best := next(fits, None):
            freedom, sources[at], scales[at], poses[at] = best
            reposed += [at] * (freedom in (1, 3))
            rescaled += [at] * (freedom in (2, 3))
        else:
            unexplained.append(at)
            if give_up:
                break
    mistakes = []
    if sources != list(range(len(pose))):
        mistakes.append(Mistake(rule.order_kind, order_text(sources, rule.noun)))
    if rescaled:
        # A column that is zero throughout agrees with any scale, so it does not count as one that is right.
        telling = [at for at in range(len(pose)) if at in rescaled or np.nan_to_num(raw.values[:, at]).any()]
        texts = [
            factor_text(rule.scale_name, [rule.names[at] for at in telling], scales[telling], expected[telling], places)
            for places in [[telling.index(at) for at in rescaled]]
            for expected in (rule.scale, rule.scale[sources])
        ]
        mistakes.append(Mistake(rule.scale_kind, min(texts, key=len)))  # A joint may have taken its scale along.
    if reposed:
        mistakes.append(Mistake("default_pose", pose_text(rule.names, poses, pose, reposed)))
    if clipped:
        # A column that seldom reaches the bounds, or seldom leaves them, is explained by those that the others show.
        low, high = got.values[:, clipped].min(), got.values[:, clipped].max()
        still = got.differs(Measured(right.values.clip(low, high), right.slack)).any(axis=0)
        unexplained = [at for at in unexplained if still[at]]
        ends = f"{low:.3g} to {high:.3g}"
        mistakes.append(Mistake("clipping", f"values are clipped more tightly than the bundle's, within {ends}"))
    return Explanation(mistakes, unexplained)


def correlations(a: Floats, b: Floats) -> Floats:
    """(a's columns, b's columns), with 0 for a constant column. Unknown values are taken to be average."""
    units = []
    for values in (a, b):
        known = np.isfinite(values)
        filled = np.where(known, values, 0.0)
        centred = np.where(known, filled - filled.sum(axis=0) / np.maximum(1, known.sum(axis=0)), 0.0)
        lengths = np.linalg.norm(centred, axis=0)
        units.append(centred / np.where(lengths > 1e-7 * np.linalg.norm(filled, axis=0), lengths, np.inf))
    product: Floats = units[0].T @ units[1]
    return product


def rounding(values: Floats) -> Floats:
    """How far each value may have been moved by printing it, judged by how many digits they all have."""
    known = np.abs(values[np.isfinite(values) & (values != 0)])
    sample = known[:: max(1, len(known) // 20_000)]
    is_varied = len(np.unique(sample)) >= 10  # A steady command of 0.5 is exact, and not rounded to one decimal.

    def digits(scaled: Floats, fewest: int) -> float:
        for count in range(fewest if is_varied else fewest + 2, 8):
            if np.allclose(scaled * 10**count, (scaled * 10**count).round(), rtol=2e-7, atol=0):
                return count
        return np.inf

    def decade(sizes: Floats) -> Floats:
        return 10 ** np.floor(np.log10(sizes))

    by_decimals = 10 ** -digits(sample, 2)
    by_significant = 10 ** -digits(sample / decade(sample), 2) * decade(np.nan_to_num(np.abs(values)) + 1e-30)
    slack: Floats = np.maximum(by_decimals, by_significant) / 2
    return slack


def propagated(function: Callable[[Columns], Floats], columns: Columns, slack: Mapping[str, Floats]) -> Measured:
    """A function of rounded columns, with how far their rounding can move each column of the result."""
    values, random = function(columns), np.random.default_rng(0)
    worst = np.zeros(values.shape[1:])
    for _ in range(2 if len(values) > 50 else 16):
        moved = {name: columns[name] + one * random.choice([-1, 1], one.shape) for name, one in slack.items()}
        worst = np.fmax(worst, np.fmax.reduce(np.abs(function({**columns, **moved}) - values)))
    return Measured(values, np.broadcast_to(2 * worst, values.shape))


def _fits(
    got: Measured, raw: Measured, rule: Rule, scales: Floats, poses: Floats, freedom: int
) -> Iterator[tuple[float, float]]:
    """Each scale and pose that turns one raw column into a logged one.

    `freedom` is 0 if both must be among those given, 1 if the pose is free, 2 if the scale is, and 3 if both are.
    """
    known = ~np.isnan(raw.values) & ~np.isinf(got.slack)
    got, raw = got[known], raw[known]
    x, y, weights = raw.values, got.values, 1 / got.slack
    if not (len(x) and np.isfinite(x).all() and np.isfinite(y).all()):
        return
    if (freedom and len(x) < FEWEST_ROWS) or (freedom % 2 and rule.pose is None):
        return

    def pose_for(scale: float) -> float:
        rest = np.average(y - scale * x, weights=weights**2)
        return float(-rest / scale if rule.subtracts and scale else rest)

    def scale_for(pose: float) -> float:
        u, v = (x - pose, y) if rule.subtracts else (x, y - pose)
        return float(np.linalg.lstsq((u * weights)[:, None], v * weights, rcond=None)[0][0])

    if freedom == 0:
        tried = [(scale, pose) for scale in scales for pose in poses]
    elif freedom < 3:
        tried = [(one, pose_for(one)) for one in scales] if freedom == 1 else [(scale_for(one), one) for one in poses]
    else:
        slope = np.linalg.lstsq(np.column_stack([x * weights, weights]), y * weights, rcond=None)[0][0]
        tried = [(slope, pose_for(slope))] if np.ptp(y) > 10 * got.slack.min() else []
    for scale, pose in dict.fromkeys(tried):
        if (np.abs(y - rule.apply(x, scale, pose)) <= 1.5 * (got.slack + abs(scale) * raw.slack)).all():
            yield scale, pose


def _is_clipped(got: Measured, right: Measured) -> bool:
    """Whether a column is right but for a floor or a ceiling, on which it rests more than once."""
    wrong = got.differs(right)
    bounded = Measured(np.clip(right.values, got.values.min(), got.values.max()), right.slack)
    return bool(wrong.sum() >= 3 and (~wrong).sum() >= FEWEST_ROWS and not got.differs(bounded).any())
