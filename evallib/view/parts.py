"""Shows sentences, questions and lists in a notebook.

Each is displayed as HTML for report.html and as Markdown for report.md. Text is always escaped.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from evallib.analyse.figures import Finding, MissingReply
from evallib.settings import is_interactive_notebook
from evallib.view.templates import FOLDER, part, style
from evallib.view.wording import Said, worded

DECISION_TONES = {"ship": "good", "do_not_ship": "bad", "not_sure": "fair"}
MARKUP = re.compile(r"([\\`*\[\]|$~]|(?<!\w)_)")
OUR_COMMAND = re.compile(r"(`(?:evallib|--)[\w ./:=+'\"…-]+`)")  # a command or flag, shown as code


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
    if is_interactive_notebook():  # so never in a report, which runs no script
        script = (FOLDER / "open_folds.js").read_text(encoding="utf-8")
        display({"application/javascript": script}, raw=True)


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


def bullets(
    items: Iterable[Said], *, empty: str = "", anchor: str = "", most: int | None = None
) -> None:
    """Show text or findings as a list, or else the sentence `empty`. Any past the `most` fold."""
    if texts := [worded(item) for item in items]:
        markdown = "\n".join(f"- {inert(one)}" for one in texts)
        show("bullets", markdown, items=texts, anchor=anchor, most=most)
    else:
        say(empty, anchor=anchor)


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
