"""Reading an HTML report as a browser would parse it, with no browser."""

import json
from html.parser import HTMLParser
from itertools import pairwise


class Page(HTMLParser):
    """By section id: `text`, `tables` as rows of cell texts, and `charts` by title. `tags` has every element."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tables, self.charts, self.tags = {}, {}, {}, []
        self._section, self._open, self._in_cell, self._title = "", "", False, ""
        self.feed(path.read_text(encoding="utf-8").replace("<wbr>", ""))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        self._open = attributes.get("type", tag) if tag == "script" and "id" not in attributes else tag
        if tag == "section":
            self._section = attributes["id"]
        elif tag == "table":
            self.tables.setdefault(self._section, []).append([])
        elif tag == "tr":
            self.tables[self._section][-1].append([])
        elif tag in ("th", "td"):
            self.tables[self._section][-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._open = ""
        self._in_cell &= tag not in ("th", "td")

    def handle_data(self, data):
        if self._open == "application/json":
            chart = json.loads(data)
            for previous, trace in pairwise(chart["traces"]):
                trace.setdefault("x", previous["x"])
            self.charts.setdefault(self._section, {}).setdefault(self._title, []).append(chart)
        elif self._open not in ("script", "style"):
            self._title = data if self._open == "b" else self._title
            self.text[self._section] = " ".join(f"{self.text.get(self._section, '')} {data}".split())
            if self._in_cell:
                self.tables[self._section][-1][-1][-1] += data
