"""How executed notebooks become a page. These are made by hand, so no kernel runs."""

import re
from types import SimpleNamespace

import nbformat
import pypdfium2
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect

from evallib.view.report import write_report
from evallib.view.templates import FOLDER, STYLE_FILES
from tests.fakes import put

OURS, USERS = "ours()", "print('mine')"


def prose(text, *tags):
    return new_markdown_cell(text, metadata={"tags": list(tags)})


def code(*outputs, source=OURS, tags=()):
    return new_code_cell(source, outputs=list(outputs), metadata={"tags": list(tags)})


def said(text, anchor="", markdown=None):
    html = f'<p id="{anchor}">{text}</p>' if anchor else f"<p>{text}</p>"
    return new_output("display_data", {"text/html": html, "text/markdown": markdown or text})


def asked(text, anchor=""):
    question = {"question": {"text": text, "anchor": anchor}}
    return new_output("display_data", {"text/html": text}, metadata=question)


def printed(text):
    return new_output("stream", name="stdout", text=text)


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes a report of these notebooks. All their prose is ours, unless it says "mine"."""

    def report_of(*notebooks):
        sources = {cell.source.strip() for cells in notebooks for cell in cells}
        ours = {source for source in sources if "mine" not in source}
        monkeypatch.setattr("evallib.view.sections._shown_in_bundled_notebooks", lambda: ours)
        files = [
            put(tmp_path / f"0{number}.ipynb", nbformat.writes(new_notebook(cells=cells)))
            for number, cells in enumerate(notebooks)
        ]
        manifest = SimpleNamespace(skill="notes", created="2026-01-02T03", model="a-model")
        iteration = SimpleNamespace(manifest=manifest, folder=tmp_path, out=tmp_path)
        write_report(files, iteration, edited=False)
        return BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser")

    return report_of


def outline(html):
    """Each section's words, with a > before those of a folded one."""
    words = ((one, " ".join(one.text.split())) for one in html.select("main > *"))
    return [f"> {text}" if one.name == "details" else text for one, text in words]


def test_a_few_sections_lead_from_any_notebook_and_the_rest_are_folded(written, tmp_path):
    first = [prose("## Cost?"), code(said("$1")), code(asked("Map?"), said("m", "map"))]
    first += [prose("## Hidden", "explore"), code(said("Ship.", "answers"))]
    second = [code(asked("Wrong?", "misfires"), said("w")), prose("## Made?\nSee."), code()]
    second += [code(said("t", "trials")), code(said("secret"), tags=["explore"])]
    sections = ["Ship.", "Map? m", "Made? See. t", "Wrong? w", "> Cost? $1"]
    assert outline(written(first, second)) == sections
    markdown = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert markdown.startswith("# notes\n\nShip.\n\n## Map?\n\nm\n\n## Cost?\n\n$1\n\n")


def test_a_section_whose_code_shows_nothing_is_left_out_with_its_prose(written):
    cells = [prose("# Title\nIntro.\n## Empty?\nWhy."), code(), code(asked("Nothing?"))]
    cells += [prose("## Full?\n```\n## no heading\n```"), code(said("yes"))]
    assert outline(written(cells)) == ["> Full? ## no heading yes"]


def test_a_users_cells_are_in_sight_wherever_they_stand(written):
    cells = [code(printed("at the top"), source=USERS)]
    cells += [prose("## Ours?"), code(said("a")), code(printed("within"), source=USERS)]
    cells += [prose("## Hidden", "explore"), prose("A note of mine.")]
    cells += [prose("## Split?"), code(asked("Own?"), said("b"), source=USERS), code(said("c"))]
    cells += [code(printed("on top"), source=USERS, tags=["first"]), code(said("d"))]
    html = written([code(said("Ship.", "answers")), code(asked("Map?", "map"), said("m"))], cells)
    assert outline(html) == [
        "Ship.",
        "on top",
        "Map? m",
        "Added to 01.ipynb at the top",
        "Ours? a within",
        "Added to 01.ipynb A note of mine.",
        "Own? b",
        "> Split? c d",
    ]
    assert (
        "at the top" in html.select_one(html.nav.find(string="Added sections").parent["href"]).text
    )


def test_no_link_is_left_without_its_target(written, tmp_path):
    links = '<a href="#here">kept</a> <a href="#gone"><b>words</b></a>'
    links += '<a class="see" href="#gone">x</a>'
    markdown = "a ([evidence](report.html#here)) b ([evidence](report.html#gone))"
    html = written([code(said(links, "here", markdown))])
    assert (outline(html), [a.text for a in html.main("a")]) == (["kept words"], ["kept"])
    assert "a ([evidence](report.html#here)) b\n" in (tmp_path / "report.md").read_text("utf-8")


@pytest.mark.browser
def test_a_link_opens_its_fold_and_only_what_is_in_sight_is_printed(written, page, tmp_path):
    top = said('<a href="#cost">why</a>', "answers")
    texts = [f"<pre>{'A line.<br>' * lines}</pre>" for lines in (3000, *[2] * 20)]
    log = said(f"<div class='ev'>{''.join(texts)}</div>")
    folds = [code(asked("Cost?", "cost"), said("$1")), code(asked("Other?"), said("no"))]
    written([code(top, log), *folds, code(asked("To do?"), said("Mend it.", "todo"))])
    page.goto((tmp_path / "report.html").as_uri())
    assert not page.get_by_text("$1").is_visible()
    page.get_by_text("why").click()
    expect(page.get_by_text("$1")).to_be_in_viewport()

    printed = pypdfium2.PdfDocument(page.pdf(format="A4"))
    text = " ".join(sheet.get_textpage().get_text_bounded() for sheet in printed)
    assert len(printed) <= 3
    assert text.count("cut here") == 1
    assert all(words in text for words in ("$1", "Mend it.", "What was folded"))
    assert "Other?" not in text


def test_a_class_that_one_part_styles_everywhere_is_no_other_parts():
    """style.css has the classes that are shared. The other sheets must keep to their own part."""
    templates = {file.stem: file.read_text(encoding="utf-8") for file in FOLDER.glob("*.html")}
    del templates["page"]  # which is outside any `.ev`
    for sheet in (FOLDER / name for name in STYLE_FILES if name != "style.css"):
        unscoped = re.findall(r"\.ev \.([\w-]+)\s*[{,]", sheet.read_text(encoding="utf-8"))
        for name, html in templates.items():
            used = re.findall(r"[\w-]+", " ".join(re.findall(r'class="([^"{]*)', html)))
            assert name == sheet.stem or not {*unscoped} & {*used}, (sheet.name, name)
