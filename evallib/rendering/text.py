"""Gives the words of a file: plain text, a PDF, a web page, or an Office file by its reader."""

import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from evallib.rendering.lines import MAX_MARKUP, PARTLY_READ, DocumentLine, FileText
from evallib.rendering.slides import read_slides
from evallib.rendering.web_page import WEB_PAGES, read_web_page, source_of
from evallib.rendering.word import read_word
from evallib.rendering.workbook import WORKBOOKS, read_workbook
from evallib.suite.text import decode

MAX_PAGES = 300
FIGURE = "(A picture or a chart)"
TYPED = (".csv", ".tsv", ".txt", ".md")
CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")  # marks a binary file, since any bytes would decode


def text_of(file: Path, most: int | None = None) -> FileText | None:
    """Read a file's words, or give None. Of plain text over `most` bytes, read the two ends."""
    if not (reader := READERS.get(file.suffix.lower())):
        return _plain(file, most)
    is_page = reader is read_web_page
    if is_page and file.stat().st_size > MAX_MARKUP:
        return _plain(file, most)
    if (lines := lines_of(file)) is None:
        return None
    doubt = next((line.doubt for line in lines if line.doubt), "")
    annotated = "\n".join(filter(None, map(_annotated, lines)))
    lines = [line for line in lines if line.text.strip() or line.slide]
    worded = [line for line in lines if not line.slide]
    if not worded and reader is _pdf:
        return None
    plain = "\n".join(line.text for line in worded)
    marked = "\n".join(map(_as_markdown, worded))
    source = source_of(file) if is_page else None
    if source and CONTROL.search(plain):
        return None
    return FileText(plain, marked, source, doubt, lines=lines, annotated=annotated)


def lines_of(document: Path) -> list[DocumentLine] | None:
    """Read a document with the reader for its suffix, or give None if it is damaged."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(READERS[document.suffix.lower()](document))
    except ImportError:  # a missing library is no fault of the file's
        raise
    except Exception:  # an agent's file can be damaged in any way, and each library has its errors
        return None


def _as_markdown(line: DocumentLine) -> str:
    """Write a heading as in Markdown, and escape any other line that would look like one."""
    if line.level:
        return f"{'#' * min(line.level, 6)} {' '.join(line.text.split())}"
    return re.sub(r"(?m)^[ \t]*(?=#+ |```|~~~|[-=]+$)", r"\\", line.text.lstrip())


def _annotated(line: DocumentLine) -> str:
    """Write a line with what a reader sees and its text lacks. No check searches these marks."""
    if line.slide:  # as a heading, so that it does not count as content under the last title
        return f"# (Slide {line.slide})"
    text = line.text
    if line.cells and not any("\t" in cell for cell in line.cells):
        pairs = zip(line.cells, text.split("\t"), strict=False)
        text = "\t".join(
            cell if cell == own else f"{cell} (stored as {own})" for cell, own in pairs
        )
    if not text.strip():
        return FIGURE if line.has_figure else ""
    parts = ["(Speaker's note)" if line.is_note else line.marker, text, line.has_figure and FIGURE]
    return _as_markdown(line._replace(text=" ".join(part for part in parts if part)))


def _plain(file: Path, most: int | None) -> FileText | None:
    size = file.stat().st_size
    try:
        if most is None or size <= most:
            text, size = file.read_text(encoding="utf-8-sig"), 0
        else:
            with file.open(encoding="utf-8-sig") as start, file.open("rb") as end:
                text = start.read(most // 2)
                end.seek(max(size - most // 2, len(text.encode())))
                text += "\n" + end.read().decode(errors="ignore")
    except UnicodeDecodeError:
        return _in_a_code_page(file) if file.suffix.lower() in TYPED else None
    return None if "\0" in text else FileText(text, text, size=size)


def _in_a_code_page(file: Path) -> FileText | None:
    found = file.stat().st_size <= MAX_MARKUP and decode(file.read_bytes())
    return FileText(found[0], found[0]) if found and not CONTROL.search(found[0]) else None


def _pdf(file: Path) -> Iterator[DocumentLine]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    with file.open("rb") as content:
        reader = pypdf.PdfReader(content)
        pages = reader.pages
        yield from (DocumentLine(page.extract_text().strip()) for page in pages[:MAX_PAGES])
        with suppress(Exception):  # a form that pypdf cannot read does not spoil the pages
            fields = reader.get_fields() or {}
            filled = (f"{name}: {one.value}" for name, one in fields.items() if one.value)
            yield from map(DocumentLine, filled)
        if len(pages) > MAX_PAGES:
            yield DocumentLine("", doubt=PARTLY_READ)


READERS: dict[str, Callable[[Path], Iterable[DocumentLine]]] = {
    ".pdf": _pdf,
    ".docx": read_word,
    ".pptx": read_slides,
    **dict.fromkeys(WORKBOOKS, read_workbook),
    **dict.fromkeys(WEB_PAGES, read_web_page),
}
