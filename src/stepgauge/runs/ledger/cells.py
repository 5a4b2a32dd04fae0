"""Between plain text and the cells of a Markdown table."""

from __future__ import annotations

import html
import re

_ENTITY = r"&(?:\w+|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});"
# An underscore inside a word means nothing in Markdown. Left alone, run names and paths can still be grepped.
_SPECIAL = re.compile(rf"[\\|`*\[\]<~$]|(?={_ENTITY})&|(?<![^\W_])_|_(?![^\W_])")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029]")
_MARKUP = re.compile(
    r"\\(?P<escaped>[!-/:-@\[-`{-~])"
    r"|(?P<ticks>`{1,3})(?P<code>[^`]+)(?P=ticks)"
    r"|\[(?P<label>[^\[\]]*)\]\(<?(?P<target>[^()<>]*)>?\)"
    r"|<(?P<address>\w+://[^\s<>]*)>"
    r"|(?P<line_break><br\s*/?>)"
    rf"|(?P<entity>{_ENTITY})"
)
_EMPHASISED = re.compile(r"(\*{1,3}|_{1,3})([^*_].*(?<![\\*_]))\1")
_TOKEN = re.compile(r"\\.|[^\\]|\\")
_TOKEN_OR_CODE = re.compile(r"\\.|`[^`]*`|[^\\]|\\")


def escape(text: str) -> str:
    """A cell that shows as `text`, and cannot end its cell or its row."""
    one_style = _CONTROL.sub(" ", re.sub(r"\r\n?", "\n", text)).strip()
    return _SPECIAL.sub(r"\\\g<0>", one_style).replace("\n", "<br>")


def unescape(cell: str, targets: bool = False) -> str:
    """What a cell says, without the markup that people add. With `targets`, a link stands for where it leads."""

    def literal(found: re.Match[str]) -> str:
        if found["target"] is not None:
            return found["target"].strip() if targets else unescape(found["label"])
        if found["code"]:
            return found["code"].replace("\\|", "|")
        return "\n" if found["line_break"] else found["escaped"] or found["address"] or html.unescape(found["entity"])

    emphasised = _EMPHASISED.fullmatch(cell.strip())
    return _MARKUP.sub(literal, emphasised[2] if emphasised else cell).strip()


def split_row(line: str, code_hides_pipes: bool = False) -> list[str]:
    """A row's cells with their padding. The pipes at its ends are optional."""
    cells: list[list[str]] = [[]]
    for token in (_TOKEN_OR_CODE if code_hides_pipes else _TOKEN).findall(line.strip()):
        if token == "|":
            cells.append([])
        else:
            cells[-1].append(token)
    return ["".join(cell) for cell in cells[not cells[0] : len(cells) - (not cells[-1])]]
