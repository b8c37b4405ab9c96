"""LibreOffice and Chromium draw what a reader would see, and nothing else of the machine."""

import base64
import io
from pathlib import Path

import docx
import openpyxl
import pytest
import xlsxwriter
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn
from PIL import Image, ImageColor

from evallib.grade.trial_output import TrialOutput
from evallib.rendering import drawing, drawing_of, pictures_of, programs
from evallib.suite.trial_files import named_files
from tests.fakes import needs_sandbox, put
from tests.view import documents

slow = pytest.mark.slow
BARS = "#4f81bd"  # the first colour of a chart


def opened(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture.data))).convert("RGB")


def area(picture, colour):
    """Counts the pixels of a colour."""
    counts = {one: count for count, one in opened(picture).getcolors(1 << 24)}
    return counts.get(ImageColor.getrgb(colour), 0)


def square(colour):
    Image.new("RGB", (100, 100), colour).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


@pytest.fixture
def visible(tmp_path, monkeypatch):
    """A red picture that a converter's sandbox shows, since it lies among the user's fonts."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return put(tmp_path / "home/.fonts/red.png", square("red"))


@needs_sandbox
def test_a_pdf_tells_how_many_pages_it_has(tmp_path):
    drawn = drawing_of(put(tmp_path / "a.pdf", documents.nine_pages()), 6)
    assert (len(drawn.pictures), drawn.pages, drawn.problem) == (6, 9, "")


@slow
def test_a_deck_has_its_slides_and_chart_but_not_for_the_read_tool(converters, tmp_path):
    drawn = drawing_of(deck := put(tmp_path / "$(a) b.PPTX", documents.deck()), 30)
    assert [area(one, BARS) > 10_000 for one in drawn.pictures] == [False, True, *[False] * 3]
    assert pictures_of(deck, 5) == []
    assert drawing_of(put(tmp_path / "a.docx", "{\\rtf1 Not Word's.}"), 1).problem == "failed"


@slow
@pytest.mark.parametrize("formula", ["=2*21", "=BAHTTEXT(1)"], ids=["ours", "LibreOffice's"])
def test_a_chart_is_drawn_from_calculated_values(converters, tmp_path, formula):
    with xlsxwriter.Workbook(file := tmp_path / "a.xlsx") as book:  # which stores each result as 0
        sheet, chart = book.add_worksheet(), book.add_chart({"type": "column"})
        sheet.write_row("A1", ["=6*7", formula])
        chart.add_series({"values": "=Sheet1!$A$1:$A$1"})
        sheet.insert_chart("P3", chart)
    [picture] = drawing_of(file, 30).pictures
    assert area(picture, BARS) > 10_000


@slow
def test_a_wide_sheet_is_whole_and_a_long_one_leaves_room_for_the_next(converters, tmp_path):
    book = openpyxl.Workbook()
    for row in range(1_500):
        book.active.append([row, "long"])
    book.create_sheet("empty")
    book.create_sheet("wide").append(list(range(26)))
    drawn = drawing_of(put(tmp_path / "a.xlsx", documents.saved(book)), 30)
    first, _, wide = (opened(one).size for one in drawn.pictures)
    assert (first[0] > 120, wide[0] > 1_500, drawn.pages > 20) == (True, True, True)


@slow
def test_a_document_gets_its_own_picture_and_not_one_that_it_links_to(
    converters, tmp_path, visible, monkeypatch
):
    document = docx.Document()
    document.add_picture(io.BytesIO(square("blue")))
    blip = document.add_picture(io.BytesIO(square("green")))._inline.xpath(".//a:blip")[0]
    del blip.attrib[qn("r:embed")]
    link = document.part.relate_to(visible.as_uri(), RELATIONSHIP_TYPE.IMAGE, is_external=True)
    blip.set(qn("r:link"), link)
    [page] = drawing_of(file := put(tmp_path / "a.docx", documents.saved(document)), 1).pictures
    assert (area(page, "blue") > 0, area(page, "red")) == (True, 0)
    monkeypatch.setattr(drawing, "PROFILE", drawing.PROFILE.replace("true", "false"))
    assert area(drawing_of(file, 1).pictures[0], "red") > 0  # so it is our profile that stops it


@slow
def test_a_web_page_has_its_scripts_and_neighbours_and_nothing_else(
    converters, tmp_path, visible, server
):
    page = f"""<link rel=stylesheet href="/style.css"><img src="图/a b.png"><img src="link.png">
    <img src="{visible.as_uri()}"><iframe src="{visible.as_uri()}"></iframe>
    <script src="{server.url}/chart.js"></script><canvas id=c></canvas>
    <div style="height: 4000px"></div><div style="height: 100px; background: teal"></div>
    <script type=module>alert("Hello");
    const pen = c.getContext("2d"); pen.fillStyle = await (await fetch("colour.json")).json();
    pen.fillRect(0, 0, 50, 50)</script>"""
    made = {"index.html": page, "style.css": "body {background: navy}", "colour.json": '"lime"'}
    for name, content in (made | {"图/a b.png": square("blue")}).items():
        put(tmp_path / "outputs" / name, content)
    (tmp_path / "outputs/link.png").symlink_to(visible)
    output = TrialOutput(files=named_files(tmp_path / "outputs"))
    drawn = output.drawing("index.html", 30)
    top, *_, bottom = drawn.pictures
    assert [area(top, one) for one in ("blue", "lime", "red")] == [10_000, 2_500, 0]
    assert (drawn.pages, area(top, "navy") > 0, area(bottom, "teal") > 0) == (3, True, True)
    assert drawn.unloaded == (f"{server.url}/chart.js", "outputs/link.png")
    put(tmp_path / "outputs/colour.json", '"yellow"')
    assert area(output.drawing("index.html", 1).pictures[0], "yellow") == 2_500


@slow
def test_chinese_is_drawn_in_its_own_letters(converters, tmp_path):
    if not any(Path("/usr/share/fonts").rglob("*CJK*")):
        pytest.skip("there is no CJK font")
    contents = [
        ("<h1>增长率", "utf-8"),
        ("<meta charset=gbk><h1>增长率", "gbk"),
        ("<h1>销售额", "utf-8"),
    ]
    first, same, other = (
        drawing_of(put(tmp_path / "a.html", text.encode(code)), 1).pictures
        for text, code in contents
    )
    assert first == same != other  # with no font, each letter would be the same box


@slow
def test_a_page_that_reloads_itself_is_drawn(converters, tmp_path):
    page = put(tmp_path / "a.html", '<meta http-equiv=refresh content=1><body bgcolor="navy">')
    assert drawing_of(page, 1).pictures


@slow
def test_a_page_that_never_answers_is_given_up(converters, tmp_path, monkeypatch):
    impatient = drawing.DRAW_WEB_PAGE.replace("signal.alarm(patience)", "signal.alarm(1)")
    monkeypatch.setattr(drawing, "DRAW_WEB_PAGE", impatient)
    page = put(tmp_path / "a.html", "<script>while (true);</script>")
    assert drawing_of(page, 1).problem == "frozen"


def test_programs_are_found_where_macos_has_them(tmp_path, monkeypatch):
    monkeypatch.delenv("EVALLIB_LIBREOFFICE")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(programs, "APPLICATIONS", [str(tmp_path)])
    app = tmp_path.resolve() / "LibreOffice.app"
    put(app / "Contents/Info.plist", "")
    (program := put(app / "Contents/MacOS/soffice", "")).chmod(0o755)
    assert programs.find("libreoffice") == program
    assert app in programs.folders_for(program)
