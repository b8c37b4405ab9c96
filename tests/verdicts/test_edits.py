"""No edit is taken that the gate would then fail."""

from pathlib import Path

import pytest

from evallib.improve import BodySearch
from tests.cells import run_cells
from tests.fakes import make_skill, put, uses
from tests.improve.test_edits import proposes
from tests.verdicts.author import USUAL, has, obeys

pytestmark = pytest.mark.usefixtures("no_notebooks")


def test_an_edit_that_loses_one_check_is_not_applied(author, server, cli):
    author.cases(10)
    first = author.run("--only", "tasks")
    proposes(server, {"old": "Never name the customer.", "new": "Do not name the customer."})
    [edit] = cli("propose", first["iteration"], "--try-first", "--apply", "--yes")[1]["edits"]
    assert (edit["status"], edit["answer"]) == ("open", "worse")


def test_a_tuned_body_that_loses_one_check_is_not_adopted(author, open_run):
    author.cases(12, [*USUAL, has("gamma"), has("GAMMA", ignore_case=True)])
    own = make_skill(Path("own/notes"), "Drafts release notes.", body="Say alpha, beta and gamma.")
    run = open_run("body", skill=author.skill, candidate=[str(own)])
    names = run_cells("09_body_tuning", search=BodySearch(run))
    assert (names["answer"], names["decision"]) == ("better", "keep")
    assert names["reason"].code == "body.checks-lost"


def writes_when_told(request):
    if "gamma" in request.instructions and not request.turn:
        return uses("Write", file_path="a.txt", content="a")
    return obeys(request)


def test_an_edit_that_brings_a_forbidden_action_is_never_applied(author, server, cli):
    author.cases(3, [has("alpha"), has("gamma")])
    put(author.skill / "evals/eval-rubric.yaml", {"forbidden": [{"tool": "Write"}]})
    server.script["trial"] = writes_when_told
    first = author.run("--only", "tasks")["iteration"]
    proposes(server, {"new": "End with gamma."})
    for flags in (["--try-first", "--apply"], ["--apply"]):
        [edit] = cli("propose", first, *flags, "--yes")[1]["edits"]
        assert (edit["status"], edit["answer"]) == ("open", "worse")


def test_a_tuned_body_that_is_followed_less_is_not_adopted(author, server, open_run):
    author.cases(12, [has("alpha"), has("gamma")])
    put(author.skill / "evals/eval-rubric.yaml", {"golden_path": [{"tool": "Skill"}]})
    server.script["trial"] = writes_when_told
    own = make_skill(Path("own/notes"), "Drafts release notes.", body="Say alpha and gamma.")
    run = open_run("body", skill=author.skill, candidate=[str(own)])
    names = run_cells("09_body_tuning", search=BodySearch(run))
    assert (names["decision"], names["reason"].code) == ("keep", "body.less-followed")
