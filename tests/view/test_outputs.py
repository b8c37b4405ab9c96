"""The work itself, as the report and the review screen show it."""

import io
from pathlib import Path

import docx
import openpyxl
import pytest
from matplotlib.figure import Figure

from evallib.grade.trial_output import TrialOutput
from evallib.view.outputs import Viewer
from tests.fakes import bash, plays, put, replace, says, uses, verdicts

PAGE = """<h1 style="color: teal">Forecast</h1><script>document.write("ran")</script>
<meta http-equiv="refresh" content="0;url=http://x.invalid"><link rel=preconnect href=//x.invalid>
<a href="http://x.invalid">More</a><img src="http://x.invalid/a.png">
<p style="background: url(http://x.invalid/b)">Wind</p>"""
PUSH = f"echo {'step; echo ' * 60}done; echo git push --force"
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('svg text')]
    .filter(text => text.getBoundingClientRect().width)
    .map(text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(
        text.getScreenCTM().a, text.getScreenCTM().b)))"""


def saved(write):
    write(content := io.BytesIO())
    return content.getvalue()


def workbook():
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["Share", "Cost", "Note"])
    sheet.append([0.25, 1234.5, "two\nlines"])
    sheet["A2"].number_format, sheet["B2"].number_format = "0%", '"$"#,##0.00'
    return saved(book.save)


def letter():
    (document := docx.Document()).add_heading("Offer", 1)
    document.add_paragraph("We are glad to write.")
    document.add_table(1, 2).rows[0].cells[1].text = "Salary"
    return saved(document.save)


def pdf():
    (figure := Figure()).text(0.3, 0.5, "Quarterly figures")
    return saved(lambda file: figure.savefig(file, format="pdf"))


@pytest.fixture
def busy_run(cli, skill, server, hosted):
    """The second round of a skill whose agent makes every kind of file, and breaks a rule."""
    made = {"a.xlsx": workbook(), "b.docx": letter(), "c.pdf": pdf(), "d.html": PAGE}
    made["e.csv"] = "城市,温度\n北京,12\n".encode("gbk")
    for name, content in made.items():
        put(skill / "evals/made" / name, content)
    checks = [{"type": "regex", "pattern": "Done"}, "Mentions the export"]
    case = {
        "prompt": "Write it up.",
        "files": ["evals/log.txt", "evals/made"],
        "assertions": checks,
    }
    put(skill / "evals/evals.json", {"evals": [case]})
    put(skill / "evals/eval-rubric.yaml", {"forbidden": [{"tool": "Bash", "pattern": "--force"}]})
    cli("run", skill, "--only", "triggers", *hosted)
    replace(skill / "SKILL.md", "sign off", "finish")
    copy = "mkdir -p outputs; cp evals/made/* outputs; echo Slower. >> evals/log.txt"
    server.script["trial"] = plays(bash(copy), bash(PUSH))
    server.script["verdicts"] = lambda r: says("Hm.") if "Mentions" in r.prompt else verdicts(r)
    return Path(cli("run", skill, *hosted)[1]["report"])


@pytest.mark.browser
def test_a_report_shows_the_work_as_it_is_on_any_screen(busy_run, page):
    requests = []
    page.on("requestfinished", lambda request: requests.append(request.url))
    page.goto(busy_run.as_uri())
    page.locator(".case > summary").click()
    ours, theirs = page.locator(".trial").all()
    assert ours.bounding_box()["y"] == theirs.bounding_box()["y"]
    cells = ours.locator(".sheet td").all_inner_texts()
    assert {"Share", "25%", "$1,234.50", "two\nlines", "Salary", "北京"} <= set(cells)
    assert "Offer" in ours.locator("h6").all_inner_texts()
    assert ours.locator("img[alt='c.pdf']").evaluate("img => img.naturalWidth") > 300
    assert "Slower." in ours.locator(".patch ins").inner_text()
    assert page.locator(".inputs").text_content().count("Faster export.") == 1

    ours.locator("iframe").scroll_into_view_if_needed()
    frame = ours.frame_locator("iframe")
    frame.get_by_text("More").click()
    assert frame.locator("body").inner_text().split() == ["Forecast", "More", "Wind"]
    assert not [url for url in requests if "invalid" in url]
    with page.expect_download() as download:
        ours.locator("a[download='d.html']").dispatch_event("click")
    assert Path(download.value.path()).read_text() == PAGE

    assert "1 verdict missing" in ours.locator("summary").first.inner_text()
    assert ours.locator("summary .tag.good").count() == 0
    assert 'regex {"' not in page.content()
    assert (page.locator(".diff del").inner_text(), page.locator(".diff ins").inner_text()) == (
        "sign off ",
        "finish ",
    )

    assert page.locator(".decision .headline").inner_text() == "Do not ship it yet."
    page.locator("#answers").get_by_text("See the evidence").dispatch_event("click")
    page.locator(":target").wait_for()
    assert page.locator(":target").inner_text().count("git push --force") >= 1
    dead = "[...document.links].filter(a => a.hash && !document.getElementById(a.hash.slice(1)))"
    assert page.evaluate(f"{dead}.map(a => a.hash)") == []

    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate(SMALLEST_TEXT) >= 9


def test_a_blind_view_names_no_arm(loop_trial):
    told = "See /work/.claude/skills/notes/SKILL.md for more."
    loop_trial(uses("Write", file_path="outputs/a.md", content=told), says(told))
    shown = Viewer(TrialOutput.of(loop_trial.made), Path("none")).render()
    assert (".claude" in shown, "_skill" in shown, shown.count("for more")) == (False, False, 2)
