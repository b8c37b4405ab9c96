"""The lines of a document, and what the readers of Office files share."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MAX_UNZIPPED, MAX_MARKUP = 500_000_000, 10_000_000
PARTLY_READ, UNCALCULATED = "only a part of it could be read", "its formulas have no results"


class DocumentLine(NamedTuple):
    """A paragraph, a heading or a table's row. Checks search its `text` alone."""

    text: str
    level: int = 0  # the heading's level, or 0 if it is no heading
    doubt: str = ""
    cells: tuple[str, ...] = ()  # the cells as they are displayed, if it is a table's row
    slide: int = 0  # the number of the slide that this empty line starts
    is_note: bool = False  # whether it is a speaker's note
    marker: str = ""  # the number or bullet that Word puts before it
    indent: int = 0  # how deep in a list it is
    has_figure: bool = False  # whether a picture or a chart stands in it


@dataclass
class FileText:
    """The words of a file, in the forms that checks and pages need."""

    plain: str
    marked: str  # the text, with its headings marked as in Markdown
    source: str | None = None  # the HTML, if the file is a web page
    doubt: str = ""  # why something that is not found in it may be there all the same
    size: int = 0  # the whole file's size, if only its two ends were read
    lines: Sequence[DocumentLine] = ()  # the lines and their structure, if it is a document
    annotated: str = ""  # `marked` with slide breaks, list numbers and the like, for a judge


def table_row(cells: Iterable[str]) -> DocumentLine:
    cells = tuple(cells)
    return DocumentLine("\t".join(cells).rstrip("\t"), cells=cells)


def small_enough(file: Path, markup: int) -> str:
    """Give an Office file's path, or raise ValueError if it would unpack too large."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    xml = sum(part.file_size for part in parts if part.filename.endswith(".xml"))
    if xml > markup or sum(part.file_size for part in parts) > MAX_UNZIPPED:
        raise ValueError("too large")
    return str(file)


def texts_in(xml: bytes, *tags: str) -> Iterator[DocumentLine]:
    from docx.oxml import parse_xml

    return (DocumentLine("".join(element.itertext())) for element in parse_xml(xml).iter(*tags))
