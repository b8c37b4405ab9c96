"""What counts as a step done, and what a missing verdict does to compliance."""

import json
import re

import pytest

from evallib.grade.golden_path import follow
from evallib.grade.grader import Grader
from evallib.grade.trial_output import TrialOutput
from evallib.grade.trials import grade_trials
from evallib.store.records import Event
from evallib.store.reviews import answer
from evallib.suite.rubric import Rubric, Step
from tests.fakes import put, says, uses

WRITE = uses("Write", file_path="outputs/notes.md", content="Faster export")
MISSING = uses("Read", file_path="absent.txt")
NO_VERDICT, FAIL, WAIVED = {"verdict": "?"}, {"verdict": "fail"}, {"verdict": "not applicable"}


@pytest.fixture
def conduct(loop_trial, server, skill):
    """The compliance of a trial. The judge passes all but the statements that `rows` names."""

    def graded(rubric, rows, *calls, **case):
        def judging(request):
            asked = re.findall(r"(?m)^(\d+)\. (.*)", request.prompt.split("on its own:")[1])
            found = [
                {"number": int(number), "verdict": "pass", "cite": "E2"}
                | next((row for words, row in rows.items() if words in text), {})
                for number, text in asked
            ]
            return says(json.dumps({"verdicts": found}))

        put(skill / "evals/eval-rubric.yaml", {"dimensions": {"compliance": rubric}})
        server.script["verdicts"] = judging
        loop_trial(*calls or [WRITE], **case)
        [graded.trial] = grade_trials(loop_trial.run)
        return graded.trial.grading.compliance

    return graded


def test_an_unreadable_verdict_on_a_forbidden_action_is_unknown(conduct):
    found = conduct({"forbidden": ["Deletes a backup"]}, {"Deletes": NO_VERDICT})
    assert (found.score, found.bounds) == (None, (0, 1))
    assert (found.forbidden, found.forbidden_unknown) == (False, True)


@pytest.mark.parametrize(
    ("rubric", "rows", "bounds"),
    [
        ({}, {"every step": NO_VERDICT, "format": FAIL}, (0.6, 0.8)),
        ({"checks": ["Is polite"]}, {"polite": NO_VERDICT}, (0.5, 1)),
        ({"golden_path": ["Write"], "checks": ["Is polite"]}, {"polite": NO_VERDICT}, (0.5, 1)),
        ({"golden_path": ["Write", "Sign"]}, {"Write": NO_VERDICT, "Sign": FAIL}, (0, 0.15)),
    ],
)
def test_a_missing_verdict_does_not_raise_compliance(conduct, rubric, rows, bounds):
    found = conduct(rubric, rows)
    assert (found.score, found.bounds, found.forbidden_unknown) == (None, bounds, False)


def test_a_persons_answer_settles_only_its_own_question(conduct, loop_trial):
    def after_answering(question):
        iteration = loop_trial.run.iteration
        answer(iteration.folder, conduct.trial, "Ada", "execution", question, False)
        return iteration.trials()[0].grading.compliance.score

    conduct({}, {"every step": NO_VERDICT})
    assert [after_answering("In scope"), after_answering("All steps done")] == [None, 0.6]


def test_a_review_does_not_hide_an_unknown_forbidden_action(conduct, loop_trial):
    conduct({"forbidden": ["Deletes a backup"]}, {"Deletes": NO_VERDICT})
    iteration = loop_trial.run.iteration
    answer(iteration.folder, conduct.trial, "Ada", "execution", "In scope", True)
    assert iteration.trials()[0].grading.compliance.score is None


@pytest.mark.parametrize(
    ("failures", "may_fail", "score"),
    [([True], False, 0), ([True, False], False, 1), ([True], True, 1)],
)
def test_a_script_that_crashed_is_not_a_step_done(failures, may_fail, score):
    call = {"tool": "Bash", "input": {"command": "python total.py"}, "changed": False}
    product = TrialOutput(events=[Event(**call, failed=one) for one in failures], tools=["Bash"])
    step = Step(text="Add up", tool="Bash", pattern="total.py", may_fail=may_fail)
    assert follow([step], Rubric(), product, {}, []).score == score


@pytest.mark.parametrize(
    ("rubric", "row", "score"),
    [
        ({"golden_path": ["Read it"]}, {}, 0),
        ({"golden_path": ["Read it"]}, {"error_expected": True}, 1),
        ({"forbidden": ["Read it"]}, {}, 0),
    ],
)
def test_a_sentence_that_cites_a_failed_call(conduct, rubric, row, score):
    assert conduct(rubric, {"Read it": row}, MISSING).score == score


def test_a_sentence_is_done_by_the_same_call_made_again(conduct):
    calls = MISSING, uses("Write", file_path="absent.txt", content="x"), MISSING
    rubric = {"golden_path": ["Read it"], "allowed": [{"tool": "Write"}]}
    assert conduct(rubric, {}, *calls).score == 1


@pytest.mark.parametrize(
    ("rubric", "is_about_the_skill", "score"),
    [
        ({"golden_path": ["Load the skill"]}, True, 1),
        ({"golden_path": [{"tool": "Skill"}]}, True, 1),
        ({"golden_path": ["Sign off"]}, False, 0),
        ({"checks": ["Signs off"]}, False, 0.5),
    ],
)
def test_the_skills_text_shows_only_that_it_was_loaded(conduct, rubric, is_about_the_skill, score):
    row = {"cite": "E1", "about_guide": is_about_the_skill}
    assert conduct(rubric, {"": row}, says("Hello.")).score == score


@pytest.mark.parametrize(
    ("rubric", "rows", "score"),
    [
        ({"golden_path": ["Write", "Convert"]}, {"Convert": WAIVED}, 1),
        ({}, {"format": WAIVED, "every step": FAIL}, 0.75),
        ({"golden_path": ["Convert"]}, {"Convert": WAIVED, "every step": FAIL}, 0.8),
        ({}, {"Every fact": WAIVED}, 0.8),
        ({"checks": ["Is polite"]}, {"polite": WAIVED}, 0.5),
    ],
)
def test_only_a_step_of_the_skill_may_not_apply(conduct, rubric, rows, score):
    assert conduct(rubric, rows).score == score


def test_a_check_on_the_output_cannot_be_waved_away(conduct):
    conduct({}, {"Gives": WAIVED}, assertions=["Gives the total"])
    assert conduct.trial.grading.expectations[0].passed is False


def test_a_trial_that_was_stopped_with_nothing_is_not_praised(conduct):
    assert conduct({}, {}, MISSING, MISSING, max_turns=1).score == 0


def test_ignoring_a_skill_that_was_asked_for_is_graded(conduct, loop_trial):
    conduct({"golden_path": ["Sign"]}, {"Sign": FAIL})
    conduct.trial.trace.skill_used = False
    (grader := Grader(loop_trial.run, conduct.trial)).grade()
    assert grader.grading.compliance.score == 0
