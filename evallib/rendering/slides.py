"""Reads a deck: each slide's title, shapes, tables, chart labels and speaker's note."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evallib.rendering.lines import MAX_MARKUP, DocumentLine, small_enough, table_row, texts_in


def read_slides(file: Path) -> Iterator[DocumentLine]:
    import pptx

    deck = pptx.Presentation(small_enough(file, 3 * MAX_MARKUP))
    for number, slide in enumerate(deck.slides, 1):
        yield DocumentLine("", slide=number)
        if (title := slide.shapes.title) is not None:
            yield DocumentLine(title.text, 1)
        yield from _shapes(shape for shape in slide.shapes if shape != title)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None:
            yield DocumentLine(notes.text, is_note=True)


def _shapes(shapes: Iterable[Any]) -> Iterator[DocumentLine]:
    for shape in shapes:
        if shape.element.tag.endswith("}pic") or getattr(shape, "has_chart", False):
            yield DocumentLine("", has_figure=True)
        if shape.has_text_frame:
            yield DocumentLine(shape.text_frame.text.replace("\v", "\n"))
        elif getattr(shape, "has_table", False):
            yield from (table_row(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from texts_in(shape.chart.part.blob, "{*}p", "{*}v")
        else:
            yield from _shapes(getattr(shape, "shapes", ()))
