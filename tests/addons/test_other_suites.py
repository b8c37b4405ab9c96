"""Suites written for promptfoo, waza, skill-up, tessl and `claude plugin eval`."""

import json
import re

import pytest
import yaml

from evallib.errors import InputError
from evallib.suite.check import check
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.trial_files import input_roots, inputs_of
from tests.fakes import make_skill, put
from tests.improve import test_case_editor as by_hand
from tests.improve.test_editing import add, edit, labels, opened, refused
from tests.suite.test_unread import counts, passes, unread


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


def test_plugin_case_folders_give_queries_and_cases(tmp_path):
    skill, evals = make_skill(tmp_path / "plugin/skills/notes", "Notes."), tmp_path / "plugin/evals"
    fires = (
        "---\ntype: tool_used\ntool: Skill\ninput_match: "
        '\'"skill"\\s*:\\s*"(?:\\w+:)?notes"\'\n---\n'
    )
    put(evals / "one/prompt.md", "---\nname: First\nexpected_outcome: Notes\n---\nWrite it up.\n")
    put(evals / "one/graders/fires.md", fires)
    put(evals / "one/graders/polite.md", "---\ntype: llm\n---\nIt is polite.")
    put(
        evals / "one/graders/tidy.md",
        "---\ntype: regex\nmatch: not_contains\ntarget: {source: file, path: a.md}\n---\nTODO",
    )
    quiet = {"type": "tool_used", "tool": "Skill", "min": 0, "max": 0}
    put(
        evals / "two/case.yaml",
        {"name": "two", "execution": {"prompt": "Hello"}, "graders": [quiet]},
    )

    suite = read_suite(read_skill(skill))
    assert [(q.text, q.expect) for q in suite.queries] == [
        ("Write it up.", "trigger"),
        ("Hello", "skip"),
    ]
    [case] = suite.cases
    assert [(a.type, a.text, a.file) for a in case.assertions] == [
        ("judge", "It is polite.", None),
        ("not_regex", "tidy", "a.md"),
    ]


TEXT_GRADER = {"type": "text", "config": {"contains": ["a"]}}


OF_OTHER_TOOLS = {
    "promptfoo": {
        "promptfooconfig.yaml": "prompts: [Go.]\nproviders: [echo]\ntests:\n"
        "- assert: [{type: contains, value: a, weight: 3}, {type: llm-rubric, value: Polite}]",
    },
    "waza": {
        "eval.yaml": "name: notes\ntasks: [tasks/a.yaml]",
        "tasks/a.yaml": {
            "inputs": {"prompt": "Go."},
            "graders": [TEXT_GRADER | {"weight": 3}, TEXT_GRADER | {"weight": 0}],
        },
    },
    "tessl": {
        "a/task.md": "Go.",
        "a/criteria.json": {"checklist": [{"name": "Right", "max_score": 3}, {"name": "Polite"}]},
    },
    "claude plugin eval": {
        "a/prompt.md": "Go.",
        "a/graders/a.md": "---\ntype: regex\nweight: 3\narm: with-only\n---\na",
        "a/graders/b.md": "---\ntype: llm\narm: both\n---\nPolite",
    },
}


@pytest.mark.parametrize("tool", OF_OTHER_TOOLS)
def test_other_tools_weights_are_read(tool, tmp_path):
    folder = make_skill(tmp_path / "notes", "Writes notes.")
    for name, content in OF_OTHER_TOOLS[tool].items():
        put(folder / "evals" / name, content)
    suite = read_suite(read_skill(folder))
    assert [check.weight for check in suite.cases[0].assertions] == [3, 1]
    assert not any(word in str(suite.problems) for word in ("`weight`", "`max_score`", "`arm`"))


ONLY_READ = {
    "evals/first/case.yaml": "execution: {prompt: one}\n"
    "graders: [{type: tool_used, tool: Skill}, {type: regex, pattern: high}]",
    "promptfooconfig.yaml": "prompts: ['{{q}}']\nproviders: [echo]\ntests:\n- vars: {q: one}\n"
    "  assert: [{type: skill-used, value: tides}, {type: not-is-json}]\n",
}


@pytest.mark.parametrize("name", ONLY_READ)
def test_queries_are_saved_beside_another_tools_suite(tides, name):
    file, skill = put(tides / name, ONLY_READ[name]), read_skill(tides)
    editor = opened(skill)
    edit(editor, "one", text="reworded")
    refused(editor, skill, "'one' is in another tool's suite")
    edit(editor, "reworded", text="one", label="borderline")
    add(editor, "new")
    editor.save()
    assert sorted(labels(skill)) == [("new", "trigger"), ("one", "borderline")]
    assert file.read_text() == ONLY_READ[name]


@pytest.mark.parametrize("name", ONLY_READ)
def test_cases_are_added_to_another_tools_suite_and_do_not_replace_it(tides, name):
    file, skill = put(tides / name, ONLY_READ[name]), read_skill(tides)
    before, editor = read_suite(skill), by_hand.opened(tides)
    with pytest.raises(InputError, match="in its own file"):
        editor.open(editor.lines[0])
    for prompt in ("Second", "Third"):
        editor.add().form.prompt = prompt
        editor.save()
    for after in (read_suite(skill), read_suite(skill, evals=tides / "evals/evals.json")):
        assert (after.cases[:1], after.queries) == (before.cases, before.queries)
        assert [case.prompt for case in after.cases] == ["one", "Second", "Third"]
        assert after.problems == before.problems
    assert file.read_text() == ONLY_READ[name]
    file.unlink()
    assert "`adds_to` in evals.json names" in read_suite(skill).problems[0].message


def test_nothing_is_saved_that_a_named_suite_of_another_tool_would_hide(tides):
    file = put(tides / "promptfooconfig.yaml", ONLY_READ["promptfooconfig.yaml"])
    add(editor := opened(skill := read_skill(tides), file), "new")
    refused(editor, skill, "Leave `triggers` unset")
