"""Refuses a misspelling of a key that would otherwise leave a guard off, behind a mere warning."""

from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from typing import Any

from evallib.suite.documents import Document
from evallib.suite.names import plain
from evallib.suite.text import clip

LEAST_LIKENESS = 0.8
MOST_ODD_LETTERS = 3  # or `expected_count` would be a slip for `expected_output`


def refuse_near_misses(
    document: Document, unknown: Iterable[Any], ours: Collection[str], place: str
) -> None:
    for key in map(str, unknown):
        if meant := next((name for name in ours if _is_near(plain(key), plain(name))), None):
            cure = f"If you mean `{meant}`, write that. If not, rename or remove it."
            raise document.refuse(place, f"`{clip(key, 60)}` is not a known key. {cure}")


def _is_near(written: str, name: str) -> bool:
    """With another first letter it is another word, as `height` is beside `weight`."""
    if written[:1] != name[0]:
        return False
    if sorted(written) == sorted(name):
        return True
    likeness = SequenceMatcher(None, written, name).ratio()
    odd_letters = round((1 - likeness) * len(written + name))
    return likeness > LEAST_LIKENESS and odd_letters <= MOST_ODD_LETTERS
