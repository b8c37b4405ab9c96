"""Reads a Word file: its paragraphs, headings, lists, tables, comments and margins."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evallib.rendering.lines import MAX_MARKUP, DocumentLine, small_enough, table_row
from evallib.rendering.word_lists import ListNumbers

WORD_PART = re.compile(
    r"word/(document|styles|numbering|comments|footnotes|endnotes|(head|foot)er\d*)\.xml"
)
WORD_TEXT = """.//*[self::w:t or self::w:tab[parent::w:r] or self::w:br or self::w:noBreakHyphen]
[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::*[local-name()='Fallback'])]"""


def read_word(file: Path) -> Iterator[DocumentLine]:
    """Read a Word file with its tracked changes accepted. Comments, notes and margins come last."""
    from docx.oxml import parse_xml

    with zipfile.ZipFile(small_enough(file, 3 * MAX_MARKUP)) as archive:
        parts = {
            name: parse_xml(archive.read(name))
            for name in archive.namelist()
            if WORD_PART.fullmatch(name)
        }
    styles = parts.pop("word/styles.xml", None)
    levels, lists = (
        _heading_levels(styles),
        ListNumbers(parts.pop("word/numbering.xml", None), styles),
    )
    yield from _word_blocks(parts.pop("word/document.xml"), levels, lists)
    for name in sorted(parts):
        yield from _word_blocks(parts[name], {}, lists)


def _heading_levels(styles: Any) -> dict[str, int]:
    """Map each style's id, which depends on Word's language, to its level of heading."""
    levels = {f"Heading{level}": level for level in range(1, 10)} | {"Title": 1}
    stated = [] if styles is None else styles.xpath("w:style[@w:type='paragraph']")
    for style in [*stated, *stated]:  # twice, since a style may rest on one that comes later
        named = re.fullmatch(r"heading (\d)|title", (style.name_val or "").lower())
        own = int(named[1] or 1) if named else _outline_level(style)
        levels[style.styleId] = own or levels.get(style.basedOn_val, 0)
    return levels


def _outline_level(element: Any) -> int:
    stated = element.xpath("w:pPr/w:outlineLvl/@w:val")
    return (int(stated[0]) + 1) % 10 if stated else 0  # 9 means body text


def _word_blocks(parent: Any, levels: dict[str, int], lists: ListNumbers) -> Iterator[DocumentLine]:
    for element in parent.iterchildren("{*}*"):
        kind = element.tag.rpartition("}")[2]
        if kind == "p":
            level = _outline_level(element) or levels.get(element.style, 0)
            marker, indent = lists.next_for(element)
            line = DocumentLine(_word_text(element), level, marker=marker, indent=indent)
            yield line._replace(has_figure=element.find(".//{*}drawing") is not None)
        elif kind == "tr":
            cells = (
                _word_blocks(cell, {}, lists) for cell in element.iterchildren("{*}tc", "{*}sdt")
            )
            yield table_row(" ".join(line.text for line in cell) for cell in cells)
        else:
            yield from _word_blocks(element, levels, lists)


def _word_text(paragraph: Any) -> str:
    marks = {"tab": "\t", "br": "\n", "noBreakHyphen": "-"}
    parts = paragraph.xpath(WORD_TEXT)
    return "".join(marks.get(part.tag.rpartition("}")[2]) or part.text or "" for part in parts)
