"""The whole records as CSV files and one workbook, in which no text can turn into a formula."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evallib.store.files import write
from evallib.store.frames import Asked, Frames, table
from evallib.store.iteration import Iteration
from evallib.store.published import reserve
from evallib.store.reviews import is_scored
from evallib.store.summary import QueryResult
from evallib.store.trials import Trial
from evallib.suite.text import language
from evallib.view.summary.common import records

MAX_CELL = 32_767  # characters, Excel's limit
OUTLIER = 3  # times the median
QUERIES: dict[str, Any] = dict.fromkeys(("query", "expect", "kind", "language", "side"), "str")
QUERIES |= {"rate": float, "fired": int, "measured": int, "errors": int, "triggered": bool}
QUERIES |= {"outcome": "str", "marginal": bool, "rival": "str", "rival_rate": float}
QUERIES |= {"error": "str", "threshold": float}
TRIAL: dict[str, Any] = {"id": "str", "case": "str", "arm": "str", "run": int}
TRIALS = TRIAL | dict.fromkeys(("passed", "graded", "ungraded"), int)
TRIALS |= dict.fromkeys(("pass_rate", "seconds", "tokens", "compliance"), float) | {
    "problem": "str"
}
VERDICTS = TRIAL | {"text": "str", "passed": "boolean", "evidence": "str", "by": "str"}
VERDICTS |= dict.fromkeys(("flag", "votes", "judged"), object)


def query_table(iteration: Iteration, asked: Asked) -> pd.DataFrame:
    rows = []
    for query, probes in asked:
        result = QueryResult.of(query, probes, iteration.manifest.listed_as)
        row = result.model_dump() | {
            "triggered": result.triggered,
            "language": language(query.text),
        }
        row |= {
            "kind": query.kind or "unstated",
            "side": iteration.manifest.sides.get(query.key, ""),
        }
        rows.append(row | {"error": next((probe.error for probe in probes if probe.error), "")})
    return table(rows, QUERIES)


def _place(trial: Trial) -> dict[str, Any]:
    return {
        "id": str(trial.case.id),
        "case": trial.case.title,
        "arm": trial.arm,
        "run": trial.number,
    }


def trial_table(trials: Sequence[Trial]) -> pd.DataFrame:
    rows = []
    for trial in trials:
        row = _place(trial) | {"passed": 0, "graded": 0, "ungraded": 0}
        if grading := trial.grading:
            row["passed"], row["graded"] = grading.counts
            row["ungraded"] = len(grading.expectations) - row["graded"]
            row["pass_rate"] = grading.pass_rate
            row["compliance"] = grading.compliance and grading.compliance.score
        rows.append(
            row | {"seconds": trial.seconds, "tokens": trial.tokens, "problem": trial.problem or ""}
        )
    frame = table(rows, TRIALS)
    usual = frame.groupby("arm")[["seconds", "tokens"]].transform("median")
    return frame.assign(outlier=(frame[["seconds", "tokens"]] >= OUTLIER * usual).any(axis=1))


def verdict_table(trials: Sequence[Trial]) -> pd.DataFrame:
    graded = [(trial, trial.grading) for trial in trials if trial.grading]
    rows = [
        _place(trial) | v.model_dump() for trial, grading in graded for v in grading.expectations
    ]
    return table(rows, VERDICTS)


def score_table(iteration: Iteration) -> pd.DataFrame:
    """A row for each review. Until an output is fully scored, its arm stays hidden."""
    rows = []
    for trial in iteration.trials():
        is_shown = trial.reviewable and is_scored(trial, iteration.suite.rubric)
        other = next((arm for arm in iteration.manifest.arms if arm != trial.arm), "")
        preferred = {"this": trial.arm, "other": other, "tie": "neither", None: ""}
        for review in trial.reviews if is_shown else ():
            row = {"case": trial.case.title, "arm": trial.arm, "run": trial.number}
            row["reviewer"] = review.reviewer
            last = {"prefers": preferred[review.preference], "comment": review.comment}
            for check, score in review.scores.items():
                is_taken = check in [*row, *last, "model"]
                row[f"{check} (score)" if is_taken else check] = str(score)
            rows.append(row | last)
    return pd.DataFrame(rows).fillna("")


def _no_formula(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def set_cell(sheet: Any, row: int, column: int, value: Any) -> Any:
    if not isinstance(value, str):
        return sheet.cell(row, column, value)
    legal = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", value)
    (cell := sheet.cell(row, column, legal[:MAX_CELL])).data_type = "s"
    return cell


def export(iteration: Iteration) -> list[Path]:
    import openpyxl

    saved, folder = Frames(iteration), iteration.out
    found = {
        "queries": query_table(iteration, saved.asked),
        "trials": trial_table(saved.open_records),
        "verdicts": verdict_table(saved.open_records),
        "reviews": score_table(iteration),
    }
    tables = {k: one.assign(model=iteration.manifest.model) for k, one in found.items() if len(one)}
    reserve(folder, [*(f"{name}.csv" for name in tables), "results.xlsx"])
    book, written = openpyxl.Workbook(), []
    blank = book.worksheets[0]
    for name, frame in tables.items():
        text = frame.map(_no_formula).rename(columns=_no_formula).to_csv(index=False)
        written.append(write(folder / f"{name}.csv", f"\ufeff{text}"))  # so Excel reads Chinese
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        lines = [list(frame.columns), *(record.values() for record in records(frame))]
        for row, values in enumerate(lines, 1):
            for column, value in enumerate(values, 1):
                set_cell(sheet, row, column, str(value) if isinstance(value, tuple) else value)
    if written:
        book.remove(blank)
    book.save(content := io.BytesIO())
    return [*written, write(folder / "results.xlsx", content.getvalue())]
