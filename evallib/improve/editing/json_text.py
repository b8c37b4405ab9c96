"""Writes changed data into a JSON text. Every value that stays the same keeps its bytes."""

import json
import re
from typing import Any, NamedTuple

from evallib.improve.editing.matching import origins

STRING = r'"(?:[^"\\]|\\.)*"'
GAP = re.compile(r"\s*,?\s*")
KEY = re.compile(rf"{STRING}\s*:\s*", re.DOTALL)
TRAILING_COMMA = re.compile(rf"({STRING})|,(?=\s*[\]}}])", re.DOTALL)
DECODER = json.JSONDecoder(strict=False)


class Entry(NamedTuple):
    """An item of a list or an object, as it is written."""

    gap: str  # the comma and spaces before it
    key: str  # with its quotes and colon; blank in a list
    value: str


def options_like(text: str) -> dict[str, Any]:
    """The arguments with which `json.dumps` spaces and escapes as this text does."""
    is_tight = re.match(r'[^"]*"[^"]*":\S', text)
    return {
        "separators": (",", ":") if is_tight else (", ", ": "),
        "ensure_ascii": text.isascii() and "\\u" in text,
    }


def _entries(text: str) -> tuple[list[Entry], str]:
    """Split a list or an object into its entries, and what closes it."""
    entries, at = [], 1
    while text[(start := GAP.match(text, at).end())] not in "]}":  # type: ignore[union-attr]
        key = found[0] if text[0] == "{" and (found := KEY.match(text, start)) else ""
        _, end = DECODER.raw_decode(text, start + len(key))
        entries.append(Entry(text[at:start], key, text[start + len(key) : end]))
        at = end
    return entries, text[at:]


class JsonText:
    """A JSON text without comments. A new list or object is on one line if all like it are."""

    def __init__(self, text: str) -> None:
        self.text = TRAILING_COMMA.sub(r"\1", text)
        self.options = options_like(text)
        first_indent = re.search(r"(?m)^[ \t]+", text)
        self.indent = first_indent[0] if first_indent else " "
        opening = r'(?m)^([ \t]*(?:"[^"]*": ?)?)[\[{]'  # a margin and any key, before a bracket
        self.one_liners = set(re.findall(opening + r".+[\]}],? *$", text))
        self.one_liners -= set(re.findall(opening + " *$", text))

    def holding(self, data: Any) -> str:
        """Give the text as it is with this data in it."""
        value = self.text.strip()
        before, _, after = self.text.partition(value)
        return before + self._changed(value, data, "", "") + after

    def _changed(self, text: str, new: Any, margin: str | None, key: str) -> str:
        """Rewrite one value. Its `margin` is None if it does not begin a line."""
        old = DECODER.decode(text)
        if old == new:
            return text
        if not (old and new and isinstance(new, list | dict) and isinstance(new, type(old))):
            return self._laid_out(new, margin, key)
        entries, closing = _entries(text)
        if isinstance(new, list):
            keys, values, sources = [""] * len(new), new, origins(old, new)
        else:
            keys, values = list(map(self._key, new)), list(new.values())
            written = {DECODER.raw_decode(one.key)[0]: at for at, one in enumerate(entries)}
            sources = [written.get(name) for name in new]
        first_gap, usual_gap = entries[0].gap, entries[-1].gap
        if len(entries) == 1:
            usual_gap = f",{first_gap}" if first_gap else self.options["separators"][0]
        pieces: list[str] = []
        for name, value, source in zip(keys, values, sources, strict=True):
            gap = entries[source].gap if source else usual_gap
            gap = gap if pieces else first_gap
            inner = gap.rpartition("\n")[2] if "\n" in gap else None
            if source is None:
                pieces.append(gap + name + self._laid_out(value, inner, name))
            else:
                _, name, was = entries[source]
                pieces.append(gap + name + self._changed(was, value, inner, name))
        return text[0] + "".join(pieces) + closing

    def _laid_out(self, value: Any, margin: str | None, key: str) -> str:
        """Write a value that the text does not have."""
        is_flat = not value or not isinstance(value, dict | list)
        if is_flat or margin is None or margin + key in self.one_liners:
            return json.dumps(value, **self.options)
        inner = margin + self.indent
        if isinstance(value, list):
            brackets, named = "[]", [("", item) for item in value]
        else:
            brackets, named = "{}", [(self._key(name), item) for name, item in value.items()]
        lines = (inner + name + self._laid_out(item, inner, name) for name, item in named)
        return f"{brackets[0]}\n" + ",\n".join(lines) + f"\n{margin}{brackets[1]}"

    def _key(self, name: str) -> str:
        return f"{json.dumps(name, **self.options)}{self.options['separators'][1]}"
