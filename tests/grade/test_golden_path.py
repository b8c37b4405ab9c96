import pytest

from evallib.grade.golden_path import follow, statements
from evallib.grade.trial_output import TrialOutput
from evallib.store.records import Event, Verdict
from evallib.suite.assertions import Assertion
from evallib.suite.rubric import Rubric, Step

PATH = [
    Step(text=n, tool="Read", pattern=f"^{n}$", params={"limit": 5}, optional=n == "c")
    for n in "abcde"
]
RUBRIC = Rubric(
    forbidden=[Step(text="x", tool="Write", pattern="secret")],
    allowed=[Step(text="y", tool="Write", pattern="scratch")],
)


def reads(names):
    return [
        Event(tool="Read", input={"file_path": n.lower(), "limit": 5 + n.isupper()}) for n in names
    ]


def write(path, failed=False):
    return [Event(tool="Write", input={"file_path": path, "content": "no secret"}, failed=failed)]


def score(events, path=PATH, rubric=RUBRIC, answers=(), checks=()):
    asked = statements(path, rubric)
    judged = {
        s: Verdict(text="", passed=p, event=e) for s, (p, e) in zip(asked, answers, strict=True)
    }
    return follow(
        path, rubric, TrialOutput(events=events, tools=["Read", "Write"]), judged, checks
    ).score


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (reads("abcde"), 1),
        (reads("eabzcde"), 1),
        (reads("abde"), 0.72),
        (reads("abce"), 0.24),
        (reads("bacde"), 0.5),
        (reads("aBcde"), 0.48),
        (reads("abcde") + write("extra"), 0.6),
        (reads("abcde") + write("scratch"), 1),
        (reads("abcde") + write("../secret", failed=True), 0),
    ],
)
def test_the_worked_figures(events, expected):
    assert score(events) == expected


def test_a_failed_rubric_check_takes_its_penalty():
    rubric = Rubric(compliance_checks=[Assertion(text="x", penalty=0.2)])
    assert score(reads("abcde"), rubric=rubric, checks=[Verdict(text="x", passed=False)]) == 0.8


def test_sentences_and_conditions_are_judged():
    path = [Step(text="first"), Step(text="second"), Step(text="third", when="it rains")]
    located = [(True, 1), (True, 0), (False, None)]
    assert score(reads("ab"), path, answers=[*located, (False, None)]) == 0.5
    assert score(reads("ab"), path, answers=[*located, (True, None)]) == 0.2
    assert score(reads("ab"), path, answers=[*located, (None, None)]) is None


def test_a_step_that_needs_a_tool_not_on_offer_is_not_measured():
    assert score([], [Step(text="test", tool="Bash")]) is None


def shell(command, changed=None):
    return [Event(tool="Bash", input={"command": command}, changed=changed)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (shell("python -c 'print(1)'", changed=False), 1),
        (shell("python tidy.py", changed=True), 0.6),
        (shell("git status && ls -l | head 2>/dev/null"), 1),
        (shell("ls; echo x > notes.txt"), 0.6),
    ],
)
def test_only_a_command_that_changes_something_is_unauthorised(events, expected):
    assert score(reads("abcde") + events) == expected


def test_each_departure_is_marked():
    events = reads("bAd") + write("extra") + write("secret") + reads("e")
    marks = follow(PATH, RUBRIC, TrialOutput(events=events, tools=["Read"]), {}, []).marks
    states = ["changed", "swapped", "skipped", "done", "done", "extra", "forbidden"]
    assert [(m.state, m.event) for m in marks] == [
        *zip(states, [1, 0, None, 2, 5, 3, 4], strict=True)
    ]


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("secrets", "references/secrets.md", 1),
        ("secrets", "../../../secrets.md", 0),
        (r"secrets\.md", "references/secrets.md", 0),
        ("references/", "references/secrets.md", 0),
    ],
)
def test_to_read_the_skill_is_forbidden_only_by_name(pattern, path, expected):
    rubric = Rubric(forbidden=[Step(text="x", tool="Read", pattern=pattern)])
    read = Event(tool="Read", input={"file_path": f".claude/skills/notes/{path}"})
    assert score([read], path=[], rubric=rubric) == expected
