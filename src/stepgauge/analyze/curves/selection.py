"""Which of a run's tags `--tags` and `--regex` ask for."""

from __future__ import annotations

import re
from collections.abc import Sequence

from stepgauge.base.errors import InputError, did_you_mean
from stepgauge.runs import tags as tag_names


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A regular expression that the user typed."""
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        fix = "Write .* for any text, and put a backslash before a bracket that is part of a tag."
        raise InputError(f"The regex {pattern!r} is invalid: {error}.", fix) from error


def choose_tags(logged: list[str], tags: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> list[str]:
    """The logged tags that were asked for. A name or a pattern that matches none is refused."""
    by_meaning = {tag_names.meaning(tag): tag for tag in logged}
    listing = "--list-tags shows them all."
    chosen = []
    for typed in tags:
        for name in [typed] if tag_names.meaning(typed) in by_meaning else filter(str.strip, typed.split(",")):
            if tag_names.meaning(name) not in by_meaning:
                raise InputError(f"There is no tag {name!r}.", did_you_mean(name, logged, listing))
            chosen.append(name if name in logged else by_meaning[tag_names.meaning(name)])
    for pattern in patterns:
        if not (matched := [tag for tag in logged if pattern.search(tag)]):
            raise InputError(
                f"The regex {pattern.pattern!r} matches no tag.", did_you_mean(pattern.pattern, logged, listing)
            )
        chosen += matched
    if not chosen:
        raise InputError("--tags names no tag.", listing)
    return chosen
