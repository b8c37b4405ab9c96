"""Findings as sentences, from sentences.yaml."""

import string
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from evallib.analyse.figures import Finding
from evallib.store.iteration import describe_gaps
from evallib.suite import safe_yaml
from evallib.suite.text import clip, plural

Said = Finding | str | Iterable["Said"] | None
ARMS = {"without_skill": "no skill", "old_skill": "the old version"}


@cache
def sentences() -> dict[str, str]:
    """By code. One within a section is `section.name`."""
    found: dict[str, str] = {}
    text = Path(__file__).with_name("sentences.yaml").read_text(encoding="utf-8")
    for name, entry in safe_yaml.parse(text).items():
        inner = entry.items() if isinstance(entry, dict) else [("", entry)]
        found |= {f"{name}.{code}".rstrip("."): sentence for code, sentence in inner}
    return found


class _Blanks(string.Formatter):
    def format_field(self, value: Any, form: str) -> str:
        if form.startswith("# "):  # {count:# query} gives "3 queries"
            return plural(int(value), form.removeprefix("# "))
        if form.startswith("clip "):
            return clip(value, int(form.removeprefix("clip ")))
        if form.startswith("points"):  # a rate, out of 100
            return format(100 * value, form.removeprefix("points"))
        if form in (", ", "; "):
            return form.join(map(worded, value))
        if form == "quoted":
            return ", ".join(f"“{word}”" for word in value) or "none"
        if form == "arm":
            return ARMS.get(value) or str(value)
        if form == "gaps":
            return describe_gaps(value)
        return worded(value) if isinstance(value, Finding) else format(value, form)


def worded(said: Said) -> str:
    """Text stays as it is, and several things are joined into a paragraph."""
    if said is None or isinstance(said, str):
        return said or ""
    if isinstance(said, Finding):
        return _Blanks().vformat(sentences()[said.code], (), said.values).strip()
    return " ".join(filter(None, map(worded, said)))


def _is_said(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, Finding)


def worded_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """With sentences in place of the findings in its cells."""
    frame = frame.copy()
    for at, (_, column) in enumerate(frame.items()):
        if column.dtype == object and any(map(_is_said, column)):
            frame.isetitem(at, [worded(cell) if _is_said(cell) else cell for cell in column])
    return frame
