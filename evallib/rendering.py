"""Reads a file as its reader would see it, for checks, the judge, the agent's tools and pages.

`text_of` gives the words of plain text, a web page, a PDF, or a Word, Excel or PowerPoint file.
`pictures_of` turns an image, or a PDF's pages, into pictures of a size that a model takes.
"""

import base64
import io
import logging
import mimetypes
import re
import shlex
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from evallib.sandbox.folder import trial_folder
from evallib.sandbox.proof import sandbox
from evallib.store.files import copy, write
from evallib.suite.text import decode

MAX_UNZIPPED, MAX_MARKUP, MAX_PAGES, MAX_CELLS = 500_000_000, 10_000_000, 300, 300_000
PARTLY_READ, UNCALCULATED = "only a part of it could be read", "its formulas have no results"
TYPED = (".csv", ".tsv", ".txt", ".md")
CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")  # marks a binary file, since any bytes would decode
NUMBER_FORMAT = re.compile(r'"?([$€£¥]?)"?(#,##)?0(?:\.(0+))?(%?)(?:_.)*')
BLOCKS = "address article blockquote br dd div dt footer form header li p pre section title tr"
WORD_PART = re.compile(r"word/(document|styles|comments|footnotes|endnotes|(head|foot)er\d*)\.xml")
CELL_COMMENTS = re.compile(r"xl/comments(/comment)?\d*\.xml")
WORD_TEXT = """.//*[self::w:t or self::w:tab[parent::w:r] or self::w:br or self::w:noBreakHyphen]
[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::*[local-name()='Fallback'])]"""
CALCULATE_SECONDS = 60
CALCULATE = "import formualizer; formualizer.recalculate_file('before.xlsx', 'after.xlsx')"
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
TYPES = mimetypes.MimeTypes()  # Python's own table, which is the same on every machine
OLD_OFFICE = rb"\xd0\xcf\x11\xe0|\{\\rtf|<|MIME-"  # how old Office files, RTF and markup begin
OPENINGS = {  # the first bytes of each kind of file that has no reader or must not be empty
    "zip odt ods odp epub jar whl docm dotx xltx potx": rb"PK",
    "doc xls ppt": OLD_OFFICE,
    "rtf": rb"\{\\rtf",
    "svg xml": rb"<",
    "json": rb'[\[{"/0-9-]|true|false|null',
    "ipynb": rb"\{",
    "parquet": rb"PAR1",
    "sqlite sqlite3": rb"SQLite format",
    "gz tgz": rb"\x1f\x8b",
    "mp4 m4a mov": rb"....(?:ftyp|moov|mdat|wide|free)",
    "mp3": rb"ID3|\xff",
    "wav avi": rb"RIFF|RF64",
    "md csv tsv": rb".",
}
OPENS_WITH = {  # the same, by suffix; a UTF-16 file is taken on trust
    f".{suffix}": re.compile(rb"(?s)\xff\xfe|\xfe\xff|(?:\xef\xbb\xbf)?\s*(?:%b)" % opening)
    for suffixes, opening in OPENINGS.items()
    for suffix in suffixes.split()
}


class DocumentLine(NamedTuple):
    """A paragraph, a heading or a table's row."""

    text: str
    level: int = 0  # the heading's level, or 0 if it is no heading
    doubt: str = ""
    cells: tuple[str, ...] = ()  # the cells as they are displayed, if it is a table's row


@dataclass
class FileText:
    """The words of a file, in the forms that checks and pages need."""

    plain: str
    marked: str  # the text, with its headings marked as in Markdown
    source: str | None = None  # the HTML, if the file is a web page
    doubt: str = ""  # why something that is not found in it may be there all the same
    size: int = 0  # the whole file's size, if only its two ends were read
    lines: Sequence[DocumentLine] = ()  # the lines and their structure, if it is a document


def text_of(file: Path, most: int | None = None) -> FileText | None:
    """Read a file's words, or give None. Of plain text over `most` bytes, read the two ends."""
    if not (reader := READERS.get(file.suffix.lower())):
        return _plain(file, most)
    is_page = reader is _web_page
    if is_page and file.stat().st_size > MAX_MARKUP:
        return _plain(file, most)
    if (lines := _read(file)) is None:
        return None
    doubt = next((line.doubt for line in lines if line.doubt), "")
    lines = [line for line in lines if line.text.strip()]
    if not lines and reader is _pdf:
        return None
    plain = "\n".join(line.text for line in lines)
    marked = "\n".join(map(_as_markdown, lines))
    source = file.read_text("utf-8-sig", "replace") if is_page else None
    if source and CONTROL.search(plain):
        return None
    return FileText(plain, marked, source, doubt, lines=lines)


def is_damaged(file: Path) -> bool:
    """Tell whether the program that is meant for a file could not open it."""
    suffix = file.suffix.lower()
    if suffix in IMAGES:
        return not _image(file, MAX_BYTES)
    if suffix == ".pdf":  # a PDF can be sound and have no text
        return not _read(file)
    return not text_of(file) if suffix in READERS else has_wrong_opening(file)


def has_wrong_opening(file: Path) -> bool:
    """Tell whether a file's first bytes are not those of the kind that its name says."""
    if not (opening := OPENS_WITH.get(file.suffix.lower())):
        return False
    with file.open("rb") as content:
        return not opening.match(content.read(4096))


def is_meant_as_text(file: Path) -> bool:
    """Tell whether a file's name says that it holds words."""
    suffix = file.suffix.lower()
    is_text = (TYPES.guess_type(file.name)[0] or "").startswith("text/")
    return is_text or suffix in (*READERS, *TYPED, ".json", ".yaml", ".yml")


def _read(document: Path) -> list[DocumentLine] | None:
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


def _small_enough(file: Path, markup: int) -> str:
    """Give an Office file's path, or raise ValueError if it would unpack too large."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    xml = sum(part.file_size for part in parts if part.filename.endswith(".xml"))
    if xml > markup or sum(part.file_size for part in parts) > MAX_UNZIPPED:
        raise ValueError("too large")
    return str(file)


def _word(file: Path) -> Iterator[DocumentLine]:
    """Read a Word file with its tracked changes accepted. Comments, notes and margins come last."""
    from docx.oxml import parse_xml

    with zipfile.ZipFile(_small_enough(file, 3 * MAX_MARKUP)) as archive:
        parts = {
            name: parse_xml(archive.read(name))
            for name in archive.namelist()
            if WORD_PART.fullmatch(name)
        }
    levels = _heading_levels(parts.pop("word/styles.xml", None))
    yield from _word_blocks(parts.pop("word/document.xml"), levels)
    for name in sorted(parts):
        yield from _word_blocks(parts[name], {})


def _heading_levels(styles: Any) -> dict[str, int]:
    """Map each style's id, which depends on Word's language, to its level of heading."""
    levels = {f"Heading{level}": level for level in range(1, 10)} | {"Title": 1}
    stated = [] if styles is None else styles.xpath("w:style[@w:type='paragraph']")
    for style in [*stated, *stated]:  # twice, since a style may rest on one that comes later
        named = re.fullmatch(r"heading (\d)|title", (style.name_val or "").lower())
        own = int(named[1] or 1) if named else _outline_level(style)
        levels[style.styleId] = own or levels.get(style.basedOn_val, 0)
    return levels


def _outline_level(element: Any) -> int:
    stated = element.xpath("w:pPr/w:outlineLvl/@w:val")
    return (int(stated[0]) + 1) % 10 if stated else 0  # 9 means body text


def _word_blocks(parent: Any, levels: dict[str, int]) -> Iterator[DocumentLine]:
    for element in parent.iterchildren("{*}*"):
        kind = element.tag.rpartition("}")[2]
        if kind == "p":
            level = _outline_level(element) or levels.get(element.style, 0)
            yield DocumentLine(_word_text(element), level)
        elif kind == "tr":
            cells = (_word_blocks(cell, {}) for cell in element.iterchildren("{*}tc", "{*}sdt"))
            yield _row(" ".join(line.text for line in cell) for cell in cells)
        else:
            yield from _word_blocks(element, levels)


def _word_text(paragraph: Any) -> str:
    marks = {"tab": "\t", "br": "\n", "noBreakHyphen": "-"}
    parts = paragraph.xpath(WORD_TEXT)
    return "".join(marks.get(part.tag.rpartition("}")[2]) or part.text or "" for part in parts)


def _row(cells: Iterable[str]) -> DocumentLine:
    cells = tuple(cells)
    return DocumentLine("\t".join(cells).rstrip("\t"), cells=cells)


def _slides(file: Path) -> Iterator[DocumentLine]:
    import pptx

    for slide in pptx.Presentation(_small_enough(file, 3 * MAX_MARKUP)).slides:
        if (title := slide.shapes.title) is not None:
            yield DocumentLine(title.text, 1)
        yield from _shapes(shape for shape in slide.shapes if shape != title)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None:
            yield DocumentLine(notes.text)


def _shapes(shapes: Iterable[Any]) -> Iterator[DocumentLine]:
    for shape in shapes:
        if shape.has_text_frame:
            yield DocumentLine(shape.text_frame.text.replace("\v", "\n"))
        elif getattr(shape, "has_table", False):
            yield from (_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from _texts_in(shape.chart.part.blob, "{*}p", "{*}v")
        else:
            yield from _shapes(getattr(shape, "shapes", ()))


def _texts_in(xml: bytes, *tags: str) -> Iterator[DocumentLine]:
    from docx.oxml import parse_xml

    return (DocumentLine("".join(element.itertext())) for element in parse_xml(xml).iter(*tags))


def _workbook(file: Path) -> Iterator[DocumentLine]:
    """Read a workbook's cells, and then the comments on them."""
    yield from _cells(file)
    with zipfile.ZipFile(file) as archive:
        for name in filter(CELL_COMMENTS.fullmatch, archive.namelist()):
            if archive.getinfo(name).file_size > MAX_MARKUP:
                yield DocumentLine("", doubt=PARTLY_READ)
            else:
                yield from _texts_in(archive.read(name), "{*}comment")


def _cells(file: Path) -> list[DocumentLine]:
    """Read the cells. If no formula has a result other than 0, calculate the workbook first."""
    content = Path(_small_enough(file, MAX_UNZIPPED)).read_bytes()
    lines, results = _sheets(content, content)
    if not results or any(results):
        return lines
    if with_results := calculated(content):
        lines, _ = _sheets(content, with_results)
    elif results != [0]:  # a single 0 is as likely a result as a placeholder
        lines.append(DocumentLine("", doubt=UNCALCULATED))
    return lines


@lru_cache(4)  # each check reads the file anew
def calculated(workbook: bytes) -> bytes | None:
    """Give the same workbook with its results, or None where they cannot be worked out.

    The engine is native code, so it meets an agent's file only within the sandbox.
    """
    with trial_folder(sandbox()) as folder:
        if not folder.shell:
            return None
        write(folder.root / "before.xlsx", workbook)
        _, status = folder.shell.run(_python(CALCULATE), CALCULATE_SECONDS)
        folder.shell.close()
        result = folder.root / "after.xlsx"
        return result.read_bytes() if status == 0 and not result.is_symlink() else None


def _python(code: str, *arguments: str) -> str:
    return shlex.join([sys.executable, "-I", "-c", code, *arguments])


def _sheets(content: bytes, with_results: bytes) -> tuple[list[DocumentLine], list[Any]]:
    """Give a line for each row, with the formulas after their sheet; and the formulas' results."""
    import openpyxl

    values = openpyxl.load_workbook(io.BytesIO(with_results), read_only=True, data_only=True)
    written = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    lines, results, room = [], list[Any](), MAX_CELLS
    for sheet, twin in zip(values.worksheets, written.worksheets, strict=True):
        lines.append(DocumentLine(sheet.title, 1))
        formulas = []
        sheet.reset_dimensions()  # some writers state them wrongly
        twin.reset_dimensions()
        for row, cells in zip_longest(sheet.values, twin.rows, fillvalue=()):
            shown = [_cell(value) for value in row]
            for at, (value, cell) in enumerate(zip(row, cells, strict=False)):
                if cell.data_type == "f":
                    formula = str(getattr(cell.value, "text", cell.value))
                    formulas.append(DocumentLine(f"{cell.coordinate}: {formula}"))
                    results.append(value)
                    shown[at] = shown[at] or formula
            displayed = map(_displayed, shown, row, (cell.number_format for cell in cells))
            lines.append(_row(shown)._replace(cells=tuple(displayed)))
            if (room := room - len(row) - 1) < 0:
                return [*lines, DocumentLine("", doubt=PARTLY_READ)], results
        lines += formulas
    return lines, results


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def _displayed(text: str, value: Any, number_format: str | None) -> str:
    """Show a number by the usual formats: decimals, thousands, a currency and percent."""
    form = NUMBER_FORMAT.fullmatch((number_format or "").partition(";")[0])
    if not form or type(value) not in (int, float):
        return text
    currency, thousands, decimals, percent = form.groups("")
    digits = format(abs(value), f"{',' if thousands else ''}.{len(decimals)}{percent or 'f'}")
    return f"{'-' if value < 0 else ''}{currency}{digits}"


def _web_page(file: Path) -> Iterator[DocumentLine]:
    from bs4 import BeautifulSoup

    page = BeautifulSoup(file.read_bytes(), "html.parser")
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
        yield DocumentLine(_row(cells).text, int(block[0]))


READERS: dict[str, Callable[[Path], Iterable[DocumentLine]]] = {
    ".pdf": _pdf,
    ".docx": _word,
    ".pptx": _slides,
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    **dict.fromkeys((".html", ".htm"), _web_page),
}


# Pictures

LONGEST_SIDE, MAX_BYTES, MAX_PIXELS = 1_568, 1_000_000, 60_000_000
SMALLEST_SIDE = 120
FORMATS = ("PNG", "JPEG", "GIF", "WEBP")  # the image formats that the Messages API takes
DRAW_PAGES = f"""
import sys, pypdfium2
document = pypdfium2.PdfDocument("file.pdf")
for number in range(min(len(document), int(sys.argv[1]))):
    page = document[number]
    scale = {LONGEST_SIDE} * 0.8 / max(page.get_size())
    page.render(scale=scale).to_pil().save(f"{{number:03}}.png")
"""


class Picture(NamedTuple):
    media_type: str
    data: str  # the image, in base64


def pictures_of(file: Path, most: int, limit: int = MAX_BYTES) -> list[Picture]:
    """Give up to `most` pictures of a file, each within about `limit` bytes."""
    if most <= 0:
        return []
    if file.suffix.lower() == ".pdf":
        return _pages(file, most, limit)
    return [picture] if (picture := _image(file, limit)) else []


def _image(file: Path, limit: int) -> Picture | None:
    """Read an image by its content, since the API refuses a file that is not what it claims."""
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(file, formats=[*FORMATS, "BMP", "TIFF"]) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                return None
            image.load()
            is_small = max(image.size) <= LONGEST_SIDE and file.stat().st_size <= limit
            if is_small and image.format in FORMATS:
                return _picture(image.format, file.read_bytes())
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            on_white = Image.new("RGBA", image.size, "white")
            on_white.alpha_composite(image.convert("RGBA"))
            return _picture("JPEG", _jpeg(on_white.convert("RGB"), limit))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


def _jpeg(image: Any, limit: int) -> bytes:
    """Encode an image as JPEG, and shrink it until it fits the limit."""
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    if content.tell() <= limit or max(image.size) <= SMALLEST_SIDE:
        return content.getvalue()
    side = max(image.size) * 2 // 3
    image.thumbnail((side, side))
    return _jpeg(image, limit)


def _picture(kind: str, content: bytes) -> Picture:
    return Picture(f"image/{kind.lower()}", base64.b64encode(content).decode())


def _pages(file: Path, most: int, limit: int) -> list[Picture]:
    """Draw a PDF's first pages. PDFium is native code, so it runs in the sandbox."""
    with trial_folder(sandbox()) as folder:
        if not folder.shell:
            return []
        copy(file, folder.root / "file.pdf")
        folder.shell.run(_python(DRAW_PAGES, str(most)), 60)
        folder.shell.close()
        drawn = (page for page in sorted(folder.root.glob("*.png")) if not page.is_symlink())
        return [picture for page in drawn if (picture := _image(page, limit))]
