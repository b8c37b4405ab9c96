"""`evallib export`: writes an iteration's results as CSV files and one Excel workbook.

No text in them can turn into a formula, since much of it was written by a model.
"""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from evallib import analyse
from evallib.store.files import reserve, write
from evallib.store.frames import Frames
from evallib.store.iteration import Iteration
from evallib.store.reviews import is_scored
from evallib.store.summary import QueryResult

MAX_CELL = 32_767  # characters, Excel's limit
OUTLIER = 3  # a trial is an outlier from this many times the median
# The spreadsheets' headings, where they differ from the frames' columns.
HEADINGS = {"case": "id", "name": "case", "assertion": "text", "doubt": "flag"}
TRIAL = ["case", "name", "arm", "run"]


def _queries(saved: Frames) -> pd.DataFrame:
    """Each query of the `probes` frame, beside its result as the summary has it."""
    skill = saved.iteration.manifest.listed_as
    results = [QueryResult.of(query, probes, skill) for query, probes in saved.asked]
    if not results:
        return pd.DataFrame()
    rows = pd.DataFrame([one.model_dump() | {"triggered": one.triggered} for one in results])
    about = saved.probes.groupby("query")[["kind", "language", "side", "error"]].first()
    rows = rows.join(about, on="query").fillna({"kind": "unstated"})
    columns = ["query", "expect", "kind", "language", "side", "rate", "fired", "measured", "errors"]
    columns += ["triggered", "outcome", "marginal", "rival", "rival_rate", "error", "threshold"]
    return rows[columns]


def _trials(saved: Frames) -> pd.DataFrame:
    counts, effort = ["passed", "graded", "ungraded"], ["seconds", "tokens"]
    rows = analyse.trial_rates(saved.trials, saved.verdicts).astype(dict.fromkeys(counts, int))
    usual = rows.groupby("arm")[effort].transform("median")
    rows["problem"] = rows["error"]
    rows["outlier"] = (rows[effort] >= OUTLIER * usual).any(axis=1)
    return rows[[*TRIAL, *counts, "pass_rate", *effort, "compliance", "problem", "outlier"]]


def _verdicts(saved: Frames) -> pd.DataFrame:
    columns = ["assertion", "passed", "evidence", "by", "doubt", "votes", "judged"]
    return saved.verdicts[[*TRIAL, *columns]]


def _reviews(saved: Frames) -> pd.DataFrame:
    """A row for each review. Until an output is fully scored, its arm stays hidden."""
    iteration, rows = saved.iteration, []
    for trial in saved.open_records:
        is_shown = trial.reviewable and is_scored(trial, iteration.suite.rubric)
        other = next((arm for arm in iteration.manifest.arms if arm != trial.arm), "")
        preferred = {"this": trial.arm, "other": other, "tie": "neither", None: ""}
        for review in trial.reviews if is_shown else ():
            row = {"case": trial.case.title, "arm": trial.arm, "run": trial.number}
            row["reviewer"] = review.reviewer
            last = {"prefers": preferred[review.preference], "comment": review.comment}
            if (trial.folder, review.reviewer) not in saved.kept_comments:
                last["comment"] = ""
            for check, score in review.scores.items():
                is_taken = check in [*row, *last, "model"]
                row[f"{check} (score)" if is_taken else check] = str(score)
            rows.append(row | last)
    for one in saved.comments[saved.comments["run"].isna()].itertuples():
        rows.append({"case": one.name, "reviewer": one.reviewer, "comment": one.comment})
    return pd.DataFrame(rows).fillna("")


def _no_formula(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def set_cell(sheet: Any, row: int, column: int, value: Any) -> Any:
    """Fills a cell of an openpyxl sheet and returns it. A text stays a text, whatever it says."""
    if not isinstance(value, str):
        return sheet.cell(row, column, value)
    legal = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", value)
    (cell := sheet.cell(row, column, legal[:MAX_CELL])).data_type = "s"
    return cell


def _workbook(tables: Mapping[str, pd.DataFrame]) -> bytes:
    book = openpyxl.Workbook()
    if tables:
        book.remove(book.worksheets[0])
    for name, frame in tables.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        cells = frame.astype(object).where(frame.notna(), None)
        for row, values in enumerate([frame.columns, *cells.to_numpy()], 1):
            for column, value in enumerate(values, 1):
                set_cell(sheet, row, column, str(value) if isinstance(value, tuple) else value)
    book.save(content := io.BytesIO())
    return content.getvalue()


def export(iteration: Iteration) -> list[Path]:
    """Writes each table that has rows, and returns the files. Held-out cases are left out."""
    saved, folder = Frames(iteration), iteration.out
    found = {
        "queries": _queries(saved),
        "trials": _trials(saved).rename(columns=HEADINGS).astype({"id": str}),
        "verdicts": _verdicts(saved).rename(columns=HEADINGS).astype({"id": str}),
        "reviews": _reviews(saved),
    }
    model = iteration.manifest.model
    tables = {name: rows.assign(model=model) for name, rows in found.items() if len(rows)}
    reserve(folder, [*(f"{name}.csv" for name in tables), "results.xlsx"])
    written = []
    for name, rows in tables.items():
        text = rows.map(_no_formula).rename(columns=_no_formula).to_csv(index=False)
        written.append(write(folder / f"{name}.csv", f"\ufeff{text}"))  # so Excel reads Chinese
    return [*written, write(folder / "results.xlsx", _workbook(tables))]
