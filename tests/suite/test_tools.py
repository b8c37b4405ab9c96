"""Suites written for other tools, and the promise that nothing is dropped in silence."""

import json
import re
import string

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from evallib.grade.checks import run_check
from evallib.grade.product import Product
from evallib.store.trials import checks_of
from evallib.store.workspace import open_iteration
from evallib.suite.check import check
from evallib.suite.documents import load_text
from evallib.suite.find import read_suite
from evallib.suite.inputs import input_roots, inputs_of
from evallib.suite.kinds import kind_of, read_both
from evallib.suite.skill import read_skill
from tests.fakes import make_skill, put


def unread(entry):
    return " ".join(one["message"] for one in entry["problems"] if one["rule"] == "unread")


def counts(entry):
    return [entry["counts"][name] for name in ("positive", "negative", "borderline", "cases")]


def passes(case, reply):
    return [run_check(one, Product(reply=reply)).passed for one in case.assertions]


@pytest.fixture
def tides(tmp_path):
    (tmp_path / ".git").mkdir()
    make_skill(tmp_path / "skills/crew", "Plans watches.")
    return make_skill(tmp_path / "skills/tides", "Gives tide times.")


def test_every_public_suite_reads_right(shared):
    for row in json.loads((shared / "corpus/suites.json").read_bytes()):
        entry = check(shared / "corpus" / (row["skill"] or row["path"]))
        expected = row["expect"] | {"assertions": row["expect"]["assertions"] - row["unmapped"]}
        assert entry["counts"] | expected == entry["counts"], row["path"]
        assert not row["unmapped"] or "no counterpart" in unread(entry)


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


def test_verdicts_are_known_by_their_shape(tmp_path):
    findings = {"findings": [{"text": "Names high water", "passed": True}], "notes": ["Fine."]}
    put(tmp_path / "theirs/eval-1/with_skill/grading.json", findings)
    assert open_iteration(tmp_path / "theirs").trials()[0].grading.counts == (1, 1)


def test_promptfoo(tides, tmp_path):
    asserts = [
        {"type": "icontains-any", "value": ["HIGH", "low"]},
        {"type": "not-contains-all", "value": "high, gale"},
        {"type": "equals", "value": "high at {{hour}}."},
        {"type": "javascript", "value": "true"},
    ]
    tests = [
        {"vars": {"port": "Oban", "hour": 6}, "assert": asserts},
        {"vars": {"port": "Mull"}, "assert": [{"type": "not-skill-used", "value": "sea:tides"}]},
    ]
    put(tmp_path / "tests/deep/rows.yaml", yaml.dump(tests))
    config = {"prompts": ["{{doc}} Now answer: {{port}}"], "tests": ["file://rows.yaml"]}
    config["defaultTest"] = {"vars": {"doc": "file://../../skills/tides/SKILL.md"}}
    put(tmp_path / "tests/deep/any.yaml", yaml.dump(config))
    suite = read_suite(read_skill(tides))
    [case], [query] = suite.cases, suite.queries
    assert (case.prompt, query.text, query.expect) == ("Oban", "Mull", "skip")
    assert (passes(case, "high at 6."), passes(case, "high gale")) == (
        [True, True, True, None],
        [True, False, False, None],
    )
    assert "javascript" in unread(check(tides))
    assert counts(check(tides.with_name("crew"))) == [0] * 4


def test_promptfoo_variables_and_shared_checks(tides):
    given = {"port": ["Oban", "Mull"], "boat": {"draught": 0}, "crew": "Four"}
    config = {"providers": ["any"], "prompts": ["{{port}}, drawing {{boat.draught}}?{% if a %}"]}
    config["assertionTemplates"] = {"named": {"type": "contains-any", "value": ["{{port}}"]}}
    config["tests"] = [{"vars": given, "assert": [{"$ref": "#/assertionTemplates/named"}]}]
    file = put(tides / "evals/promptfooconfig.yaml", yaml.dump(config))
    cases = read_suite(read_skill(tides)).cases
    assert [case.prompt[:16] for case in cases] == ["Oban, drawing 0?", "Mull, drawing 0?"]
    assert [passes(case, "Mull") for case in cases] == [[False], [True]]
    assert set(re.findall("`(.+?)`", unread(check(tides)))) == {"crew", "providers", "{% if a %}"}
    config["tests"][0]["vars"] = {"port": ["Oban"] * 501}
    assert "over 500 ways" in check(put(file, yaml.dump(config)))["problems"][0]["message"]


@pytest.mark.parametrize("header", ["port;__expected;__metric", "PORT;__EXPECTED;__Metric"])
def test_promptfoo_tests_in_a_table(tides, header):
    config = "providers: [any]\nprompts: ['Tides for {{port}}?']\ntests: file://rows.csv"
    put(tides / "evals/promptfooconfig.YAML", config)
    put(tides / "evals/rows.csv", f"{header}\nOban;icontains: HIGH;depth\n")
    [case] = read_suite(read_skill(tides)).cases
    assert (case.prompt, passes(case, "high")) == ("Tides for Oban?", [True])
    assert "`__metric`" in unread(check(tides))


@pytest.mark.parametrize(("task", "cause"), [("other.yaml", "not found"), ("a.yaml", "valid YAML")])
def test_a_suite_none_of_whose_tests_can_be_read_says_why(tides, task, cause):
    put(tides / "evals/eval.yaml", "skill: tides\ntasks: [tasks/a.yaml]")
    put(tides / "evals/tasks" / task, "inputs:\n\tprompt: Tides?")
    assert cause in unread(check(tides))


def test_a_case_takes_numbers_as_typed(tides):
    row = {"prompt": "Tides?", "max_turns": "１２", "timeout_seconds": "1,200"}
    put(tides / "evals/evals.json", [row])
    [case] = read_suite(read_skill(tides)).cases
    assert (case.conditions.max_turns, case.conditions.timeout_seconds) == (12, 1200)


def test_skill_up(tides):
    put(tides / "evals/eval.yaml", "cases: {files: [evals/cases/a.yaml]}\nengine: {name: any}")
    judge = {
        "success": [{"output_matches": {"all": [r"\d"], "any": ["high", "low"], "not": ["x"]}}]
    }
    judge["failure"] = [{"output_contains": {"all": ["gale", "sail"]}}]
    put(tides / "evals/cases/a.yaml", yaml.dump({"input": {"prompt": "Tides?"}, "judge": judge}))
    [case] = read_suite(read_skill(tides)).cases
    replies = ["low at 6, gale", "calm at 6", "high 6: sail in a gale"]
    assert [passes(case, one) for one in replies] == [[True, True], [False, True], [True, False]]
    assert "`engine`" in unread(check(tides))


def test_waza_and_tessl_bring_their_inputs_and_an_unplaced_test_is_named(tides, tmp_path):
    home = tmp_path / "evals"
    put(home / "a/eval.yaml", "skill: tides\ntasks: ['tasks/*.yaml']")
    task = {"inputs": {"prompt": "Tides?", "files": [{"path": "ports.txt"}]}}
    task["expected"] = {"output_contains": ["HIGH"], "should_trigger": True}
    put(home / "a/tasks/one.yaml", yaml.dump(task))
    put(home / "a/fixtures/ports.txt", "Oban")
    for name in ("tides", "scenario-1"):
        put(home / name / "task.md", "Plan a crossing.")
        put(home / name / "criteria.json", {"checklist": [{"description": "Safe", "max_score": 5}]})
        put(home / name / "scenario.json", {"include": ["inputs"]})
        put(home / name / "inputs/chart.txt", "Deep")
    suite = read_suite(skill := read_skill(tides))
    roots = input_roots(suite.sources["evals"], skill)
    assert [list(inputs_of(case, roots)) for case in suite.cases] == [
        ["ports.txt"],
        ["inputs/chart.txt"],
    ]
    assert (passes(suite.cases[0], "high"), len(suite.queries)) == ([True], 1)
    assert "did not say whose" in unread(check(tides))


def test_a_suite_reads_no_file_outside_its_repository(tmp_path):
    put(tmp_path / "secret.txt", "hunter2")
    (tmp_path / "repo/.git").mkdir(parents=True)
    skill = make_skill(tmp_path / "repo/tides", "Gives tide times.")
    tests = [{"vars": {"q": "Say {{x}}", "more": "file://../../secret.txt"}, "assert": []}]
    put(tmp_path / "repo/evals/promptfooconfig.yaml", yaml.dump({"tests": tests}))
    assert "hunter2" not in read_suite(read_skill(skill)).cases[0].prompt


def test_a_shared_file_counts_once_and_a_routing_test_is_a_query(tides, tmp_path):
    def test(prompt, kind, value):
        checks = [{"type": kind, "value": value}]
        return {"metadata": {"skill": "tides"}, "vars": {"prompt": prompt}, "assert": checks}

    rows = [test("Oban?", "equals", "tides"), test("Who steers?", "equals", "crew")]
    put(tmp_path / "evals/rows.yaml", yaml.dump([*rows, test("Mull?", "contains", "high")]))
    for name in ("promptfooconfig", "baseline"):
        put(tmp_path / f"evals/{name}.yaml", "providers: [any]\ntests: ['file://rows.yaml']")
    assert counts(check(tides)) == [1, 1, 0, 1]


def test_a_fault_in_the_queries_of_a_file_of_cases_loses_no_case(tmp_path):
    rows = [{"prompt": "Tides?", "should_trigger": True, "assertions": ["Is brief"]}]
    entry = check(put(tmp_path / "a.json", {"cases": rows, "more_prompts": ["Hi"]}))
    assert (counts(entry), "`more_prompts`" in unread(entry)) == ([1, 0, 0, 1], True)


def test_a_second_file_of_cases_is_named_wherever_it_lies(tides):
    put(tides / "evals/evals.json", [{"prompt": "Oban?", "assertions": ["Names a port"]}])
    put(tides / "tests/evals.json", [{"prompt": "Mull?", "assertions": ["Names a port"]}])
    assert "tests/evals.json is not used, as evals/evals.json comes first" in unread(check(tides))


def test_the_queries_of_case_folders_join_a_trigger_set(tides):
    put(tides / "evals/triggers.json", [{"query": "Plan the watch", "should_trigger": False}])
    put(tides / "evals/oban/prompt.md", "Tides for Oban?")
    put(tides / "evals/oban/graders/loads.md", "---\ntype: tool_used\ntool: Skill\n---\n")
    assert counts(check(tides)) == [1, 1, 0, 0]


def test_skill_up_adds_to_its_defaults_and_brings_its_fixture_and_turns(tides):
    cases = {"files": ["evals/cases/a.yaml"], "defaults": {"expect": {"must_contain": ["high"]}}}
    put(tides / "evals/eval.yaml", yaml.dump({"cases": cases, "judges": [{"criteria": ["Safe"]}]}))
    case = {"input": {"turns": [{"content": "Tides?"}, {"content": "And tomorrow?"}]}}
    case["context"] = {"repo_fixture": "evals/fixtures/boat", "git": {"init": True}}
    case["expect"] = {"must_contain": ["low"], "file_contains": [{"path": "a.md", "content": "x"}]}
    put(tides / "evals/cases/a.yaml", yaml.dump(case))
    assert "missing-input" in {one["rule"] for one in check(tides)["problems"]}
    for name in ("log/june.txt", "crew.txt", ".env"):
        put(tides / "evals/fixtures/boat" / name, "Oban")
    suite = read_suite(skill := read_skill(tides))
    [case] = suite.cases
    roots = input_roots(suite.sources["evals"], skill)
    assert list(inputs_of(case, roots)) == ["crew.txt", "log/june.txt"]
    assert (case.prompt, case.conditions.follow_ups) == ("Tides?", ["And tomorrow?"])
    assert [(one.type, one.file, one.values) for one in case.assertions] == [
        ("contains", None, ["high", "low"]),
        ("contains", "a.md", ["x"]),
        ("judge", None, []),
    ]
    assert "`git`" in unread(check(tides))


def test_a_loose_promptfoo_file_gives_only_the_tests_that_name_the_skill(tmp_path):
    (tmp_path / ".git").mkdir()
    skill = make_skill(tmp_path / "skills/tides", "Gives tide times.")
    tests = [{"vars": {"ask": "Tides?", "skill": "tides"}}, {"vars": {"ask": "Log me in."}}]
    put(tmp_path / "promptfooconfig.yaml", yaml.dump({"providers": ["any"], "tests": tests}))
    assert [case.prompt for case in read_suite(read_skill(skill)).cases] == ["Tides?"]
    assert "1 test in promptfooconfig.yaml did not say whose" in unread(check(skill))


def test_a_second_configuration_of_the_same_tests_is_no_fault(tides):
    put(tides / "evals/rows.yaml", "- vars: {ask: 'Tides?'}")
    for name in ("promptfooconfig", "baseline"):
        put(tides / f"evals/{name}.yaml", "providers: [any]\ntests: file://rows.yaml")
    assert (counts(check(tides))[-1], "baseline" in unread(check(tides))) == (1, False)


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
