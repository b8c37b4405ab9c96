"""Whether the agent waits for the user is a question for a model."""

import json

import pytest

from evallib import registry
from evallib.grade.trials import grade_trials
from evallib.measure.plan import announce
from tests.fakes import put, says, verdicts

QUESTION = "Who will read the notes?"
INTERVIEW = (
    "So far I understand that you want notes for the next release, drawn from the log. " * 8
    + f"\n1. {QUESTION}\n2. How long may they be?\n3. Which version is it?\n"
    + "Once I have these, I will start."
)
NEEDS_BATCHES = pytest.mark.skipif(not registry.places("batch backend"), reason="no such add-on")
SIGNED = {"type": "contains", "value": "SIGNED"}


def graded(open_run, server, skill, reply=INTERVIEW, checks=(SIGNED,), user=None, **settings):
    case = {"prompt": "Go.", "assertions": list(checks)} | ({"user": user} if user else {})
    put(skill / "evals/evals.json", {"evals": [case]})
    server.script["trial"] = lambda request: says(reply)
    return grade_trials(open_run(**settings))


def model_says(server, quote):
    server.script["verdicts"] = lambda request: verdicts(request, quote, verdict="fail")
    server.script["waiting_on"] = lambda request: says(json.dumps({"waiting_on": quote}))


@pytest.mark.parametrize("batch", [False, pytest.param(True, marks=NEEDS_BATCHES)])
def test_a_quoted_question_is_a_lack_in_each_arm(open_run, server, skill, batch):
    model_says(server, QUESTION)
    trials = graded(open_run, server, skill, batch=batch)
    assert [trial.grading.waiting_on for trial in trials] == [QUESTION] * 2
    assert [need.kind for trial in trials for need in trial.lacked] == ["answer"] * 2
    assert not any(trial.gap for trial in trials)


@pytest.mark.parametrize("quote", ["", "Which port do you sail from?", None, 7])
def test_without_a_real_quotation_nobody_waits(open_run, server, skill, quote):
    model_says(server, quote)
    assert [trial.lacked for trial in graded(open_run, server, skill)] == [[], []]


def test_an_unreadable_answer_is_not_waiting_and_a_failed_call_is_a_gap(open_run, server, skill):
    server.script["waiting_on"] = lambda request: 400
    assert graded(open_run, server, skill)[1].gap
    server.script["waiting_on"] = lambda request: says("It may be.")
    baseline = graded(open_run, server, skill, folder="second")[1]
    assert (baseline.gap, baseline.lacked) == (None, [])


def test_the_passes_of_a_trial_that_asks_stand(open_run, server, skill):
    model_says(server, QUESTION)
    ours, _ = graded(open_run, server, skill, reply=QUESTION, checks=[{"contains": "notes"}])
    assert (ours.grading.pass_rate, ours.is_hindered, server.of("waiting_on")) == (1, False, [])


def test_a_step_that_it_did_not_reach_while_waiting_is_unknown(open_run, server, skill):
    model_says(server, QUESTION)
    path = {"instruction_compliance": {"golden_path": [{"text": "Write", "tool": "Write"}]}}
    put(skill / "evals/eval-rubric.yaml", {"dimensions": path})
    no_write = {"type": "tool_used", "tool": "Write", "max": 0}
    ours, _ = graded(open_run, server, skill, checks=[no_write])
    assert (ours.grading.pass_rate, ours.grading.compliance.score) == (1, 0)
    assert [need.kind for need in ours.lacked] == ["answer"]


def test_it_is_not_asked_where_the_case_has_a_user(open_run, server, skill):
    model_says(server, QUESTION)
    trials = graded(open_run, server, skill, user="Customers.")
    assert ([trial.lacked for trial in trials], server.of("waiting_on")) == ([[], []], [])


def test_it_rides_on_a_call_that_is_made_anyway(open_run, server, skill):
    model_says(server, QUESTION)
    trials = graded(open_run, server, skill, checks=["Gives the notes"])
    assert (all(trial.lacked for trial in trials), server.of("waiting_on")) == (True, [])


def test_the_plan_counts_the_calls_of_its_own(open_run, skill):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": [SIGNED]}]})
    assert "at most 1 second look at a failure" in announce(open_run(), "tasks")["work"]


def test_the_user_approves_what_is_put_without_a_question_mark(loop_trial, server):
    answers = iter(["Yes, go on.", "[DONE]"])
    server.script["user"] = lambda request: says(next(answers))
    proposal = says("Let me know if this looks right and I will write the spec")
    loop_trial(proposal, says("Here is the spec."), user="I want a short spec.")
    trace = loop_trial.made.trace
    assert [event.text for event in trace.events if event.user] == ["Yes, go on."]
    assert (trace.reply, len(server.of("user"))) == ("Here is the spec.", 2)


def test_the_plan_counts_the_second_asking_about_a_forbidden_sentence(open_run, skill):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": ["Ok"]}]})
    put(skill / "evals/rubric.yaml", "forbidden: [Deletes the log]")
    assert "at most 1 second look at a failure" in announce(open_run(), "tasks")["work"]
