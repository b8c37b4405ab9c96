"""Reads a web page's source, and the words that a reader sees before any script has run."""

import logging
from collections.abc import Iterator
from pathlib import Path

from evallib.rendering.lines import DocumentLine, table_row

WEB_PAGES = (".html", ".htm")
BLOCKS = "address article blockquote br dd div dt footer form header li p pre section title tr"
WIDER = dict.fromkeys(("gb2312", "gbk"), "gb18030") | {"iso-8859-1": "cp1252"}  # as browsers do


def source_of(file: Path) -> str:
    """Decode a page by its byte order mark, or the charset that it declares, or else as UTF-8."""
    from bs4.dammit import EncodingDetector, UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.CRITICAL)
    content, marked = EncodingDetector.strip_byte_order_mark(file.read_bytes())
    declared = EncodingDetector.find_declared_encoding(content, is_html=True) or ""
    # An agent's tools write UTF-8 whatever it declares, and other text is hardly ever valid UTF-8.
    encodings = [marked or "utf-8", WIDER.get(declared, declared) or "utf-8"]
    source = UnicodeDammit(content, encodings, is_html=True).unicode_markup or ""
    return source.replace("\r\n", "\n")


def read_web_page(file: Path) -> Iterator[DocumentLine]:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(source_of(file), "html.parser")
    for unseen in page.select("script, style, template, [hidden]"):
        unseen.extract()
    for tag in page.find_all([*BLOCKS.split(), "td", "th", *(f"h{n}" for n in range(1, 7))]):
        if tag.name in ("td", "th"):
            tag.append("\x01")
        else:
            tag.insert(0, f"\0{tag.name[1] if tag.name[1:].isdigit() else 0}")
            tag.append("\x000")
    for block in f"0{page.get_text()}".split("\0"):
        cells = (" ".join(cell.split()) for cell in block[1:].split("\x01"))
        yield DocumentLine(table_row(cells).text, int(block[0]))
