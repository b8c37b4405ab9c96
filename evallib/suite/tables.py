"""Reads CSV and Markdown tables as lists of rows, passing over any title above the header."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice, zip_longest
from typing import Any, NamedTuple

from evallib.suite.names import Names, plain

HEADER_WITHIN = 30  # the header is looked for among this many rows that are not blank
SAMPLE = 100_000  # characters that are enough to tell a separator
QUOTES = {'"': '"', "“": "”", "「": "」", "`": "`"}

Note = Callable[[str, str], None]
PlacedCells = tuple[str, list[Any]]  # where a row is, in words, and its cells


class TableError(Exception):
    """A fault in a table. Its `args` are the place, and the fault with its cure."""


class NoHeader(Exception):
    """No row of a table names a query column. Its argument is the likeliest header's cells."""


class TableRow(dict[str, Any]):
    """A table's row that knows its place, and the label that its heading or sheet gives it."""

    def __init__(self, cells: Any, place: str, heading: str | None = None) -> None:
        super().__init__(cells)
        self.place = place
        self.heading = heading


def filled_lines(lines: Iterable[PlacedCells]) -> list[PlacedCells]:
    """Strip the cells, and leave out the rows that are blank."""

    def tidy(cell: Any) -> Any:
        if cell is None:
            return ""
        return cell.strip() if isinstance(cell, str) else cell

    tidied = ((place, [tidy(cell) for cell in cells]) for place, cells in lines)
    return [(place, cells) for place, cells in tidied if any(cell != "" for cell in cells)]


def find_header(lines: list[PlacedCells], names: Names) -> tuple[int, int]:
    """How many known names the best header has, and its position. It must name the query."""
    weak = []
    for at, (_, cells) in enumerate(lines[:HEADER_WITHIN]):
        if any(names.means(str(cell), "query") for cell in cells):
            known = sum(plain(str(cell)) in names.known for cell in cells)
            if known > 1:
                return known, at
            weak.append((known, at))
    return weak[0] if weak else (0, 0)


def rows_under_header(
    lines: list[PlacedCells], names: Names, note: Note, heading: str | None = None
) -> list[TableRow]:
    """Find the header, and give each row below it as a mapping from its names."""
    known, at = find_header(lines, names)
    if not known:
        widest = max((cells for _, cells in lines[:HEADER_WITHIN]), key=len, default=[])
        raise NoHeader([str(cell)[:40] for cell in widest])
    for place, cells in lines[:at]:
        if sum(cell != "" for cell in cells) > 1 and any(map(names.label, cells)):
            note(place, "stands above the header, so it was not read. Move it if it is a query.")
    place, header_cells = lines[at]
    header = [str(cell) for cell in header_cells]
    named = [plain(name) for name in header if plain(name) in names.known]
    if len(set(named)) < len(named):
        raise TableError(place, "two columns have the same name. Rename or remove one.")
    rows = []
    for place, cells in lines[at + 1 :]:
        if any(cell != "" for cell in cells[len(header) :]):
            cure = "Quote or escape a separator that is part of the text."
            raise TableError(place, f"{len(cells)} cells under a header of {len(header)}. {cure}")
        if cells != header:
            pairs = zip_longest(header, cells, fillvalue="")
            rows.append(TableRow({name: cell for name, cell in pairs if name}, place, heading))
    return rows


class CsvRecord(NamedTuple):
    """The cells of one row of a CSV text, and the lines that they take."""

    span: slice
    cells: list[str]

    @property
    def place(self) -> str:
        return f"line {self.span.start + 1}"


def csv_records(text: str, separator: str, *, strict: bool = False) -> Iterator[CsvRecord]:
    """The rows that are not blank. With `strict`, a stray quote is an error."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    start = 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield CsvRecord(slice(start, reader.line_num), cells)
            start = reader.line_num
    except csv.Error:
        cure = 'Put the whole cell in quotes and double each " inside it.'
        raise TableError(f"line {start + 1}", f"a quote is out of place. {cure}") from None


def separator_of(text: str, names: Names | None = None) -> str:
    """The separator that gives the widest first row or, given a suite's names, the best header."""

    def fit(separator: str) -> tuple[int, int, int]:
        records = islice(csv_records(text[:SAMPLE], separator), HEADER_WITHIN)
        top = [(record.place, record.cells) for record in records]
        known_names = find_header(top, names)[0] if names else 0
        width = len(top[0][1]) if top else 0
        rows_as_wide = sum(len(cells) == width > 1 for _, cells in top)
        return known_names, width, rows_as_wide

    return max(",;\t|，" if names else ",;\t", key=fit)


def from_csv(text: str, names: Names, note: Note) -> list[TableRow]:
    separator = separator_of(text, names)
    # Spaces between a closing quote and the separator are harmless, but strict mode rejects them.
    text = re.sub(f'("[^"]*") +(?=[{separator}\n]|$)|("[^"]*")', r"\1\2", text)
    records = csv_records(text, separator, strict=True)
    return rows_under_header([(record.place, record.cells) for record in records], names, note)


def from_markdown(text: str, names: Names, note: Note) -> list[TableRow]:
    """Read tables with a query column, and bullet lists under a heading that names a label."""
    rows: list[TableRow] = []
    headless: list[NoHeader] = []
    labels: dict[int, str | None] = {}  # the label that each level of heading gives
    for kind, block in groupby(_markdown_lines(text), key=lambda line: line[0]):
        lines = [(place, line) for _, place, line in block]
        label = next((label for label in reversed(labels.values()) if label), None)
        if kind == "heading":
            for _, line in lines:
                level = len(line) - len(line.lstrip("#")) or 7
                labels = {above: label for above, label in labels.items() if above < level}
                labels[level] = names.heading_label(line.strip("#* "))
        elif kind == "bullet" and label:
            rows += [TableRow({"query": _unquote(line)}, place, label) for place, line in lines]
        elif kind == "note" and label and rows:
            rows[-1]["note"] = " ".join([rows[-1].get("note", ""), *(line for _, line in lines)])
        elif kind == "bullet":
            note(lines[0][0], "this list is under no heading that gives a label; it was not read.")
        elif kind == "table":
            cells = [(place, _cells(line)) for place, line in lines if re.search(r"[^\s|:-]", line)]
            try:
                rows += rows_under_header(filled_lines(cells), names, note, label)
            except NoHeader as fault:
                if label:
                    raise
                headless.append(fault)
                note(lines[0][0], "this table has no query column, so it was not read.")
    if not rows:
        raise headless[0] if headless else TableError("", "has no table of queries or cases.")
    return rows


def _markdown_lines(text: str) -> Iterator[tuple[str, str, str]]:
    """The kind, place and text of each line. Blank lines end nothing but a table."""
    lines = [line.strip() for line in text.split("\n")]
    indents = [len(line) - len(line.lstrip()) for line in text.expandtabs(4).split("\n")]
    kind = ""
    margin = None  # the indent of the list that is being read
    fenced = False
    for at, line in enumerate(lines):
        below = next((other for other in lines[at + 1 : at + 4] if other), "")
        starts_table = "|" in line and re.fullmatch(r"(?=.*-)(?=.*\|)[\s|:-]+", below)
        if line.startswith(("```", "~~~")):
            fenced = not fenced
        if not line:
            continue
        if fenced:
            kind = "prose"
        elif starts_table or line.startswith("|") or (kind == "table" and "|" in line):
            if starts_table:
                yield "prose", "", ""
            kind = "table"
        elif re.match(r"#{1,6}[^#]|\*\*[^*]+\*\*[:：]?$", line):
            kind = "heading"
        elif re.fullmatch("=+|---+", below) and at + 1 < len(lines) and lines[at + 1]:
            kind = "heading"
            line = f"# {line}" if "=" in below else f"## {line}"
        elif bullet := re.match(r"([-*+]|\d+[.)])\s+", line):
            is_below = margin is not None and indents[at] >= margin + 2
            kind = "note" if is_below else "bullet"
            line = line[bullet.end() :]
            if not is_below:  # an item that ends in a colon only heads those below it
                margin = None if line.rstrip("*").endswith((":", "：")) else indents[at]
                kind = "prose" if margin is None and _is_deeper(indents, lines, at) else kind
        else:
            kind = "prose"
        if kind in ("heading", "table") or (kind == "prose" and not indents[at]):
            margin = None
        yield kind, f"line {at + 1}", line


def _is_deeper(indents: list[int], lines: list[str], at: int) -> bool:
    """Whether the next filled line is indented further."""
    filled = (n for n in range(at + 1, min(at + 4, len(lines))) if lines[n])
    return indents[next(filled, at)] > indents[at]


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.removeprefix("|"))
    if not cells[-1]:
        cells.pop()
    return [_unquote(re.sub(r"<br ?/?>", "\n", cell.replace("\\|", "|"))) for cell in cells]


def _unquote(cell: str) -> str:
    cell = cell.strip()
    inner = cell[1:-1]
    closing = QUOTES.get(cell[:1])
    return inner if inner and cell[-1] == closing and closing not in inner else cell
