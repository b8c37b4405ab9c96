"""Finds fields and labels under the names that authors give them (see names.yaml)."""

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from evallib.suite import safe_yaml
from evallib.suite.text import fold

Label = Literal["trigger", "skip", "borderline"]
LABELS: dict[str, Label] = {
    "near_miss": "skip",
    "skip": "skip",
    "borderline": "borderline",
    "trigger": "trigger",
}
LIST_ENDING = re.compile(
    "(queries|prompts|cases|examples|triggers|tests|samples|phrases|inputs|requests|s)$"
)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without case, spaces and punctuation."""
    return re.sub(r"[^\w✓✔✅✗✘❌+-]|_|(?<=.)-", "", fold(name))


@cache
def _built_in() -> dict[str, list[str]]:
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    return dict(safe_yaml.parse(text))


class Names:
    def __init__(self, extra: Any = None) -> None:
        extra = extra or {}
        if not isinstance(extra, dict) or not extra.keys() <= _built_in().keys():
            raise ValueError(f"write lines such as `query: [ask]`, for {', '.join(_built_in())}.")
        self.table = {
            ours: [plain(str(name)) for name in (*listed(extra.get(ours)), *names)]
            for ours, names in _built_in().items()
        }
        self.known = {name for names in self.table.values() for name in names}
        self._labels = {name: ours for ours in LABELS for name in self.table[ours]}
        self._matches: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def keys(self, row: dict[str, Any], ours: str) -> list[str]:
        """The keys of `row` that name one of our fields, best first."""
        shape = (ours, tuple(row))
        if shape not in self._matches:
            names = self.table[ours]
            found = [key for key in row if plain(key) in names]
            self._matches[shape] = sorted(found, key=lambda key: names.index(plain(key)))
        return self._matches[shape]

    def values(self, row: dict[str, Any], ours: str) -> list[Any]:
        """The values of a field, best first, without the empty ones."""
        return [row[key] for key in self.keys(row, ours) if row[key] not in (None, "")]

    def text(self, row: dict[str, Any], ours: str) -> str | None:
        """A field's single value, as text."""
        scalars = (v for v in self.values(row, ours) if not isinstance(v, dict | list | bool))
        return next((str(value).strip() for value in scalars if str(value).strip()), None)

    def means(self, name: str, ours: str) -> bool:
        return plain(name) in self.table[ours]

    def label(self, value: Any) -> str | None:
        """The entry of LABELS that a value spells."""
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, dict | list) or re.fullmatch(r"\d*[.,]\d+", str(value)):
            return None
        return self._labels.get(plain(str(value)))

    def list_label(self, name: str) -> str | None:
        """The entry of LABELS that the name of a list spells: `negative_triggers`."""
        if self.means(name, "rows") or plain(name).isdigit():
            return None
        return self.label(name) or self.label(LIST_ENDING.sub("", plain(name)))

    def heading_label(self, heading: str) -> str | None:
        """The entry of LABELS that a heading spells, whole or in one of its phrases."""
        phrases = re.split(r"[(（)）:：,，、/—–|.]|\s-+\s|\d+", heading)
        found = {self.list_label(phrase) for phrase in phrases if plain(phrase)} - {None}
        if "near_miss" in found:
            found.discard("skip")
        return found.pop() if len(found) == 1 else None


def listed(value: Any) -> list[Any]:
    """A value that may be absent, single or many, as a list."""
    return value if isinstance(value, list) else [] if value in (None, "") else [value]
