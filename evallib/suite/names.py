"""Finds fields and labels under the names that authors give them (see names.yaml)."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from evallib.suite import safe_yaml
from evallib.suite.text import fold

Label = Literal["trigger", "skip", "borderline"]
MODEL = "model"  # the `labelled_by` of a draft that no person has accepted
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
def _sections() -> dict[str, dict[str, list[str]]]:
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    return dict(safe_yaml.parse(text))


def section(title: str) -> "Aliases":
    return Aliases(_sections()[title])


def by_plain_name(row: Any) -> dict[str, Any]:
    """A row under the plain forms of its keys. What is not a mapping has none."""
    if not isinstance(row, dict):
        return {}
    return {plain(key): value for key, value in row.items()}


class Aliases:
    """evallib's names for fields, each with the spellings that authors use, best first."""

    def __init__(self, spellings: dict[str, list[str]]) -> None:
        self.table = {ours: list(map(plain, names)) for ours, names in spellings.items()}
        self.known = {name: ours for ours, names in self.table.items() for name in names}
        self._matches: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    def ours(self, name: str) -> str | None:
        """Give evallib's name for one of the author's, or None if it is not known."""
        return self.known.get(plain(name))

    def means(self, name: str, ours: str) -> bool:
        return plain(name) in self.table[ours]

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
        for value in self.values(row, ours):
            if not isinstance(value, dict | list | bool) and str(value).strip():
                return str(value).strip()
        return None

    def every(self, row: Any, ours: str) -> list[Any]:
        """What a row holds under each spelling of a field, best first."""
        given = by_plain_name(row)
        return [given[name] for name in self.table[ours] if name in given]

    def pick(
        self, row: Any, ours: str, usable: Callable[[Any], bool] = lambda value: value is not None
    ) -> Any:
        """A field's best usable value, of whatever type, or None."""
        return next(filter(usable, self.every(row, ours)), None)


class Names(Aliases):
    """The spellings of the fields of queries and cases, with those from eval-names.yaml."""

    def __init__(self, extra: Any = None) -> None:
        extra = extra or {}
        built_in = _sections()["queries_and_cases"]
        if not isinstance(extra, dict) or not extra.keys() <= built_in.keys():
            raise ValueError(f"write lines such as `query: [ask]`, for {', '.join(built_in)}.")
        spellings = {
            ours: [*map(str, listed(extra.get(ours))), *names] for ours, names in built_in.items()
        }
        super().__init__(spellings)
        self._extra = extra
        self._labels = {name: label for label in LABELS for name in self.table[label]}

    def with_label(self, key: str) -> "Names":
        return Names(self._extra | {"label": [*listed(self._extra.get("label")), key]})

    def label(self, value: Any) -> str | None:
        """The label that a value stands for, as a key of LABELS: "yes" gives "trigger"."""
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, dict | list) or re.fullmatch(r"\d*[.,]\d+", str(value)):
            return None
        return self._labels.get(plain(str(value)))

    def yes_or_no(self, value: Any) -> bool | None:
        """Read a value such as "yes", "skip" or 0 as true or false. Any other gives None."""
        return {"trigger": True, "skip": False}.get(self.label(value) or "")

    def labeller(self, row: Any) -> str | None:
        """Who labelled a query, a case or a check. MODEL may be written in any letter case."""
        said = self.text(row, "labelled_by") if isinstance(row, dict) else None
        return MODEL if plain(said or "") == MODEL else said

    def list_label(self, name: str) -> str | None:
        """The label that the name of a list stands for: `negative_triggers` gives "skip"."""
        if self.means(name, "rows") or plain(name).isdigit():
            return None
        return self.label(name) or self.label(LIST_ENDING.sub("", plain(name)))

    def heading_label(self, heading: str) -> str | None:
        """The label that a heading stands for, as a whole or in one of its phrases."""
        phrases = re.split(r"[(（)）:：,，、/—–|.]|\s-+\s|\d+", heading)
        found = {self.list_label(phrase) for phrase in phrases if plain(phrase)} - {None}
        if "near_miss" in found:
            found.discard("skip")
        return found.pop() if len(found) == 1 else None


def listed(value: Any) -> list[Any]:
    """A value that may be absent, single or many, as a list."""
    if isinstance(value, list):
        return value
    return [] if value in (None, "") else [value]
