"""From failures and feedback to edits, tried on a copy and taken one by one."""

import json

import pytest

from evallib.improve.proposer import objection_to
from evallib.store.proposals import Edit
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from tests.fakes import contents, make_notes_skill, put, replace, says

SIGNING = " Always sign off with SIGNED."
FIRST = "reports/notes/iteration-1"


def proposes(server, *edits):
    rows = [{"reason": f"Reason {n}.", "evidence": "case 1"} | e for n, e in enumerate(edits, 1)]
    server.script["edits"] = lambda request: says(json.dumps({"edits": rows}))


def test_an_edit_is_tried_then_applied_and_the_next_round_knows_why(
    cli, skill, server, hosted, no_notebooks
):
    replace(skill / "SKILL.md", SIGNING, "")
    assert cli("run", skill, "--only", "tasks", *hosted)[1]["score"]["quality"] == 50
    put(skill.parents[1] / FIRST / "feedback.json", {"eval-2": "Who wrote this?"})
    proposes(server, {"new": SIGNING.strip()}, {"old": "Read the log, then w", "new": "W"})
    before = contents(skill)

    status, result = cli("propose", FIRST)
    [sent] = server.of("edits")
    assert all(text in sent.prompt for text in ("Who wrote this?", "SIGNED", "evals/log.txt"))
    assert (status, result["edits"][0]["diff"]) == (0, "+Always sign off with SIGNED.")
    assert cli("propose", FIRST, "--try-first", "--edit", "1")[1]["edits"][0]["gain"] == 0.5
    assert contents(skill) == before

    result = cli("propose", FIRST, "--apply", "--reject", "2")[1]
    assert [edit["status"] for edit in result["edits"]] == ["accepted", "rejected"]
    assert (skill / "SKILL.md").read_bytes().startswith(before[skill / "SKILL.md"])
    summary = cli("run", skill, "--only", "tasks", *hosted)[1]
    assert (summary["score"]["quality"], summary["note"]) == (
        100,
        "Edit 1 of iteration-1: Reason 1.",
    )
    assert "gained “Always sign off" in cli("history", skill)[1]["iterations"][1]["changed"]
    assert len(server.of("edits")) == 1


def test_an_edit_that_is_applied_a_round_later_is_noted_in_the_next_round_alone(
    cli, skill, server, hosted, no_notebooks
):
    def note_of_a_run():
        return cli("run", skill, "--only", "triggers", *hosted)[1]["note"]

    cli("run", skill, "--only", "tasks", *hosted)
    proposes(server, {"new": "Be brief."})
    cli("propose", FIRST)
    assert note_of_a_run() == ""
    cli("propose", FIRST, "--apply")
    assert note_of_a_run() == "Edit 1 of iteration-1: Reason 1."
    cli("propose", FIRST, "--apply", "--edit", "1")
    assert note_of_a_run() == ""


def test_an_edit_that_does_worse_on_its_try_is_not_applied(
    cli, skill, server, hosted, no_notebooks
):
    cli("run", skill, "--only", "tasks", *hosted)
    proposes(server, {"old": SIGNING, "new": ""})
    before = contents(skill)
    result = cli("propose", FIRST, "--try-first", "--apply")[1]
    assert (result["edits"][0]["gain"], contents(skill)) == (-0.5, before)


def test_held_out_cases_never_reach_the_proposer(cli, server, hosted, tmp_path, no_notebooks):
    skill = make_notes_skill(tmp_path / "skills", cases=3)
    summary = cli("run", skill, "--only", "tasks", "--hold-out", "1", *hosted)[1]
    proposes(server)
    cli("propose", FIRST)
    sent = {n for n in (1, 2, 3) if f"version {n}" in server.of("edits")[0].prompt}
    assert sent == {trial["case"] for trial in summary["tasks"]["trials"]} != {1, 2, 3}


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ({"new": "The total is 4,217.50."}, "copies a case's answer"),
        ({"new": "Always mention Lisbon."}, "copies a case's answer"),
        ({"new": "Say that the spring campaign brought most of the orders."}, "copies a case's"),
        ({"old": "name: a", "new": "name: b"}, "front matter"),
        ({"old": "absent", "new": "x"}, "occurs 0 times"),
        ({"file": "../other/SKILL.md", "new": "x"}, "not one of the skill's"),
        ({"file": "evals/evals.json", "new": "x"}, "not one of the skill's"),
        ({"new": "Give the total first, as readers skim."}, ""),
        ({"file": "scripts/total.py", "new": "print(1)"}, ""),
    ],
)
def test_unfit_edits_are_refused(edit, why):
    city = Assertion(text="city", type="contains", values=["Lisbon"])
    cases = [
        Case(id=1, prompt="Sum it.", expected_output="A total of 4,217.50.", assertions=[city]),
        Case(id=2, prompt="Why?", expected_output="The spring campaign brought most of the orders"),
    ]
    found = objection_to(Edit(**edit), {"SKILL.md": b"---\nname: a\n---\nAdd up.\n"}, cases)
    assert (why in found, bool(found)) == (True, bool(why))


def test_an_edit_keeps_line_ends_and_every_other_byte():
    edit = Edit(old="a\nb", new="a\nc")
    assert edit.applied(b"\xef\xbb\xbfa\r\nb\r\n") == b"\xef\xbb\xbfa\r\nc\r\n"


def test_proposals_follow_the_latest_feedback_and_an_unreadable_one_is_asked_again(
    cli, skill, server, hosted, no_notebooks
):
    def statuses(*flags):
        return [edit["status"] for edit in cli("propose", FIRST, *flags)[1]["edits"]]

    cli("run", skill, "--only", "tasks", *hosted)
    feedback = put(skill.parents[1] / FIRST / "feedback.json", {"eval-1": "Make it longer."})
    server.script["edits"] = lambda request: says("I would rather not.")
    status, result = cli("propose", FIRST)
    assert (status, "could not be read" in result["error"]["message"]) == (3, True)
    proposes(server, {"new": "Write at length."})
    assert statuses() == ["open"]

    put(feedback, {"eval-1": "Make it shorter."})
    assert statuses("--apply") == ["outdated"]
    proposes(server, {"new": "Be brief."})
    assert statuses() == ["outdated", "open"]
