"""A body as readable text, and the links in it."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from w3lib.encoding import html_to_unicode

MAX_LINKS = 10_000  # per page

_HTML = ("text/html", "application/xhtml+xml")
_TEXT_ENDINGS = ("json", "xml", "javascript", "yaml")
_UNSEEN = {"script", "style", "template", "noscript", "svg"}
_CELLS = {"td", "th", "button", "label"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dl"),
    *("dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5"),
    *("h6", "header", "hr", "li", "main", "nav", "ol", "option", "p", "pre", "section", "summary"),
    *("table", "title", "tr", "ul"),
}
_PIECE = 32 * 1024


@dataclass(frozen=True)
class Document:
    text: str = ""
    links: list[str] = field(default_factory=list)  # as written, relative to `base`
    base: str = ""


def read(body: bytes, content_type: str) -> Document:
    """Decode `body` as a browser would. One that is not text, such as an image, has no text."""
    media_type = content_type.partition(";")[0].strip().lower() or "text/plain"
    if not (media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)):
        return Document()
    if media_type in _HTML:
        return _Reader(_decode(body, content_type)).document()
    return Document(_decode(body, content_type))


def _decode(body: bytes, content_type: str) -> str:
    return html_to_unicode(content_type, body)[1].replace("\0", "")  # PostgreSQL stores no NUL


class _Reader(HTMLParser):
    """Builds no tree: an HTML5 tree builder needs 800 MB for 20 kB of misnested formatting tags."""

    # Newer Pythons add more elements, and hold back their text until the end tag.
    CDATA_CONTENT_ELEMENTS = ("script", "style")  # type: ignore[misc]
    RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, html: str) -> None:
        super().__init__()
        self._text = bytearray(b"\n")  # UTF-8: one emoji would make a str four times as large
        self._links: dict[str, None] = {}
        self._base = ""
        self._unseen = ""  # the element whose end we are waiting for
        self._in_pre = False
        self._parse(html)

    def document(self) -> Document:
        self._text = self._text.strip()
        return Document(self._text.decode(), list(self._links), self._base)

    def _parse(self, html: str) -> None:
        html = re.sub(r"&#[0-9]{100,}", "&#0", html)  # the parser raises on too many digits
        # Not feed(), which in newer Pythons holds input back until close(). Nor close(), which in
        # older ones turns a tag that was cut into text.
        for start in range(0, len(html), _PIECE):
            self.rawdata += html[start : start + _PIECE]
            self.goahead(False)
            # The parser keeps an unfinished tag, script or comment and scans it again with every
            # piece. The middle of a huge one, such as an inline image, is of no use to us.
            if len(self.rawdata) > 2 * _PIECE and (self._unseen or self.rawdata[0] == "<"):
                self.rawdata = self.rawdata[:1024] + self.rawdata[-1024:]
        self.rawdata += "\n"  # ends the last text, which might have been half a reference
        self.goahead(False)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen or tag in _UNSEEN:
            self._unseen = self._unseen or tag
            return
        self._separate(tag)
        self._in_pre |= tag == "pre"
        if href := dict(attrs).get("href"):
            if tag in ("a", "area") and len(self._links) < MAX_LINKS:
                self._links[href] = None
            elif tag == "base":
                self._base = self._base or href

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = ""
        elif not self._unseen:
            self._separate(tag)
            self._in_pre &= tag != "pre"

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if not self._in_pre:
            data = re.sub(r"\s+", " ", data)
            if self._text[-1:].isspace():
                data = data.removeprefix(" ")
        elif self.lasttag == "pre" and self._text.endswith(b"\n"):
            data = data.lstrip("\r\n")
        self._text += data.encode()

    def parse_marked_section(self, i: int, report: int = 1) -> int:
        # `<![anything>` is a comment in HTML; older Pythons raise AssertionError on it.
        return self.parse_bogus_comment(i)

    def _separate(self, tag: str) -> None:
        if tag in _BLOCKS and not self._text.endswith(b"\n"):
            if self._text.endswith(b" "):
                self._text.pop()
            self._text += b"\n"
        elif tag in _CELLS:
            self.handle_data(" ")
