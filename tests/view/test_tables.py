import pandas as pd
import pytest
from bs4 import BeautifulSoup
from markupsafe import Markup

from evallib import view
from evallib.analyse.advice import row_anchor, trial_anchor
from evallib.view.report import page_of
from evallib.view.sections import Section
from tests.fakes import put

TRIALS = pd.DataFrame(
    {
        "case": [7, 8, 9],
        "name": ["export", "search", "login"],
        "arm": "with_skill",
        "run": [1, 2, 1],
        "passed": [0, None, 2],
        "errors": 0,
        "error": None,
    }
)
A4 = 688  # pixels, within the page's margins


@pytest.fixture
def tabled(monkeypatch):
    """Gives what `view.table` displays, as parsed HTML and as Markdown."""

    def displayed(*arguments, **keywords):
        found = {}
        monkeypatch.setattr("evallib.view.parts.display", lambda data, **_: found.update(data))
        view.table(*arguments, **keywords)
        return BeautifulSoup(found["text/html"], "html.parser"), found["text/markdown"]

    return displayed


@pytest.mark.parametrize(
    ("shaped", "line"),
    [
        (lambda frame: frame, "| a | 0.049 | 3.2 | 50% | no |"),
        (lambda frame: frame.groupby("arm")["p"].mean(), "| a | 0.049 |"),
        (lambda frame: frame.pivot_table(index="arm", columns="ok", values=["p"]), "| a | 0.049 |"),
    ],
)
def test_a_table_of_ones_own_keeps_its_figures_and_its_index(tabled, shaped, line):
    rows = [("a", 0.049, 3.2, 0.5, False), ("b", 0.5, 1, 1, True)]
    frame = pd.DataFrame(rows, columns=["arm", "p", "rate", "pass_rate", "ok"])
    markdown = tabled(shaped(frame))[1]
    assert line in markdown
    assert "loaded" not in markdown  # this rate is not a request's


def test_a_blank_column_is_left_out_and_a_constant_is_said_once(tabled):
    html, markdown = tabled(TRIALS, "name", "arm", "passed", "errors", "error")
    assert [one.text for one in html("th")] == ["case", "passed"]
    assert html.text.count("with the skill") == markdown.count("with the skill") == 1


def test_an_arms_column_stays_beside_the_others_though_it_is_constant(tabled):
    checks = {"check": ["a", "b"], "with_skill": "1 of 1", "without_skill": ["0 of 1", "1 of 1"]}
    assert "| a | 1 of 1 | 0 of 1 |" in tabled(pd.DataFrame(checks))[1]


def test_an_unknown_is_not_a_zero(tabled):
    html, _ = tabled(TRIALS)
    assert [one.text for one in html.select("[data-name=passed]")] == ["0", "unknown", "2"]


def test_one_row_is_no_table_and_keeps_its_values_its_id_and_its_link(tabled):
    row = pd.DataFrame([{"case": "export", "assertion": "Is signed", "passed": 3}])
    html, markdown = tabled(row, anchor="checks")
    assert not html.table and "|" not in markdown
    assert [one.text for one in html("dd")] == ["export", "Is signed", "3"]
    assert html.find(id=row_anchor("checks", "export", "Is signed"))
    assert html.a["href"] == f"#{row_anchor('case', 'export')}"


def test_a_row_leads_to_its_trial_or_else_to_its_case(tabled):
    link = tabled(TRIALS, "passed", "name")[0]("a")[1]
    assert (link.text, link["href"]) == ("search", f"#{trial_anchor(8, 'with_skill', 2)}")
    by_case = tabled(TRIALS.groupby("case")["run"].max())[0]
    assert by_case.a["href"] == f"#{row_anchor('case', 7)}"


def test_rows_past_the_most_are_folded(tabled):
    html, _ = tabled(pd.DataFrame({"n": range(9)}), most=3)
    assert (html.summary.text, len(html.details("td")), len(html("td"))) == ("6 more rows", 6, 9)


@pytest.mark.browser
def test_wide_and_chinese_tables_are_read_whole_on_a_phone_and_in_print(tabled, page, tmp_path):
    def frame(columns, text):
        return pd.DataFrame({f"第{n}季度销售额": [f"{text}{n}", text] for n in range(columns)})

    texts = ["华东地区销售", "a_long_name_with_no_space_", "比去年同期增长很多" * 6]
    blocks = [Markup(tabled(frame(n, text))[0].div) for n in (3, 7, 12) for text in texts]
    page.goto(put(tmp_path / "a.html", page_of("a", "", [Section(blocks=blocks)])).as_uri())
    cells = "[...document.querySelectorAll('td')].map(one => one.getBoundingClientRect())"
    for media, width in [("screen", 1280), ("screen", 390), ("print", A4)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        boxes = page.evaluate(cells)
        assert min(box["width"] for box in boxes) > 55  # several characters to a line
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert width == 1280 or max(box["right"] for box in boxes) <= width
