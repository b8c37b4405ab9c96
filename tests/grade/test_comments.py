"""Checks read what stands beside a document's body: comments, form fields and charts."""

import docx
import openpyxl
import pptx
import pypdf
import pytest
from openpyxl.comments import Comment
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, TextStringObject

from evallib.rendering import text_of


def word_comment(file):
    document = docx.Document()
    document.add_comment(document.add_paragraph("Terms").runs, text="Ask Acme")
    document.save(file)


def cell_comment(file):
    book = openpyxl.Workbook()
    book.active["A1"].comment = Comment("Ask Acme", "Reviewer")
    book.save(file)


def chart_label(file):
    deck, data = pptx.Presentation(), CategoryChartData()
    data.categories = ["Ask Acme"]
    data.add_series("Sales", [1])
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 1000, 1000, data)
    deck.save(file)


def form_field(file):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(100, 100)
    entries = {"/T": "client", "/V": "Ask Acme"}
    field = DictionaryObject({NameObject(k): TextStringObject(v) for k, v in entries.items()})
    form = DictionaryObject({NameObject("/Fields"): ArrayObject([writer._add_object(field)])})
    writer.root_object[NameObject("/AcroForm")] = form
    writer.write(file)


MAKERS = {"docx": word_comment, "xlsx": cell_comment, "pptx": chart_label, "pdf": form_field}


@pytest.mark.parametrize("suffix", MAKERS)
def test_they_are_a_part_of_its_words(suffix, tmp_path):
    file = tmp_path / f"r.{suffix}"
    MAKERS[suffix](str(file))
    assert "Ask Acme" in text_of(file).plain
