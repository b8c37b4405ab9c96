"""Lays a skill's file out as numbered lines, and folds what does not fit and matters least."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise, product
from typing import NamedTuple

from markupsafe import Markup, escape

from evallib.store.summary import PassageResult
from evallib.suite.text import width_of

# Indentation and an item's marker, as far as they leave room for the text on a phone.
LEAD = re.compile(r"(?:\t{1,3}|[ >]{0,12})(?:(?:[-*+]|\d{1,3}[.)]) {1,3})?")
HEADING = re.compile(r" {0,3}(#{1,6})(?:\s|$)")
FIXED_WIDTH = re.compile(r"```|~~~|.*\n(?=.*\|)[ |:-]+\Z")  # the first two lines of code or a table
STRESSED = re.compile(r"(`)([^`]{1,200})`|(\*\*)([^*]{1,200})\*\*")
# Heights are reckoned in rows of text, as they stand on a desktop in a wide font.
ROW_WIDTH, TESTED_ROW_WIDTH = 105, 62  # in Latin letters; a tested passage has counts beside it
FOLD_ROWS, NAME_ROWS = 1.6, 3  # the height of a fold, and of a file's name and frame
SHORTEST_FOLD = 2.5
OPEN_ROWS = 6  # of one passage, in a report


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
    def is_tested(self) -> bool:
        return bool(self.passage and self.passage.standing != "untested")

    @cached_property
    def rows_by_line(self) -> list[int]:
        width = TESTED_ROW_WIDTH if self.is_tested else ROW_WIDTH
        return [math.ceil(width_of(line.lead + line.text) / width) or 1 for line in self.lines]

    @cached_property
    def open_lines(self) -> int:
        """How many of its lines stand open in a report. The others are folded."""
        fitting = sum(rows <= OPEN_ROWS for rows in accumulate(self.rows_by_line))
        return len(self.lines) if sum(self.rows_by_line) <= OPEN_ROWS + 1 else max(fitting, 1)

    @cached_property
    def rows(self) -> float:
        """How tall it stands in a report, with the space around it."""
        text = min(sum(self.rows_by_line), OPEN_ROWS + 1)
        return text + (0.7 if self.level or self.is_tested else 0.4 if self.follows_gap else 0.1)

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


def stretches(
    files: Mapping[str, Sequence[Block]], notable: Sequence[str], room: float
) -> dict[str, list[Stretch]]:
    """Cut the files that are in sight into open and folded stretches, to fill `room` rows.

    The passages at the `notable` places come first, in that order, with the lines that they stand
    under. Any room that is left goes to the first file, from its top.
    """
    first = next(iter(files))
    places = {
        block.passage.place: (name, at)
        for name, blocks in files.items()
        for at, block in enumerate(blocks)
        if block.passage
    }
    cut = {first: _cut(files[first], ())}
    in_sight: dict[str, set[int]] = {}
    for wanted in (map(places.__getitem__, notable), product([first], range(len(files[first])))):
        for name, at in wanted:
            more = in_sight.get(name, set()) | _with_lines_above(files[name], at)
            longer = cut | {name: _cut(files[name], more)}
            if in_sight and sum(map(_rows, longer.values())) > room:
                break
            cut, in_sight[name] = longer, more
    return cut


def _with_lines_above(blocks: Sequence[Block], at: int) -> set[int]:
    """Give a block's position, with those of the headings and items that it stands under."""
    found = [at]
    for earlier in reversed(range(at)):
        if blocks[earlier].depth < blocks[found[-1]].depth:
            found.append(earlier)
    return set(found)


def _cut(blocks: Sequence[Block], in_sight: Collection[int]) -> list[Stretch]:
    """Fold each stretch that is not in sight, unless its fold would be nearly as tall."""
    found = []
    for is_open, run in groupby(range(len(blocks)), in_sight.__contains__):
        some = [blocks[at] for at in run]
        found.append(Stretch(some, not is_open and sum(one.rows for one in some) > SHORTEST_FOLD))
    return found


def _rows(file: Sequence[Stretch]) -> float:
    heights = (FOLD_ROWS if folded else sum(one.rows for one in some) for some, folded in file)
    return NAME_ROWS + sum(heights)


def highlighted(text: str) -> Markup:
    """Escape a line, and set its code and bold as an editor would: with every character kept."""

    def set_off(found: re.Match[str]) -> str:
        tag, sign, inner = ("code", *found.group(1, 2)) if found[1] else ("b", *found.group(3, 4))
        return f"<{tag}><span>{sign}</span>{inner}<span>{sign}</span></{tag}>"

    return Markup(STRESSED.sub(set_off, str(escape(text))))
