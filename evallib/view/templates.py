"""Loads the Jinja templates of `html/`. Everything that goes into one is escaped."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from evallib.settings import is_interactive_notebook
from evallib.store.records import Event, Mark
from evallib.view.listing import highlighted
from evallib.view.wording import arm_name, check_name

FOLDER = Path(__file__).with_name("html")
MACRO_FILES = (
    "parts.html",
    "files.html",
    "trials.html",
    "map.html",
    "edits.html",
    "requests.html",
    "index.html",
    "review.html",
)
STYLE_FILES = (
    "style.css",
    "files.css",
    "trials.css",
    "map.css",
    "requests.css",
    "index.css",
)
EDITED = (
    "**These figures come from edited notebooks,** so they may differ from those of evallib's "
    "own method."
)
CODE_SPAN = re.compile(r"(?<!`)`([^`\n]{1,600})`(?!`)")
FLAG = re.compile(r"(?<!\S)--[a-z-]{1,20}")
COMMAND = re.compile(r"`evallib [^`]+`")
# The folders of a path that starts above the current one or on another drive, quoted or not.
OUTER_FOLDERS = re.compile(r"""(?<= ['"])(\.\.|\w:)(/[^'"]*)?/|(?<= )(\.\.|\w:)(/\S*)?/""")
ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


@cache
def macro(name: str) -> Callable[..., Markup]:
    """Find a macro by its name."""
    modules = (ENVIRONMENT.get_template(file).module for file in MACRO_FILES)
    found: Callable[..., Markup] = next(getattr(m, name) for m in modules if hasattr(m, name))
    return found


def part(name: str, /, **values: Any) -> Markup:
    """Render a macro, in a box where JupyterLab will not look for formulas."""
    content = macro(name)(**values)
    return Markup('<div class="ev tex2jax_ignore mathjax_ignore">{}</div>').format(content)


def _cut_middle(text: str, limit: int | None) -> str:
    """Keep the two ends of a text that is over the limit."""
    if limit is None or len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [… cut …] {text[-limit // 2 :]}"


def _with_code_spans(text: str) -> Markup:
    """Escape a text, and set what stands between backticks as code, with each flag unbroken."""

    def as_code(span: re.Match[str]) -> str:
        return "<code>" + FLAG.sub(r'<span class="flag">\g<0></span>', span[1]) + "</code>"

    return Markup(CODE_SPAN.sub(as_code, str(escape(text))))


def shareable(step: str) -> str:
    """Cut to its last name each path of a step's commands that leaves the current folder.

    Such a path tells of the machine, and a page is shared. The terminal has the command whole.
    """
    if is_interactive_notebook():
        return step
    return COMMAND.sub(lambda command: OUTER_FOLDERS.sub("…/", command[0]), step)


def _steps_beside_calls(marks: Sequence[Mark], events: Sequence[Event]) -> list[dict[str, Any]]:
    """List every tool call in order, with each skipped step where it should have come."""
    rows, last = [], -1
    for mark in marks:
        last = mark.event if mark.state in ("done", "changed") and mark.event is not None else last
        rows.append((last + 0.5 if mark.event is None else mark.event, mark.model_dump()))
    marked = {mark.event for mark in marks}
    for at, event in enumerate(events):
        if event.tool and at not in marked:
            rows.append((at, {"state": "none", "step": "", "event": at}))
    return [row for _, row in sorted(rows, key=lambda row: row[0])]


def style() -> str:
    return "".join((FOLDER / file).read_text(encoding="utf-8") for file in STYLE_FILES)


ENVIRONMENT.filters.update(arm=arm_name, check=check_name, coded=_with_code_spans)
ENVIRONMENT.filters.update(side_by_side=_steps_beside_calls, both_ends=_cut_middle)
ENVIRONMENT.filters.update(highlighted=highlighted, shareable=shareable)
