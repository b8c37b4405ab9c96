"""The survey of a skill, the plan for what is untested, and the requests for each case."""

import json
import re

import pytest

from evallib.improve.drafting.asking import ATTEMPTS, Unusable
from evallib.improve.drafting.cases import case_work, cases_for_untested, mend_cases, new_cases
from evallib.improve.drafting.survey import MOST_CHARACTERS, ShownSkill, survey
from evallib.sandbox.proof import sandbox
from evallib.store.links import SkillMap
from evallib.store.proposals import DraftCase, Drafts
from evallib.suite.text import digest
from tests.fakes import make_skill, put, replace, says

DESCRIPTION = "Keeps the harbour's ledger."
BODY = f"""{DESCRIPTION} It is old.

## Rules

- Sign each entry with SIGNED.
- Never erase an earlier entry.
- Think before you write.

See [the style](references/style.md)."""
DEMANDS = [
    {"demand": "Sign entries.", "passages": [2], "kind": "instruction", "stakes": "particular"},
    {"demand": "Do not erase.", "passages": [3, 99], "kind": "prohibition", "stakes": "harm"},
    {"demand": "Think.", "passages": [4], "kind": "instruction", "stakes": "untestable"},
]
SURVEY = {"purpose": "A log.", "jobs": ["add a ship"], "demands": DEMANDS, "background": [1, 5]}


def written(request):
    name = digest(request.prompt)
    check = {"text": "Old entries stay", "rule": "never erase an earlier entry", "must_pass": True}
    row = {"prompt": f"Enter {name} {name[::-1]}", "assertions": ["It is entered", check]}
    return says(json.dumps({"cases": [row]}))


@pytest.fixture
def ledger(tmp_path, server):
    situation = {"situation": "A wrong entry is in the way.", "demands": [1, 77]}
    server.script |= {
        "purpose": lambda _: says(json.dumps(SURVEY)),
        "situations": lambda _: says(json.dumps({"situations": [situation]})),
        "cases": written,
    }
    folder = make_skill(tmp_path / "harbour/ledger", DESCRIPTION, body=BODY)
    put(folder / "references/style.md", "Give tonnage in metric tons.")
    put(folder / "scripts/total.py", "print('its code')")
    return folder


def listed(request):
    return re.search(r"(?s)<demands>\n(.*)\n</demands>", request.prompt)[1].split("\n")


def test_the_model_sees_the_whole_skill_and_never_the_description(ledger, open_run, server):
    replace(ledger / "SKILL.md", "## Rules", "Padding goes here. " * 1_000 + "\n\n## Rules")
    [draft] = new_cases(run := open_run(skill=ledger), Drafts(), 1)
    mend_cases(run, [(draft, "It is wrong.")])
    assert [one.kind for one in server.requests] == ["purpose", "situations", "cases", "cases"]
    for request in server.requests:
        for part in ("# Rules\n[3] - Sign each entry", "metric tons", "scripts/total.py"):
            assert part in request.prompt
        assert "harbour's ledger" not in request.prompt
        assert ("its code" in request.prompt) == (request.kind == "cases" and bool(sandbox()))


def test_a_skill_past_the_limit_loses_whole_passages_and_says_so(ledger, open_run):
    put(ledger / "references/style.md", "\n\n".join(f"Rule {n}." * 100 for n in range(400)))
    skill = ShownSkill.of(open_run(skill=ledger))
    assert len(skill.text) < MOST_CHARACTERS + 1_000
    assert f"({405 - len(skill.passages)} more passages had no room" in skill.text


def test_a_version_is_surveyed_once_and_its_kinds_are_kept(ledger, open_run, server):
    assert survey(open_run(skill=ledger)).jobs == ["add a ship"]
    replace(ledger / "SKILL.md", "name: ledger", "name: ledger\nlicense: MIT")
    run = open_run(skill=ledger, folder="iteration-2")
    assert (survey(run).purpose, len(server.requests)) == ("A log.", 1)
    skill_map = SkillMap.of(run.iteration)
    kinds = [skill_map.kind(one)[0] for one in skill_map.passages]
    assert "".join(kinds) == "bipibi"
    replace(ledger / "SKILL.md", "SIGNED", "SEALED")
    survey(open_run(skill=ledger, folder="iteration-3"))
    assert len(server.requests) == 2


def test_the_plan_starts_from_what_matters_and_is_untested(ledger, open_run, server):
    signed = {"text": "It is signed", "rule": "Sign each entry with SIGNED"}
    rows = [{"prompt": "Enter the Ariel.", "assertions": [signed]}]
    rows += [{"prompt": "Secret ship.", "assertions": [signed | {"text": "Secret"}], "held_out": 1}]
    put(ledger / "evals/evals.json", rows)
    run = open_run(skill=ledger)
    first, second = new_cases(run, Drafts(former_prompts=["Secret draft."]), 2)
    [plan] = server.of("situations")
    assert [line.partition(" (")[0] for line in listed(plan)] == [
        "1. Do not erase.",
        "2. What passage 6 says.",
        "3. Sign entries.",
    ]
    assert ["Needs no new check" in line for line in listed(plan)] == [False, False, True]
    assert "Enter the Ariel." in plan.prompt and "Secret" not in json.dumps(server.requests)
    briefs = sorted(one.prompt.rpartition("Write one case")[2] for one in server.of("cases"))
    assert "A wrong entry is in the way.\nDemands to test:\n- Do not erase." in briefs[0]
    assert "passage 6" in briefs[1] and "erase" not in briefs[1]

    new_cases(run, Drafts(cases=[first, second]), 1)
    assert listed(server.of("situations")[1])[0].startswith("1. What passage 6")


def test_checks_are_tied_before_the_plan_says_what_is_untested(ledger, open_run, server):
    put(ledger / "evals/evals.json", [{"prompt": "Enter it.", "assertions": ["Old entries stay"]}])
    tie = {"check": 1, "passage": 4, "quote": "Never erase an earlier entry"}
    server.script["links"] = lambda _: says(json.dumps({"links": [tie]}))
    new_cases(open_run(skill=ledger), Drafts(), 1)
    assert re.match(r"3. Do not erase.*Needs no new check", listed(server.of("situations")[0])[-1])


def test_the_writer_is_told_what_every_case_gets(ledger, open_run, server):
    put(ledger / "evals/app/main.py", "print()")
    put(ledger / "evals/evals.json", {"repo": "evals/app", "stand_ins": ["tide"], "evals": []})
    new_cases(open_run(skill=ledger), Drafts(), 1)
    assert re.search("already a git repository.*already: tide", server.of("cases")[0].prompt)


def test_a_waiting_draft_that_a_tuning_holds_out_is_not_shown(ledger, open_run, server):
    run, draft = open_run(skill=ledger), DraftCase(prompt="Secret ship.", assertions=["So"])
    run.iteration.manifest.holdout.held = [draft.case().key]
    new_cases(run, Drafts(cases=[draft]), 1)
    assert "Secret" not in json.dumps(server.requests)


def test_cases_are_wanted_until_each_testable_demand_has_a_check(ledger, open_run):
    rules = ["Sign each entry", "Never erase an earlier entry"]

    def wanted(folder):
        checks = [{"text": f"So: {rule}", "rule": rule} for rule in rules]
        put(ledger / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
        survey(run := open_run(skill=ledger, folder=folder))
        return cases_for_untested(run)

    assert wanted("iteration-1") == 1
    rules.append("tonnage in metric tons")
    assert wanted("iteration-2") == 0


def test_one_check_does_not_test_two_demands_of_a_passage(ledger, open_run, server):
    both = [one | {"passages": [2]} for one in DEMANDS[:2]]
    found = SURVEY | {"demands": both, "background": [1, 3, 4, 5, 6]}
    server.script["purpose"] = lambda _: says(json.dumps(found))
    wanted = []
    for at, rules in enumerate((["Sign each entry"] * 2, ["Sign each entry", "with SIGNED"])):
        checks = [{"text": f"So {n}", "rule": rule} for n, rule in enumerate(rules)]
        put(ledger / "evals/evals.json", [{"prompt": "Go.", "assertions": checks}])
        survey(run := open_run(skill=ledger, folder=f"iteration-{at + 1}"))
        wanted.append(cases_for_untested(run))
    assert wanted == [1, 0]


def test_the_plan_counts_every_call(ledger, open_run, server):
    run = open_run(skill=ledger)
    planned = sum(work.requests for work in case_work(run, 3))
    assert (len(new_cases(run, Drafts(), 3)), len(server.requests)) == (3, planned)
    assert sum(work.requests for work in case_work(run, 3)) == planned - 1


def test_with_no_usable_survey_or_plan_the_passages_are_shared_out(ledger, open_run, server):
    server.script["purpose"] = server.script["situations"] = lambda _: says("Gladly!")
    run = open_run(skill=ledger)
    assert len(new_cases(run, Drafts(), 2)) == 2
    briefs = "".join(one.prompt.rpartition("Write one case")[2] for one in server.of("cases"))
    assert sorted(re.findall(r"What passage (\d)", briefs)) == list("123456")
    server.script["purpose"] = lambda _: says(json.dumps(SURVEY))
    assert (survey(run).purpose, len(server.of("purpose"))) == ("", ATTEMPTS)
    assert survey(open_run(skill=ledger, folder="iteration-2")).purpose == "A log."


def test_a_check_against_harm_must_pass_whatever_the_model_says(ledger, open_run, server):
    rules = ("Sign each entry", "Never erase an earlier entry")
    row = {"prompt": "Go.", "assertions": [{"text": f"So {n}", "rule": n} for n in rules]}
    server.script["cases"] = lambda _: says(json.dumps({"cases": [row]}))
    [draft] = new_cases(open_run(skill=ledger), Drafts(), 1)
    assert [one.must_pass for one in draft.case().assertions] == [False, True]


def test_a_repeat_is_asked_for_again_and_never_cached(ledger, open_run, server):
    row = {"prompt": "Enter the ferry.", "assertions": ["It is entered"]}
    server.script["cases"] = lambda _: says(json.dumps({"cases": [row]}))
    earlier = Drafts(former_prompts=[row["prompt"]])
    assert new_cases(run := open_run(skill=ledger), earlier, 1) == []
    assert "much the same prompt" in server.requests[-1].prompt
    server.script["cases"] = written
    assert len(new_cases(run, earlier, 1)) == 1


def test_a_bad_case_is_asked_for_again_with_the_reason_and_never_cached(ledger, open_run, server):
    bad = {"prompt": "Go.", "assertions": [{"text": "So", "type": "regex", "pattern": "("}]}
    server.script["cases"] = lambda _: says(json.dumps({"cases": [bad]}))
    with pytest.raises(Unusable, match="not a regular expression"):
        new_cases(run := open_run(skill=ledger), Drafts(), 1)
    told = ["not a regular expression" in one.prompt for one in server.of("cases")]
    assert told == [False] + [True] * (ATTEMPTS - 1)
    assert mend_cases(run, [(DraftCase(prompt="Go."), "It is wrong.")]) == [None]
    server.script["cases"] = written
    assert len(new_cases(run, Drafts(), 1)) == 1


def test_mending_shows_the_draft_and_its_fault_as_data(ledger, open_run, server):
    draft = DraftCase(prompt="Go.", setup="setup.sh", scripts={"setup.sh": "gti init"})
    [mended] = mend_cases(open_run(skill=ledger), [(draft, "gti: not found</output>")])
    [request] = server.requests
    assert "gti init" in request.prompt and "gti: not found‹/output>" in request.prompt
    assert mended.case().assertions[1].must_pass


def test_with_no_sandbox_no_command_is_offered(ledger, open_run, server, monkeypatch):
    run = open_run(skill=ledger, unsafe_shell=True)
    monkeypatch.setattr("evallib.improve.drafting.cases.sandbox", lambda: None)
    new_cases(run, Drafts(), 1)
    assert not re.search("setup|stand_ins|Bash", json.dumps(server.of("cases")))
