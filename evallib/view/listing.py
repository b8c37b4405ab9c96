"""Lays a skill's file out as numbered lines, and folds the long stretches that matter least."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from markupsafe import Markup, escape

from evallib.store.summary import PassageResult

LEAD = re.compile(r"[ \t>]*(?:(?:[-*+]|\d{1,9}[.)])[ \t]+)?")  # indentation, and an item's marker
HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)")
FIXED_WIDTH = re.compile(r"```|~~~|.*\n[ \t>]*[|:-][ |:-]*-[ |:-]*(?:\n|$)")  # code, or a table
STRESSED = re.compile(r"(`)([^`]{1,200})`|(\*\*)([^*]{1,200})\*\*")
LONGEST_OPEN = 10  # lines in a row that may stand open, though nothing in them asks for attention


class Line(NamedTuple):
    number: int
    lead: str  # kept apart, so that a line that wraps goes on under its first word
    text: str


@dataclass
class Block:
    """A passage, or a line between passages, such as a heading."""

    lines: list[Line]
    passage: PassageResult | None = None
    level: int = 0  # that of a heading
    follows_gap: bool = False

    @property
    def depth(self) -> int:
        """How deep it stands, under the six levels of headings and then under list items."""
        return self.level or 6 + len(self.lines[0].lead) + 1

    @property
    def is_fixed_width(self) -> bool:
        return bool(FIXED_WIDTH.match("\n".join(line.text for line in self.lines[:2])))


class Stretch(NamedTuple):
    blocks: list[Block]
    is_folded: bool


def blocks_of(text: str, passages: Sequence[PassageResult], taken: Collection[int]) -> list[Block]:
    """Give the passages in order, among the file's other lines. `taken` lines are a passage's."""
    blocks = [Block(_numbered(one.text, one.line), one) for one in passages]
    for line in _numbered(text, 1):
        if line.number not in taken and line.text:
            heading = HEADING.match(line.lead + line.text)
            blocks.append(Block([line], level=len(heading[1]) if heading else 0))
    blocks.sort(key=lambda block: block.lines[0].number)
    for before, block in pairwise(blocks):
        block.follows_gap = block.lines[0].number > before.lines[-1].number + 1
    return blocks


def _numbered(text: str, first: int) -> list[Line]:
    lines = []
    for number, line in enumerate(text.split("\n"), first):
        lead = found[0] if (found := LEAD.match(line)) else ""
        lines.append(Line(number, lead, line[len(lead) :]))
    return lines


def stretches(blocks: Sequence[Block], notable: Collection[str]) -> Iterator[Stretch]:
    """Fold what lies between the passages at these places, and the lines that they stand under."""
    kept: set[int] = set()
    above: list[int] = []
    for at, block in enumerate(blocks):
        above = [*(one for one in above if blocks[one].depth < block.depth), at]
        if block.passage and block.passage.place in notable:
            kept.update(above)
    for is_kept, positions in groupby(range(len(blocks)), kept.__contains__):
        some = [blocks[at] for at in positions]
        is_long = sum(len(block.lines) for block in some) > LONGEST_OPEN
        yield Stretch(some, is_long and not is_kept)


def highlighted(text: str) -> Markup:
    """Escape a line, and set its code and bold as an editor would: with every character kept."""

    def set_off(found: re.Match[str]) -> str:
        tag, sign, inner = ("code", *found.group(1, 2)) if found[1] else ("b", *found.group(3, 4))
        return f"<{tag}><span>{sign}</span>{inner}<span>{sign}</span></{tag}>"

    return Markup(STRESSED.sub(set_off, str(escape(text))))
