"""The standing of each passage, from a run's records."""

import pandas as pd
import pytest

import evallib
from evallib.compare.skill_map import skill_map_of
from evallib.runner.notebook_run import NotebookRun
from tests.cells import run_cells
from tests.fakes import make_skill, says
from tests.verdicts.author import QUERIES, has

pytestmark = pytest.mark.usefixtures("no_notebooks")
PASSAGES = {
    "helps": "Say alpha.",
    "harms": "Keep it *terse*, <b>always</b>.",
    "known": "Greet the reader.",
    "ignored": "Close with omega.",
    "untested": "Use the house style.",
}
CHECKS = {
    "helps": has("alpha", rule="Say alpha"),
    "harms": has("details", rule="Keep it terse"),
    "known": has("Hello", rule="Greet the reader"),
    "ignored": has("omega", rule="Close with omega"),
}


def agent(request):
    return says("Hello. Done. " + ("alpha" if "Say alpha" in request.instructions else "details"))


@pytest.fixture
def mapped(author, server):
    """A skill with a passage of each standing, and three cases."""
    body = "\n".join(f"- {text}" for text in PASSAGES.values())
    make_skill(author.skill, "Drafts release notes.", QUERIES, body)
    author.cases(3, list(CHECKS.values()))
    server.script["trial"] = agent
    return author


def run(author, *flags):
    return author.run("--only", "tasks", "--trials", "3", *flags)


def standings(summary):
    return skill_map_of(evallib.load(summary["iteration"]))["standing"].tolist()


def test_each_passage_gets_its_standing_in_the_notebook_and_outside_it(mapped):
    summary = run(mapped)
    assert standings(summary) == list(PASSAGES)
    saved = evallib.load(summary["iteration"])
    names = run_cells("04_grading", run=NotebookRun.reading(saved.iteration))
    pd.testing.assert_frame_equal(names["skill_map"], skill_map_of(saved))


def test_a_run_with_no_trials(mapped):
    assert standings(mapped.run("--only", "triggers")) == ["unsure"] * 4 + ["untested"]
