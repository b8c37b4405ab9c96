"""Follows a skill's passages through an edit: which were left alone, reworded or removed."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from evallib.suite.passages import LINE_START
from evallib.suite.text import PROHIBITION, nearest_texts, sentences, terms

ALIKE = 0.1  # the least likeness at which one text may be a rewording of another
MOST_REWORDED = 1_000  # in one edit, as each is compared with each; the rest count as removed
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
    old, new = ["", *map(wording, before), ""], ["", *map(wording, after), ""]
    found: list[int | None] = [None] * len(before)
    for start, end in (0, 3), (0, 2), (1, 3), (1, 2):  # with both neighbours, with one, and alone
        free = defaultdict[tuple[str, ...], deque[int]](deque)
        for at in _unclaimed(after, found):
            free[tuple(new[at + start : at + end])].append(at)
        for at, place in enumerate(found):
            if place is None and (same := free[tuple(old[at + start : at + end])]):
                found[at] = same.popleft()
    gone = [at for at, place in enumerate(found) if place is None][:MOST_REWORDED]
    added = _unclaimed(after, found)[:MOST_REWORDED]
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
        for now in nearest:
            if origins[now] == [was] or keeps_most_words(gone[was], added[now]):
                found.setdefault(was, now)
    return found


def keeps_most_words(old: str, new: str) -> bool:
    words = terms(old).keys()
    return len(words & terms(new).keys()) > len(words) / 2


def drops_a_prohibition(before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether some sentence of these passages forbade a thing that no new sentence forbids.

    So a rewording has to keep a negation, and after it most of the words that came after the old.
    """
    old, new = _forbidden(before), _forbidden(after)
    added = new - old
    return not all(any(keeps_most_words(was, now) for now in added) for was in old - new)


def _forbidden(passages: Sequence[str]) -> Counter[str]:
    """Give what follows each sentence's negation or, where that comes last, the whole sentence."""
    found = Counter[str]()
    for sentence in _sentences(passages):
        if negation := PROHIBITION.search(sentence):
            rest = sentence[negation.end() :]
            found[rest if terms(rest) else sentence] += 1
    return found


def _sentences(passages: Sequence[str]) -> list[str]:
    """Split passages into sentences. Each line of a table or of code counts as one."""
    texts = map(unmarked, passages)
    unwrapped = (one if TABLE_OR_CODE.match(one) else " ".join(one.split()) for one in texts)
    return [sentence for text in unwrapped for sentence in sentences(text)]
