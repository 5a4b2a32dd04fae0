"""A curriculum's stage in words: as `--curriculum` spells it, and as a result's heading says it."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from stepgauge.base.errors import InputError

NAMED_STAGES = ("trained", "start", "last")

_STEPS = re.compile(r"(0|[1-9]\d{0,14})|[1-9]\d{0,2}(,\d{3}){1,4}", re.ASCII)
_LEVEL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)


def parse_curriculum(asked: str | int) -> str | int:
    """Check a value of `--curriculum`, and give its one spelling: a step count alone is an `int`.

    Raises:
        InputError: It is no stage.
    """
    word = str(asked).strip().lower()
    return word if word in NAMED_STAGES else spell_stage(*stage_parts(asked))


def stage_parts(asked: str | int) -> tuple[int | None, dict[str, float]]:
    """The step count and the levels by name in a value such as "7200,speed=0.7". A named stage has neither.

    Raises:
        InputError: It is no stage.
    """
    text = str(asked).strip()
    if text.lower() in NAMED_STAGES:
        return None, {}
    if re.fullmatch(r"\d{1,15}", digits := text.replace("_", "").replace(",", ""), re.ASCII):
        return int(digits), {}
    refusal = InputError(
        f"There is no curriculum stage {asked!r}.",
        "Give --curriculum trained, start, last, a value of the env's step counter such as 120000, "
        "a level as training logs it such as speed=0.7, or several such as 7200,speed=0.7.",
    )
    parts = [part.strip() for part in text.split(",")]
    levels: dict[str, float] = {}
    for name, _, level in (map(str.strip, part.partition("=")) for part in parts if "=" in part):
        if not name or name in levels or not _LEVEL.fullmatch(level) or not math.isfinite(float(level)):
            raise refusal
        levels[name] = float(level)
    groups = [part for part in parts if "=" not in part]
    if not groups:
        return None, levels
    steps = ",".join(groups)
    if steps not in ",".join(parts) or not _STEPS.fullmatch(steps.replace("_", "")):
        raise refusal
    return int(steps.replace(",", "").replace("_", "")), levels


def spell_stage(steps: int | None, levels: Mapping[str, float]) -> str | int:
    """The value of `--curriculum` for a step count and levels. With neither it is "trained"."""
    parts = [f"{name}={repr(levels[name] + 0.0).removesuffix('.0')}" for name in sorted(levels)]
    if steps is None:
        return ",".join(parts) or "trained"
    return ",".join([str(steps), *parts]) if parts else steps


def stage_heading(stage: Mapping[str, Any], terms: Mapping[str, Mapping[str, Any]]) -> str:
    """Say where a curriculum was frozen, from a result's `Setup.stage` and `Setup.curriculum`."""
    name, steps = stage["name"], stage["steps"]
    if name in ("start", "last"):
        return f"Curriculum, frozen at {'its start' if name == 'start' else 'its last stage'}"
    sources = _sources(stage, terms)
    step = f" (step {steps:,})" if steps and any(term["kind"] == "steps" for term in terms.values()) else ""
    origins = set(sources.values())
    if name != "trained" or "chosen" in origins:
        where = f"the chosen stage{step}"
    elif origins == {"last"}:
        return "Curriculum, frozen at its last stage, since no curve tells how far training gets"
    elif origins == {"start"}:
        return "Curriculum, frozen at its start"
    elif "planned" in origins:
        where = f"the stage that training is to reach{step}"
    else:
        where = f"the stage that training reached{step}"
    for source, place in (("last", "at its last stage"), ("start", "at its start"), ("override", "overridden")):
        if names := [term for term in sources if sources[term] == source]:
            where += f", but with {' and '.join(names)} {place}"
    return f"Curriculum, frozen at {where}"


def is_trained_stage(stage: Mapping[str, Any], terms: Mapping[str, Mapping[str, Any]]) -> bool:
    """Whether a result's curriculum is known to stand where training left it, however the stage was spelt.

    That holds for a task without one. Of several runs, it speaks of the one that got furthest.
    """
    if stage["name"] == "start":
        return all(term["kind"] == "starts" for term in terms.values())
    return set(_sources(stage, terms).values()) <= {"trained"}


def _sources(stage: Mapping[str, Any], terms: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """What decided each term that has a stage of its own, as `CurriculumTerm.source`."""
    has_difficulty = any(term.get("override") for term in terms.values())
    sources = {
        name: term["source"] if "source" in term else _stored_source(name, term, stage, has_difficulty)
        for name, term in terms.items()
    }
    return {name: source for name, source in sources.items() if source}


def _stored_source(name: str, term: Mapping[str, Any], stage: Mapping[str, Any], has_difficulty: bool) -> str:
    """Results that were stored without sources moved only the step counter and a difficulty, which has an override."""
    if term["kind"] == "steps":
        if stage["steps"] is None:
            return "start"
        return "trained" if stage["name"] == "trained" else "chosen"
    if term["kind"] != "performance":
        return "override" if term["kind"] == "override" else ""
    if term.get("override"):
        return "trained" if name in stage.get("logged", {}) else "last"
    return "" if has_difficulty else "start"
