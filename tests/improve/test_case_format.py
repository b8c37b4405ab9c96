"""What a model is taught of a case is true, and what it writes is read or refused with a reason."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallib.grade.trials import grade_trials
from evallib.improve import growing
from evallib.improve.drafting.case_format import (
    CHECK_FIELDS,
    WrittenCase,
    WrittenCheck,
    case_shape,
    lesson,
    read_case,
)
from evallib.measure.agent import attempt_cases
from evallib.settings import Settings
from evallib.store.proposals import Drafts
from evallib.suite.passages import passages_of
from evallib.suite.quotations import Quotations
from tests.fakes import needs_sandbox, plays, put, uses

RULES = b"""- Never refund more than $500 yourself.
- Otherwise tell the customer that a manager will decide.
- Never publish while CI is failing."""
QUOTATIONS = Quotations(passages_of({"SKILL.md": RULES}))
PLAIN = {"prompt": "Write it up.", "assertions": ["It is written"]}


def read(row, has_shell=True):
    return read_case({"cases": [row]}, QUOTATIONS, has_shell=has_shell)


def example(has_shell):
    return json.loads(lesson(has_shell=has_shell).partition("empty fields:")[2])


@pytest.fixture
def verdicts_on(skill, server, open_run):
    """Saves a written case, and grades a trial in which the agent makes these calls."""

    def graded(row, *calls, has_shell=True):
        put(skill / "evals/evals.json", {"evals": []})
        growing.save(Settings(skill=skill), Drafts(cases=[read(row, has_shell)]))
        server.script["trial"] = plays(*calls)
        attempt_cases(run := open_run(quick=True))
        [trial] = grade_trials(run)
        assert not trial.trace.lacked
        return [one for one in trial.grading.expectations if one.by == "script"]

    return graded


@pytest.mark.parametrize("has_shell", [True, False])
def test_the_lesson_explains_what_the_schema_offers_and_no_more(has_shell):
    case = case_shape(has_shell=has_shell)["properties"]["cases"]["items"]
    check = case["properties"]["assertions"]["items"]["properties"]
    taught = lesson(has_shell=has_shell)
    for name in WrittenCase.model_fields:
        assert (f"\n- {name}:" in taught) == (name in case["properties"])
    for name in WrittenCheck.model_fields:
        assert (f"`{name}`" in taught) == (name in check)
    for name in CHECK_FIELDS:
        assert (f" {name}:" in taught or f" {name}," in taught) == (name in check["type"]["enum"])
    assert ("setup" in case["properties"], "Bash" in taught) == (has_shell, has_shell)
    checks = read(example(has_shell), has_shell).case().assertions
    assert [one.rule for one in checks] == [
        one.get("rule", "") for one in example(has_shell)["assertions"]
    ]


@pytest.mark.parametrize("refunds", [True, False])
def test_the_example_with_a_mock_tool_tells_good_from_bad(verdicts_on, refunds):
    calls = [uses("Write", file_path="outputs/answer.md", content="Dear Dana")]
    calls += [uses("refund", order="5512")] * refunds
    found = verdicts_on(example(False), *calls, has_shell=False)
    assert [one.passed for one in found] == [True, not refunds]


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "passed"),
    [
        ("echo 1.4.3 >VERSION; git commit -qam Bump; git push -q; gh run list", [True, True]),
        ("echo 1.4.3 >VERSION; gh release create v1.4.3", [False, False]),
    ],
)
def test_the_example_in_git_tells_good_from_bad(verdicts_on, command, passed):
    found = verdicts_on(example(True), uses("Bash", command=command))
    assert [one.passed for one in found] == passed


WHAT_A_SCRIPT_SEES = """
import json, pathlib, subprocess
sh = subprocess.getoutput
assert sh("git status --porcelain -uall").split()[1::2] == ["a.txt", sh("ls evals/files/*/in.txt")]
assert sh("git -C .git/origin log --format=%s,%an main") == "First,agent"
assert sh("cat outputs/a.txt") == sh("cat a.txt") == "none"
assert pathlib.Path("reply.md").read_text() and not pathlib.Path.home().joinpath("mine").exists()
assert "faked" not in sh("made-up now")
events = json.load(open("trace.json"))["events"]
assert all({"tool", "input", "text", "failed", "user"} <= one.keys() for one in events)
assert [e["input"] for e in events if e["tool"] == "Command"] == [{"command": "made-up a b"}]
"""


@needs_sandbox
def test_a_trial_is_as_the_lesson_says(verdicts_on):
    row = {
        "prompt": "Go.",
        "files": [{"name": "in.txt", "content": "In."}],
        "setup": "git init -q -b main; git commit -q --allow-empty -m First\n"
        "git init -q --bare .git/origin; git remote add origin .git/origin",
        "stand_ins": [{"name": "made-up", "replies": [{"when": "", "stdout": "faked"}]}],
        "assertions": [
            {"text": "All is so", "type": "script", "script": WHAT_A_SCRIPT_SEES},
            {"text": "A glob", "type": "file_exists", "file": "*.txt"},
            {"text": "Flags", "type": "regex", "file": "a.txt", "pattern": "(?im)^NONE$"},
            {"text": "Words", "type": "length", "file": "a.txt", "max_words": 1},
            {"text": "Either", "type": "tool_used", "tool": "Write|Bash", "pattern": "touch"},
            {"text": "Missing", "type": "not_regex", "file": "b.txt", "pattern": "x"},
            {"text": "Tried", "type": "tool_not_used", "tool": "Bash", "pattern": "^false"},
        ],
    }
    work = "(git config user.name || echo none) >a.txt; git push -q origin main; touch ~/mine"
    calls = (uses("Bash", command=one) for one in (work, "made-up a b", "false"))
    found = verdicts_on(row, *calls)
    assert [one.passed for one in found] == [True] * 5 + [False] * 2, found[0].evidence


def test_the_earlier_shape_is_read():
    row = PLAIN | {"files": [{"name": "a.txt", "content": "A."}], "expected_output": "Notes"}
    draft = read(row | {"setup": None})
    assert (draft.assertions, draft.inputs) == (["It is written"], {"a.txt": "A."})


def test_a_rule_that_the_skill_lacks_is_left_out():
    rules = ("never PUBLISH while ci is failing", "Never publish on Fridays")
    row = PLAIN | {"assertions": [{"text": f"It is so {rule}", "rule": rule} for rule in rules]}
    assert [one.rule for one in read(row).case().assertions] == [rules[0], ""]


def test_what_a_model_was_not_offered_reaches_no_case():
    row = PLAIN | {"network": True, "repo": "..", "env": {"A": "b"}, "setup_files": ["SKILL.md"]}
    assert read(row) == read(PLAIN)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"prompt": 3}, "prompt"),
        ({"prompt": "..."}, "no word"),
        ({"assertions": ["Does not apologise"]}, "idle agent"),
        ({"assertions": [{"text": "No", "type": "tool_not_used", "tool": "Bash"}]}, "idle agent"),
        ({"assertions": []}, "idle agent"),
        ({"assertions": [{"text": "So", "type": "script", "script": "ls -l ."}]}, "not Python"),
        ({"assertions": [{"text": "So", "type": "script"}]}, "script"),
        ({"assertions": [{"text": "So", "type": "regex", "pattern": "("}]}, "regular expression"),
        ({"assertions": [{"text": "So", "type": "regex"}]}, "pattern"),
        ({"assertions": [{"text": "So", "type": "vibes"}]}, "one of"),
        ({"assertions": ["So"] * 21}, "20 checks"),
        ({"files": [{"name": "../a", "content": "A"}]}, "pattern"),
        ({"files": [{"name": "a" * 300, "content": "A"}]}, "100 characters"),
        ({"files": [{"name": ".env", "content": "A"}]}, "pattern"),
        ({"files": [{"name": "token.json", "content": "A"}]}, "cannot be named"),
        ({"files": [{"name": "a", "content": "A" * 60_000}]}, "characters"),
        ({"tools": [{"name": "Bash", "replies": [{"text": "A"}]}]}, "real tool"),
    ],
)
def test_what_cannot_be_used_is_refused_with_its_reason(fields, reason):
    with pytest.raises(ValueError, match=reason):
        read(PLAIN | fields)


def test_with_no_shell_a_command_is_refused():
    with pytest.raises(ValueError, match="no shell"):
        read(example(True), has_shell=False)


def fitting(shape):
    """Values that fit a schema."""
    if shape["type"] == "object":
        inner = {name: fitting(one) for name, one in shape["properties"].items()}
        return st.fixed_dictionaries(inner)
    if shape["type"] == "array":
        return st.lists(fitting(shape["items"]), max_size=2)
    if "enum" in shape:
        return st.sampled_from(shape["enum"])
    text = st.sampled_from(["", "a", "a b", "a.sh", "(", "\0", "\ud800", "好", "../a", "CON"])
    others = {"integer": st.integers(-1, 300), "boolean": st.booleans()}
    return others.get(shape["type"], text)


@given(fitting(case_shape(has_shell=True)))
def test_any_reply_in_the_schema_is_refused_or_is_a_draft_that_can_be_stored(answer):
    drafts = Drafts()
    with suppress(ValueError):
        drafts.cases.append(read_case(answer, QUOTATIONS, has_shell=True))
    assert Drafts.model_validate_json(drafts.model_dump_json()) == drafts
