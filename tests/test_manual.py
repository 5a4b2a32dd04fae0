"""What can be checked of the manual without running it. tests/real/manual runs it."""

import importlib
import re

import pytest

from stepgauge.cli.parser import Parser
from stepgauge.cli.verbs import VERBS
from support.manual import PAGES, ROOT, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_its_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


@each_page
def test_a_block_that_is_tested_elsewhere_names_a_real_file(page):
    for block in blocks(page):
        assert (ROOT / block.marks.get("tested", ".")).exists()


@each_page
def test_no_command_hides_in_a_block_that_is_never_run(page):
    unrun = [block.text for block in blocks(page) if block.language in ("", "text", "bash", "shell", "console")]
    assert [text for text in unrun if re.search(r"^(\$ )?(stepgauge|pip|python|make|apt) ", text, re.MULTILINE)] == []


@each_page
def test_every_flag_shown_with_a_command_is_one_of_its_flags(page):
    """This also covers the commands in tables and in running text."""
    text = page.read_text().replace("\\\n", " ")
    for verb in VERBS:
        parser = Parser(verb, "")
        importlib.import_module(f"stepgauge.cli.commands.{verb.replace(' ', '_')}").configure(parser)
        for rest in re.findall(rf"stepgauge {verb} ([^`\n|]*)", text):
            flags = re.findall(r"(?<!\S)--\w[\w-]*", rest.partition(" -- ")[0].partition('"')[0])
            assert {parser._respell(flag) for flag in flags} <= set(parser._option_string_actions), f"{verb} {rest}"


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
