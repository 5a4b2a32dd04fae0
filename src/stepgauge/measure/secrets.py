"""Taking credentials out of a command line before it is stored or shown."""

from __future__ import annotations

import re
from collections.abc import Iterable

REDACTED = "<redacted>"

# "key" alone is too common a word, and "tokens" is usually a count.
_NAME = r"(?:api[_-]?key|(?:access|secret|private|wandb)[_-]?key|token|secret|passw(?:or)?d|credentials?|authorization)"
_FLAG = re.compile(rf"--?[\w.-]*{_NAME}", re.IGNORECASE)
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&;"']+)"""
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://)[^/\s]+(?=@)",
        rf"(\bauthorization: *(?:bearer +|basic +|token +)?){_VALUE}",
        rf"({_NAME}(?:=|: +)){_VALUE}",
        rf"((?<!\S)--[\w.-]*{_NAME} +){_VALUE}",  # Within the script of a `sh -c`.
        r"(\bwandb login +(?:--\w+ +)*)\w{20,}",
        r"()\b(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abp]-|nvapi-|wandb_v1_)(?=[\w-]*\d)[\w-]{20,}",
    )
]
_WHOLE_ASSIGNMENT = re.compile(rf"([\w.+-]*{_NAME}=).+", re.IGNORECASE | re.DOTALL)


def redact(command: Iterable[str]) -> list[str]:
    """The words of a command, without the values of secret-looking flags, variables, headers and URLs."""
    words: list[str] = []
    for word in map(str, command):
        if words and _FLAG.fullmatch(words[-1]) and not word.startswith("--"):
            word = REDACTED
        elif assignment := _WHOLE_ASSIGNMENT.fullmatch(word):
            word = assignment.group(1) + REDACTED
        else:
            for pattern in _PATTERNS:
                word = pattern.sub(rf"\1{REDACTED}", word)
        words.append(word)
    return words
