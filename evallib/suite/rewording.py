"""Follows a skill's passages through an edit: which were left alone, reworded or removed."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from difflib import SequenceMatcher

from evallib.suite.passages import LINE_START
from evallib.suite.text import NEGATION, nearest_texts, sentences, terms

ALIKE = 0.1  # the least likeness at which one text may be a rewording of another
TABLE_OR_CODE = re.compile(r"\s*(?:\||```|~~~)")


def unmarked(text: str) -> str:
    """Give a passage without its bullet or number, and without the indentation of its lines."""
    return re.sub(r"(?m)^[ \t>]+", "", LINE_START.sub("", text, count=1))


def wording(text: str) -> str:
    """Give what stays of a passage when it is rewrapped, indented or renumbered."""
    return "".join(unmarked(text).split())


def counterparts(before: Sequence[str], after: Sequence[str]) -> list[int | None]:
    """Give for each old text its position among the new, reworded or not. None if it was removed.

    Of a text that stood twice, the copy that has gone is told by its neighbours.
    """
    old, new = list(map(wording, before)), list(map(wording, after))
    found: list[int | None] = [None] * len(old)
    for first, new_first, size in SequenceMatcher(None, old, new).get_matching_blocks():
        found[first : first + size] = range(new_first, new_first + size)
    elsewhere = defaultdict[str, deque[int]](deque)
    for at in _unclaimed(new, found):
        elsewhere[new[at]].append(at)
    for at, text in enumerate(old):
        if found[at] is None and elsewhere[text]:
            found[at] = elsewhere[text].popleft()
    gone, added = [at for at, place in enumerate(found) if place is None], _unclaimed(new, found)
    pairs = _rewordings([unmarked(before[n]) for n in gone], [unmarked(after[n]) for n in added])
    for was, now in pairs.items():
        found[gone[was]] = added[now]
    return found


def _unclaimed(texts: Sequence[str], claimed: Sequence[int | None]) -> list[int]:
    return sorted(set(range(len(texts))).difference(claimed))


def _rewordings(gone: Sequence[str], added: Sequence[str]) -> dict[int, int]:
    """A new text rewords the old one that it is most like, and any of which it has most words."""
    origins, found = nearest_texts(added, gone, 1, ALIKE), dict[int, int]()
    for was, nearest in enumerate(nearest_texts(gone, added, 3, ALIKE)):
        words = terms(gone[was]).keys()
        for now in nearest:
            if origins[now] == [was] or len(words & terms(added[now]).keys()) > len(words) / 2:
                found.setdefault(was, now)
    return found


def drops_a_prohibition(before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether an edit of these passages leaves nothing of some sentence that negates.

    Any new sentence that negates may be its rewording, whatever its words, but only of one.
    """
    old, new = _sentences(before), _sentences(after)
    dropped, rewordings = 0, []
    for sentence, at in zip(old, counterparts(old, new), strict=True):
        if not NEGATION.search(sentence):
            continue
        if at is not None and _still_forbids(sentence, new[at]):
            rewordings.append(at)
        else:
            dropped += 1
    return dropped > sum(bool(NEGATION.search(new[at])) for at in _unclaimed(new, rewordings))


def _still_forbids(old: str, new: str) -> bool:
    """Whether a rewording negates too, or speaks of what the old sentence forbade."""
    forbidden = terms(NEGATION.split(old, maxsplit=1)[1]).keys() or terms(old).keys()
    return bool(NEGATION.search(new)) or len(forbidden & terms(new).keys()) >= len(forbidden) / 2


def _sentences(passages: Sequence[str]) -> list[str]:
    """Split passages into sentences. Each line of a table or of code counts as one."""
    texts = map(unmarked, passages)
    unwrapped = (one if TABLE_OR_CODE.match(one) else " ".join(one.split()) for one in texts)
    return [sentence for text in unwrapped for sentence in sentences(text)]
