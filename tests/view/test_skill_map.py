import re
import sys
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup
from playwright.sync_api import expect

from evallib import view
from evallib.analyse.advice import row_anchor
from evallib.bundled import NOTEBOOKS
from evallib.compare.skill_map import skill_map_of
from evallib.grade.trials import grade_trials
from evallib.runner.notebook_run import NotebookRun
from evallib.store.summary import PassageResult
from evallib.suite.passages import passages_of
from evallib.view import listing
from evallib.view.report import page_of
from evallib.view.sections import Section
from tests.fakes import make_skill, put, says

BODY = """# Notes

A word on where this skill came from.

## Steps

1. End with the word **SIGNED**.
2. Leave the date out.
3. Name the `version`.
4. Write in English:
   - Never swear.
   - Keep it short.

See guide.md, when in doubt.
"""
# The words that a check quotes, and whether it passes with the skill and without.
OUTCOMES = {
    "End with the word": (True, False),
    "Leave the date out": (False, True),
    "Name the version": (False, False),
    "Write in English": (True, True),
    "Never swear": (True, True),
}
HOSTILE = (
    "</script></details></div><script>document.title='run'</script><img src=//x.invalid/a> <!-- "
    '$x^2$ \\(y\\) [a](http://x.invalid/b) ![c](http://x.invalid/d) `<i>` **<u>** " id="taken'
)
WIDE = f"""{HOSTILE}

# {HOSTILE}

Read https://x.invalid/{"long/" * 60} first.

```sh
{" " * 90}{"x" * 300}
```

| {" | ".join(["column"] * 30)} |
|{"---|" * 30}

- {"先阅读对话再检查仓库的状态" * 12}
"""


@pytest.fixture
def measured(skill, server, open_run):
    """Makes a run of a skill with this body, in which each quotation's check goes as given."""

    def run_of(body=BODY, outcomes=OUTCOMES, cases=3, trials=4, held_out=(), **settings):
        make_skill(skill, "Writes notes.", body=f"{body}\n\nMARKER")
        checks = [
            {"type": "contains", "value": f"<{n}>", "text": f"Obeys: {rule}", "rule": rule}
            for n, rule in enumerate(outcomes)
        ]
        evals = [{"id": n, "prompt": f"Task {n}.", "assertions": checks} for n in range(cases)]
        put(skill / "evals/evals.json", {"evals": [*evals, *held_out]})

        def agent(request):
            arm = 0 if "MARKER" in request.context else 1
            return says(" ".join(f"<{n}>" for n, one in enumerate(outcomes.values()) if one[arm]))

        server.script["trial"] = agent
        grade_trials(run := open_run(trials=trials, **settings))
        return NotebookRun.reading(run.iteration)

    return run_of


@pytest.fixture
def shown(monkeypatch):
    """Gives what a function of `view` displays, by media type."""

    def displayed(function, *arguments):
        found = {}
        monkeypatch.setattr("evallib.view.parts.display", lambda data, **_: found.update(data))
        function(*arguments)
        return found

    return displayed


@pytest.fixture
def drawn(shown):
    def parsed(run, *rows):
        return BeautifulSoup(shown(view.skill_map, run, *rows)["text/html"], "html.parser")

    return parsed


@pytest.fixture
def opened(shown, page, tmp_path):
    """Opens a page with a run's map and then its trials, as a report has them."""

    def open_page(run):
        parts = [shown(view.skill_map, run, skill_map_of(run.saved))]
        parts.append(shown(view.evidence, run, run.saved.trials))
        section = Section("map-page", "", [Markup(one["text/html"]) for one in parts])
        page.goto(put(tmp_path / "map.html", page_of("notes", "", [section])).as_uri())
        return page

    return open_page


def passage(html, words):
    [found] = [one for one in html.select(".block[id]") if words in one.select_one(".listing").text]
    return found


def numbered(html):
    return [(int(line["data-line"]), line.text) for line in html.select(".line")]


def many(count, every=10):
    """A body of so many passages, with a heading over every few."""
    heading = "\n## Part {}\n\n".format
    return "".join(
        f"{heading(n // every) if n % every == 0 else ''}- Do step {n} with care.\n"
        for n in range(count)
    )


def test_the_map_is_the_skills_own_text_in_order_with_its_line_numbers(measured, drawn, skill):
    put(skill / "guide.md", "Guide\r\n=====\r\n\r\n先读日志。\r\n")
    run = measured()
    files = drawn(run, skill_map_of(run.saved).sort_values("standing")).select(".source")

    assert [file.summary.b.text for file in files] == ["SKILL.md", "guide.md"]
    for file in files:
        lines = (skill / file.summary.b.text).read_text(encoding="utf-8").splitlines()
        start = 4 if lines[0] == "---" else 0  # after the front matter
        assert numbered(file) == [(n, line) for n, line in enumerate(lines, 1) if line][start:]
    assert [one.text.strip() for one in files[0].select(".heading")] == ["# Notes", "## Steps"]


@given(
    st.lists(
        st.sampled_from(
            ["", "# A", "- b", "  - c `d`", "1. **e**", "```", "> f", "---", "| g |", "|-|", "\th"]
        ),
        max_size=25,
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_each_line_with_text_is_listed_once_as_it_is_written(lines, end):
    content, text = end.join(lines).encode(), "\n".join(lines)
    passages = [
        PassageResult(file=one.file, line=one.line, last_line=one.last_line, text=one.text)
        for one in passages_of({"SKILL.md": content})
    ]
    taken = {n for one in passages for n in range(one.line, one.last_line + 1)}
    listed = [line for one in listing.blocks_of(text, passages, taken) for line in one.lines]
    written = enumerate(lines, 1)
    assert [(line.number, line.lead + line.text) for line in listed if line.text] == [
        (number, line) for number, line in written if line
    ]


def test_each_passage_has_its_standing_in_a_word_with_the_counts_and_a_key(measured, drawn):
    run = measured()
    html = drawn(run, skill_map_of(run.saved))
    expected = {
        "SIGNED": ("helps", "passed 12 of 12 with the skill, 0 of 12 without"),
        "date out": ("harms", "passed 0 of 12 with the skill, 12 of 12 without"),
        "version": ("ignored", "passed 0 of 12 with the skill, 0 of 12 without"),
        "English": ("known", "passed 12 of 12 with the skill, 12 of 12 without"),
    }
    for words, margin in expected.items():
        found = passage(html, words)
        assert (found.select_one(".standing").text, found.summary.text) == margin
    assert passage(html, "short").select_one(".standing").text == "untested"
    assert passage(html, "SIGNED")["id"] == row_anchor("passage", "SKILL.md:11")
    key = [one.text for one in html.select(".key .standing")]
    assert key == ["harms", "ignored", "known", "helps", "untested"]
    assert "It stays" in passage(html, "swear").text
    assert "It stays" not in passage(html, "English").text


def test_a_summarys_rules_give_the_same_map_as_the_frame(measured, shown, summarise):
    run = measured()
    from_frame = shown(view.skill_map, run, skill_map_of(run.saved))
    assert shown(view.skill_map, run, summarise(run)["rules"]) == from_frame
    assert "| SKILL.md:12 | harms | 2. Leave the date out. |" in from_frame["text/markdown"]


def test_background_is_not_called_untested_and_rows_left_out_are_not_shown(measured, drawn):
    run = measured(cases=1, trials=1)
    rows = skill_map_of(run.saved)
    rows.loc[rows["text"].str.contains("came from"), "kind"] = "background"
    html = drawn(run, rows[~rows["text"].str.contains("short")])
    assert "untested" not in str(passage(html, "came from"))
    assert "Keep it short" not in html.text


def test_without_standings_a_passage_is_only_tested_or_untested(measured, drawn):
    html = drawn(measured(cases=2, trials=1))
    assert {one.text for one in html.select(".standing")} == {"tested", "untested"}
    assert passage(html, "SIGNED").summary.text == "2 checks"
    assert not html.select(".evidence a")


def test_a_standing_leads_to_its_checks_and_to_failed_trials_first(measured, drawn):
    run = measured()
    found = passage(drawn(run, skill_map_of(run.saved)), "SIGNED")
    assert "Obeys: End with the word" in found.li.text
    failed, passed = found.select(".evidence p:has(a)")
    assert (failed.b.text, passed.b.text) == ("Failed without the skill:", "Passed with the skill:")
    assert [a["href"] for a in failed("a")] == [f"#trial-{n}-without-skill-1" for n in range(3)]
    assert failed.text.endswith("and 9 more")


def test_the_counts_name_an_old_version_as_such(measured, drawn, tmp_path):
    old = make_skill(tmp_path / "old/notes", "Writes notes.", body="Write notes.")
    run = measured(cases=1, trials=2, old_skill=old)
    counts = passage(drawn(run, skill_map_of(run.saved)), "SIGNED").summary.text
    assert counts == "passed 2 of 2 with the skill, 0 of 2 with the old version"


def test_a_held_out_case_makes_a_passage_tested_and_is_never_shown(measured, shown, drawn):
    check = {"type": "contains", "value": "SECRET", "text": "SECRET", "rule": "Keep it short"}
    case = {"id": "SECRET", "prompt": "SECRET", "assertions": [check], "held_out": True}
    run = measured(cases=1, trials=1, held_out=[case])
    for rows in ([], [skill_map_of(run.saved)]):
        assert "secret" not in str(shown(view.skill_map, run, *rows)).lower()
        found = passage(drawn(run, *rows), "short")
        assert "untested" not in str(found)
        assert "1 check in held-out cases" in found.text


def test_a_models_link_is_marked_as_a_models(measured, drawn):
    run = measured(cases=1, trials=1)
    links = run.saved.skill_map.links
    links[0] = links[0]._replace(linked_by="model")
    html = drawn(run)
    assert passage(html, "SIGNED").select_one(".standing").text == "tested †"
    assert "A model tied it" in passage(html, "SIGNED").li.text
    assert "† A model" in html.text
    assert "model" not in passage(html, "date out").text


def test_a_long_skill_is_folded_around_what_needs_attention(measured, drawn, skill):
    put(skill / "guide.md", "Be kind.")
    run = measured(f"{many(500)}\nSee guide.md.", {"Do step 255 with": (False, True)})
    html = drawn(run, skill_map_of(run.saved))
    assert len(html.select(".block[id]")) == len(run.saved.passages) > 500
    assert [one.has_attr("open") for one in html.select(".source")] == [True, False]
    in_sight = [one.select_one(".listing").text.strip() for one in html.select("[open] > .block")]
    assert {"## Part 25", "- Do step 255 with care."} <= set(in_sight)
    assert len(in_sight) < 20
    folds = [one.text for one in html.select(".fold > summary")]
    folded = sum(int(re.search(r"(\d+) untested", fold)[1]) for fold in folds)
    assert folded + sum(one.startswith("- ") for one in in_sight) == 502  # with the last two


def test_the_map_stays_small_however_many_passages_are_tested_and_trials_made(measured, shown):
    outcomes = {f"Do step {n} with": (False, False) for n in range(500)}
    run = measured(many(500), outcomes, cases=2, trials=5)
    text = shown(view.skill_map, run, skill_map_of(run.saved))["text/html"]
    assert text.count('href="#trial-') == 500 * 6
    assert len(text.encode()) < 700_000
    assert len(BeautifulSoup(text, "html.parser").select("[open] > .block")) < 60


def test_the_skills_text_stays_text(measured, shown, drawn):
    run = measured(WIDE, {HOSTILE: (True, False)}, cases=1, trials=1)
    html = drawn(run, skill_map_of(run.saved))
    assert not html.select("script, img, i, u, #taken, a:not([href^='#'])")
    assert (5, HOSTILE) in numbered(html)
    assert "mathjax_ignore" in html.div["class"]
    markdown = shown(view.skill_map, run, skill_map_of(run.saved))["text/markdown"]
    assert "/script" in markdown
    assert not re.search(r"<|(?<!\\)[$\[]", markdown)


@pytest.mark.browser
@pytest.mark.slow
def test_a_map_loads_nothing_and_fits_a_phone(measured, opened, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 375, "height": 700})
    opened(measured(WIDE, {HOSTILE: (True, False), "先阅读对话": (False, True)}))
    page.evaluate("document.querySelectorAll('.map details').forEach(one => one.open = true)")

    assert (len(requests), page.title()) == (1, "notes · evallib")
    past_the_edge = """[...document.querySelectorAll('.map *')]
        .filter(one => one.getBoundingClientRect().right > 375).length"""
    assert page.evaluate(past_the_edge) == 0


@pytest.mark.browser
@pytest.mark.slow
def test_each_standing_has_a_shape_of_its_own_in_print_too(measured, opened):
    page = opened(measured())
    page.emulate_media(media="print")
    shapes = """Object.fromEntries([...document.querySelectorAll('.block .standing')]
        .map(one => [one.innerText, getComputedStyle(one, '::before').content]))"""
    assert len(set(page.evaluate(shapes).values())) == 5


@pytest.mark.browser
@pytest.mark.slow
def test_links_reach_a_folded_passage_and_a_folded_trial(measured, opened, skill):
    put(skill / "guide.md", many(40).replace("step", "thing"))
    page = opened(measured(f"{many(100)}\nSee guide.md.", {"Do step 50 with": (False, True)}, 1))
    folded = page.get_by_text("Do thing 20 with")
    assert not folded.is_visible()
    page.goto(f"{page.url}#{folded.evaluate('one => one.closest(`.block`).id')}")
    expect(folded).to_be_in_viewport()

    page.locator(".harms summary").click()
    trial = page.locator("#trial-0-with-skill-3")
    assert not trial.is_visible()
    page.locator(".harms a", has_text="trial 3").first.click()
    expect(trial).to_be_in_viewport()


@pytest.mark.slow
def test_the_map_follows_the_first_screen_once_and_links_to_no_trial_that_is_left_out(
    measured, cli, skill, hosted, edit
):
    measured(cases=1, trials=1)
    lab = edit("04", old="view.evidence(run, trial_rows)", new="view.evidence(run, trial_rows[:1])")
    report = Path(cli("run", skill, *hosted, "--only", "tasks", "--notebooks", lab)[1]["report"])
    html = BeautifulSoup(report.read_text(encoding="utf-8"), "html.parser")

    assert [one["id"] for one in html.select("#answers, #map, #trials")] == [
        "answers",
        "map",
        "trials",
    ]
    assert not html.select_one("#map").find_all_previous("figure")
    targets = {one["href"][1:] for one in html.select("a[href^='#']")}
    assert targets <= {one["id"] for one in html.select("[id]")}
    assert "trial-0-with-skill-1" in targets
    assert "Failed without the skill: " in passage(html, "SIGNED").text


@pytest.mark.browser
@pytest.mark.slow
def test_jupyterlab_finds_no_formula_in_the_map_and_has_light_colours_when_dark(
    measured, lab, skill, tmp_path, monkeypatch
):
    monkeypatch.setenv("JUPYTERLAB_SETTINGS_DIR", str(tmp_path / "settings"))  # for the theme
    folder = measured(f"{BODY}\n{HOSTILE}").iteration.folder
    cells = [
        f"import evallib\nfrom evallib import view\n\nfolder = {str(folder)!r}",
        "run = evallib.start({'iteration': folder, 'measure': False})",
        "from evallib.compare.skill_map import skill_map_of",
        "view.skill_map(run, skill_map_of(run.saved))",
        "view.evidence(run, run.saved.trials)",
    ]
    notebook = nbformat.read(NOTEBOOKS / "04_grading.ipynb", 4)  # for its choice of kernel
    notebook.cells = list(map(nbformat.v4.new_code_cell, cells))
    put(tmp_path / "lab/map.ipynb", nbformat.writes(notebook))
    with lab("map.ipynb", "lab", skill) as page:
        standing = page.locator(".map .block.harms .standing")
        colour = "one => getComputedStyle(one).color"
        on_light = standing.evaluate(colour)
        page.locator("#trials").wait_for(state="attached")
        page.set_viewport_size({"width": 1440, "height": 1000})
        assert page.locator(".map .line", has_text=HOSTILE).count() == 1
        assert page.locator(".map :is(mjx-container, img, script)").count() == 0
        change = "theme => jupyterapp.commands.execute('apputils:change-theme', {theme})"
        page.evaluate(change, "JupyterLab Dark")
        expect(standing).not_to_have_css("color", on_light, timeout=90_000)
        page.locator(".map .block.harms summary").click()
        page.locator(".map .block.harms a", has_text="trial 1").first.click()
        expect(page.locator("#trial-0-with-skill-1")).to_be_in_viewport(timeout=90_000)


@pytest.mark.browser
@pytest.mark.slow
def test_the_map_of_a_long_skill_takes_about_one_screen(measured, opened, skill):
    for number in range(12):
        put(skill / f"guide{number}.md", f"Keep to rule {number} of this guide.")
    links = " ".join(f"See guide{number}.md." for number in range(12))
    wordy = many(150, every=3).replace("with care", "with care" + ", and then check it" * 8)
    outcomes = {f"Do step {n} with": (n % 2 == 0, False) for n in range(100, 140)}
    outcomes |= {"Do step 149 with": (False, True), "Keep to rule 7": (False, True)}
    page = opened(measured(f"{wordy}\n{links}", outcomes))
    assert page.locator("#map").bounding_box()["height"] <= 780
    assert [one.is_visible() for one in page.locator(".block.harms").all()] == [True, True]


def test_a_notebook_shows_the_whole_skill(measured, drawn, monkeypatch):
    run = measured(many(100), {"Do step 50 with": (False, True)}, cases=1, trials=1)
    monkeypatch.setattr(sys.modules["evallib.view.skill_map"], "is_interactive_notebook", lambda: 1)
    assert len(drawn(run, skill_map_of(run.saved)).select("[open] > .block[id]")) == 101
