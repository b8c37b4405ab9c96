"""How a check counts: its weight, whether it must pass, and the arms that can pass it."""

from pathlib import Path

import pytest

from evallib.errors import InputError
from evallib.grade.trials import grade_trials
from evallib.store.trials import checks_of
from evallib.suite.assertions import read_assertion
from evallib.suite.cases import Case, read_cases
from evallib.suite.parsing import Document
from evallib.suite.rubric import Rubric
from tests.fakes import plays, put, says

SCORING = {"weight": 3, "must_pass": True, "arm": "with_skill"}


def read(raw):
    return read_assertion(Document(Path("evals.json")), raw, "case 1")


@pytest.mark.parametrize(
    "raw",
    [
        {"text": "It is polite."},
        {"It says": "hello"},
        {"contains": "P1"},
        {"type": "regex", "pattern": "P1"},
        {"type": "regex", "config": {"pattern": "P1"}},
        {"type": "similar", "text": "It is polite."},
        {"type": "similar"},
        {"type": "manual", "text": "Tone"},
    ],
)
def test_any_check_takes_them_and_stays_the_same_check(raw):
    document = Document(Path("evals.json"))
    scored, plain = read_assertion(document, raw | SCORING, ""), read(raw)
    assert scored == plain.model_copy(update=SCORING)
    assert not any("does not use" in problem.message for problem in document.problems)
    cases = [Case(id=1, prompt="Go.", assertions=[one]) for one in (scored, plain)]
    assert checks_of(cases[0], Rubric()).keys() == checks_of(cases[1], Rubric()).keys()


@pytest.mark.parametrize(
    ("key", "value"),
    [("weight", -1), ("weight", "heavy"), ("weight", "inf"), ("must_pass", "maybe"), ("arm", "x")],
)
def test_a_bad_value_is_refused_with_its_place(key, value):
    with pytest.raises(InputError, match=f"evals.json, case 1: {key} is {value!r}"):
        read({"text": "It is polite.", key: value})


@pytest.mark.parametrize(
    ("key", "meant"),
    [("mustpas", "must_pass"), ("must-passs", "must_pass"), ("wieght", "weight"), ("amr", "arm")],
)
@pytest.mark.parametrize("check", [{"text": "It is polite."}, {"contains": "P1"}])
def test_a_misspelt_key_is_refused_with_the_right_spelling(check, key, meant):
    for raw in (check | {key: 1}, {"type": "regex", "config": {"pattern": "P1", key: 1}}):
        with pytest.raises(InputError, match=f"case 1: `{key}` is not a known key.*`{meant}`"):
            read(raw)


def test_another_word_is_no_misspelling():
    assert read({"text": "It fits.", "height": 3, "warm": True, "args": "-v"}).text == "It fits."
    assert read({"Must parse": "as JSON"}).type == "judge"


def test_a_backspace_in_a_schemas_pattern_is_a_word_boundary():
    check = read({"type": "json_schema", "schema": {"anyOf": [{"pattern": "\bP1"}]}})
    assert check.shape == {"anyOf": [{"pattern": r"\bP1"}]}


def used(tool, pattern=None, **more):
    return {"type": "tool_used", "tool": tool, "pattern": pattern, **more}


def test_verdicts_count_as_the_suite_says_now_and_no_judge_is_asked_again(open_run, server, skill):
    checks = [{"text": "It is polite.", "weight": 3}, {"contains": "absent"}, used("Skill")]
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": checks}]})
    server.script["trial"] = plays(says("Faster export."))
    run = open_run(trials=1)
    with_skill, without = grade_trials(run)
    assert [one.skill_only for one in with_skill.grading.expectations] == [False, False, True]
    assert (with_skill.grading.pass_rate, without.grading.pass_rate) == (0.8, 0.75)

    polite, absent, _ = run.iteration.suite.cases[0].assertions
    polite.must_pass, absent.weight = True, 0
    for trial in run.iteration.trials():
        assert (trial.grading.pass_rate, trial.grading.expectations[0].must_pass) == (1, True)


def test_a_sentence_that_two_lists_repeat_keeps_its_weight():
    row = {"prompt": "Go.", "checks": [{"text": "Polite", "weight": 3}], "criteria": ["Polite"]}
    [case] = read_cases(Document(Path("evals.json"), [row]))
    assert [check.weight for check in case.assertions] == [3]
