"""Reads a report as a browser would."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree


class Page(HTMLParser):
    """Its ``text``, its ``tags`` with their attributes, and the cells of its tables' ``lines``."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.lines, self._parts = [], [], []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join("".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "tr":
            self.lines.append([])
        self._parts.append("" if tag == "bdi" else " ")
        if tag in ("th", "td"):
            self._cell_start = len(self._parts)

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self.lines[-1].append("".join(self._parts[self._cell_start :]).removeprefix("◆ "))

    def handle_data(self, data):
        self._parts.append(data)

    def pictures(self):
        sources = (own["src"] for tag, own in self.tags if tag == "img")
        return [ElementTree.fromstring(base64.b64decode(x.split(",")[1])) for x in sources]
