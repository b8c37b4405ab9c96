"""Tells which parts of a file an edit has left alone, so that they can keep their bytes."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from evallib.suite.text import words


def origins(old: Sequence[Any], new: Sequence[Any]) -> list[int | None]:
    """Give, for each item of `new`, the position in `old` that it came from, or None if it is new.

    The positions only rise. An item that was edited comes from the one that it is most like.
    """
    before, after = list(map(repr, old)), list(map(repr, new))
    found: list[int | None] = []
    for _, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes():
        for position in range(first, last):
            spare = max(0, (end - start) - (last - position))  # the old items that must go
            choices = range(start, min(start + spare + 1, end))
            if len(choices) > 1:
                likeness = {at: _likeness(before[at], after[position]) for at in choices}
                start = max(likeness, key=likeness.__getitem__)
            found.append(start if choices else None)
            start += 1
    return found


def _likeness(one: str, other: str) -> float:
    ours, theirs = set(words(one)), set(words(other))
    return len(ours & theirs) / (len(ours | theirs) or 1)


def with_original_lines(original: str, unedited: str, edited: str) -> str:
    """Undo what a writer has tidied in `edited`, wherever the edit itself changed nothing.

    `unedited` is what the same writer makes of `original`.
    """
    theirs, base, lines = (text.splitlines(keepends=True) for text in (original, unedited, edited))
    untouched = SequenceMatcher(None, base, lines).get_matching_blocks()
    for tag, start, end, first, last in reversed(SequenceMatcher(None, base, theirs).get_opcodes()):
        for block in untouched if tag != "equal" else ():
            if block.size and block.a <= start and end <= block.a + block.size:
                shift = block.b - block.a
                lines[start + shift : end + shift] = theirs[first:last]
                break
    return "".join(lines)
