"""Shows sentences, lists, tables and the first screen in a notebook.

Each is displayed as HTML for report.html and as Markdown for report.md. Text is always escaped.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display

from evallib.analyse.advice import row_anchor
from evallib.analyse.figures import Finding, MissingReply
from evallib.settings import KernelSettings, is_interactive_notebook
from evallib.stats import Estimate
from evallib.view.templates import EDITED, part, style
from evallib.view.wording import Said, arm_name, check_name, sentences, worded, worded_frame

OPEN_ROWS, MAX_ROWS = 15, 2_000
DECISION_TONES = {"ship": "good", "do_not_ship": "bad", "not_sure": "fair"}
NAMING = {"arm": arm_name, "assertion": check_name, "question": check_name}  # column formatters
PERCENT = re.compile(r"rate|^train$|^validation$|^right |^compliance$")
MARKUP = re.compile(r"([\\`*\[\]|$~]|(?<!\w)_)")
OUR_COMMAND = re.compile(r"(`(?:evallib|--)[A-Za-z -]+`)")  # a command or flag, shown as code
FLAGS = ("marginal", "outlier")  # columns that are blank unless true
TONES = {
    "good": ("pass", "passes", "only with the skill", "fixed", "chosen", "needs it"),
    "bad": ("miss", "false trigger", "fail", "fails", "fails in both", "only without it", "broken"),
    "fair": ("marginal pass", "flaky", "not measured", "ungraded", "warning", "name only"),
}
TONE_OF = {word: tone for tone, words in TONES.items() for word in words} | {"error": "bad"}


def show(
    macro: str,
    markdown: str,
    /,
    *,
    display_id: str | None = None,
    update: bool = False,
    **values: Any,
) -> None:
    """Display one of the page's template macros, with its Markdown equivalent.

    With `update`, it takes the place of what was displayed with the same `display_id`.
    """
    forms = {"text/html": str(part(macro, **values)), "text/markdown": markdown}
    display(forms, raw=True, display_id=display_id, update=update)


def inert(text: str) -> str:
    """Escape text, so that Markdown will not take it for markup, a link or a formula."""
    pieces = OUR_COMMAND.split(" ".join(text.split()))
    pieces[::2] = [MARKUP.sub(r"\\\1", piece).replace("<", "&lt;") for piece in pieces[::2]]
    return "".join(pieces)


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(inert(str(cell)) for cell in line)} |" for line in lines)


def use_style() -> None:
    """Give a notebook the report's style sheet, and have it show a finding in words."""
    if (shell := get_ipython()) and shell.display_formatter:
        as_text = shell.display_formatter.formatters["text/plain"]
        as_text.for_type(Finding, lambda finding, printer, _: printer.text(worded(finding)))
        display({"text/html": f"<style>{style()}</style>"}, raw=True)


def say(text: Said, *, anchor: str = "") -> None:
    """Show text or findings as a paragraph. `**` marks bold, and nothing else is markup."""
    if paragraph := worded(text):
        pieces = paragraph.split("**")
        escaped = (re.sub(r"(?s)\S(.*\S)?", lambda found: inert(found[0]), one) for one in pieces)
        show("paragraph", "**".join(escaped), pieces=pieces, anchor=anchor)


def ask(question: str, *, anchor: str = "") -> None:
    """Start a section of the report with this question, as a `##` heading does."""
    heading = part("heading", question=question, anchor=anchor)
    forms = {"text/html": str(heading), "text/markdown": f"## {inert(question)}"}
    display(forms, raw=True, metadata={"question": {"text": question, "anchor": anchor}})


def bullets(items: Iterable[Said], *, empty: str = "", anchor: str = "") -> None:
    """Show text or findings as a list, or the sentence `empty` if there are none."""
    if texts := [worded(item) for item in items]:
        show("bullets", "\n".join(f"- {inert(one)}" for one in texts), items=texts, anchor=anchor)
    else:
        say(empty, anchor=anchor)


def _cells(name: str, column: "pd.Series[Any]") -> list[str]:
    """Format one column's values as text. The column's name says which are percentages."""
    shares = column.dtype.kind == "f" and PERCENT.search(name) and not (column.abs() > 1).any()

    def cell(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "–"
        if isinstance(value, bool):
            no = "" if name in FLAGS else "no"
            return "yes" if value else no
        if isinstance(value, str) and name in NAMING:
            return NAMING[name](value)
        if isinstance(value, str) and name in ("expect", "labelled_by"):
            return sentences().get(f"value.{value}", value)
        if isinstance(value, Estimate) and value.n and name == "delta":
            return worded(Finding("gain.points", gain=value))
        if isinstance(value, list | tuple):
            return "; ".join(map(str, value))
        if isinstance(value, float):
            return f"{value:.0%}" if shares else f"{value:{'.3g' if abs(value) < 100 else ',.0f'}}"
        return f"{value:,}" if isinstance(value, int) and "tokens" in name else str(value)

    return [cell(value) for value in column.tolist()]


def _flat(data: "pd.DataFrame | pd.Series[Any]") -> pd.DataFrame:
    """Flatten the columns, and put the index among them unless it only counts rows."""
    frame = worded_frame(pd.DataFrame(data).head(MAX_ROWS + 1))
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(allow_duplicates=True)
    names = (" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame)
    return frame.set_axis(list(names), axis=1).loc[:, lambda flat: ~flat.columns.duplicated()]


def _heading(name: str) -> str:
    """Give the plain words that head this column in the report."""
    usual = name if " " in name else arm_name(name)
    return sentences().get(f"column.{name}", usual)


def _row_anchors(frame: pd.DataFrame, anchor: str) -> list[str]:
    """Give each row of queries or checks an id, so that advice can link to it."""
    keys = ["query"] if "query" in frame else ["case", "assertion"]
    if not (anchor and set(keys) <= set(frame.columns)):
        return [""] * len(frame)
    return [row_anchor(anchor, *row) for row in frame[keys].itertuples(index=False)]


def table(
    frame: "pd.DataFrame | pd.Series[Any]", *columns: str, empty: str = "", anchor: str = ""
) -> None:
    """Show the named columns, or all, without blank columns and held-out rows. A long table folds.

    In JupyterLab the headings are the frame's own column names. The report has plain words.
    """
    if isinstance(frame, pd.DataFrame) and "held_out" in frame:
        frame = frame[~frame["held_out"].eq(True)].drop(columns="held_out")
    if frame.empty:
        return say(empty, anchor=anchor)
    frame = _flat(frame)
    cells = {name: _cells(name, frame[name]) for name in columns or frame.columns}
    cells = {name: values for name, values in cells.items() if set(values) - {"", "–"}}
    header = list(cells) if is_interactive_notebook() else [_heading(name) for name in cells]
    rows = list(zip(*cells.values(), strict=True))
    used = dict.fromkeys([*cells, *(cell for row in rows for cell in row if cell in TONE_OF)])
    terms = " ".join(filter(None, (sentences().get(f"term.{word}") for word in used)))
    return show(
        "table",
        "\n\n".join(filter(None, [markdown_table(header, rows), terms])),
        header=header,
        rows=rows[:MAX_ROWS],
        numeric=[frame[name].dtype.kind in "if" for name in cells],
        tones=TONE_OF,
        fold=OPEN_ROWS if len(rows) > 2 * OPEN_ROWS else len(rows),
        cut=len(rows) > MAX_ROWS,
        ids=_row_anchors(frame, anchor),
        terms=terms,
        anchor=anchor,
    )


def replies_to_add(missing: Iterable[MissingReply]) -> None:
    """Show, for each case and mock, a reply to paste in for each call that none matched."""
    by_mock: dict[tuple[str, ...], list[MissingReply]] = {}
    for one in missing:
        by_mock.setdefault((one.case, one.field, one.name), []).append(one)
    for calls in by_mock.values():
        say(Finding("lack.replies", **calls[0]._asdict()))
        entries = ",\n".join(f"  {json.dumps(one.reply, ensure_ascii=False)}" for one in calls)
        text = f"[\n{entries}\n]"
        show("code", "    " + text.replace("\n", "\n    "), text=text)


def leading(summary: Mapping[str, Any]) -> list[Any]:
    """Order a summary's answers so that whether the skill helps is first, if that was measured."""
    grade, trigger, followed, gain, *rest = summary["answers"]
    has_gain = (summary["tasks"] or {}).get("delta")
    return [gain, grade, trigger, followed, *rest] if has_gain else list(summary["answers"])


def first_screen(summary: Mapping[str, Any]) -> None:
    """Show the decision, and the answers that support it."""
    cards, decision, words = leading(summary), summary["decision"], sentences()["words"]
    if summary.get("plugin"):
        words = f"{sentences()['whole-plugin']} {words}"
    lines = [f"**{decision['headline']}** {inert(decision['why'])}", ""]
    lines += [f"**Next:** {inert(decision['next'])}", ""]
    lines += [f"- **{a['question']}** {inert(a['headline'])}. {inert(a['detail'])}" for a in cards]
    if summary["edited"] and not KernelSettings.received().headless:  # a page has its own notice
        say(EDITED)
    tone, markdown = DECISION_TONES[decision["verdict"]], "\n".join([*lines, "", words])
    show("overview", markdown, decision=decision, tone=tone, cards=cards, words=words)


def recommendations(summary: Mapping[str, Any]) -> None:
    """Show the advice as a numbered list, each item with a link to its evidence."""
    found = summary["recommendations"]
    lines = [
        f"{number}. {inert(one['text'])} ([evidence](report.html#{one['evidence']}))"
        for number, one in enumerate(found, 1)
    ]
    show("advice", "\n".join(lines) or "Nothing needs fixing.", found=found)
