"""The HTML templates. Everything that goes into one is escaped."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from evallib.store.records import Event, Mark

FOLDER = Path(__file__).with_name("html")
EDITED = (
    "**These figures come from edited notebooks,** so they may differ from those of evallib's "
    "own method."
)


@cache
def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(FOLDER)
    options: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    environment = jinja2.Environment(loader=loader, **options)
    environment.filters["side_by_side"] = _side_by_side
    environment.filters["coded"] = _coded
    return environment.get_template(name)


def part(macro: str, **values: Any) -> Markup:
    """A macro of parts.html, in which JupyterLab will not look for formulas."""
    content = getattr(template("parts.html").module, macro)(**values)
    return Markup('<div class="ev tex2jax_ignore mathjax_ignore">{}</div>').format(content)


def _coded(text: str) -> Markup:
    """Escaped text, in which a command between backticks is set as code."""
    return Markup(re.sub(r"(?<!`)`([^`\n]{1,80})`(?!`)", r"<code>\1</code>", str(escape(text))))


def _side_by_side(marks: Sequence[Mark], events: Sequence[Event]) -> list[dict[str, Any]]:
    """Every tool call in order, and each skipped step where it should have come."""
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
    return (FOLDER / "style.css").read_text(encoding="utf-8")
