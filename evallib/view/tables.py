"""Shows a frame as a table that has only what differs from row to row, and leads to its trials."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from evallib.analyse.advice import row_anchor, trial_anchor
from evallib.analyse.figures import Finding
from evallib.settings import is_interactive_notebook
from evallib.stats import Estimate
from evallib.suite.text import width_of
from evallib.view.parts import inert, markdown_table, say, show
from evallib.view.wording import arm_name, check_name, sentences, worded, worded_frame

MAX_ROWS = 2_000
UNKNOWN = "unknown"
LONG = 28  # a text that is wider than this, in Latin letters, may wrap
NAMING = {"arm": arm_name, "assertion": check_name, "question": check_name}  # column formatters
PERCENT = re.compile(r"rate|^train$|^validation$|^right |^compliance$")
MISHAPS = ("marginal", "outlier", "errors", "ungraded", "not_measured", "hindered")  # else blank
TONES = {
    "good": ("pass", "passes", "only with the skill", "fixed", "chosen", "needs it", "right"),
    "bad": (
        "missed",
        "loaded wrongly",
        "miss",
        "false trigger",
        "fail",
        "fails",
        "fails in both",
        "only without it",
        "broken",
    ),
    "fair": (
        "right, but only just",
        "not tested",
        "marginal pass",
        "flaky",
        "not measured",
        "ungraded",
        "warning",
        "name only",
    ),
}
TONE_OF = {word: tone for tone, words in TONES.items() for word in words} | {"error": "bad"}


class Column(NamedTuple):
    heading: str
    cells: list[str]
    kind: str  # "number", "short" or "long", for the style sheet


class Row(NamedTuple):
    cells: tuple[str, ...]
    anchor: str  # its own id
    link: str  # the id of the trial or case that it is about


def table(
    frame: "pd.DataFrame | pd.Series[Any]",
    *columns: str,
    empty: str = "",
    anchor: str = "",
    most: int = 20,
) -> None:
    """Show the named columns, or all, without held-out rows. Rows past the `most` are folded.

    A blank column is left out, and one with a single value is said once. In JupyterLab the
    headings are the frame's own column names. The report has plain words.
    """
    if isinstance(frame, pd.DataFrame) and "held_out" in frame:
        frame = frame[~frame["held_out"].eq(True)].drop(columns="held_out")
    if frame.empty:
        return say(empty, anchor=anchor)
    is_cut, frame = len(frame) > MAX_ROWS, _flat(frame)
    named = {name: _column(name, frame) for name in columns or frame.columns}
    filled = {name: one for name, one in named.items() if set(one.cells) - {"", UNKNOWN}}
    if not (filled := filled or named):
        return None
    said_once = [name for name, one in filled.items() if _is_said_once(name, one)]
    varying = [one for name, one in filled.items() if name not in said_once]
    constant = {filled[name].heading: filled[name].cells[0] for name in said_once}
    cells = [tuple(one.cells[at] for one in varying) for at in range(len(frame))]
    rows = list(map(Row, cells, _row_anchors(frame, anchor), _links(frame)))
    words = [*filled, *(cell for one in filled.values() for cell in one.cells if cell in TONE_OF)]
    terms = " ".join(dict.fromkeys(sentences().get(f"term.{word}", "") for word in words)).strip()
    return show(
        "table",
        _markdown(varying, rows, constant, terms),
        columns=varying,
        rows=rows,
        constant=constant,
        tones=TONE_OF,
        most=most if len(rows) > most + 1 else len(rows),  # a fold is as tall as one row
        is_cut=is_cut,
        terms=terms,
        anchor=anchor,
    )


def _is_said_once(name: str, column: Column) -> bool:
    """Say whether a column has one value. An arm's stays, to be read against the other arm's."""
    is_arm = f"arm.{name}" in sentences()
    return len(column.cells) == 1 or (len(set(column.cells)) == 1 and not is_arm)


def _flat(data: "pd.DataFrame | pd.Series[Any]") -> pd.DataFrame:
    """Flatten the columns, and put the index among them unless it only counts rows."""
    frame = worded_frame(pd.DataFrame(data).head(MAX_ROWS))
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(allow_duplicates=True)
    names = (" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame)
    return frame.set_axis(list(names), axis=1).loc[:, lambda flat: ~flat.columns.duplicated()]


def _column(name: str, frame: pd.DataFrame) -> Column:
    cells = _cells(name, frame[name])
    kind = "long" if max(map(width_of, cells)) > LONG else "short"
    if frame[name].dtype.kind in "if":
        kind = "number"
    is_users_rate = name == "rate" and not {"query", "expect"} & set(frame.columns)
    keeps_its_name = is_interactive_notebook() or is_users_rate
    return Column(name if keeps_its_name else _heading(name), cells, kind)


def _heading(name: str) -> str:
    """Give the plain words that head this column in the report."""
    usual = name if " " in name else arm_name(name)
    return sentences().get(f"column.{name}", usual)


def _cells(name: str, column: "pd.Series[Any]") -> list[str]:
    """Format one column's values as text. The column's name says which are percentages."""
    shares = column.dtype.kind == "f" and PERCENT.search(name) and not (column.abs() > 1).any()
    has_text = any(isinstance(value, str) for value in column)

    def cell(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "" if has_text else UNKNOWN
        if name in MISHAPS and not value:
            return ""
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, str) and name in NAMING:
            return NAMING[name](value)
        if isinstance(value, str) and name in ("expect", "labelled_by", "stage"):
            return sentences().get(f"value.{value}", value)
        if isinstance(value, Estimate) and value.n and name == "delta":
            return worded(Finding("gain.points", gain=value))
        if isinstance(value, list | tuple):
            return "; ".join(map(str, value))
        if isinstance(value, float) and name == "cost_usd":
            return "under $0.01" if 0 < value < 0.005 else f"${value:,.2f}"
        if isinstance(value, float):
            return f"{value:.0%}" if shares else f"{value:{'.3g' if abs(value) < 100 else ',.0f'}}"
        return f"{value:,}" if isinstance(value, int) and "tokens" in name else str(value)

    return [cell(value) for value in column.tolist()]


def _row_anchors(frame: pd.DataFrame, anchor: str) -> list[str]:
    """Give each row of queries or checks an id, so that advice can link to it."""
    keys = ["query"] if "query" in frame else ["case", "assertion"]
    if not (anchor and set(keys) <= set(frame.columns)):
        return [""] * len(frame)
    return [row_anchor(anchor, *row) for row in frame[keys].itertuples(index=False)]


def _links(frame: pd.DataFrame) -> list[str]:
    """Give the id of each row's trial or case. The page drops a link to one that it lacks."""
    case = next((name for name in ("case", "name") if name in frame), None)
    if not case or is_interactive_notebook():
        return [""] * len(frame)
    if {"case", "arm", "run"} <= set(frame.columns):
        trials = zip(frame["case"], frame["arm"].map(str), frame["run"], strict=True)
        return [trial_anchor(*trial) for trial in trials]
    return [row_anchor("case", one) for one in frame[case]]


def _markdown(
    columns: Sequence[Column], rows: Sequence[Row], constant: Mapping[str, str], terms: str
) -> str:
    said_once = "; ".join(f"{heading}: {value}" for heading, value in constant.items())
    if not columns:
        return f"{inert(said_once)}\n\n{terms}".strip()
    grid = markdown_table([one.heading for one in columns], [row.cells for row in rows])
    shared = said_once and f"In every row, {inert(said_once)}."
    return "\n\n".join(filter(None, [shared, grid, terms]))
