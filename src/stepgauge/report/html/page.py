"""The sections, the styles and the scripts as one HTML document."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from datetime import datetime, timezone
from importlib import resources

import jinja2

from stepgauge import __version__
from stepgauge.report.html.blocks import Card, Cell, Section

_ONE_LINE = 28
_STYLES = ("uplot/uPlot.min.css", "page.css")
_SCRIPTS = ("uplot/uPlot.iife.min.js", "page.js", "paint.js", "charts.js", "flame.js")


def render_page(title: str, subtitle: str, cards: Sequence[Card], sections: Sequence[Section]) -> str:
    """The document. Its content policy lets it load nothing, and run no script but its own."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__.lower()
    templates.globals["is_long"] = _is_long
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    script = "\n".join([f"/*! uPlot is under this licence.\n\n{_asset('uplot/LICENSE.txt')}*/", *map(_asset, _SCRIPTS)])
    return templates.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        cards=cards,
        sections=sections,
        style="\n".join(map(_asset, _STYLES)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
        made=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
    )


def _is_long(cell: str | Cell) -> bool:
    """Whether a cell may wrap. If short ones did too, bars would squeeze them to a word a line."""
    return len(cell if isinstance(cell, str) else cell.text + cell.note) > _ONE_LINE


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")
