"""Nothing that an author wrote is dropped in silence."""

import json
import string

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evallib.errors import InputError
from evallib.grade.checks import run_check
from evallib.grade.trial_output import TrialOutput
from evallib.store.trials import checks_of
from evallib.suite.check import check
from evallib.suite.find import read_suite
from evallib.suite.parsing import load_text
from evallib.suite.skill import read_skill
from evallib.suite.suite import kind_of, read_both
from tests.fakes import make_skill, put


def unread(entry):
    return " ".join(one["message"] for one in entry["problems"] if one["rule"] == "unread")


def counts(entry):
    return [entry["counts"][name] for name in ("positive", "negative", "borderline", "cases")]


def passes(case, reply):
    return [run_check(one, TrialOutput(reply=reply)).passed for one in case.assertions]


@pytest.fixture
def tides(tmp_path):
    (tmp_path / ".git").mkdir()
    make_skill(tmp_path / "skills/crew", "Plans watches.")
    return make_skill(tmp_path / "skills/tides", "Gives tide times.")


@given(
    name=st.text(string.ascii_lowercase, min_size=3, max_size=8).map("zq{}".format),
    value=st.sampled_from(["high", 3, ["a"], {"a": 1}]),
    level=st.sampled_from(["file", "query", "case", "check"]),
)
def test_any_field_that_is_not_used_is_named_once(tmp_path_factory, name, value, level):
    def more(at):
        return {name: value} if at == level else {}

    checks = [{"type": "contains", "value": "high"} | more("check")]
    queries = [{"query": f"Tide {n}?", "should_trigger": n > 0} | more("query") for n in range(2)]
    cases = [{"prompt": f"Port {n}?", "assertions": checks} | more("case") for n in range(2)]
    text = json.dumps({"queries": queries, "evals": cases} | more("file"))
    document = load_text(tmp_path_factory.getbasetemp() / "evals.json", text)
    found = read_both(document, kind_of(document))
    [problem] = document.problems
    assert ([*map(len, found)], problem.rule) == ([2, 2], "unread")
    assert (problem.message.count("`"), name in problem.message) == (2, True)


def test_a_case_that_lost_its_checks_is_not_graded_on_its_expected_output(tides):
    row = {"prompt": "Tides?", "expected_output": "Two times.", "verify_with": "a.py"}
    put(tides / "evals/evals.json", [row])
    suite = read_suite(read_skill(tides))
    assert [one.type for one in checks_of(suite.cases[0], suite.rubric).values()] == ["unsupported"]


@pytest.mark.parametrize(
    "labels", [["positive", "negative"], ["positive", "negative", "ambiguous"]]
)
def test_a_row_with_a_label_and_a_check_is_a_query_and_a_case(tides, labels):
    rows = [{"prompt": f"A {n}?", "category": n, "success_criteria": "Is brief"} for n in labels]
    file = put(tides / "evals/prompts.json", rows)
    expected = [1, 1, len(labels) - 2, len(labels)]
    assert counts(check(file)) == counts(check(tides)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.json",
            '[{"query": "Tides?", "wants_skill": true}, {"query": "Hi", "wants_skill": false}]',
        ),
        (
            "a.json",
            '// mine\n[{"q": "x://y", "label": true}, /* too */ {"q": "Hi", "label": false},]',
        ),
        ("a.jsonl", '// mine\n{"q": "Tides?", "label": true}\n{"q": "Hi", "label": false}'),
        ("a.md", "## Should trigger\n- Tides?\n  - why: a harbour\n## Should not trigger\n- Hi\n"),
        ("a.md", "## Should trigger\n- Direct:\n  - Tides?\n## Should not trigger\n- Hi\n"),
        ("a.csv", "问题,是否触发\n明天的潮汐,是\n安排值班,否\n".encode("gbk")),
        ("a.json", '[{"q": "潮汐", "label": true}, {"q": "Hi", "label": false}]'.encode("utf-16")),
    ],
)
def test_files_as_people_type_them(tmp_path, name, content):
    assert counts(check(put(tmp_path / name, content))) == [1, 1, 0, 0]


@pytest.mark.parametrize("fields", [["avoid_skill"], ["wants_skill", "is_easy"]])
def test_a_label_that_is_in_doubt_is_refused(tmp_path, fields):
    rows = [{"query": f"Q{n}"} | dict.fromkeys(fields, bool(n)) for n in range(2)]
    [problem] = check(put(tmp_path / "a.json", rows))["problems"]
    assert (problem["severity"], fields[0] in problem["message"]) == ("error", True)


def test_prose_backspaces_typed_numbers_and_long_files(tides):
    checks = [{"type": "regex", "pattern": "\bnoon\b"}, {"type": "length", "max_words": "1,200"}]
    checks.append({"type": "length", "max_words": "２"})
    row = {"prompt": "Tides?", "setup": "The user has a boat in Oban.", "assertions": checks}
    put(tides / "evals/evals.json", [row])
    make_skill(tides, "Gives tide times.", body="Step.\n" * 3_000)
    put(tides / "references/ports.md", "Port.\n" * 2_500)
    [case] = read_suite(read_skill(tides)).cases
    assert (case.conditions.setup, passes(case, "high at noon")) == ("", [True, True, False])
    rules = {one["rule"] for one in check(tides)["problems"]}
    assert rules >= {"unread", "long-body", "long-reference"} and "backspace" not in rules
    put(tides / "evals/evals.json", [{"prompt": "A", "checks": [{"type": "length", "max": "1,2"}]}])
    assert check(tides)["problems"][-1]["rule"] == "unreadable"


def test_a_case_takes_numbers_as_typed(tides):
    row = {"prompt": "Tides?", "max_turns": "１２", "timeout_seconds": "1,200"}
    put(tides / "evals/evals.json", [row])
    [case] = read_suite(read_skill(tides)).cases
    assert (case.conditions.max_turns, case.conditions.timeout_seconds) == (12, 1200)


def test_a_fault_in_the_queries_of_a_file_of_cases_loses_no_case(tmp_path):
    rows = [{"prompt": "Tides?", "should_trigger": True, "assertions": ["Is brief"]}]
    entry = check(put(tmp_path / "a.json", {"cases": rows, "more_prompts": ["Hi"]}))
    assert (counts(entry), "`more_prompts`" in unread(entry)) == ([1, 0, 0, 1], True)


def test_a_second_file_of_cases_is_named_wherever_it_lies(tides):
    put(tides / "evals/evals.json", [{"prompt": "Oban?", "assertions": ["Names a port"]}])
    put(tides / "tests/evals.json", [{"prompt": "Mull?", "assertions": ["Names a port"]}])
    assert "tests/evals.json is not used, as evals/evals.json comes first" in unread(check(tides))


def test_only_a_grader_on_loading_is_a_label_and_it_hides_no_check(tides):
    def loading(**config):
        return {"type": "skill-invocation", "config": config}

    words = {"type": "output-matches", "config": {"pattern": "high"}}
    calls = {"type": "tool-calls", "config": {"disallowed": ["bash"]}}
    rows = [
        {"prompt": "Tides?", "graders": [loading(required=["tides"], disallowed=["crew"]), words]},
        {"prompt": "Watches?", "graders": [loading(required=["crew"], disallowed=["tides"])]},
        {"prompt": "Low water?", "graders": [calls]},
    ]
    put(tides / "evals/triggers.yaml", yaml.dump({"stimuli": rows}))
    suite = read_suite(read_skill(tides))
    assert [(one.text, one.expect) for one in suite.queries] == [
        ("Tides?", "trigger"),
        ("Watches?", "skip"),
    ]
    assert [case.prompt for case in suite.cases] == ["Tides?", "Low water?"]
    assert (passes(suite.cases[0], "high"), suite.cases[0].should_trigger) == ([True], True)


def test_without_its_add_on_a_workbook_is_refused(tides, monkeypatch):
    monkeypatch.setattr("evallib.registry.OURS", "evallib.no_addons")
    put(tides / "evals/triggers.xlsx", b"PK")
    with pytest.raises(InputError, match=r"triggers\.xlsx needs an add-on"):
        read_suite(read_skill(tides))
