"""A comparison in words, for the terminal, Markdown and JUnit to share."""

from __future__ import annotations

from stepgauge.base import units
from stepgauge.results.comparison import Cause, Comparison, MetricVerdict, TaskCheck
from stepgauge.results.counts import COUNTS, count_text
from stepgauge.stats.ratios import geometric_mean

_ROUNDING = 1e-6

COLUMNS = ("Configuration", "Metric", ">Baseline", ">Candidate", ">Change", ">95% interval", ">Launches", "Verdict")


def headline(comparison: Comparison) -> str:
    """The verdict and how many metrics it rests on, with whatever in the rows would seem to contradict it."""
    rows, verdict = comparison.metrics, comparison.verdict
    cell_count = units.count(len({row.cell for row in rows}), "configuration")
    scope = f"{units.count(len(rows), 'metric')} in {cell_count}"
    limit = f"{100 * comparison.threshold:g}%"
    count = sum(row.verdict == verdict for row in rows)
    stalled = ", or by a sync or a loop" if any(row.name in COUNTS and row.verdict == verdict for row in rows) else ""
    parts = [
        {
            "pass": f"pass: no regression past {limit} among {scope}",
            "regression": f"regression: {count} of {scope} worsened by more than {limit}{stalled}",
            "inconclusive": f"inconclusive: no regression shown, but {count} of {scope} could not be cleared",
            "broken": f"broken: the candidate has no usable result for {count} of {scope}",
        }[verdict]
    ]
    if verdict == "pass":
        noisy, small = len(rows) - count, sum(row.floor is not None for row in rows)
        if noisy or small:
            parts = [f"pass: {count - small} of {scope} stayed within {limit} or improved"]
        parts += [f"{units.count(noisy, 'secondary metric')} could not be judged"] * bool(noisy)
        parts += [f"{small} rose by an amount too small to count"] * bool(small)
    if changed := [check.first_step or 0 for check in comparison.tasks if check.verdict == "changed"]:
        parts.append(f"but the task itself differs, from step {min(changed):,}")
    return "; ".join(parts)


def notable(comparison: Comparison) -> list[MetricVerdict]:
    """The rows that somebody should read, worst first."""
    order = ("broken", "regression", "inconclusive", "pass")
    rows = [row for row in comparison.metrics if row.improved or (row.verdict != "pass" and row.decides)]
    return sorted(rows, key=lambda row: order.index(row.verdict))


def cells(row: MetricVerdict) -> list[str]:
    """One text for each of `COLUMNS`."""
    interval = "" if row.low is None or row.high is None else f"{change(row.low)} to {change(row.high)}"
    under = "" if row.floor is None else f" (by under {row.floor:g} {row.unit})"
    return [
        row.cell,
        row.label,
        *(_level(side, row) if side else units.MISSING for side in (row.baseline, row.candidate)),
        change(row.ratio),
        "exact" if row.exact else interval,
        f"{len(row.baseline)} pairs" if row.paired else f"{len(row.baseline)} + {len(row.candidate)}",
        "pass (improved)" if row.improved else row.verdict + under,
    ]


def explanation(row: MetricVerdict) -> str:
    """Why a row did not pass, or nothing."""
    if row.verdict != "regression" or row.reason:
        return row.reason
    return "; ".join([f"{change(row.ratio)} ({cells(row)[5]})", *map(cause_text, row.causes)])


def findings(comparison: Comparison) -> list[str]:
    """A sentence for each failure and each function to blame. A reason that many rows share is given once."""
    rows = notable(comparison)
    lines = [f"{row.cell}, {row.label}: {explanation(row)}." for row in rows if row.verdict in ("broken", "regression")]
    lines += [f"In the profiles, {cause_text(cause)}." for cause in comparison.functions]
    lines += [f"Inconclusive: {why}." for why in dict.fromkeys(r.reason for r in rows if r.verdict == "inconclusive")]
    return lines + [f"{check.cell}: {task_text(check)}." for check in comparison.tasks]


def task_text(check: TaskCheck) -> str:
    """Whether the task is unchanged, as a clause."""
    if check.verdict == "unchanged":
        return f"the task is unchanged. Observations, rewards and episode ends were equal for {check.steps:,} steps"
    if check.verdict == "unknown":
        return f"it is not known whether the task is unchanged, because {check.reason}"
    is_tiny = check.difference is not None and check.difference < _ROUNDING
    size = ". The difference there is small enough to be rounding" if is_tiny else ""
    return f"the task changed. The two first differ at step {check.first_step:,}, in {', '.join(check.signals)}{size}"


def cause_text(cause: Cause) -> str:
    times = f"{units.duration(cause.baseline_s)} to {units.duration(cause.candidate_s)}"
    return f"the {cause.kind} {cause.name} went from {times}"


def change(ratio: float | None) -> str:
    """A ratio as a signed percentage."""
    return units.MISSING if ratio is None else f"{ratio - 1:+.1%}" if ratio < 100 else f"x{ratio:.3g}"


def quantity(value: float, unit: str) -> str:
    return f"{units.number(value)} {unit}".strip()


def _level(values: list[float], row: MetricVerdict) -> str:
    return count_text(sum(values) / len(values)) if row.name in COUNTS else quantity(geometric_mean(values), row.unit)
