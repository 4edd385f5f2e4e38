import codecs

import pytest

from spendcap.jobs.web.text import read

XML = '<?xml version="1.0" encoding="koi8-r"?>'


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        ("café €".encode("cp1252"), "text/plain; charset=ISO-8859-1", "café €"),
        ("日本語".encode("shift_jis"), 'text/html; charset="Shift_JIS"', "日本語"),
        ('<meta charset="koi8-r">Привет'.encode("koi8-r"), "text/html", "Привет"),
        ('<meta charset="koi8-r">Привет'.encode(), "text/html; charset=utf-8", "Привет"),
        (codecs.BOM_UTF16_LE + "é".encode("utf-16-le"), "text/plain; charset=latin1", "é"),
        ("café".encode(), "text/plain; charset=zlib", "café"),
        ("café".encode(), "", "café"),
        ("café é".encode()[:-1], "text/plain; charset=utf-8", "café \ufffd"),
        ("café é".encode()[:-1], "text/plain", "café \ufffd"),
        (b'{"a": "<b>"}', "application/ld+json", '{"a": "<b>"}'),
        (b"a\0b", "text/plain", "ab"),
        (b"\x89PNG", "image/png", ""),
        (b"\x89PNG\r\n\x1a\n\0\0", "", ""),
        (b"%PDF-1.7", "application/unknown", ""),
        (b"\n<!DOCTYPE html><p>page", "", "page"),
        (codecs.BOM_UTF16_LE + "é".encode("utf-16-le"), "", "é"),
        ('"<meta charset=koi8-r>é"'.encode(), "application/json", '"<meta charset=koi8-r>é"'),
        ("<META charset=koi8-r>é".encode(), "text/plain", "<META charset=koi8-r>é"),
        (f"{XML}Привет".encode("koi8-r"), "text/xml", f"{XML}Привет"),
    ],
)
def test_text_comes_out_in_the_declared_charset(body, content_type, text):
    assert read(body, content_type).text == text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<title>T</title><h1>Big</h1><p>one\n   two<p>un<b>der</b>", "T\nBig\none two\nunder"),
        ("<style>p{}</style><script>if(a<b)x('<p>')</script><!-- no -->seen", "seen"),
        ("<svg><title>icon</title><path/></svg><svg/>seen", "seen"),
        ("<table><tr><td>a<td>b<tr><td>c</table>", "a b\nc"),
        ("<pre>\nif a:\n    b</pre>x<br>y", "if a:\n    b\nx\ny"),
        ("1 &lt; 2 &amp; caf&eacute; &#0; &#xD800; AT&T", "1 < 2 & café \ufffd \ufffd AT&T"),
        ("<![odd]>a<![if IE]>b<![endif]>", "ab"),
        ('cut <a href="/some', "cut"),
        ("<title>cut", "cut"),
        ("<iframe><b>no browser shows this</b></iframe>seen", "seen"),
        ("<html><body>in</body></html> after", "in after"),
        ("<head><noscript><img src=x></noscript></head>seen", "seen"),
        ("<pre><b>a</b>\n\n<b>b</b>\n<i></i>\nc</pre>", "a\n\nb\n\nc"),
        ("", ""),
        ("a\0b", "ab"),
        pytest.param("<font>word " * 5000, ("word " * 5000).strip(), id="never closed"),
        pytest.param(f'a<img src="data:{"x" * 300_000}">b', "ab", id="inline image"),
        pytest.param(f"a<script>{'x<y;' * 100_000}</script>b", "ab", id="long script"),
        pytest.param(f"a<i {'x ' * 100_000}>b", "ab", id="endless attributes"),
        pytest.param("<div>" * 20_000 + "deep", "deep", id="deep nesting"),
        pytest.param(f"{'<b>' * 300}a<script>{'x<y;' * 5000}</script>b", "ab", id="deep script"),
        pytest.param(f"<svg>{'<g>x' * 5000}</svg>seen", "seen", id="deep drawing"),
        pytest.param("word " * 50_000, ("word " * 50_000).strip(), id="long text"),
        pytest.param("&amp;" * 50_000, "&" * 50_000, id="long text of references"),
        pytest.param(f"<textarea>{'x' * 100_000}</textarea>", "x" * 100_000, id="long textarea"),
        pytest.param(f"a&#{'9' * 5000};b", "a\ufffdb", id="huge character number"),
    ],
)
def test_html_comes_out_as_readable_text(html, text):
    assert read(html.encode(), "text/html").text == text


def test_links_are_listed_once_in_order():
    html = b'<base href="/d/"><a href=b>1</a><a>2</a><a href="a?x=1&amp;y"></a><area href=b>'
    document = read(html, "text/html")
    assert (document.base, document.links) == ("/d/", ["b", "a?x=1&y"])


def test_reading_stops_when_told_and_keeps_the_start():
    document = read(b"<" * 2**22, "text/html", go_on=iter([True, False]).__next__)
    assert (document.truncated, 0 < len(document.text) < 2**16) == (True, True)
