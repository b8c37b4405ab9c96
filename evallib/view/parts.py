"""Static output, as HTML for the page and Markdown for report.md. All text stays text."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display

from evallib.grade.product import Product
from evallib.method.sitting import Sitting
from evallib.store.proposals import Proposals
from evallib.store.trials import Trial
from evallib.suite.text import HAN, KANA
from evallib.view.templates import EDITED, part, style
from evallib.view.wording import Said, worded, worded_frame

OPEN_ROWS, MAX_ROWS = 15, 2_000
MAX_TEXT = 20_000  # characters of one output or tool result
EVIDENCE = 4_000_000  # bytes of trials in one report
PERCENT = re.compile(r"rate|^train$|^validation$|^right |^compliance$")
FLAGS = ("marginal", "outlier")  # columns that are blank unless true
TONES = {
    "good": ("pass", "passes", "only with the skill", "fixed", "chosen", "needs it"),
    "bad": ("miss", "false trigger", "fail", "fails", "fails in both", "only without it", "broken"),
    "fair": ("marginal pass", "flaky", "not measured", "ungraded", "warning", "name only"),
}
TONE_OF = {word: tone for tone, words in TONES.items() for word in words} | {"error": "bad"}


def _show(macro: str, markdown: str, **values: Any) -> None:
    display({"text/html": str(part(macro, **values)), "text/markdown": markdown}, raw=True)


def inert(text: str) -> str:
    """Text that Markdown will not take for markup, a link or a formula."""
    return re.sub(r"([\\`*\[\]|$~]|(?<!\w)_)", r"\\\1", " ".join(text.split())).replace("<", "&lt;")


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(inert(str(cell)) for cell in line)} |" for line in lines)


def use_style() -> None:
    if get_ipython():
        display({"text/html": f"<style>{style()}</style>"}, raw=True)


def say(text: Said, *, anchor: str = "") -> None:
    """A paragraph, of text or findings. `**` marks bold, and nothing else is markup."""
    if paragraph := worded(text):
        pieces = paragraph.split("**")
        escaped = (re.sub(r"(?s)\S(.*\S)?", lambda found: inert(found[0]), one) for one in pieces)
        _show("paragraph", "**".join(escaped), pieces=pieces, anchor=anchor)


def ask(question: str, *, anchor: str = "") -> None:
    """The heading of a section that only some runs have."""
    _show("heading", f"### {inert(question)}", question=question, anchor=anchor)


def bullets(items: Iterable[Said], *, empty: str = "", anchor: str = "") -> None:
    if texts := [worded(item) for item in items]:
        _show("bullets", "\n".join(f"- {inert(one)}" for one in texts), items=texts, anchor=anchor)
    else:
        say(empty, anchor=anchor)


def _cells(name: str, column: "pd.Series[Any]") -> list[str]:
    shares = column.dtype.kind == "f" and PERCENT.search(name) and not (column.abs() > 1).any()

    def cell(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "–"
        if isinstance(value, bool):
            no = "" if name in FLAGS else "no"
            return "yes" if value else no
        if isinstance(value, list | tuple):
            return "; ".join(map(str, value))
        if isinstance(value, float):
            return f"{value:.0%}" if shares else f"{value:{'.3g' if abs(value) < 100 else ',.0f'}}"
        return f"{value:,}" if isinstance(value, int) and "tokens" in name else str(value)

    return [cell(value) for value in column.tolist()]


def _flat(data: "pd.DataFrame | pd.Series[Any]") -> pd.DataFrame:
    """One level of columns, with the index among them unless it only counts rows."""
    frame = worded_frame(pd.DataFrame(data).head(MAX_ROWS + 1))
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(allow_duplicates=True)
    names = (" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame)
    return frame.set_axis(list(names), axis=1).loc[:, lambda flat: ~flat.columns.duplicated()]


def table(
    frame: "pd.DataFrame | pd.Series[Any]", *columns: str, empty: str = "", anchor: str = ""
) -> None:
    """The named columns, or all. Blank ones and held-out rows are left out. A long one folds."""
    if isinstance(frame, pd.DataFrame) and "held_out" in frame:
        frame = frame[~frame["held_out"].eq(True)].drop(columns="held_out")
    if frame.empty:
        return say(empty, anchor=anchor)
    frame = _flat(frame)
    cells = {name: _cells(name, frame[name]) for name in columns or frame.columns}
    cells = {name: values for name, values in cells.items() if set(values) - {"", "–"}}
    header = [
        name.replace("_", " ") if " " not in name and not name.endswith("skill") else name
        for name in cells
    ]
    rows = list(zip(*cells.values(), strict=True))
    return _show(
        "table",
        markdown_table(header, rows),
        header=header,
        rows=rows[:MAX_ROWS],
        numeric=[frame[name].dtype.kind in "if" for name in cells],
        tones=TONE_OF,
        fold=OPEN_ROWS if len(rows) > 2 * OPEN_ROWS else len(rows),
        cut=len(rows) > MAX_ROWS,
        anchor=anchor,
    )


def leading(summary: Mapping[str, Any]) -> list[Any]:
    """Its answers, with whether the skill helps in front, where that was measured."""
    grade, trigger, followed, gain, *rest = summary["answers"]
    has_gain = (summary["tasks"] or {}).get("delta")
    return [gain, grade, trigger, followed, *rest] if has_gain else list(summary["answers"])


def first_screen(summary: Mapping[str, Any]) -> None:
    """The summary's answers, and the first thing to fix."""
    cards, first = leading(summary), summary["recommendations"][:1]
    lines = [f"- **{a['question']}** {inert(a['headline'])}. {inert(a['detail'])}" for a in cards]
    lines.append(f"- **What to fix first?** {inert(first[0]['text']) if first else 'Nothing.'}")
    if summary["edited"] and not os.environ.get("EVALLIB_HEADLESS"):  # a page has its own notice
        say(EDITED)
    _show("overview", "\n".join(lines), cards=cards, first=first)


def recommendations(summary: Mapping[str, Any]) -> None:
    found = summary["recommendations"]
    lines = [
        f"{number}. {inert(one['text'])} ([evidence](report.html#{one['evidence']}))"
        for number, one in enumerate(found, 1)
    ]
    _show("advice", "\n".join(lines) or "Nothing needs fixing.", found=found)


def evidence(run: Sitting, rows: pd.DataFrame) -> None:
    """The trials in these rows, each with its verdicts, trace and outputs."""
    wanted = set(zip(rows["case"], rows["arm"], rows["run"], strict=True))
    some = [t for t in run.saved.open_records if (t.case.id, t.arm, t.number) in wanted]
    trials(some, unfolded=run.manifest.quick)


def trials(some: Sequence[Trial], *, unfolded: bool = False) -> None:
    """Each trial with its verdicts, trace and outputs. Of too many, those that did worst."""

    def merit(trial: Trial) -> tuple[bool, float]:
        return trial.arm != some[0].arm, (trial.grading and trial.grading.pass_rate) or 0

    products, room = {}, EVIDENCE
    for trial in sorted(some, key=merit):
        if room > 0:
            product = products[trial.folder] = Product.of(trial)
            texts = [*product.texts.values(), *(event.text for event in product.events or ())]
            room -= 4_000 + sum(min(len(text.encode()), 3 * MAX_TEXT) + 400 for text in texts)
            room -= sum(len(data) for _, data in product.images)
    if len(products) < len(some):
        say(f"Here are {len(products):,} of {len(some):,} trials. The rest are in their folders.")
    cases: dict[int | str, list[tuple[Trial, Product]]] = {}
    for trial in (trial for trial in some if trial.folder in products):
        cases.setdefault(trial.case.id, []).append((trial, products[trial.folder]))
    _show("trials", "", cases=list(cases.values()), unfolded=unfolded, limit=MAX_TEXT)


def edits(proposals: Proposals) -> None:
    lines = (f"{e.number}. {inert(f'{e.file} ({e.status}): {e.reason}')}" for e in proposals.edits)
    _show("edits", "\n".join(lines), edits=proposals.edits)


def diff(before: str, after: str | None) -> None:
    """Two descriptions word by word, and Chinese character by character."""
    if not after:
        return say("There is no rewrite to show.")
    old, new = (
        re.findall(rf"[{HAN}{KANA}]\s*|[^\s{HAN}{KANA}]+\s*", text) for text in (before, after)
    )
    pieces = []
    matcher = SequenceMatcher(
        None, [w.strip() for w in old], [w.strip() for w in new], autojunk=False
    )
    for change, i, j, k, m in matcher.get_opcodes():
        kept = [("span", new[k:m])] if change == "equal" else [("del", old[i:j]), ("ins", new[k:m])]
        pieces += [(tag, "".join(words)) for tag, words in kept if words]
    return _show("diff", f"Before: {inert(before)}\n\nAfter: {inert(after)}", pieces=pieces)
