"""Static output, as HTML for the page and Markdown for report.md. All text stays text."""

import math
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import display

from evallib.analyse.advice import recommend
from evallib.analyse.answers import answers
from evallib.analyse.results import Results
from evallib.grade.product import Product
from evallib.store.proposals import Proposals
from evallib.store.trials import Trial
from evallib.suite.text import HAN, KANA
from evallib.view.templates import style, template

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
    html = f'<div class="ev">{getattr(template("parts.html").module, macro)(**values)}</div>'
    display({"text/html": html, "text/markdown": markdown}, raw=True)


def inert(text: str) -> str:
    """Text that Markdown will not take for markup, a link or a formula."""
    return re.sub(r"([\\`*\[\]|$~]|(?<!\w)_)", r"\\\1", " ".join(text.split())).replace("<", "&lt;")


def markdown_table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(inert(str(cell)) for cell in line)} |" for line in lines)


def use_style() -> None:
    if get_ipython():
        display({"text/html": f"<style>{style()}</style>"}, raw=True)


def say(text: str | None, *, anchor: str = "") -> None:
    """A paragraph. `**` marks bold, and nothing else is markup."""
    if text:
        pieces = text.split("**")
        _show(
            "paragraph",
            "**".join(
                re.sub(r"\S(.*\S)?", lambda m: inert(m[0]), p, flags=re.DOTALL) for p in pieces
            ),
            pieces=pieces,
            anchor=anchor,
        )


def ask(question: str, *, anchor: str = "") -> None:
    """The heading of a section that only some runs have."""
    _show("heading", f"### {inert(question)}", question=question, anchor=anchor)


def bullets(items: Sequence[str], *, empty: str = "", anchor: str = "") -> None:
    if not items:
        return say(empty, anchor=anchor)
    return _show(
        "bullets", "\n".join(f"- {inert(item)}" for item in items), items=items, anchor=anchor
    )


def _cells(name: str, column: "pd.Series[Any]") -> list[str]:
    shares = column.dtype.kind == "f" and PERCENT.search(name) and not (column.abs() > 1).any()

    def cell(value: Any) -> str:
        if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
            return "–"
        if isinstance(value, bool):
            return "yes" if value else "no" * (name not in FLAGS)
        if isinstance(value, float):
            return f"{value:.0%}" if shares else f"{value:{'.3g' if abs(value) < 100 else ',.0f'}}"
        return f"{value:,}" if isinstance(value, int) and "tokens" in name else str(value)

    return [cell(value) for value in column.tolist()]


def _flat(data: "pd.DataFrame | pd.Series[Any]") -> pd.DataFrame:
    """One level of columns, with the index among them unless it only counts rows."""
    frame = pd.DataFrame(data).head(MAX_ROWS + 1)
    if any(frame.index.names) or frame.index.dtype.kind != "i":
        frame = frame.reset_index(allow_duplicates=True)
    names = (" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame)
    return frame.set_axis(list(names), axis=1).loc[:, lambda flat: ~flat.columns.duplicated()]


def table(
    frame: "pd.DataFrame | pd.Series[Any]", *columns: str, empty: str = "", anchor: str = ""
) -> None:
    """The named columns, or all. Blank ones are left out, and a long table folds."""
    if frame.empty:
        return say(empty, anchor=anchor)
    frame = _flat(frame)
    cells = {name: _cells(name, frame[name]) for name in columns or frame.columns}
    cells = {name: values for name, values in cells.items() if any(values)}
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


def overview(results: Results) -> None:
    """The first screen."""
    cards, first = answers(results), recommend(results)[:1]
    lines = [f"- **{a.question}** {inert(a.headline)}. {inert(a.detail)}" for a in cards]
    lines.append(f"- **What to fix first?** {inert(first[0].text) if first else 'Nothing.'}")
    _show("overview", "\n".join(lines), cards=cards, first=first)


def advice(results: Results) -> None:
    found = recommend(results)
    lines = [
        f"{n}. {inert(one.text)} ([evidence](report.html#{one.evidence}))"
        for n, one in enumerate(found, 1)
    ]
    _show("advice", "\n".join(lines) or "Nothing needs fixing.", found=found)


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
            room -= sum(len(data) for _, data in product.images.values())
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
