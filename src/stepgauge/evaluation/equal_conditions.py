"""Settling perturbations so that every checkpoint of a command meets the same ones.

Left to itself, each launch would count a delay in its own control steps, and each policy would get noise from the
spread of its own inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from stepgauge.base.errors import InputError
from stepgauge.evaluation.launches import Launches
from stepgauge.evaluation.requests import Plan, Settle, Settled
from stepgauge.results.conditions import DELAYS, NOISE, Condition, parse_conditions, whole_steps

_LONGEST_COMMON_DELAY_S = 0.2
"""Rates that first agree on a longer delay than this leave none worth testing."""


@dataclass(frozen=True)
class EqualConditions:
    """What all the launches of a plan are to apply.

    Attributes:
        perturb, noise_scale: As in `EvalSpec`, with every level spelt out.
        unapplied: Why each other perturbation of a sweep cannot be applied.
        unperturbed: The level of each perturbation that the task has by itself.
        env_steps: What was simulated to find this out.
    """

    perturb: list[str]
    noise_scale: list[str]
    unapplied: dict[str, str]
    unperturbed: dict[str, float]
    env_steps: int


def equal_conditions(
    launches: Launches,
    plan: Plan,
    checkpoints: list[str],
    perturb: Sequence[str],
    is_sweep: bool,
    keep_up: bool = False,
) -> EqualConditions:
    """Ask the launches of the first scenario what they can apply, and find what holds in all of them.

    Args:
        launches: Answers the requests.
        plan: The command's.
        checkpoints: Those that are going to be played. The first decides the levels and the scale of the noise.
        perturb: The words that were asked for. For a sweep, none stands for all that the task supports.
        is_sweep: Whether a perturbation that cannot be applied is left out. Otherwise it is refused.
        keep_up: See `Launches.run`.
    """
    asked = parse_conditions(perturb)
    (launch, _), *others = (pair for pair in plan.launches(checkpoints) if pair[0].spec == plan.specs[0])
    if asked and not any(condition.name in (*DELAYS, NOISE) for condition in asked):
        others = []
    requests = [Settle(other, [], False) for other, _ in others]
    *rest, first = launches.run([*requests, Settle(launch, list(perturb), is_sweep, checkpoints[0])], keep_up)

    conditions, unapplied = parse_conditions(first.conditions), dict(first.unapplied)
    reasons = _unequal([first, *rest])
    for name in dict.fromkeys(condition.name for condition in conditions if condition.name in reasons):
        if asked:
            raise InputError(
                f"{name} cannot be made the same for all these checkpoints: {reasons[name]}.",
                "Give each run a command of its own.",
            )
        unapplied[name] = reasons[name]
    conditions = [condition for condition in conditions if condition.name not in unapplied]
    if len(step_dts := sorted({reply.step_dt for reply in (first, *rest) if reply.step_dt})) > 1:
        conditions = _with_delays_as_times(conditions, asked, step_dts)
    unperturbed = {name: level for name, level in first.unperturbed.items() if name not in unapplied}
    return EqualConditions(list(map(str, conditions)), first.noise_scale, unapplied, unperturbed, first.env_steps)


def with_equal_conditions(launches: Launches, plan: Plan, checkpoints: list[str]) -> Plan:
    """The plan with the levels of its `perturb`, and the scale of its noise, spelt out."""
    if not plan.specs[0].perturb:
        return plan
    equal = equal_conditions(launches, plan, checkpoints, plan.specs[0].perturb, is_sweep=False)
    specs = [replace(spec, perturb=equal.perturb, noise_scale=equal.noise_scale) for spec in plan.specs]
    return replace(plan, specs=specs, env_steps=equal.env_steps)


def _unequal(replies: Sequence[Settled]) -> dict[str, str]:
    """Why each perturbation that cannot be the same in these launches cannot."""
    reasons = {}
    if len({reply.inputs_hash for reply in replies}) > 1:
        reasons[NOISE] = "their observations differ in order or scale, so no one scale of noise fits them"
    step_dts = sorted({reply.step_dt for reply in replies if reply.step_dt})
    if len(step_dts) > 1 and _shortest_common_delay(step_dts) is None:
        longest = f"{1000 * _LONGEST_COMMON_DELAY_S:g} ms"
        reasons |= dict.fromkeys(DELAYS, f"no delay of up to {longest} is a whole number of steps at all their rates")
    return reasons


def _shortest_common_delay(step_dts: Sequence[float]) -> float | None:
    for steps in count(1):
        seconds = steps * step_dts[-1]
        if all(whole_steps(1000 * seconds, step_dt) for step_dt in step_dts):
            return seconds if steps == 1 or seconds <= _LONGEST_COMMON_DELAY_S + 1e-9 else None
        if seconds > _LONGEST_COMMON_DELAY_S:
            break
    return None


def _with_delays_as_times(
    settled: Sequence[Condition], asked: Sequence[Condition], step_dts: Sequence[float]
) -> list[Condition]:
    """A delay that was asked for in steps is in those of the fastest policy. `step_dts` are in rising order."""
    conditions = []
    for name in dict.fromkeys(condition.name for condition in settled):
        if name not in DELAYS:
            conditions += [condition for condition in settled if condition.name == name]
            continue
        shortest = 1000 * (_shortest_common_delay(step_dts) or 0.0)
        usual = [Condition(name, round(steps * shortest, 3), in_ms=True) for steps in range(1, 5)]
        for delay in [condition for condition in asked if condition.name == name] or [Condition(name)]:
            if delay.level is None:
                conditions += usual
                continue
            milliseconds = delay.level if delay.in_ms else round(1000 * delay.level * step_dts[0], 3)
            if any(whole_steps(milliseconds, step_dt) is None for step_dt in step_dts):
                rates = " and ".join(f"{1 / step_dt:.4g} Hz" for step_dt in step_dts)
                raise InputError(
                    f"{delay} is {milliseconds:g} ms, which is not a whole number of steps at each of {rates}.",
                    f"Give a multiple of {shortest:.4g} ms, as in --perturb {usual[0]}.",
                )
            conditions.append(Condition(name, milliseconds, in_ms=True))
    return list(dict.fromkeys(conditions))
