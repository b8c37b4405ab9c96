"""Lays a skill's file out as numbered lines, and folds the long stretches that matter least."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from markupsafe import Markup, escape

from evallib.store.summary import PassageResult

# Indentation and an item's marker, as far as they leave room for the text on a phone.
LEAD = re.compile(r"(?:\t{1,3}|[ >]{0,12})(?:(?:[-*+]|\d{1,3}[.)]) {1,3})?")
HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)")
FIXED_WIDTH = re.compile(r"```|~~~|.*\n(?=.*\|)[ |:-]+\Z")  # the first two lines of code or a table
STRESSED = re.compile(r"(`)([^`]{1,200})`|(\*\*)([^*]{1,200})\*\*")
SHORTEST_FOLD = 3  # lines


class Line(NamedTuple):
    number: int
    lead: str  # kept apart, so that a line that wraps goes on under its first word
    text: str

    @property
    def indent(self) -> int:
        return len(self.lead.expandtabs(4))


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
        return self.level or 7 + self.lines[0].indent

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


def stretches(blocks: Sequence[Block], notable: Collection[str], room: int) -> list[Stretch]:
    """Fold the longest stretches first, until no more than `room` lines stand open.

    The passages at the `notable` places are never folded, nor the lines that they stand under.
    """
    kept: set[int] = set()
    above: list[int] = []
    for at, block in enumerate(blocks):
        above = [*(one for one in above if blocks[one].depth < block.depth), at]
        if block.passage and block.passage.place in notable:
            kept.update(above)
    runs = [list(run) for _, run in groupby(range(len(blocks)), kept.__contains__)]
    sizes = {run[0]: sum(len(blocks[at].lines) for at in run) for run in runs}
    left, folded = sum(sizes.values()), set()
    for start in sorted(sizes.keys() - kept, key=lambda start: (-sizes[start], -start)):
        if left > room and sizes[start] >= SHORTEST_FOLD:
            left -= sizes[start]
            folded.add(start)
    return [Stretch([blocks[at] for at in run], run[0] in folded) for run in runs]


def highlighted(text: str) -> Markup:
    """Escape a line, and set its code and bold as an editor would: with every character kept."""

    def set_off(found: re.Match[str]) -> str:
        tag, sign, inner = ("code", *found.group(1, 2)) if found[1] else ("b", *found.group(3, 4))
        return f"<{tag}><span>{sign}</span>{inner}<span>{sign}</span></{tag}>"

    return Markup(STRESSED.sub(set_off, str(escape(text))))
