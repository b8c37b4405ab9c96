"""Counts the numbers that Word shows before the paragraphs of a list. The file stores none."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
ROMAN = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
CHINESE = ("", *"一二三四五六七八九")
DEEPEST = 8


class Level(NamedTuple):
    """How one depth of a list is numbered."""

    start: int = 1
    style: str = "decimal"
    pattern: str = ""  # such as "%1.%2)"


class ListNumbers:
    """The lists of one document, and how far each has been counted."""

    def __init__(self, numbering: Any, styles: Any) -> None:
        self.styles = _by(styles, "style", "styleId")
        self.lists = _by(numbering, "num", "numId")
        self.designs = _by(numbering, "abstractNum", "abstractNumId")
        self.counts: dict[str, dict[int, int]] = defaultdict(dict)  # by design, then depth
        self.begun: set[tuple[str, int]] = set()

    def next_for(self, paragraph: Any) -> tuple[str, int]:
        """Count a paragraph. Give its number or bullet, if it has one, and its depth."""
        name = self._stated(paragraph, "numId")
        if name not in self.lists:
            return "", 0
        depth = min(_number(self._stated(paragraph, "ilvl"), 0), DEEPEST)
        design = _value(self.lists[name], "abstractNumId")
        levels = [self._level(name, design, above) for above in range(depth + 1)]
        counts = self.counts[design]  # lists of one design count on from each other
        restart = _value(self.lists[name], f"lvlOverride[@{W}ilvl='{depth}']/{W}startOverride")
        if restart and (name, depth) not in self.begun:
            counts[depth] = _number(restart, 1) - 1
        self.begun.add((name, depth))
        counts[depth] = counts.get(depth, levels[depth].start - 1) + 1
        for deeper in range(depth + 1, DEEPEST + 1):
            counts.pop(deeper, None)
        if levels[depth].style == "bullet":
            return "•", depth
        numbers = {
            f"%{at + 1}": _written(counts.get(at, level.start), level.style)
            for at, level in enumerate(levels)
        }
        return re.sub(r"%\d", lambda place: numbers.get(place[0], ""), levels[depth].pattern), depth

    def _stated(self, paragraph: Any, setting: str) -> str:
        """Find a setting of numbering in a paragraph, its style, or a style that this rests on."""
        holder, style = paragraph, _value(paragraph, f"pPr/{W}pStyle")
        for _ in range(DEEPEST):
            if (value := _value(holder, f"pPr/{W}numPr/{W}{setting}")) or style not in self.styles:
                return value
            holder, style = self.styles[style], _value(self.styles[style], "basedOn")
        return ""

    def _level(self, name: str, design: str, depth: int) -> Level:
        path = f".//{W}lvl[@{W}ilvl='{depth}']"
        for holder in (self.lists[name], self.designs.get(design)):
            if holder is not None and (level := holder.find(path)) is not None:
                start = _number(_value(level, "start"), 0)
                return Level(start, _value(level, "numFmt"), _value(level, "lvlText")[:100])
        return Level()


def _by(part: Any, tag: str, attribute: str) -> dict[str, Any]:
    return {} if part is None else {one.get(W + attribute): one for one in part.findall(W + tag)}


def _value(element: Any, path: str) -> str:
    found = element.find(W + path)
    return "" if found is None else str(found.get(f"{W}val", ""))


def _number(text: str, otherwise: int) -> int:
    return int(text) if re.fullmatch(r"\d{1,9}", text) else otherwise


def _written(number: int, style: str) -> str:
    """Write a number in a list's style. A rare style, or a long list's, gets digits."""
    tens, ones = divmod(number, 10)
    if style == "none":
        return ""
    if style.endswith("Letter") and 0 < number <= 26:
        written = chr(ord("A") + number - 1)
    elif style.endswith("Roman") and 0 < number < 40:
        written = "X" * tens + ROMAN[ones]
    elif style.startswith(("chineseCounting", "japaneseCounting")) and 0 < number < 100:
        written = (f"{CHINESE[tens]}十".removeprefix("一") if tens else "") + CHINESE[ones]
    else:
        written = f"{number:02}" if style == "decimalZero" else str(number)
    return written.lower() if style.startswith("lower") else written
