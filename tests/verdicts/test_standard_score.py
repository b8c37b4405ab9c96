"""What the package works out with no notebook is what the bundled notebooks record."""

from pathlib import Path

import pytest

from evallib.analyse import Reason
from evallib.runner.notebook_run import NotebookRun
from evallib.runner.standard_score import standard_score
from evallib.runner.summary import summarise
from evallib.store import reviews
from evallib.store.summary import Summary
from evallib.store.trials import criteria_of
from evallib.store.workspace import open_iteration
from evallib.view.wording import sentences
from tests.cells import analysed
from tests.verdicts.author import imports, in_turn, obeys

pytestmark = pytest.mark.usefixtures("no_notebooks")


def assert_agrees(summary):
    run = NotebookRun.reading(open_iteration(Path(summary["iteration"])))
    standard, score = standard_score(run)[1], summary["score"]
    rates = standard.dimensions | {"overall": standard.overall}
    assert {name: vars(rate) for name, rate in rates.items()} == score["intervals"]
    assert 100 * standard.overall_here.low == pytest.approx(score["here"]["low"], abs=1e-3)
    assert (standard.grade, standard.faults) == (score["grade"], score["faults"])
    run.edited.add("04_grading")  # so that the summary takes these two from the standard score
    edited = summarise(analysed(run))
    assert edited.unedited == pytest.approx(Summary.model_validate(summary).headlines)
    for name, rate in summary["with_unknowns"].items():
        assert vars(edited.with_unknowns[name]) == pytest.approx(rate)


@pytest.mark.parametrize("part", ["triggers", "tasks"])
def test_a_run_of_one_part(author, part):
    assert_agrees(author.run("--only", part))


def test_held_out_cases_unknowns_and_a_missed_target(author, server):
    server.script["trial"] = in_turn(obeys, imports)
    author.edit("Drafts release notes.", "Does things.")
    server.script["probe"] = obeys
    summary = author.run("--hold-out", "2", "--trials", "2")
    assert summary["with_unknowns"]
    assert Reason.TARGET_MISSED in summary["score"]["faults"]
    assert_agrees(summary)


def test_reviews_count_and_the_unreviewed_score_is_that_before_them(author, cli):
    before = author.run()
    iteration = open_iteration(Path(before["iteration"]))
    for trial in (one for one in iteration.trials() if one.arm == "with_skill"):
        for criterion in criteria_of(trial.case, iteration.suite.rubric):
            reviews.answer(iteration.folder, trial, "reviewer", "scores", criterion, 2)
    after = cli("analyze", iteration.folder)[1]
    assert_agrees(after)
    assert after["score"]["faults"] == [Reason.LOW_SCORES]
    assert after["score"]["unreviewed"].items() <= before["score"].items()


def test_every_reason_not_to_ship_has_a_sentence():
    assert {f"reason.{reason.name.lower()}" for reason in Reason} <= sentences().keys()
