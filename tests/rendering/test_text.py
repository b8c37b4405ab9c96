"""A file's text has what its reader sees, and checks search none of the marks that we add."""

import datetime as dt

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given
from hypothesis import strategies as st

from evallib.rendering import text_of
from evallib.rendering.cell_formats import displayed
from tests.fakes import needs_sandbox, put
from tests.view import documents

ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
MOMENT = dt.datetime(2026, 3, 5, 14, 7, 9)


def read(tmp_path, name, content):
    return text_of(put(tmp_path / name, content))


def test_slides_and_notes_are_marked_but_not_for_checks(tmp_path):
    text = read(tmp_path, "a.pptx", documents.deck())
    assert [line.slide for line in text.lines if line.slide] == [1, 2, 3, 4, 5]
    assert [line.text for line in text.lines if line.is_note] == ["Pause here for questions."]
    assert "(Speaker's note) Pause here" in text.annotated
    assert "# (Slide 3)\n# The same in a picture\n(A picture or a chart)" in text.annotated
    assert "(" not in text.plain + text.marked
    assert "\n\n" not in text.plain


def test_word_lists_are_counted_by_depth_style_and_restart(tmp_path):
    document, w = docx.Document(), nsdecls("w")
    styles = [("chineseCounting", "%1、"), ("lowerLetter", "%2)"), ("upperRoman", "%2.%3")]
    levels = "".join(
        f'<w:lvl w:ilvl="{at}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{pattern}"/></w:lvl>'
        for at, (style, pattern) in enumerate(styles)
    )
    design = '<w:abstractNumId w:val="90"/>'
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="11"/></w:lvlOverride>'
    for xml in (
        f'<w:abstractNum {w} w:abstractNumId="90">{levels}</w:abstractNum>',
        f'<w:num {w} w:numId="91">{design}</w:num>',
        f'<w:num {w} w:numId="92">{design}{restart}</w:num>',
    ):
        document.part.numbering_part.element.append(parse_xml(xml))
    for name, depth in [(91, 0), (91, 1), (91, 1), (91, 2), (91, 0), (91, 1), (92, 0), (92, 0)]:
        place = f'<w:numPr {w}><w:ilvl w:val="{depth}"/><w:numId w:val="{name}"/></w:numPr>'
        document.add_paragraph("Item")._p.get_or_add_pPr().append(parse_xml(place))
    for style in ("List Number", "List Bullet", "List Number", None):
        document.add_paragraph("Item", style)
    text = read(tmp_path, "a.docx", documents.saved(document))
    markers = ["一、", "a)", "b)", "b.I", "二、", "a)", "十一、", "十二、", "1.", "•", "2.", ""]
    assert [line.marker for line in text.lines] == markers
    assert [line.indent for line in text.lines[:4]] == [0, 1, 1, 2]
    assert set(text.plain.split()) == {"Item"}
    assert text.annotated.startswith("一、 Item\na) Item")


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (1234.5, ACCOUNTING, "$1,234.50"),
        (-1234.5, ACCOUNTING, "$(1,234.50)"),
        (0, ACCOUNTING, "$-"),
        (-1234.5, "¥#,##0.00", "-¥1,234.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-5, "#,##0;[Red](#,##0)", "(5)"),
        (0.256, "0.0%", "25.6%"),
        (25, '0"%"', "25%"),
        (2.5, "0", "3"),
        (0.5, "0.0#", "0.5"),
        (42, "00000", "00042"),
        (1234567, '#,##0.0,,"M"', "1.2M"),
        (1234.5, "0.00E+00", "1.23E+03"),
        (0.5, "# ?/?", "0.5"),
        (5, '[>3]"many";0', "5"),
        ("text", "0.00", "text"),
        (MOMENT, "d mmm yyyy", "5 Mar 2026"),
        (MOMENT, "[$-409]dddd, mmmm dd", "Thursday, March 05"),
        (MOMENT, "m/d/yy h:mm AM/PM", "3/5/26 2:07 PM"),
        (MOMENT, 'yyyy"年"m"月"d"日"', "2026年3月5日"),
        (MOMENT.time(), "mm:ss", "07:09"),
        (dt.timedelta(hours=38, minutes=4), "[h]:mm:ss", "38:04:00"),
    ],
)
def test_a_cell_is_displayed_by_its_format(value, form, shown):
    assert displayed(str(value), value, form) == shown


@given(
    st.floats() | st.integers() | st.datetimes() | st.times() | st.timedeltas(),
    st.text('0#?,.;%"\\_*[]$-E+ymdhsAM/P@ ', max_size=12),
)
def test_no_format_makes_a_workbook_unreadable(value, form):
    assert isinstance(displayed(str(value), value, form), str)


@needs_sandbox
def test_a_workbook_has_its_results_as_displayed_and_as_stored(tmp_path):
    text = read(tmp_path, "a.xlsx", documents.workbook())
    assert text.lines[2].cells == ("North", "120", "12.5", "$1,500.00", "2 Mar 2026")
    assert "North\t120\t12.5\t1500\t2026-03-02" in text.plain
    assert "$1,500.00 (stored as 1500)" in text.annotated


@pytest.mark.parametrize(
    ("declared", "real"),
    [("gbk", "gbk"), ("gb2312", "gbk"), ("gbk", "utf-8"), ("", "utf-16"), ("nonsense", "utf-8")],
)
def test_a_web_page_is_read_in_its_own_encoding(tmp_path, declared, real):
    text = read(tmp_path, "a.html", f"<meta charset={declared}><h1>增长率 镕</h1>".encode(real))
    assert text.plain == "增长率 镕"
    assert "<h1>增长率 镕</h1>" in text.source
