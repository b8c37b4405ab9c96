"""Reads queries and cases from an Excel workbook (.xlsx)."""

import warnings
import zipfile
from pathlib import Path

from evallib.suite.names import Names
from evallib.suite.tables import (
    NoHeader,
    Note,
    PlacedCells,
    TableError,
    TableRow,
    filled_lines,
    rows_under_header,
)

MAX_UNZIPPED = 200_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 200


def read_workbook(path: Path, names: Names, note: Note) -> list[TableRow]:
    """Every sheet that has a query column. A sheet's name may be its rows' label."""
    rows = []
    header_errors = []
    for title, lines in _sheets(path):
        try:
            rows += rows_under_header(lines, names, note, names.heading_label(title))
        except NoHeader as fault:
            header_errors.append(fault)
            note(f"sheet {title}", "has no query column, so it was not read.")
    if header_errors and not rows:
        raise header_errors[0]
    return rows


def _sheets(path: Path) -> list[tuple[str, list[PlacedCells]]]:
    import openpyxl

    sheets = []
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNZIPPED:
                raise TableError("", "unpacks past the limit of 200 MB. Split it.")
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                lines: list[PlacedCells] = []
                for n, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                    if len(lines) > MAX_ROWS or any(c is not None for c in cells[MAX_COLUMNS:]):
                        limit = f"{MAX_ROWS:,} rows or {MAX_COLUMNS} columns"
                        raise TableError(f"sheet {sheet.title}", f"over {limit}. Split it.")
                    if any(cell is not None for cell in cells):
                        lines.append((f"sheet {sheet.title} row {n}", list(cells[:MAX_COLUMNS])))
                sheets.append((sheet.title, filled_lines(lines)))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError):
        raise TableError("", "not a readable workbook. Save it again as .xlsx or CSV.") from None
    return [(title, lines) for title, lines in sheets if lines]
