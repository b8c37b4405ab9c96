"""One file on a page: how it looks, what is said to be missing, and the way to the file itself."""

import os
import re
import zipfile
from pathlib import Path

import pypdfium2
import pytest
from markupsafe import Markup

from evallib.grade.trial_output import TrialOutput
from evallib.rendering import Drawing
from evallib.store.records import FolderState
from evallib.view.outputs import BRIEF, ROOM, Viewer, render_inputs
from evallib.view.report import page_of
from evallib.view.sections import Section
from tests.fakes import put
from tests.view import documents

SCRIPTED = "<h1>Plain</h1><script>document.title = 'ran'</script>"
CELLS = """[...document.querySelectorAll('.sheet td')].filter(cell => cell.checkVisibility())
    .map(cell => {
        const range = document.createRange(), box = cell.closest('.text').getBoundingClientRect();
        range.selectNodeContents(cell);
        const lines = new Set([...range.getClientRects()].map(line => line.top)).size;
        return [cell.textContent, lines, range.getBoundingClientRect().right <= box.right];
    })"""


@pytest.fixture
def render(tmp_path):
    """Renders files as a trial's outputs, for a report in `tmp_path` unless it is to be blind."""

    def rendered(files, room=ROOM, reply="", **given):
        home = tmp_path / "eval-1/with_skill/run-1/outputs"
        for name, content in files.items():
            put(home / name, content)
        output = TrialOutput(reply=reply, files={name: home / name for name in files}, events=[])
        return Viewer(output, tmp_path / "inputs", room, **{"page": tmp_path} | given).render()

    return rendered


@pytest.fixture
def show(render, page, tmp_path):
    """Opens a report that has files in the left half of its width, and gives what it requested."""

    def shown(files, **given):
        half = render(files, **given)
        halves = f'<div class="ev"><div class="columns"><div>{half}</div><div></div></div></div>'
        put(
            tmp_path / "report.html",
            page_of("Files", "", [Section("trials", "", [Markup(halves)])]),
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        return [url for url in requests[1:] if not url.startswith("data:")]

    return shown


def omissions(html):
    found = re.findall(r'<p class="quiet omitted">(.*?)</p>', html)
    return [re.sub("<.*?>", "", sentence) for sentence in found]


def printed(page):
    return [one.get_textpage().get_text_range() for one in pypdfium2.PdfDocument(page.pdf())]


@pytest.mark.browser
def test_a_deck_is_shown_as_slides_that_a_click_enlarges(show, page, converters):
    show({"sales.pptx": documents.deck()})
    slides = page.locator(".file").first.locator(".pages img")
    assert slides.count() == 5
    assert page.locator(".omitted").count() == 0
    assert page.locator(".slide").all_inner_texts() == [f"Slide {n}" for n in range(1, 6)]
    assert page.locator(".note").inner_text() == "Speaker's note: Pause here for questions."
    small = slides.nth(1).bounding_box()
    assert small["y"] < page.locator(".slide").first.bounding_box()["y"]
    for close in (slides.nth(1).click, lambda: page.keyboard.press("Escape")):
        slides.nth(1).click()
        assert slides.nth(1).bounding_box()["width"] > 3 * small["width"]
        close()
        assert slides.nth(1).bounding_box()["width"] == small["width"]


def test_a_web_page_is_a_picture_that_names_what_it_could_not_load(render, converters):
    html = render({"a.html": f'{SCRIPTED}<script src="https://cdn.invalid/chart.js"></script>'})
    assert ("<img" in html, "<iframe" in html) == (True, False)
    [said] = omissions(html)
    assert "without https://cdn.invalid/chart.js" in said


@pytest.mark.browser
def test_without_chromium_a_web_page_keeps_its_style_and_pictures(show, page):
    files = documents.web_pages()
    files["index.html"] += '<img src="gone.png"><p>' + "Far down. " * 3000 + "The end."
    files["style.css"] += "body { background: url(chart.png) } </style><h2>Broke out</h2>"
    assert show(files) == []

    def block(name):
        (found := page.locator(".file", has=page.locator("h5", has_text=name))).hover()
        return found

    frame = block("index.html").frame_locator("iframe")
    style = "tag => getComputedStyle(tag)"
    assert frame.locator("h1").evaluate(f"{style}.backgroundColor") == "rgb(0, 0, 128)"
    assert "data:image/png" in frame.locator("body").evaluate(f"{style}.backgroundImage")
    assert frame.locator("img").first.evaluate("img => img.naturalWidth") == 500
    assert frame.locator("h2").count() == 0
    assert "without gone.png" in block("index.html").locator(".omitted").inner_text()
    assert "install Chromium" in block("drawn.html").locator(".omitted").inner_text()
    chinese = block("chinese.html").frame_locator("iframe")
    assert chinese.locator("h1").inner_text() == "季度销售报告"


def test_without_libreoffice_the_text_says_what_it_lacks(render):
    html = render({"memo.docx": documents.memo(), "sales.xlsx": documents.workbook()})
    first, second = omissions(html)
    assert first == second
    assert "charts, pictures and layout are not shown without LibreOffice" in first
    assert "2. Review the prices" in html
    assert "1,500.00" in html


@pytest.mark.parametrize(
    ("name", "content", "room", "said"),
    [
        ("a.csv", "n,m\n" + "1,2\n" * 249, ROOM, "Rows 201 to 250 of 250 are not shown."),
        ("a.csv", "n,m\n" + "1,2\n" * 200_000, ROOM, "Only the start of the text is shown."),
        ("a.txt", "<>" * 100_000, ROOM, "Only the start of the text is shown."),
        ("a.md", "长" * 5_000, 9_000, "Only the start of the text is shown."),
        ("a.md", "![A chart](https://x.invalid/a.png)", ROOM, "It is shown without https://x."),
        ("a.bin", b"\0\1", ROOM, "A file of this kind cannot be shown"),
        ("a.txt", "", ROOM, "The file is empty."),
        ("a.png", b"\0\1", ROOM, "The picture is not shown, because the file could not be drawn"),
        ("a.png", b"\0" * 9_000, 4_000, "The picture is not shown, because this page has no room"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_left_out_is_said(render, name, content, room, said):
    [sentence] = omissions(render({name: content}, room))
    assert sentence.startswith(said)


@pytest.mark.parametrize(
    ("problem", "said"),
    [
        ("no_sandbox", "sandbox"),
        ("timed_out", "too long"),
        ("frozen", "froze the browser"),
        ("out_of_time", "evallib analyze"),
    ],
)
def test_a_converter_that_gives_nothing_is_named(render, monkeypatch, problem, said):
    monkeypatch.setattr(TrialOutput, "drawing", lambda *_, **__: Drawing(problem=problem))
    html = render({"sales.pptx": documents.deck()})
    assert said in omissions(html)[0]
    assert "Sales this quarter" in html


def test_a_document_comes_before_what_it_was_made_with(render):
    names = ["a.py", "b.png", "c.md", "index.html"]
    assert re.findall('download="(.*?)"', render(dict.fromkeys(names, "Text"))) == names[::-1]


def test_a_damaged_document_is_not_taken_for_an_empty_one(render):
    assert "could not be read" in omissions(render({"memo.docx": "Not a Word file."}))[-1]


def test_pages_past_the_room_are_counted(render):
    files = {"handout.pdf": documents.nine_pages()}
    assert (render(files).count("<img"), omissions(render(files))) == (9, [])
    shown = (html := render(files, 150_000)).count("<img")
    assert 0 < shown < 8
    assert omissions(html)[0].startswith(f"Pages {shown + 1} to 9 of 9 are not pictured.")
    assert "Page 9" in html


@pytest.mark.parametrize("room", [700, BRIEF, 5_000, 20_000, 90_000, 400_000])
def test_a_trial_keeps_to_its_room(render, room):
    files = {name: one for case in documents.by_case().values() for name, one in case.items()}
    files["wide.csv"] = "\n".join([",".join(["长的列名" * 9] * 90), *[",".join("<" * 90)] * 300])
    files["again.md"] = f"[a]: {'x' * 20_000}\n\n" + "![](chart.png) [a] " * 500
    for some in (files, *({name: files[name]} for name in ("wide.csv", "log.txt", "sales.pptx"))):
        html = render(some, room, reply="好 & " * 50_000)
        assert len(html.encode()) <= room
        unlinked = sum(map(int, re.findall(r"(\d+) (?:more )?files? (?:is|are) in <code>", html)))
        assert html.count(" download=") + unlinked == len(some)
        assert room < 5_000 or not unlinked


@pytest.mark.browser
def test_a_file_that_does_not_fit_is_a_click_away_and_never_runs(show, page, tmp_path):
    padding = f"<!--{os.urandom(50_000).hex()}-->"
    svg = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
    files = {
        "a b#.HTML": SCRIPTED + padding,
        "b.svg": svg + padding,
        "c.zip": padding,
        "d.txt": "D",
    }
    show(files, room=30_000)
    for name, content in files.items():
        block = page.locator(".file", has=page.locator("h5", has_text=name))
        with page.expect_download() as download:
            block.locator("h5 a").click()
        saved = Path(download.value.path())
        is_zipped = name in ("a b#.HTML", "b.svg")
        assert (zipfile.Path(saved, name) if is_zipped else saved).read_text() == content
        assert ("works only in the workspace" in block.inner_text()) == (name != "d.txt")
    assert page.url == (tmp_path / "report.html").as_uri()


def test_a_blind_view_gives_a_file_of_any_size_and_no_path(render, tmp_path):
    files = {"big.bin": os.urandom(400_000)}
    assert len(html := render(files, 5_000, page=None)) > 400_000
    served = render(files, page=None, serve=lambda file: "/file/1")
    assert 'download="big.bin" href="/file/1"' in served
    assert "with_skill" not in html + served
    put(tmp_path / "inputs/big.bin", files["big.bin"])
    assert 'href="/file/2"' in render_inputs(tmp_path / "inputs", serve=lambda file: "/file/2")


@pytest.mark.parametrize(
    ("markdown", "html"),
    [
        ("**增长率：**25%", "<strong>增长率：</strong>25%"),
        ("他说**“好”**的", "他说<strong>“好”</strong>的"),
        ("**甲：**1，**乙：**2", "<strong>甲：</strong>1，<strong>乙：</strong>2"),
        ("`**率：**2` 和 3 * 4 * 5", "<code>**率：**2</code> 和 3 * 4 * 5"),
        ("[data][1]\n\n[1]: https://x.invalid/表", '<u title="https://x.invalid/表">data</u>'),
        ("a<br>b <img src=x onerror=y>", "a<br>b &lt;img src=x onerror=y&gt;"),
    ],
)
def test_markdown_reads_as_it_was_meant(render, markdown, html):
    assert html in render({}, reply=markdown)


@pytest.mark.browser
def test_markdown_has_its_own_pictures_and_loads_nothing(show, page):
    text = "![Ours](../图%20a.png) ![Theirs](https://x.invalid/a.png) <https://x.invalid/b>"
    files = {"docs/a.md": text, "图 a.png": documents.chart()}
    assert show(files, reply="![Again](</work/outputs/图 a.png>)") == []
    widths = page.locator(".prose img").evaluate_all("all => all.map(img => img.naturalWidth)")
    assert widths == [500, 500]
    assert page.locator(".prose a").count() == 0


@pytest.mark.browser
def test_a_wide_chinese_table_can_be_read_at_any_width(show, page):
    rows = [documents.HEADINGS.split(), documents.ROW.split()]
    table = "\n".join(map(",".join, rows))
    show({"a.md": documents.chinese_summary(), "b.csv": table, "c.csv": "城市,温度\n北京,12"})
    for width in (1280, 800, 390):
        page.set_viewport_size({"width": width, "height": 800})
        cells = page.evaluate(CELLS)
        assert {*rows[1], "城市", "北京"} <= {text for text, _, _ in cells}
        assert all(fits and (lines == 1 or len(text) > 3 * lines) for text, lines, fits in cells)
    on_paper = "".join("".join(printed(page)).split())
    assert on_paper.count("提前三个月开始续约谈判") == on_paper.count("下一步计划") == 5


@pytest.mark.browser
def test_a_long_text_prints_on_a_few_pages_with_a_mark(show, page):
    show({"short.txt": "One line."} | documents.by_case()["log"], reply="The reply.")
    pages = printed(page)
    assert len(pages) <= 4
    assert " ".join(pages).count("is cut in print") == 1
    assert "The reply." in "".join(pages[-2:])


@pytest.mark.browser
def test_the_text_beside_a_picture_prints_whole(show, page):
    show({"handout.pdf": documents.nine_pages()})
    assert "Page 9" in "".join(printed(page))


@pytest.mark.parametrize("above", ["", "A title\n"])
def test_a_table_with_an_empty_corner_is_labelled_by_its_headings(render, above):
    rows = ",January,February,September\nNorthern,1,2,3\nSouthern,4,5,6\n"
    labels = re.findall('data-label="(.*?)"', render({"a.csv": above + rows}))
    assert labels == ["January", "February", "September"] * 2


def test_files_that_were_not_kept_are_named(tmp_path):
    state = FolderState(left_out=["outputs/film.mp4"], bulk={"node_modules": 900})
    [said] = omissions(Viewer(TrialOutput(reply="Done.", state=state), tmp_path).render())
    assert "also left outputs/film.mp4" in said and "900 files in node_modules" in said
