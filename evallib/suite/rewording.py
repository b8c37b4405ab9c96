"""Follows a skill's passages through an edit: which were left alone, reworded or removed."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from evallib.suite.text import nearest_texts, terms

MARKERS = re.compile(r"\A(?:[\s>]*(?:[-*+]|\d{1,9}[.)])\s)+|^[ \t>]+", re.MULTILINE)
ALIKE = 0.1  # the least likeness at which one text may be a rewording of another


def wording(text: str) -> str:
    """Give what stays of a passage when it is rewrapped, indented or renumbered."""
    return "".join(MARKERS.sub("", text).split())


def unmatched(before: Sequence[str], after: Sequence[str]) -> tuple[list[int], list[int]]:
    """Give the positions of the texts that only `before` has, and of those that only `after` has.

    Of a text that stood twice, the copy that has gone is told by its neighbours.
    """
    old, new = list(map(wording, before)), list(map(wording, after))
    gone, added = list[int](), list[int]()
    for change, i, j, k, m in SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            gone += range(i, j)
            added += range(k, m)
    left, came = [old[at] for at in gone], [new[at] for at in added]
    return _not_moved(gone, old, came), _not_moved(added, new, left)


def _not_moved(positions: list[int], texts: list[str], elsewhere: list[str]) -> list[int]:
    moved, left = Counter(elsewhere), []
    for at in positions:
        moved[texts[at]] -= 1
        if moved[texts[at]] < 0:
            left.append(at)
    return left


def successors(gone: Sequence[str], added: Sequence[str]) -> list[int | None]:
    """Give for each text that has gone the position of its rewording, or None if it has none.

    A new text rewords the old one that it is most like, and any other of which it has most words.
    """
    gone, added = ([MARKERS.sub("", text) for text in texts] for texts in (gone, added))
    origins = nearest_texts(added, gone, 1, ALIKE)
    found: list[int | None] = []
    for at, nearest in enumerate(nearest_texts(gone, added, 3, ALIKE)):
        words = terms(gone[at]).keys()
        rewordings = (
            new
            for new in nearest
            if origins[new] == [at] or len(words & terms(added[new]).keys()) > len(words) / 2
        )
        found.append(next(rewordings, None))
    return found


def edited(before: Sequence[str], after: Sequence[str]) -> dict[int, int | None]:
    """Map the position of each text that changed to its new one, or to None if it was removed."""
    gone, added = unmatched(before, after)
    found = successors([before[at] for at in gone], [after[at] for at in added])
    return {old: None if new is None else added[new] for old, new in zip(gone, found, strict=True)}
