"""Draws in.pdf as out-000.png and so on, and counts its pages in out.json.

Its arguments are the most pictures to draw, their longest side, and "sheets" if each page is a
whole sheet of a workbook. A sheet keeps its full width, and a long one is cut from the top down.
"""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pypdfium2

PAGE_SHARE = 0.8  # of the longest side, which is enough to read a page
SHEET_SCALE = 1.6  # pixels a point
EMPTY = 2  # points of height, which a sheet with nothing in it does not reach
OF_A_SHEET = 2  # pictures, so that a long sheet does not crowd out the next
Piece = tuple[Any, float, float, float]  # a page, its scale, and what to leave off below and above


def sheet_pieces(document: Any, side: int) -> Iterator[list[Piece]]:
    import pypdf  # PDFium does not tell the larger unit in which a very long page is measured

    for page, stated in zip(document, pypdf.PdfReader("in.pdf").pages, strict=True):
        width, height = page.get_size()
        if height < EMPTY and len(document) > 1:
            continue
        scale = min(SHEET_SCALE * float(stated.user_unit), (side - 1) / width)
        count = math.ceil(height * scale / (side - 1))
        each = height / count
        yield [(page, scale, each * (count - at - 1), each * at) for at in range(count)]


def draw(most: int, side: int, *, are_sheets: bool) -> None:
    document = pypdfium2.PdfDocument("in.pdf")
    if are_sheets:
        sheets = list(sheet_pieces(document, side))
        count, pieces = sum(map(len, sheets)), [one for cut in sheets for one in cut[:OF_A_SHEET]]
    else:
        count = len(document)
        pages = (document[number] for number in range(min(count, most)))
        pieces = [(page, side * PAGE_SHARE / max(page.get_size()), 0, 0) for page in pages]
    for number, (page, scale, below, above) in enumerate(pieces[:most]):
        page.render(scale=scale, crop=(0, below, 0, above)).to_pil().save(f"out-{number:03}.png")
    Path("out.json").write_text(json.dumps({"pages": count}), encoding="utf-8")


if __name__ == "__main__":
    draw(int(sys.argv[1]), int(sys.argv[2]), are_sheets="sheets" in sys.argv)
