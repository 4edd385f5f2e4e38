"""A body as readable text, and the links in it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from html.parser import HTMLParser

from w3lib.encoding import html_encoding, html_to_unicode, read_bom, to_unicode

MAX_LINKS = 10_000  # per page

_HTML = ("text/html", "application/xhtml+xml")
_TEXT_ENDINGS = ("json", "xml", "javascript", "yaml")
# What a body with no type is, after https://mimesniff.spec.whatwg.org/.
_NO_TYPE = ("", "*/*", "unknown/unknown", "application/unknown")
_STARTS_AS_HTML = re.compile(rb"\s*<(!doctype html|html|head|body|title|h1|div|p|a|!--)[\s>]", re.I)
_BINARY = re.compile(rb"^%PDF-|[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")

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
    truncated: bool = False


def read(body: bytes, content_type: str, go_on: Callable[[], bool] = lambda: True) -> Document:
    """Decode `body` as a browser would. One that is not text, such as an image, has no text.

    HTML is read for as long as `go_on` says so.
    """
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in _NO_TYPE:
        media_type = _sniff(body[:1445])
    if media_type in _HTML:
        return _Reader(_storable(html_to_unicode(content_type, body)[1]), go_on).document()
    if not (media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)):
        return Document()
    # Outside HTML, a <meta charset> is only quoted.
    encoding = html_encoding(content_type, re.sub(rb"(?i)<meta", b"", body))
    return Document(_storable(to_unicode(body, encoding).removeprefix("\ufeff")))


def _storable(text: str) -> str:
    return text.replace("\0", "")  # PostgreSQL stores no NUL


def _sniff(start: bytes) -> str:
    if _STARTS_AS_HTML.match(start):
        return "text/html"
    return "text/plain" if read_bom(start)[0] or not _BINARY.search(start) else "unknown/unknown"


class _Reader(HTMLParser):
    """Builds no tree: an HTML5 tree builder needs 800 MB for 20 kB of misnested formatting tags.

    Even with no tree, lxml's parser takes quadratic time over stray end tags.
    """

    # Newer Pythons add more elements, and hold back their text until the end tag.
    CDATA_CONTENT_ELEMENTS = ("script", "style")  # type: ignore[misc]
    RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, html: str, go_on: Callable[[], bool]) -> None:
        super().__init__()
        self._text = bytearray(b"\n")  # UTF-8: one emoji would make a str four times as large
        self._links: dict[str, None] = {}
        self._base = ""
        self._unseen = ""  # the element whose end we are waiting for
        self._in_pre = False
        self._truncated = False
        self._parse(html, go_on)

    def document(self) -> Document:
        self._text = self._text.strip()
        return Document(self._text.decode(), list(self._links), self._base, self._truncated)

    def _parse(self, html: str, go_on: Callable[[], bool]) -> None:
        html = re.sub(r"&#[0-9]{100,}", "&#0", html)  # the parser raises on too many digits
        # Not feed(), which in newer Pythons holds input back until close(). Nor close(), which in
        # older ones turns a tag that was cut into text.
        for start in range(0, len(html), _PIECE):
            if not go_on():
                self._truncated = True
                break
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
