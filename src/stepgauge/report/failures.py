"""The account of a kind of failure as sentences and curves, for every view to share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepgauge.agents.checkpoint import file_kind
from stepgauge.base import units
from stepgauge.base.errors import InputError
from stepgauge.base.files import safe_name
from stepgauge.results.evaluation import Evaluation
from stepgauge.results.failures import Distinction, EventTiming, FailureAccount, Finding
from stepgauge.results.kept import SATURATION
from stepgauge.results.precursors import Precursor, Traces
from stepgauge.results.scores import counted_failures
from stepgauge.results.strains import SLIDING, Strain

CAVEAT = "What came first, or sets failures apart, need not have caused them."
_EVENTS = {"push": "after a push", "command_change": "after a new command"}
_NOT_LOOKED_FOR = {"precursors": "signals", "conditions": "conditions", "push": "pushes", "command_change": "commands"}
_SIGNALS_LISTED, _SIGNALS_DRAWN = 3, 6


def failure_title(account: FailureAccount) -> str:
    """ "fell: 61 episodes, 2.4 s in (1.9 to 3.1)"."""
    when = f"at step {account.steps:,.0f}"
    if account.time_s is not None and account.time_range_s:
        when = f"{_seconds(account.time_s, account.time_range_s)} from the start"
    return f"{account.outcome}: {units.count(account.episodes, 'episode')}, {when}"


def failure_facts(account: FailureAccount, in_full: bool = False) -> list[tuple[str, str]]:
    """Labelled lines, with the account's leading finding first. Unless `in_full`, lists are cut short."""
    most = None if in_full else 1
    findings: list[Finding] = [*account.conditions[:most], *account.events, *account.strains[:most]]
    findings += account.precursors[:most]
    if leading := account.leading:
        findings = [leading, *(finding for finding in findings if finding is not leading)]
    facts = []
    for finding in findings:
        facts.append(_fact(finding))
        if isinstance(finding, Precursor) and not in_full:
            facts += _other_precursors(account.precursors[1:])
    if not account.precursors and "precursors" not in account.absent:
        facts.append(("signals", f"none stood out in {account.compared} failures, each beside a success"))
    if account.fired_with:
        facts.append(("fired with", ", ".join(f"{term} in {count:,}" for term, count in account.fired_with.items())))
    for what, reason in account.absent.items():
        if in_full or what == "precursors":
            facts.append((_NOT_LOOKED_FOR[what], f"not compared: {reason}"))
    return facts


def episode_to_show(account: FailureAccount) -> str:
    """What to give `play --episode`: the typical episode or, if none was kept, the worst."""
    return account.outcome if account.typical_env is None else str(account.typical_env)


def replay_words(evaluation: Evaluation) -> list[str]:
    """The command that shows a saved evaluation's leading failure."""
    words = [
        "stepgauge",
        "play",
        "--replay",
        str(evaluation.path),
        "--episode",
        episode_to_show(evaluation.failures[0]),
    ]
    with suppress(InputError, OSError):  # The replay says so if the file is gone.
        if file_kind(Path(evaluation.subject.checkpoint)) == "torchscript":  # It runs only if it is named.
            words += ["--checkpoint", evaluation.subject.checkpoint]
    return words


def plot_path(result: Path) -> Path:
    """Where the curves of an evaluation's failures are drawn."""
    return result.with_name(f"{result.stem}_failures.png")


def clip_path(result: Path, outcome: str) -> Path:
    """Where the report looks for a film of an outcome."""
    return result.with_name(f"{result.stem}_{safe_name(outcome)}.mp4")


@dataclass(frozen=True)
class SignalCurves:
    """One signal of both groups, over the time to the failure.

    Attributes:
        time: (T,), and 0 at the failure. `onset` is when half of the failures had left the usual range.
        groups: By "failures" and "successes", the (3, T) 10th percentile, median and 90th percentile.
    """

    precursor: Precursor
    title: str
    time_label: str
    time: NDArray[np.float64]
    onset: float
    groups: dict[str, NDArray[np.float64]]


def signal_curves(evaluation: Evaluation, account: FailureAccount) -> list[SignalCurves]:
    """Those of the earliest precursors, as far back as a third of the pairs reach."""
    kept, step_dt = evaluation.kept, evaluation.setup.step_dt
    if kept is None or not account.precursors:
        return []
    traces = Traces.of(
        kept.pairs(evaluation.episodes, counted_failures(evaluation.episodes) == account.outcome), step_dt
    )
    curves = []
    for precursor in account.precursors[:_SIGNALS_DRAWN]:
        column = kept.signal_names.index(precursor.signal)
        groups = {"failures": traces.failures[..., column], "successes": traces.successes[..., column]}
        seen = np.isfinite(groups["failures"]).mean(axis=0) >= 1 / 3
        curves.append(
            SignalCurves(
                precursor,
                f"{precursor.signal} ({precursor.unit})" if precursor.unit else precursor.signal,
                "seconds to the failure" if step_dt else "steps to the failure",
                -np.nanmedian(traces.before_end[:, seen], axis=0) * (step_dt or 1),
                -precursor.lead_steps * (step_dt or 1),
                {name: np.nanquantile(values[:, seen], [0.1, 0.5, 0.9], axis=0) for name, values in groups.items()},
            )
        )
    return curves


def _fact(finding: Finding) -> tuple[str, str]:
    if isinstance(finding, EventTiming):
        return _EVENTS[finding.event], _event_text(finding)
    if isinstance(finding, Distinction):
        return "set apart by", _distinction_text(finding)
    if isinstance(finding, Strain):
        return "at its limit", _strain_text(finding)
    return "came first" if finding.among_first else "came later", _signal_text(finding)


def _other_precursors(precursors: Sequence[Precursor]) -> list[tuple[str, str]]:
    """One line: those that may have come as early as the first or, if none did, the next."""
    as_early = [precursor for precursor in precursors if precursor.among_first]
    listed = as_early or precursors
    text = ", ".join(f"{precursor.signal} ({_lead(precursor)})" for precursor in listed[:_SIGNALS_LISTED])
    if len(listed) > _SIGNALS_LISTED:
        text += f" and {len(listed) - _SIGNALS_LISTED} more"
    return [("about as early" if as_early else "came later", text)] if listed else []


def _strain_text(strain: Strain) -> str:
    if strain.signal == SLIDING:
        text = f"the feet's grip: they slid for {strain.in_failures:.0%} of their time on the ground"
    else:
        text = f"the torque of {strain.signal.removeprefix(SATURATION)}, on {strain.in_failures:.0%} of the steps"
    return text if strain.in_successes is None else f"{text}, against {strain.in_successes:.0%} in successes"


def _event_text(event: EventTiming) -> str:
    text = f"{_seconds(event.lag_s, event.lag_range_s)} later, in {event.in_failures:.0%} of them"
    if event.stands_out:
        return f"{text}: a delay that stands out"
    return f"{text}: not clearly unlike other episodes"


def _distinction_text(distinction: Distinction) -> str:
    ends = [units.number(end) for end in (distinction.low, distinction.high) if end is not None]
    text = f"{distinction.condition} {' to '.join(dict.fromkeys(ends))}".strip()
    if distinction.out_of_range:
        text += ", outside the task's range"
    return f"{text}: {_shares(distinction)}"


def _signal_text(precursor: Precursor) -> str:
    side = "above" if precursor.low is None else "outside"
    if precursor.high is None:
        side = "below"
    departure = f"{side} {' to '.join(map(units.number, precursor.ends))} {precursor.unit}".strip()
    return f"{precursor.signal} {departure}, {_lead(precursor)} before the end: {_shares(precursor)}"


def _shares(finding: Distinction | Precursor) -> str:
    return f"{finding.in_failures:.0%} of them, {finding.in_successes:.0%} of successes"


def _lead(precursor: Precursor) -> str:
    return units.count(round(precursor.lead_steps), "step") if precursor.lead_s is None else f"{precursor.lead_s:.2f} s"


def _seconds(median: float, span: tuple[float, float]) -> str:
    return f"{median:.2f} s" if span[0] == span[1] else f"{median:.2f} s ({span[0]:.2f} to {span[1]:.2f})"
