"""Trials begin while earlier ones are graded, and --concurrency still bounds the calls."""

import threading
from collections import Counter

from evallib.backends.base import Backend
from evallib.backends.claude import Claude
from evallib.grade.trials import grade_trials
from evallib.store.records import AskSpec, Reply
from tests.fakes import plays, put, says

CASES = [{"prompt": f"Note {n}.", "assertions": ["It is a note."]} for n in range(4)]
PATIENCE = 120  # seconds, of which a passing test needs none


def test_a_trial_begins_while_two_are_graded_within_the_concurrency(
    open_run, server, skill, monkeypatch
):
    put(skill / "evals/evals.json", {"evals": CASES})
    now, most, begun, changed = Counter(), Counter(), Counter(), threading.Condition()
    overlapped = []

    def counted(kind, work):
        def call(*arguments):
            with changed:
                now[kind] += 1
                begun[kind] += 1
                most[kind] = max(most[kind], now[kind])
                changed.notify_all()
            try:
                return work(*arguments)
            finally:
                with changed:
                    now[kind] -= 1

        return call

    def judging(request, answer=server.script["verdicts"]):
        with changed:
            overlapped.append(changed.wait_for(lambda: begun["trial"] > 2, PATIENCE))
            changed.wait_for(lambda: now["request"] > 2, 0.2)  # time for one too many to come
        return answer(request)

    server.script["trial"] = counted("request", plays(says("A note.")))
    server.script["verdicts"] = counted("request", judging)
    monkeypatch.setattr(Claude, "attempt", counted("trial", Claude.attempt))
    trials = grade_trials(open_run(concurrency=2))
    assert len(trials) == 8 and not any(trial.gap for trial in trials)
    assert overlapped and all(overlapped)
    assert most["request"] <= 2 and most["trial"] <= 2


def test_trials_that_hold_every_place_can_still_ask_their_user(
    open_run, server, skill, monkeypatch
):
    """A user's own backend counts a whole trial as one request."""
    put(skill / "evals/evals.json", {"evals": CASES[:1]})
    run, both = open_run(concurrency=2), threading.Barrier(2, timeout=PATIENCE)

    def work(self, spec, folder, trace):
        both.wait()
        trace.reply = run.ask_user(AskSpec(prompt="Hello.")).text

    monkeypatch.setattr(Claude, "call", Backend.call)
    monkeypatch.setattr(Claude, "work", work)
    monkeypatch.setattr(Claude, "ask", lambda self, spec: Reply(text="Fine."))
    assert [trial.trace.reply for trial in grade_trials(run)] == ["Fine.", "Fine."]
