"""Reads a workbook: its values, its formulas with their results, and its comments."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from evallib.rendering.cell_formats import displayed
from evallib.rendering.conversion import Conversion, converted, python
from evallib.rendering.lines import (
    MAX_MARKUP,
    MAX_UNZIPPED,
    PARTLY_READ,
    UNCALCULATED,
    DocumentLine,
    small_enough,
    table_row,
    texts_in,
)

WORKBOOKS = (".xlsx", ".xlsm")
MAX_CELLS = 300_000
CELL_COMMENTS = re.compile(r"xl/comments(/comment)?\d*\.xml")
# The first way keeps the charts, and refuses more. The second keeps only the cells.
CALCULATE = """import pathlib, formualizer
try:
    found = formualizer.recalculate_xlsx_bytes(pathlib.Path("in.xlsx").read_bytes())
    assert not found["summary"].get("unknown_functions")
    pathlib.Path("out-whole.xlsx").write_bytes(found["bytes"])
except Exception:
    formualizer.recalculate_file("in.xlsx", "out-cells.xlsx")"""


def read_workbook(file: Path) -> Iterator[DocumentLine]:
    """Read a workbook's cells, and then the comments on them."""
    yield from _cells(file)
    with zipfile.ZipFile(file) as archive:
        for name in filter(CELL_COMMENTS.fullmatch, archive.namelist()):
            if archive.getinfo(name).file_size > MAX_MARKUP:
                yield DocumentLine("", doubt=PARTLY_READ)
            else:
                yield from texts_in(archive.read(name), "{*}comment")


def _cells(file: Path) -> list[DocumentLine]:
    """Read the cells. If no formula has a result other than 0, calculate the workbook first."""
    content = Path(small_enough(file, MAX_UNZIPPED)).read_bytes()
    lines, results = _sheets(content, content)
    if not results or any(results):
        return lines
    if worked_out := calculated(content):
        lines, _ = _sheets(content, worked_out)
    elif results != [0]:  # a single 0 is as likely a result as a placeholder
        lines.append(DocumentLine("", doubt=UNCALCULATED))
    return lines


def with_results(file: Path) -> bytes | None:
    """Give a workbook whole, with the results that its text has, or None if it lacks them."""
    content = file.read_bytes()
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # it may be damaged
        small_enough(file, MAX_UNZIPPED)
        _, results = _sheets(content, content)
        if results and not any(results):
            return _calculation(content).get("out-whole.xlsx")
    return content


def calculated(workbook: bytes) -> bytes | None:
    """Give a workbook's cells with their results, or None where they cannot be worked out."""
    return next(iter(_calculation(workbook).values()), None)


def _calculation(workbook: bytes) -> Mapping[str, bytes]:
    """The engine is native code, so it meets an agent's file only within the sandbox."""
    return converted(Conversion("formulas", python(CALCULATE), {"in.xlsx": workbook})).files


def _sheets(content: bytes, worked_out: bytes) -> tuple[list[DocumentLine], list[Any]]:
    """Give a line for each row, with the formulas after their sheet; and the formulas' results."""
    import openpyxl

    values = openpyxl.load_workbook(io.BytesIO(worked_out), read_only=True, data_only=True)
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
            as_seen = map(displayed, shown, row, (cell.number_format for cell in cells))
            lines.append(table_row(shown)._replace(cells=tuple(as_seen)))
            if (room := room - len(row) - 1) < 0:
                return [*lines, DocumentLine("", doubt=PARTLY_READ)], results
        lines += formulas
    return lines, results


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")
