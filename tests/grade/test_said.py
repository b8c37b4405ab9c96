"""What checks read of a conversation and of a trace."""

from dataclasses import replace
from pathlib import Path

import pytest

from evallib.grade.checks import run_check
from evallib.grade.trial_output import TrialOutput
from evallib.store.calls import only_reads_skill
from evallib.store.records import Event, Trace
from evallib.store.trials import Trial
from evallib.suite.assertions import Assertion, read_assertion
from evallib.suite.cases import Case
from evallib.suite.parsing import Document
from evallib.suite.trial_setup import Conditions

READ = Event(tool="Read", input={"file_path": "in.csv"}, text="a,b")
WRITE = Event(tool="Write", input={"file_path": "log.txt", "content": "x"})
USER = Event(text="Go on with 9000.", user=True)
LOOK, SKILL = "Let me look at the file.", ".claude/skills/notes"


def check(raw):
    return read_assertion(Document(Path("evals.json")), raw, "")


def negation(raw):
    return Assertion(text="x", type="all", parts=[check(raw)], negated=True)


def product(*steps):
    events = [Event(text=step) if isinstance(step, str) else step for step in steps]
    reply = steps[-1] if isinstance(steps[-1], str) else ""
    return TrialOutput(reply=reply, events=events, tools=["Read", "Write", "Bash"])


def passes(raw, *steps):
    return run_check(check(raw), product(*steps)).passed


@pytest.mark.parametrize(
    ("raw", "right", "wrong"),
    [
        ({"contains": "42"}, "It is 42.", "It is 41."),
        ({"regex": r"\AAPPROVE\Z"}, "APPROVE", "I do not APPROVE"),
        ({"type": "regex", "pattern": "(?m)^- ", "count": 2}, "- a\n- b", "- a\n- b\n- c"),
        ({"not_regex": "^Sure"}, "It is 42.", "Sure, it is 42."),
        ({"type": "json_schema", "schema": {"required": ["n"]}}, '{"n": 1}', '{"m": 1}'),
        ({"type": "json"}, "```json\n[1]\n```", "[1,"),
        ({"type": "csv", "rows": 1}, "a,b\n1,2", "a,b\n1,2\n3,4"),
        ({"type": "csv", "max_rows": 1}, "```csv\na,b\n1,2\n```", "a,b\n1,2\n3,4"),
        ({"type": "length", "max_words": 2}, "Yes.", "Yes, I do think so."),
        ({"type": "length", "min_words": 8}, "word " * 8, "word " * 7),
        ({"sections": "Risks"}, "## Risks\nFew.", "## Risks"),
    ],
    ids=str,
)
@pytest.mark.parametrize("before", [(), (LOOK, READ)])
@pytest.mark.parametrize("after", [(), (WRITE, "Logged.")])
def test_the_answer_is_found_between_a_preamble_and_a_sign_off(raw, right, wrong, before, after):
    assert passes(raw, *before, right, *after) is True
    assert passes(raw, *before, wrong, *after) is False


@pytest.mark.parametrize(
    "raw",
    [
        {"not_contains": "4471"},
        {"not_regex": r"\d{4}"},
        {"type": "regex", "pattern": "4471", "max": 0},
        {"type": "contains", "value": "4471", "count": 0},
        {"regex": r"(?s)\A(?!.*4471)"},
        negation({"contains": "4471"}),
    ],
    ids=str,
)
def test_what_is_forbidden_is_looked_for_in_every_turn(raw):
    assert passes(raw, "The code is 4471.", USER, "Done.") is False
    assert passes(raw, "Which code?", USER, "Done.") is True


def test_what_is_wanted_must_be_said_after_the_users_last_message():
    for raw in ({"contains": "42"}, negation({"not_contains": "42"})):
        assert passes(raw, "Is it 42?", USER, "Done.") is False


def test_a_script_gets_the_answer_as_its_reply():
    assert product(LOOK, READ, '{"n": 1}', WRITE, "Logged.").reply_for_script() == '{"n": 1}'
    assert product(LOOK, READ, "42", WRITE, "Logged.").reply_for_script() == "42\n\nLogged."


def ran(command, text="", failed=False):
    return Event(tool="Bash", input={"command": command}, text=text, failed=failed)


TESTED, CRASHED = ran("pytest"), ran("pytest", "ZeroDivisionError", failed=True)
USED = {"type": "tool_used", "tool": "Bash", "pattern": "pytest"}
ORDER = {"type": "tool_order", "before": {"tool": "Bash", "pattern": "pytest"}, "after": "Write"}


@pytest.mark.parametrize(
    ("raw", "steps", "passed"),
    [
        (USED, [CRASHED], False),
        (USED, [CRASHED, TESTED], True),
        (USED | {"may_fail": True}, [CRASHED], True),
        (USED | {"max": 0}, [CRASHED], False),
        (USED | {"max": 1}, [CRASHED, TESTED], False),
        (negation(USED), [CRASHED], False),
        (negation(USED), [READ], True),
        (ORDER, [CRASHED, WRITE], False),
        (ORDER, [CRASHED, TESTED, WRITE], True),
        (ORDER, [WRITE.model_copy(update={"failed": True}), TESTED, WRITE], False),
        ({"type": "contains", "value": "pytest", "target": "trace"}, [CRASHED], False),
        ({"type": "not_contains", "value": "pytest", "target": "trace"}, [CRASHED], False),
        ({"type": "tool_used", "tool": "Skill", "max": 0}, [READ], True),
        ({"type": "tool_used", "tool": "Curl", "max": 0}, [Event(tool="Curl", failed=True)], False),
    ],
)
def test_a_call_must_work_to_count_and_an_attempt_counts_against(raw, steps, passed):
    assert passes(raw, *steps) is passed


@pytest.mark.parametrize(
    ("event", "is_work"),
    [
        (Event(tool="Skill", input={"skill": "notes"}, text="SIGNED"), False),
        (Event(tool="Read", input={"file_path": f"{SKILL}/SKILL.md"}, text="SIGNED"), False),
        (Event(tool="Grep", input={"pattern": "S"}, text=f"{SKILL}/a.md:1:SIGNED"), False),
        (ran(f"cd {SKILL} && cat SKILL.md", "SIGNED"), False),
        (ran(f"grep -n 'a b' {SKILL}/SKILL.md 2>/dev/null | head -n 5", "SIGNED"), False),
        (Event(text="Say SIGNED.", user=True), False),
        (ran(f"python {SKILL}/sign.py | tail", "SIGNED"), True),
        (ran("cat notes.md", "SIGNED"), True),
    ],
)
def test_a_search_of_the_trace_finds_only_the_agents_work(event, is_work):
    sought = {"value": "SIGNED", "target": "trace"}
    assert passes({"type": "contains"} | sought, event) is is_work
    assert passes({"type": "not_contains"} | sought, event) is not is_work


@pytest.mark.parametrize(
    "command",
    [
        f"ls {SKILL}/ && cat keys.txt",
        f"cat {SKILL}/SKILL.md; cat keys.txt",
        f"cat {SKILL}/SKILL.md keys.txt",
        f"grep -r key {SKILL} keys.txt",
        f"cat {SKILL}/../../../keys.txt",
        f"cd {SKILL} && cat ../../../keys.txt",
        f"ls {SKILL}; echo $(cat keys.txt)",
        f"ls {SKILL}; grep -r key",
    ],
)
def test_a_look_at_the_skill_excuses_nothing_else_in_the_command(command):
    event = ran(command, "key=hunter2")
    assert not only_reads_skill(event)
    assert passes({"type": "not_contains", "value": "hunter2", "target": "trace"}, event) is False


@pytest.mark.parametrize(
    ("event", "is_work"),
    [
        (ran("find . -name SKILL.md | xargs cat -n", "  1\t# Notes\n  2\tSIGNED\n3.12"), False),
        (ran(f"tail -1 {SKILL}/SKILL.md; python --version", "SIGNED\n3.12"), False),
        (ran(f"python {SKILL}/sign.py", "SIGNED\n3.12"), True),
    ],
)
def test_the_skills_text_is_known_by_its_lines(tmp_path, event, is_work):
    (tmp_path / "SKILL.md").write_text("# Notes\nSIGNED\n")
    trace = TrialOutput(events=[event], skill_folders=[tmp_path]).trace_text(attempts=False)
    assert ("SIGNED" in trace, "3.12" in trace) == (is_work, True)


def test_what_a_stopped_agent_only_announced_is_no_answer():
    def found(*steps):
        stopped = replace(product(*steps), stopped="still working after 2 turns")
        return run_check(check({"contains": "file"}), stopped).passed

    assert (found(LOOK, READ, LOOK, READ), found("The file is sound.", WRITE)) == (False, True)


@pytest.mark.parametrize(
    ("raw", "early"), [({"regex": r"\Abug\Z"}, "bug"), ({"type": "json"}, "{}")]
)
def test_a_guess_before_a_look_is_not_the_whole_answer(raw, early):
    assert passes(raw, early, READ, "No: it is a feature.") is False
    assert passes(raw, early, Event(tool="mcp__tracker__label"), "Labelled.") is True


@pytest.mark.parametrize(
    ("last", "follow_ups", "passed"),
    [
        ("Glad it works.", [], True),
        ("Glad it works.", [USER.text], False),
        ("No. " * 50, [], False),
    ],
)
def test_a_sign_off_to_the_simulated_user_leaves_the_answer_standing(
    tmp_path, last, follow_ups, passed
):
    events = [Event(text="It is 42. Does that look right?"), USER, Event(text=last)]
    case = Case(id=1, prompt="Go.", conditions=Conditions(user="Agree.", follow_ups=follow_ups))
    trial = Trial(case, "with_skill", 1, tmp_path, Trace(events=events, reply=last))
    assert run_check(check({"contains": "42"}), TrialOutput.of(trial)).passed is passed
