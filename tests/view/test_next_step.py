"""In a browser, the page names one next step, and each link of its list leads to the evidence."""

from pathlib import Path

import pytest

from evallib.runner import pipeline
from evallib.view.report import page_of
from evallib.view.sections import Section
from evallib.view.templates import part, shareable
from tests.view.scenes import DESCRIPTION, RULES, Stage

EXECUTE = pipeline.execute  # which runs the notebooks themselves


@pytest.mark.slow
def test_the_edit_that_is_still_there_is_blamed(tmp_path, server, page, no_notebooks, monkeypatch):
    stage = Stage(tmp_path, server)
    stage.run("--trials", "2", "--probes", "1")
    stage.edit(DESCRIPTION, "Helps with words.")
    stage.edit(RULES[0][0], "Open in any way.")
    stage.run("--trials", "2", "--probes", "1")
    stage.edit("Helps with words.", DESCRIPTION)
    monkeypatch.setattr(pipeline, "execute", EXECUTE)
    summary = stage.run("--trials", "2", "--probes", "1")

    page.goto(Path(summary["report"]).as_uri())
    in_sight = page.locator("body").inner_text()
    assert "Open in any way." in page.locator("#answers").inner_text()
    assert ("What changed since iteration-1?" in in_sight, "Helps with" in in_sight) == (
        True,
        False,
    )
    for advice in summary["recommendations"]:
        if place := advice["evidence"]:
            assert page.locator(f'[id="{place}"]').count() == 1, advice["code"]


@pytest.mark.parametrize(
    ("typed", "shared"),
    [
        ("skills/notes --workspace runs", "skills/notes --workspace runs"),
        ("../../ann/notes --workspace ../runs", "…/notes --workspace …/runs"),
        ("'../ann lee/my notes' --evals 'a b/c.json'", "'…/my notes' --evals 'a b/c.json'"),
        ('"D:/ann lee/notes" --mount D:/ann/data', '"…/notes" --mount …/data'),
    ],
)
def test_a_page_tells_of_no_folder_outside_the_current_one(typed, shared):
    step = "See “../a/b”, and run `evallib grow {}`."
    assert shareable(step.format(typed)) == step.format(shared)


@pytest.mark.browser
def test_a_flag_is_never_broken_between_lines(page):
    step = "Run `evallib run notes --workspace runs --resume --until-sure`."
    first = part("verdict", words={"headline": "No.", "why": "", "next": step}, tone="fair")
    page.set_content(page_of("notes", "", [Section(blocks=[first])]))
    for width in range(320, 420, 7):
        page.set_viewport_size({"width": width, "height": 800})
        lines = page.locator(".flag").evaluate_all("all => all.map(f => f.getClientRects().length)")
        assert lines == [1, 1, 1]
