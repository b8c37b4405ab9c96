"""The editors' widgets: in a kernel-less panel, and in JupyterLab as an author uses them."""

import json
from pathlib import Path

import pytest

from evallib import view
from evallib.settings import Settings
from evallib.store.proposals import DraftCase, Drafts
from evallib.store.workspace import workspace_of
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import read_skill
from tests.fakes import contents, put

BODY = "\n\n- Sign the notes.\n- Never mention <b>$prices$</b>.\n"
LONG_QUERY = "so i have been at this all afternoon, 请帮我整理更新说明, " * 6


@pytest.fixture
def with_rules(skill):
    put(skill / "SKILL.md", (skill / "SKILL.md").read_text(encoding="utf-8") + BODY)
    return skill


def within(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from within(child)


def press(widget, text):
    next(one for one in within(widget) if getattr(one, "description", "") == text).click()


@pytest.fixture
def shown(monkeypatch):
    """The widgets that a cell displays."""
    monkeypatch.setattr("evallib.view.editors.opening.display", (widgets := []).append)
    return widgets


def test_drafted_checks_are_saved_to_the_file_that_the_run_was_given(skill, open_run, shown):
    file = put(skill / "evals/more/other.json", {"evals": [{"id": 7, "prompt": "Go."}]})
    run, before = open_run(evals=file), (skill / "evals/evals.json").read_bytes()
    run.settings = run.settings.but(evals=None)
    check = {"text": "Is signed", "type": "contains", "value": "SIGNED", "rule": "Sign"}
    view.assertion_editor(run, {7: [check]})
    press(shown[0], "Accept all on this page")
    press(shown[0], "Save")
    assert json.loads(file.read_bytes())["evals"][0]["assertions"] == [check]
    assert (skill / "evals/evals.json").read_bytes() == before


def words_in(widget):
    return " ".join(str(getattr(one, "value", "")) for one in within(widget))


def test_a_draft_shows_all_that_it_would_run(skill, open_run, shown):
    check = {"text": "Is right", "type": "script", "command": "check.py"}
    scripts = {"check.py": "print(42)"}
    draft = DraftCase(prompt="Go", setup="git init", assertions=[check], scripts=scripts)
    view.case_editor(open_run(), [draft])
    words = words_in(shown[0])
    assert all(text in words for text in ("git init", "type: script", "print(42)"))
    assert "<details" not in words


def test_passages_are_not_called_untested_while_checks_may_test_them(with_rules, open_run, shown):
    for checks in (["It is signed"], [{"text": "It is signed", "rule": "Sign the notes"}]):
        put(with_rules / "evals/evals.json", {"evals": [{"prompt": "Go", "assertions": checks}]})
        view.case_editor(open_run())
    assert ["may be untested" in words_in(one) for one in shown] == [True, False]


def test_turning_pages_leaves_no_widgets_behind(skill, open_run, shown):
    from ipywidgets.widgets.widget import _instances

    rows = [{"prompt": f"Task {n}", "assertions": ["Done"]} for n in range(200)]
    put(skill / "evals/evals.json", {"evals": rows})
    view.case_editor(open_run())
    count = len(_instances)
    for text in ("›", "Edit", "‹ Back to the list", "›"):
        press(shown[0], text)
    assert len(_instances) == count


@pytest.mark.slow
def test_the_report_shows_the_map_once(cli, with_rules, hosted):
    cli("run", with_rules, *hosted)
    report = Path("reports/notes/iteration-1/report.html").read_text(encoding="utf-8")
    assert (report.count('id="map"'), "What do the cases test?" in report) == (1, False)


@pytest.mark.browser
@pytest.mark.slow
def test_an_author_tests_a_passage_and_corrects_a_draft(lab, with_rules):
    skill, before = with_rules, contents(with_rules)
    workspace = workspace_of(Settings(skill=skill))
    workspace.mkdir(parents=True)
    with Drafts.editing(workspace) as drafts:
        drafts.cases = [DraftCase(prompt="Sum up log.txt", inputs={"log.txt": "Drafted"})]
        drafts.queries = [Query(text=LONG_QUERY, expect="trigger", labelled_by="model")]
    with lab("01_dataset_design.ipynb", "lab", skill) as page:
        cases, queries = (page.locator(".ev-editor").nth(n) for n in (0, 1))
        box = queries.locator("textarea").first
        assert box.evaluate("box => box.scrollHeight <= box.clientHeight + 1")

        def click(text, place=cases):
            place.get_by_role("button", name=text, exact=True).first.click()

        click("Edit")
        cases.get_by_text("Files and scripts").click()
        cases.locator("textarea:visible").last.fill("Corrected")
        click("‹ Back to the list")

        passage = cases.locator(".ev-untested .ev-entry", has_text="Never mention <b>$prices$</b>")
        click("Test it", passage)
        cases.get_by_placeholder("What is true").press_sequentially("It names no price")
        click("Save")
        cases.get_by_text("there is no prompt").wait_for()
        assert contents(skill) == before
        cases.get_by_placeholder("The task").press_sequentially("List what it costs")
        click("Save")
        cases.get_by_text("The suite has 4 cases").wait_for()
        assert passage.count() == 0
        page.locator(".jp-OutputArea-output", has_text="1 tested").wait_for()
        for name in ("skill-files", skill.name, "SKILL.md"):
            page.locator(".jp-DirListing-item", has_text=name).dblclick()
        page.locator(".jp-FileEditor", has_text="Sign the notes").wait_for()

    suite = read_suite(read_skill(skill))
    new, corrected = suite.cases[2:]
    [check] = new.assertions
    assert (new.prompt, check.text) == ("List what it costs", "It names no price")
    assert check.rule.startswith("Never mention")
    assert ((skill / corrected.files[0]).read_text(), len(suite.queries)) == ("Corrected", 8)
