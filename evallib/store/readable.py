"""The text of an output file, for checks, judges and people to read."""

import html
import io
import logging
import re
import warnings
import zipfile
from itertools import islice

MAX_UNZIPPED, MAX_PAGES, MAX_ROWS = 50_000_000, 100, 5_000


def as_text(content: bytes) -> str | None:
    """A file's text, or None if it is not UTF-8 text."""
    try:
        return None if b"\0" in content else content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None


def readable(name: str, content: bytes) -> str | None:
    """Plain text as it is; the words of a PDF, a Word file or slides; a workbook as lines."""
    suffix = name.rpartition(".")[2].lower()
    try:
        with warnings.catch_warnings(action="ignore"):
            if suffix == "pdf":
                return _pdf(content)
            if suffix in ("docx", "pptx", "xlsx"):
                return _office(suffix, content)
    except Exception:  # an agent's file can be damaged in any way, and each library has its errors
        return None
    return as_text(content)


def _pdf(content: bytes) -> str | None:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages = pypdf.PdfReader(io.BytesIO(content)).pages[:MAX_PAGES]
    return "\n".join(page.extract_text() for page in pages).strip() or None


def _office(suffix: str, content: bytes) -> str | None:
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(part.file_size for part in archive.infolist()) > MAX_UNZIPPED:
        return None
    if suffix == "xlsx":
        return _workbook(content)
    parts = filter(
        re.compile(r"(word/document|ppt/slides/slide\d+)\.xml").match, archive.namelist()
    )
    xml = "".join(archive.read(p).decode() for p in sorted(parts, key=lambda p: (len(p), p)))
    return html.unescape(re.sub(r"<[^<>]*>", "", re.sub(r"</[wa]:p>", "\n", xml))).strip()


def _workbook(content: bytes) -> str:
    import openpyxl

    lines = []
    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True).worksheets:
        rows = islice(sheet.iter_rows(values_only=True), MAX_ROWS)
        cells = ("\t".join("" if cell is None else str(cell) for cell in row) for row in rows)
        lines += [f"# {sheet.title}", *filter(str.strip, cells)]
    return "\n".join(lines)
