"""Shows a table from an agent's file so that every column can be read, at any width.

Each column has a least width. Where the page is narrower than their sum, files.css sets each row
as a block of labelled values.
"""

from collections.abc import Sequence
from itertools import zip_longest

from markupsafe import Markup

from evallib.suite.text import clip, width_of
from evallib.view.templates import macro

LETTER, PADDING = 0.66, 0.8  # in ems, as are all widths here, and for a wide font
WRAP_FROM, LONGEST_WORD = 6, 12
ALWAYS_FITS = 18
MEASURED = 200  # characters of a cell


def table(rows: Sequence[Sequence[str]]) -> Markup:
    """Render rows of cells, each of them plain text or markup."""
    texts = [[_plain(cell) for cell in row] for row in rows]
    widths = [_least_width(column) for column in zip_longest(*texts, fillvalue="")]
    filled = [sum(map(bool, row)) for row in texts[:5]]
    # A title may stand above the headings, and the corner among them may be empty.
    header = next((at for at, count in enumerate(filled) if count > 1), 0)
    labels = [clip(text, 40) for text in texts[header]] if sum(widths) > ALWAYS_FITS else []
    return macro("sheet")(rows, widths, header, labels)


def _plain(cell: str) -> str:
    return (cell.striptags() if isinstance(cell, Markup) else cell)[:MEASURED]


def _least_width(column: Sequence[str]) -> float:
    """Give the width at which no word is broken, and no line has only a few characters."""
    widest = max(map(_width, column))
    words = (word for cell in column for word in cell.split() if width_of(word) == len(word))
    longest_word = max(map(_width, words), default=0)
    return round(max(min(widest, WRAP_FROM), min(longest_word, LONGEST_WORD)) + PADDING, 1)


def _width(text: str) -> float:
    wide = width_of(text) - len(text)
    return wide + LETTER * (len(text) - wide)
