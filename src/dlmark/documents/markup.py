"""The text of HTML or XML, gathered as it is parsed, so that no tree is ever built."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lxml import etree

from dlmark.documents.base import Extract, Gap, counted, plain_text
from dlmark.documents.scripts import supplies_text
from dlmark.errors import TooLargeError

MOST_DEPTH, MOST_ELEMENTS = 1000, 3_000_000
PICTURE, EMBEDDED = "picture", "embedded file"
_LOGO, _NARROW = re.compile("(?i)logo|icon"), re.compile("[12]?[0-9]{1,2}(?:px)?")


def tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


@dataclass(frozen=True)
class Dialect:
    """What the tags of a format mean. Namespaces are ignored, which makes Strict OOXML the same."""

    blocks: frozenset[str]
    hidden: frozenset[str]
    holders: frozenset[str] | None = None  # text counts only inside these, if any are given
    asides: frozenset[str] = frozenset()  # notes, which would break the sentence that they are in
    characters: Mapping[str, str] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)


class Gatherer:
    """A target for lxml's parsers. One may be given several parts of a file."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._main: list[str] = []
        self._asides: list[str] = []
        self._open = [(self._main, dialect.holders is None, False)]  # (where to, holds, hidden)
        self._elements = 0
        self.unread: Counter[str] = Counter()

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._elements += 1
        if len(self._open) > MOST_DEPTH:
            raise TooLargeError(f"its elements are nested deeper than the limit of {MOST_DEPTH:,}")
        if self._elements > MOST_ELEMENTS:
            raise TooLargeError(f"it has more than the limit of {MOST_ELEMENTS:,} elements")
        name, dialect = tag.rpartition("}")[2], self._dialect
        parts, holds, hidden = self._open[-1]
        hidden = hidden or name in dialect.hidden
        if not hidden:
            if name in dialect.asides:
                parts = self._asides
            if name in dialect.blocks:
                parts.append("\n")
            elif name in dialect.characters:
                parts.append(dialect.characters[name])
            elif name in dialect.unreadable:
                self.unread[dialect.unreadable[name]] += 1
            elif name == "input" and attributes.get("type", "text").lower() == "text":
                parts.append(f" {attributes.get('value', '')} ")
            holds = holds or name in (dialect.holders or ())
        self._open.append((parts, holds, hidden))

    def end(self, tag: str) -> None:
        parts, _, hidden = self._open.pop()
        if not hidden and tag.rpartition("}")[2] in self._dialect.blocks:
            parts.append("\n")

    def data(self, text: str) -> None:
        parts, holds, hidden = self._open[-1]
        if holds and not hidden:
            parts.append(text)

    def comment(self, text: str) -> None:
        if text.startswith("[CDATA["):  # text in XHTML, which an HTML parser takes for a comment
            self.data(text.removeprefix("[CDATA[").removesuffix("]]"))

    def close(self) -> None:
        """The parser calls this at the end of each part."""

    def read_xml(self, data: bytes) -> None:
        target: Any = self
        parser = etree.XMLParser(target=target, resolve_entities=False, huge_tree=True)
        etree.fromstring(data, parser)

    def extract(self) -> Extract:
        lines = "".join([*self._main, "\n", *self._asides]).splitlines()
        text = "\n".join(filter(None, (" ".join(line.split()) for line in lines)))
        return Extract(text, counted(self.unread))


_HTML = Dialect(
    blocks=tags(
        "address article aside blockquote br button caption center dd details dialog div dt "
        "figcaption footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav option p pre "
        "section summary td template text textarea th"
    ),
    hidden=tags("script style title rt rp"),
    unreadable={
        **dict.fromkeys(tags("img image canvas video"), PICTURE),
        **dict.fromkeys(tags("iframe frame object embed"), EMBEDDED),
    },
)


class _PageGatherer(Gatherer):
    """Keeps the scripts too, and notes what else might supply the text."""

    def __init__(self) -> None:
        super().__init__(_HTML)
        self.scripts: list[tuple[str, list[str]]] = []
        self.may_be_the_body = False
        self._is_in_script = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        super().start(tag, attributes)
        self._is_in_script = tag == "script"
        if self._is_in_script:
            self.scripts.append((attributes.get("type", "").lower(), []))
        if "srcdoc" in attributes:  # a page of its own, whose tags a reading takes out
            super().data(f"\n{attributes['srcdoc']}\n")
        elif self._is_in_script or tag in _HTML.unreadable:
            self.may_be_the_body |= not _is_small(attributes)

    def end(self, tag: str) -> None:
        self._is_in_script = False
        super().end(tag)

    def data(self, text: str) -> None:
        if self._is_in_script:
            self.scripts[-1][1].append(text)
        super().data(text)


def _is_small(attributes: Mapping[str, str]) -> bool:
    names = " ".join(attributes.get(name, "")[:200] for name in ("src", "alt", "class"))
    return bool(_LOGO.search(names) or _NARROW.fullmatch(attributes.get("width", "")))


def html_text(data: bytes, encoding: str | None) -> Extract:
    """libxml2 closes `<script/>` as XHTML does, and takes linear time where HTML5 does not."""
    page = plain_text(data, encoding)
    gatherer: Any = _PageGatherer()
    parser = etree.HTMLParser(target=gatherer, encoding="utf-8", huge_tree=True)
    parser.feed(page.text.encode(errors="replace") + b" ")
    parser.close()
    found: Extract = gatherer.extract()
    if supplies_text([(kind, "".join(parts)) for kind, parts in gatherer.scripts], found.text):
        gap = Gap("text that a script supplies (open the page in a browser, and save it as PDF)")
        found = replace(found, unread=(gap, *found.unread))
    else:
        found = replace(found, bulky=gatherer.may_be_the_body)
    unread = page.unread + found.unread
    return replace(found, unread=unread, guessed_encoding=page.guessed_encoding)
