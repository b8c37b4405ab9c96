import pytest

from evallib.store.frames import Frames
from evallib.store.results import AllReruns
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from tests.fakes import make_skill, put

BODY = """# Notes

Read the log first.

- Sign the notes with SIGNED.
- Never push to main.
- Keep them short.
- Thank the reader.
"""
READ, SIGN, PUSH, SHORT, THANK = (f"SKILL.md:{line}" for line in (7, 9, 10, 11, 12))


def write_suite(skill, **rules):
    def tied(name, **check):
        return check | ({"rule": rules[name]} if name in rules else {})

    checks = [
        tied("sign", type="contains", value="SIGNED", must_pass=True),
        tied("short", text="The notes are brief"),
        {"type": "regex", "config": tied("sign", pattern="SIGN")},
    ]
    cases = [
        {"id": 1, "prompt": "Write up 1.", "assertions": checks},
        {"id": 2, "prompt": "Write up 2.", "golden_path": [tied("read", tool="Read")]},
    ]
    secret = [tied("thank", text="It thanks the secret reader")]
    cases.append({"id": 3, "prompt": "Write up 3.", "assertions": secret, "held_out": True})
    put(skill / "evals/evals.json", {"evals": cases})
    rubric = {
        "golden_path": [tied("read", text="Opens the log")],
        "forbidden": [tied("push", tool="Bash", pattern="push")],
        "compliance": {"checks": [tied("read", text="It read the log")]},
        "quality": {"checks": [tied("short", type="length", max_words=90)]},
    }
    put(skill / "evals/eval-rubric.yaml", rubric)
    behaviour = {"name": "hurry", "anti_checks": [tied("push", check="Pushes")]}
    put(skill / "evals/behaviour/hurry.yaml", behaviour)


RULES = {"sign": "sign the notes", "short": "Keep them short", "read": "Read the log"}
RULES |= {"push": "never push", "thank": "Thank the reader"}


@pytest.fixture
def skill(tmp_path):
    return make_skill(tmp_path / "skills/notes", "Writes release notes.", body=BODY)


def test_every_sort_of_check_names_its_passage_by_a_rule(skill, open_run):
    write_suite(skill, **RULES)
    saved = Frames(open_run().iteration)
    assert not [one for one in saved.iteration.suite.problems if one.rule == "unread"]
    links = saved.links
    assert set(links["linked_by"]) == {"author"}
    assert list(zip(links["passage"], links["source"], links["case"], strict=True)) == [
        *[(SIGN, "check", 1), (SHORT, "check", 1), (SIGN, "check", 1), (READ, "step", 2)],
        *[(THANK, "check", None), (SHORT, "check", None), (READ, "compliance", None)],
        *[(PUSH, "forbidden", None), (READ, "step", None), (PUSH, "behaviour", "hurry")],
    ]
    assert "secret" not in links.to_csv()
    assert saved.skill_map.coverage == (5, 5, 0)
    protected = saved.passages.query("protected")["passage"]
    assert list(protected) == [SIGN, PUSH]


def test_a_rule_changes_no_key_identity_or_digest(skill, open_run):
    def keys(folder, **rules):
        write_suite(skill, **rules)
        run = open_run(folder=folder)
        iteration = run.iteration.but(parts=["tasks", "behaviour"])
        trials, suite = iteration.trials(), iteration.suite
        assert trials
        return [
            [(iteration.cached_trace(t).key, iteration.cached_grading(t).key) for t in trials],
            [list(iteration.checks_for(trial)) for trial in trials],
            [iteration.cached_behaviour_result(case).key for case in suite.behaviours],
            (suite.digest, iteration.input_digests, AllReruns.of(iteration).basis),
        ]

    assert keys("one") == keys("two", **RULES) == keys("three", **dict.fromkeys(RULES, "other"))


@pytest.mark.parametrize("other", [{"rules": ["a"]}, {"role": "a"}, {"rule": {"id": 3}}])
def test_a_key_that_is_like_rule_is_named_and_not_refused(skill, other):
    checks = [{"text": "It is signed"} | other]
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
    suite = read_suite(read_skill(skill))
    assert [(one.text, one.rule) for one in suite.cases[0].assertions] == [("It is signed", "")]
    assert f"`{next(iter(other))}`" in suite.problems[0].message


@pytest.mark.parametrize(
    "written",
    [
        "assertions:\n  - contains: SIGNED\n    rule: Sign it",
        "assertions:\n  - It ends in this: SIGNED\n    Rule: Sign it",
        "assertions: [{text: It is signed, rule: Sign it}]\nexpectations: [It is signed]",
        "assertions: [It is signed]\nexpectations: [{text: It is signed, rule: Sign it}]",
    ],
)
def test_a_rule_goes_with_any_spelling_of_a_check(skill, written):
    put(skill / "evals/evals.yaml", "- prompt: Go.\n  " + written.replace("\n", "\n  "))
    suite = read_suite(read_skill(skill))
    assert [one.rule for one in suite.cases[0].assertions] == ["Sign it"]
    assert not suite.problems


@pytest.mark.parametrize(
    ("check", "protected"),
    [
        ({"text": "The notes are brief"}, False),
        ({"text": "The notes do not ramble"}, True),
        ({"text": "The notes are brief", "must_pass": True}, True),
        ({"type": "not_contains", "value": "moreover"}, True),
        ({"type": "tool_used", "tool": "Bash", "max": 0}, True),
        ({"type": "file_exists", "file": "long.md", "exists": False}, True),
    ],
)
def test_a_check_that_forbids_or_must_pass_protects_its_passage(skill, open_run, check, protected):
    checks = [check | {"rule": "Keep them short"}]
    put(skill / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
    passages = Frames(open_run().iteration).passages.set_index("passage")
    assert passages.loc[SHORT, "protected"] == protected
