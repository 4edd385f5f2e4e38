"""A body as readable text, and the links in it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lxml.etree import HTMLParser
from w3lib.encoding import html_encoding, html_to_unicode, read_bom, to_unicode

MAX_LINKS = 10_000  # per page

_HTML = ("text/html", "application/xhtml+xml")
_TEXT_ENDINGS = ("json", "xml", "javascript", "yaml")
# What a body with no type is, after https://mimesniff.spec.whatwg.org/.
_NO_TYPE = ("", "*/*", "unknown/unknown", "application/unknown")
_STARTS_AS_HTML = re.compile(rb"\s*<(!doctype html|html|head|body|title|h1|div|p|a|!--)[\s>]", re.I)
_BINARY = re.compile(rb"^%PDF-|[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")

_UNSEEN = {"script", "style", "template", "noscript", "svg", "iframe", "noembed", "noframes"}
_CELLS = {"td", "th", "button", "label"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "br", "caption", "dd", "details", "div", "dl"),
    *("dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5"),
    *("h6", "header", "hr", "li", "main", "nav", "ol", "option", "p", "pre", "section", "summary"),
    *("table", "title", "tr", "ul"),
}
_PIECES = re.compile(r".{1,2048}[^<]{0,30000}", re.DOTALL)  # Most end just before a tag.
_MAX_DEPTH = 256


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
        return _Reader().read(_storable(html_to_unicode(content_type, body)[1]), go_on)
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


class _Reader:
    """Takes lxml's events. With no tree, misnested tags cost no memory."""

    def __init__(self) -> None:
        self._text = bytearray(b"\n")  # UTF-8: one emoji would make a str four times as large
        self._links: dict[str, None] = {}
        self._base = ""
        self._open: list[str] = []
        self._unseen = self._pre = 0  # how many of the open elements are of these kinds
        self._latest = ""  # the last tag, if it opened an element

    def read(self, html: str, go_on: Callable[[], bool]) -> Document:
        parser, truncated = self._parser(), False
        for piece in _PIECES.finditer(html):
            if truncated := not go_on():
                break
            if len(self._open) > _MAX_DEPTH:
                parser = self._parser(replacing=parser)
            parser.feed(piece[0])
        parser.close()
        return Document(self._text.strip().decode(), list(self._links), self._base, truncated)

    def _parser(self, replacing: HTMLParser | None = None) -> HTMLParser:
        """A parser searches all open elements for each end tag, so a deep one is replaced."""
        kept = [tag for tag in dict.fromkeys(self._open) if tag in _UNSEEN or tag == "pre"]
        if replacing is not None:
            replacing.close()
        self._open, self._unseen, self._pre = [], 0, 0
        parser = HTMLParser(target=self, huge_tree=True)
        parser.feed("".join(f"<{tag}>" for tag in kept))
        return parser

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._open.append(tag)
        self._latest = tag
        self._count(tag, 1)
        if not self._unseen and (href := attributes.get("href")):
            if tag in ("a", "area") and len(self._links) < MAX_LINKS:
                self._links[href] = None
            elif tag == "base":
                self._base = self._base or href

    def end(self, tag: str) -> None:
        del self._open[-1:]
        self._latest = ""
        self._count(tag, -1)

    def data(self, data: str) -> None:
        if self._unseen:
            return
        if not self._pre:
            data = re.sub(r"\s+", " ", data)
            if self._text[-1:].isspace():
                data = data.removeprefix(" ")
        elif self._latest == "pre" and self._text.endswith(b"\n"):
            data = data.lstrip("\r\n")
        self._text += data.encode()

    def close(self) -> None:
        """lxml asks this of a target."""

    def _count(self, tag: str, step: int) -> None:
        self._unseen += step * (tag in _UNSEEN)
        self._pre += step * (tag == "pre")
        if self._unseen:
            return
        if tag in _BLOCKS and not self._text.endswith(b"\n"):
            if self._text.endswith(b" "):
                self._text.pop()
            self._text += b"\n"
        elif tag in _CELLS:
            self.data(" ")
