"""The perturbations by name, and the conditions that `--perturb` asks for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stepgauge.base.errors import InputError, did_you_mean

MOST_CONDITIONS = 200


@dataclass(frozen=True)
class PerturbationKind:
    """What the level of one perturbation means.

    Attributes:
        neutral: The level that changes nothing. None for friction, whose level replaces the task's own.
        low, high: The range of levels that is accepted.
    """

    unit: str
    meaning: str
    neutral: float | None
    low: float
    high: float

    def severity(self, level: float, unperturbed: float) -> float:
        """How far a level is from the unperturbed one. Halving a factor counts as much as doubling it."""
        if self.neutral == 0:
            return abs(level)
        return abs(math.log(level / unperturbed)) if level > 0 and unperturbed > 0 else math.inf


STEPS = "steps"
DELAYS = ("action_delay", "observation_delay")
NOISE = "observation_noise"
LONGEST_DELAY_MS = 10_000
PERTURBATIONS = {
    "action_delay": PerturbationKind(STEPS, "a time such as 40ms, or a whole number of control steps", 0, 0, 100),
    "observation_delay": PerturbationKind(STEPS, "a time such as 40ms, or a whole number of control steps", 0, 0, 100),
    "dropped_actions": PerturbationKind("probability", "the chance that a step repeats the last action", 0, 0, 1),
    "action_scale": PerturbationKind("factor", "a factor on the action", 1, 0, 100),
    "observation_noise": PerturbationKind("x spread", "a multiple of each input's spread", 0, 0, 100),
    "push": PerturbationKind("m/s", "a change of the base's velocity in m/s", 0, 0, 50),
    "friction": PerturbationKind("coefficient", "a coefficient of friction", None, 0.01, 10),
    "payload": PerturbationKind("kg", "the kg added to the base", 0, -1e4, 1e5),
    "gains": PerturbationKind("factor", "a factor on stiffness and damping", 1, 0, 100),
}


@dataclass(frozen=True)
class Condition:
    """One perturbation at one level. Without a level it stands for the levels that suit the robot.

    Attributes:
        in_ms: Whether the level is a delay in milliseconds, and not in control steps.
    """

    name: str
    level: float | None = None
    in_ms: bool = False

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name}={self.level:.12g}{'ms' if self.in_ms else ''}"

    def in_steps(self, step_dt: float | None) -> Condition:
        """The same condition with a time turned into control steps of `step_dt` seconds."""
        if not self.in_ms or self.level is None:
            return self
        if not step_dt:
            raise InputError(f"The task does not say how long a step is, so {self} is unknown.", "Give it in steps.")
        step_ms, most = 1000 * step_dt, PERTURBATIONS[self.name].high
        if (steps := whole_steps(self.level, step_dt)) is None or steps > most:
            nearest = min(most, max(1, round(self.level / step_ms))) * step_ms
            raise InputError(
                f"{self} is not a whole number of the policy's control steps of {step_ms:.4g} ms, up to {most:g}.",
                f"The nearest is {self.name}={nearest:.4g}ms.",
            )
        return Condition(self.name, float(steps))


CONTROL = Condition("none")
"""No perturbation."""


def parse_conditions(asked: str | Iterable[str] | Mapping[str, float | Sequence[float]]) -> list[Condition]:
    """The distinct conditions in words such as "action_delay=1,2" or "push", or in levels by name.

    Raises:
        InputError: A name is unknown, or a level is out of its range.
    """
    if isinstance(asked, Mapping):
        listed = {name: levels if isinstance(levels, Iterable) else [levels] for name, levels in asked.items()}
        asked = [f"{name}={level}" for name, levels in listed.items() for level in levels]
    found: list[Condition] = []
    for word in [asked] if isinstance(asked, str) else asked:
        typed, has_levels, levels = word.partition("=")
        name = typed.strip().lower().replace("-", "_")
        if name not in PERTURBATIONS and (name != CONTROL.name or has_levels):
            listing = f"The perturbations are {', '.join(PERTURBATIONS)}."
            raise InputError(f"There is no perturbation {typed!r}.", did_you_mean(name, PERTURBATIONS, listing))
        texts = re.split(r"\s*,\s*|\s+", re.sub(r"\s+(?=m?s\b)", "", levels.strip(" [],")))
        found += [_condition(name, text) for text in texts] if has_levels else [Condition(name)]
    if len(distinct := list(dict.fromkeys(found))) > MOST_CONDITIONS:
        raise InputError(f"--perturb names {len(distinct):,} levels.", f"Give at most {MOST_CONDITIONS}.")
    return distinct


def level_text(name: str, level: float, step_dt: float | None = None) -> str:
    """A level as people read it: "3 steps (50 ms)", "x0.5", "2 m/s"."""
    unit = PERTURBATIONS[name].unit
    if unit == STEPS:
        return f"{level:g} step{'s' * (level != 1)}" + (f" ({1000 * level * step_dt:.0f} ms)" if step_dt else "")
    spelt = {"factor": f"x{level:g}", "probability": f"{100 * level:g}%", "coefficient": f"{level:.3g}"}
    return spelt.get(unit, f"{level:g} {unit}")


def whole_steps(milliseconds: float, step_dt: float) -> int | None:
    """A time in control steps. None unless it is a whole number of them, to the nearest millisecond."""
    steps = round(milliseconds / 1000 / step_dt)
    return steps if abs(1000 * steps * step_dt - milliseconds) <= 0.5 else None


def _condition(name: str, text: str) -> Condition:
    if name in DELAYS and (time := re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)(m?s)", text.lower())):
        milliseconds = float(time[1]) * (1 if time[2] == "ms" else 1000)
        if milliseconds <= LONGEST_DELAY_MS:
            return Condition(name, round(milliseconds, 3), in_ms=True)
    return Condition(name, _level(name, text))


def _level(name: str, text: str) -> float:
    kind = PERTURBATIONS[name]
    try:
        level = float(f"{float(text):.12g}") + 0.0
    except ValueError:
        level = math.nan
    if not kind.low <= level <= kind.high or (kind.unit == STEPS and not level.is_integer()):
        raise InputError(
            f"The level of {name} cannot be {text!r}.", f"Give {kind.meaning}, from {kind.low:g} to {kind.high:g}."
        )
    return level
