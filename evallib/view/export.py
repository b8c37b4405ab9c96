"""Results as CSV files and one workbook, in which no text can turn into a formula."""

import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from evallib.analyse.people import score_table
from evallib.analyse.results import Results
from evallib.analyse.summary import records
from evallib.store.files import write

MAX_CELL = 32_767  # characters, Excel's limit


def tables(results: Results) -> dict[str, pd.DataFrame]:
    found = {"queries": results.rates, "trials": results.table, "verdicts": results.verdicts}
    found["reviews"] = score_table(results.iteration)
    return {
        name: table.assign(model=results.manifest.model)
        for name, table in found.items()
        if len(table)
    }


def _no_formula(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def set_cell(sheet: Any, row: int, column: int, value: Any) -> Any:
    if not isinstance(value, str):
        return sheet.cell(row, column, value)
    legal = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", value)
    (cell := sheet.cell(row, column, legal[:MAX_CELL])).data_type = "s"
    return cell


def export(results: Results, folder: Path) -> list[Path]:
    import openpyxl

    book, written = openpyxl.Workbook(), []
    blank = book.worksheets[0]
    for name, table in tables(results).items():
        # The byte order mark makes Excel read Chinese correctly.
        written.append(
            write(folder / f"{name}.csv", "\ufeff" + table.map(_no_formula).to_csv(index=False))
        )
        sheet = book.create_sheet(name)
        sheet.append(list(table.columns))
        sheet.freeze_panes = "A2"
        for row, record in enumerate(records(table), 2):
            for column, value in enumerate(record.values(), 1):
                set_cell(sheet, row, column, str(value) if isinstance(value, tuple) else value)
    if written:
        book.remove(blank)
    book.save(content := io.BytesIO())
    return [*written, write(folder / "results.xlsx", content.getvalue())]
