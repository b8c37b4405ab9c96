"""In a browser, the page names one next step, and each link of its list leads to the evidence."""

from pathlib import Path

import pytest

from evallib.runner import pipeline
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
