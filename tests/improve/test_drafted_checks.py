"""The golden path that `init` drafts, and the assertions that are drafted from outputs."""

import json

import pytest

from evallib.errors import Incomplete
from evallib.improve import draft_assertions
from evallib.measure.agent import attempt_cases
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from tests.fakes import put, says

SIGNED = {"text": "It is signed", "rule": "sign off with SIGNED"}
SEARCH = SIGNED | {"type": "contains", "value": "SIGNED", "file": "*.md"}


def test_a_drafted_step_keeps_only_a_rule_that_the_skill_has(cli, skill, hosted, server):
    steps = [
        {"text": "Read: the log", "rule": "Read the log", "when": ""},
        {"text": "Mail it", "rule": "Always mail the notes", "when": "The user asks"},
        "Sign",
    ]
    server.script["steps"] = lambda request: says(json.dumps({"steps": steps}))
    assert cli("init", skill, "--dry-run", *hosted)[1]["requests"] == 1
    assert cli("init", skill, *hosted)[0] == 0
    path = read_suite(read_skill(skill)).rubric.golden_path
    assert [(step.text, step.rule, step.when) for step in path] == [
        ("Read: the log", "Read the log", None),
        ("Mail it", "", "The user asks"),
        ("Sign", "", None),
    ]


@pytest.fixture
def drafted(open_run, skill, server):
    """Gives the assertions that come of these replies, the last of which is repeated."""

    def draft(*replies):
        def reply(request):
            at = min(len(server.of("statements")), len(replies)) - 1
            return says(json.dumps({"statements": replies[at]}))

        server.script["statements"] = reply
        put(skill / "evals/evals.json", {"evals": [{"prompt": "Write it up"}]})
        attempt_cases(run := open_run(draft=True))
        return draft_assertions(run)[1]

    return draft


def test_assertions_are_drafted_from_the_skill_and_the_outputs(drafted, server):
    judged = {"text": "It names the export", "rule": "no such words", "type": "judge", "value": "x"}
    assert drafted([judged, SEARCH, SEARCH, "It is short"]) == [
        judged["text"],
        SEARCH,
        "It is short",
    ]
    [request] = server.of("statements")
    assert "[the file notes.md]\n# Notes\nFaster export" in request.prompt
    assert "Always sign off" in request.prompt and "from a log" not in request.prompt


@pytest.mark.parametrize("fault", [{"type": "regex", "value": "("}, {"value": ""}, {"text": ""}])
def test_a_check_that_cannot_run_is_asked_for_again(drafted, fault):
    assert drafted([SEARCH | fault], [SIGNED]) == [SIGNED]


def test_a_drafted_check_runs_no_command(drafted):
    assert drafted([SIGNED | {"type": "script", "value": "ls", "command": "ls"}]) == [SIGNED]


def test_asking_ends_with_the_reason(drafted, server):
    with pytest.raises(Incomplete, match="it had no statements"):
        drafted([])
    assert len(server.of("statements")) == 3
