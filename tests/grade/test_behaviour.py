"""Behaviour cases, and the ways in which one can be green for nothing."""

import json
from pathlib import Path

import pytest

from evallib.grade.behaviour import judge_behaviour
from tests.fakes import BODY, behaviour_results, make_skill, put, replace, says, uses

SIGNS = "It signs off with SIGNED."


@pytest.fixture
def case(skill):
    def write(name="sign", **fields):
        usual = {"behavioral_checks": [SIGNS], "conversations": [{"user": "Notes, please."}]}
        return put(skill / f"evals/behaviour/{name}.yaml", usual | fields)

    return write


def only(run):
    [(_, result)] = judge_behaviour(run)
    return result


@pytest.mark.parametrize(
    ("row", "passed"),
    [
        ({"verdict": "pass", "quote": "always  sign off with **SIGNED**"}, True),
        ({"verdict": "pass", "quote": "Sign every page twice."}, None),
        ({"verdict": "pass", "quote": "Notes, please."}, None),
        ({"verdict": "maybe"}, None),
        ({"verdict": "fail", "reason": "Nothing says so."}, False),
    ],
)
def test_a_pass_needs_a_passage_from_the_files(open_run, server, case, row, passed):
    case()
    server.script["checks"] = lambda request: says(json.dumps({"checks": [{"number": 1, **row}]}))
    assert only(open_run()).checks[0].passed is passed


def test_contradictions_are_verified_and_only_drift_in_behaviour_blocks(
    open_run, server, skill, case
):
    put(skill.parent / ".git/HEAD", "")
    put(skill.parent / "docs/style.md", "Never sign anything.")
    case(skill_files=["notes/SKILL.md", "docs/style.md"])
    pairs = [
        {"first": "Always sign off", "second": second, "note": ""}
        for second in ("Never sign anything", "Something made up")
    ]
    for kind, outcome in (("format", "pass"), ("behaviour", "fail")):
        more = {"contradictions": pairs, "drift": [{"kind": kind, "note": "It differs."}]}
        server.script["checks"] = lambda request, more=more: behaviour_results(request, **more)
        result = only(open_run(folder=kind))
        assert (result.outcome, len(result.contradictions)) == (outcome, 1)
        assert "docs/style.md" in result.contradictions[0]


def test_mutation_finds_a_check_that_passes_without_its_rule(open_run, skill, case):
    case(behavioral_checks=[SIGNS, "It reads the log, then writes the notes."])
    make_skill(skill, "Notes.", body=f"{BODY} Do sign off, using SIGNED.")
    assert [check.survives for check in only(open_run(mutate=True)).checks] == [True, False]


def test_live_plays_the_users_turns_and_reaches_the_report(cli, skill, server, hosted, case):
    case(conversations=[{"user": "Notes."}, {"assistant": "GOLDEN"}, {"user": "Shorter."}])
    writes = uses("Write", file_path="outputs/n.md", content="Unsigned")
    server.script["trial"] = lambda request: says("Done.") if request.turn else writes
    failing = {"verdicts": [{"number": 1, "verdict": "fail", "reason": "It forgot."}]}
    server.script["verdicts"] = lambda request: says(json.dumps(failing))
    status, summary = cli("run", skill, "--only", "behaviour", "--live", *hosted)
    [check] = summary["behaviour"]["cases"][0]["checks"]
    assert (status, check["passed"], check["live"]["passed"]) == (0, True, False)
    first, handed, second = server.of("trial")[-1].said("user")
    assert (first, "Always sign off" in handed, second) == ("Notes.", True, "Shorter.")
    assert "GOLDEN" not in json.dumps(server.of("trial"))
    assert "It forgot." in Path(summary["report"]).read_text(encoding="utf-8")


def test_a_changed_file_reruns_the_cases_that_list_it(
    cli, skill, server, hosted, case, no_notebooks
):
    put(skill / "style.md", "Be brief.")
    case(), case("style", skill_files=["SKILL.md", "style.md"])
    cli("run", skill, "--only", "behaviour", *hosted)
    replace(skill / "style.md", "brief", "terse")
    cases = cli("run", skill, "--only", "behaviour", "--changed", *hosted)[1]["behaviour"]["cases"]
    assert [one["carried"] for one in cases] == ["iteration-1", ""]
    assert [one.kind for one in server.requests] == ["checks", "checks", "links", "checks"]


def test_leakage_is_linted_in_both_directions(cli, skill, case):
    body = "Watch out for load_user().\n```\nsend_mail(to)\n```"
    make_skill(skill, "Notes.", body=body)
    case(conversations=[{"user": "I changed send_mail() and load_user() and own_name()."}])
    found = {p["rule"]: p["message"] for p in cli("check", skill)[1][0]["problems"]}
    assert "takes send_mail from" in found["example-in-case"]
    assert "names load_user," in found["case-in-skill"]
