"""Finds the passages that a quotation comes from, whatever its markup, case and punctuation."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice

from evallib.suite.passages import LINE_START, Passage
from evallib.suite.text import words

MAX_PLACES = 3  # a quotation that stands in more places than this names none of them
MAX_MATCHES = 200  # of one quotation, how many are looked at
FEWEST_WORDS = 3  # in each piece of a quotation whose ellipsis leads from one passage to another
ELLIPSIS = re.compile(r"…|\.\s?\.\s?\.")
UNSEEN = re.compile(  # what a reader of the rendered page would not copy
    r"(?m)^(?:#+ |```|~~~).*|(?<=\])\([^()\s]*\)|</?(?:b|i|u|em|strong|code|kbd|br) ?/?>"
)

Place = tuple[int, ...]  # the positions of the passages that one match touches


def _as_read(text: str) -> list[str]:
    return words(re.sub("[*`]", "", html.unescape(UNSEEN.sub("", LINE_START.sub("", text)))))


class _Text:
    """The words of all the passages as one text, in which no match leads from file to file."""

    def __init__(self, passages: Sequence[Passage], read: Callable[[str], list[str]]) -> None:
        self.read = read
        self.passages = passages
        self.each = ["".join(f" {word}" for word in read(one.text)) for one in passages]
        ends = [
            "" if one.file == following.file else " |"
            for one, following in zip(passages, [*passages[1:], *passages[-1:]], strict=True)
        ]
        parts = [text + end for text, end in zip(self.each, ends, strict=True)]
        self.whole = "".join(parts) + " "
        self.starts = [0, *accumulate(map(len, parts))]

    def places(self, pieces: Sequence[str]) -> list[Place]:
        """Find where these pieces stand in order. Of the matches, the closest are given."""
        phrases = ["".join(f" {word}" for word in self.read(piece)) for piece in pieces]
        if not (phrases := list(filter(None, phrases))):
            return []
        found = list(dict.fromkeys(islice(self._matches(phrases), MAX_MATCHES)))
        if any(phrase.count(" ") < FEWEST_WORDS for phrase in phrases) and len(phrases) > 1:
            found = [place for place in found if len(place) == 1]
        found = [one for one in found if self.passages[one[0]].file == self.passages[one[-1]].file]
        whole = [place for place in found if [self.each[at] for at in place] == phrases]
        closest = min((place[-1] - place[0] for place in found), default=0)
        return whole or [place for place in found if place[-1] - place[0] == closest]

    def _matches(self, phrases: Sequence[str]) -> Iterator[Place]:
        start = 0
        while (start := self.whole.find(f"{phrases[0]} ", start)) >= 0:
            touched: set[int] = set()
            end = start
            for phrase in phrases:
                if (at := self.whole.find(f"{phrase} ", end)) < 0:
                    return
                end = at + len(phrase)
                touched.update(range(self._passage_at(at), self._passage_at(end - 1) + 1))
            yield tuple(sorted(touched))
            start += 1

    def _passage_at(self, offset: int) -> int:
        return bisect_right(self.starts, offset) - 1


class Quotations:
    """Looks quotations up in a skill's passages. Make one, and ask it many times."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self.passages = passages
        self._found: dict[str, list[Place]] = {"": []}

    @cached_property
    def _texts(self) -> list[_Text]:
        return [_Text(self.passages, read) for read in (_as_read, words)]

    def places(self, quotation: str) -> list[list[Passage]]:
        """Give each place at which a quotation stands, as the passages that it spans there."""
        if quotation not in self._found:
            pieces = ELLIPSIS.split(quotation)
            readings = [[quotation], pieces] if len(pieces) > 1 else [pieces]
            tries = (text.places(reading) for reading in readings for text in self._texts)
            self._found[quotation] = next(filter(None, tries), [])
        return [[self.passages[at] for at in place] for place in self._found[quotation]]

    def named_by(self, quotation: str) -> list[Passage]:
        """Give the passages that a quotation names. One that stands all over names none."""
        places = self.places(quotation)
        if len({tuple(one.key for one in place) for place in places}) > MAX_PLACES:
            return []
        return list(dict.fromkeys(passage for place in places for passage in place))


def quoted_in(quotation: str, passages: Sequence[Passage]) -> list[Passage]:
    """Give the passages that one quotation names."""
    return Quotations(passages).named_by(quotation)
