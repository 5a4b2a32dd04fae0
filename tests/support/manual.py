"""The code blocks of the manual. CONTRIBUTING.md explains the comments that mark them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

_BLOCK = re.compile(r"((?:^<!-- [^\n]* -->\n+)*)^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_MARK = re.compile(r"<!-- (\w+): (.*?) -->")


@dataclass
class Block:
    language: str
    text: str
    marks: dict


def marks(text):
    return dict(_MARK.findall(text))


def block_for(test_file, page):
    """The text of the block that a page leaves to that file to run."""
    (block,) = [one for one in blocks(ROOT / page) if ROOT / one.marks.get("tested", "") == Path(test_file)]
    return block.text


def blocks(page):
    return [Block(language, text, marks(before)) for before, language, text in _BLOCK.findall(page.read_text())]
