"""Tuning the body: edits that are tried on the open cases, and tested on the hidden ones."""

import json
import re
import shutil
from pathlib import Path

import pytest

import evallib
from evallib import improve
from evallib.runner.notebook_run import NotebookRun
from evallib.store.workspace import WorkspaceState
from evallib.view.wording import worded
from tests.benchmarks.body import simulate
from tests.cells import run_cells
from tests.drafting import FINDS_NO_FAULT
from tests.fakes import (
    behaviour_results,
    contents,
    make_notes_skill,
    put,
    replace,
    says,
    uses,
    verdicts,
)
from tests.improve.test_edits import SIGNING, proposes

SIGN, IDLE = {"new": SIGNING.strip()}, {"new": "Take your time."}


def without_signing(tmp_path, cases=12):
    """A skill that no longer says to sign."""
    skill = make_notes_skill(tmp_path / "more", cases=cases)
    replace(skill / "SKILL.md", SIGNING, "")
    suite = json.loads((skill / "evals/evals.json").read_bytes())
    for case in suite["evals"]:
        case["assertions"] = case["assertions"][:1]
    put(skill / "evals/evals.json", suite)
    return skill


@pytest.fixture
def weak(tmp_path):
    return without_signing(tmp_path)


def signs(request):
    """An agent that needs only two turns, and signs if the skill says so."""
    signed = "SIGNED" if "SIGNED" in request.context else ""
    writes = uses("Write", file_path="outputs/notes.md", content=f"Faster export. {signed}")
    return says("Saved.") if request.turn else writes


@pytest.fixture
def tune(open_run, weak, server):
    """Runs the notebook's computing cells."""

    def tuned(**given):
        opened = open_run("body", f"body-{len(server.requests)}", skill=weak, rounds=1, **given)
        search = improve.BodySearch(NotebookRun(opened.settings, opened.iteration))
        return run_cells("09_body_tuning", search=search)

    server.script["trial"] = signs
    return tuned


@pytest.mark.slow
def test_a_lost_rule_comes_back_and_only_apply_writes_it(cli, weak, server, hosted):
    proposes(server, IDLE, SIGN, {"old": "name: notes", "new": "name: other"})
    before = contents(weak)
    command = ["tune", weak, "--body", "--rounds", "2", *hosted]
    whole = cli(*command, "--dry-run")[1]["requests"]
    status, result = cli(*command, "--max-calls", "60")
    assert (status, result["decision"]) == (3, None)
    assert 0 < cli(*command, "--resume", "--dry-run")[1]["requests"] < whole
    status, result = cli(*command, "--resume", "--yes")
    assert (status, result["decision"], contents(weak)) == (0, "adopt", before)
    assert [edit["status"] for edit in result["edits"]] == ["rejected", "accepted", "refused"]
    assert "+Always sign off with SIGNED." in result["diff"]
    assert result["rates"] == {"before": 0, "after": 1, "count": 4}
    assert (result["held_out"]["pass_rate"], result["held_out"]["uses"]) == (1, 1)
    assert "SIGNED" in (Path(result["skill"]) / "SKILL.md").read_text(encoding="utf-8")

    first, second = (request.prompt for request in server.of("edits"))
    assert ("Take your time" in first, "Take your time" in second) == (False, True)
    cases = evallib.load(result["iteration"]).iteration.suite.cases
    seen = first + second + Path(result["report"]).read_text(encoding="utf-8")
    assert [case.prompt in seen for case in cases] == [not case.held_out for case in cases]

    calls = len(server.requests)
    assert cli(*command, "--resume", "--apply")[1]["applied"]
    assert len(server.requests) == calls
    changed = [file.name for file, content in contents(weak).items() if before[file] != content]
    assert changed == ["SKILL.md"]
    assert (
        cli("run", weak, "--only", "triggers", *hosted)[1]["note"] == "Tuned in body-1: Reason 2."
    )


def test_an_edit_that_helps_only_the_cases_it_was_written_from_is_not_adopted(tune, server):
    def agent(request):
        was_taught = any(request.prompt in asked.prompt for asked in server.of("edits"))
        return signs(request) if was_taught else says("No.")

    server.script["trial"] = agent
    proposes(server, SIGN)
    names = tune()
    assert (names["on_open"].here.value, names["on_held"].here.value) == (1, 0)
    assert names["decision"] == "keep"


def test_an_authors_version_is_compared_and_may_lose_no_rule(tune, weak, server, tmp_path, capsys):
    own = shutil.copytree(weak, tmp_path / "own")
    put(own / "SKILL.md", f"---\nname: own\ndescription: Other.\n---\n{SIGNING}")
    put(weak / "LICENSE", "MIT")
    names = tune(candidate=[str(own)])
    assert (names["decision"], server.of("edits")) == ("adopt", [])
    assert re.search("(?s)front matter is not used.*lacks LICENSE", capsys.readouterr().err)
    assert b"name: notes" in names["best"].version.files["SKILL.md"]

    server.script["checks"] = behaviour_results
    replace(weak / "SKILL.md", "Read the log", "Never mention competitors. Read the log")
    checks = {"name": "reads", "behavioral_checks": ["Never mentions competitors"]}
    put(weak / "evals/behaviour/reads.yaml", checks)
    names = tune(candidate=[str(own)])
    assert (names["decision"], names["reason"].code) == ("keep", "body.rules-lost")


def test_the_loop_takes_up_an_edit_to_the_candidate_and_keeps_the_originals_trials(weak, server):
    server.script["trial"] = signs
    own = shutil.copytree(weak, Path("own/notes"))
    replace(own / "SKILL.md", "Read the log", "First read the log")
    given = {"skill": weak, "candidate": str(own), "yes": True}
    run = evallib.start(given | {"backend": "anthropic", "base_url": server.url}, job="body")
    search = improve.BodySearch(run)
    first = search.begin()
    search.open_trials(first)
    replace(own / "SKILL.md", "First read", f"{SIGNING} Read")
    second, calls = search.begin(), len(server.requests)
    search.open_trials(second)
    assert (first.pass_rate, second.pass_rate, len(server.requests)) == (0, 1, calls)


def test_a_withheld_answer_names_what_the_trials_lacked(tune, server):
    server.script["trial"] = lambda r: signs(r) if "SIGNED" in r.context else says("Which log?")
    server.script["verdicts"] = lambda request: verdicts(request, waiting_on="Which log?")
    server.script["waiting_on"] = lambda request: says('{"waiting_on": "Which log?"}')
    own = make_notes_skill(Path("own"))
    names = tune(candidate=[str(own)])
    assert (names["decision"], names["reason"].code) == ("keep", "body.withheld")
    assert "Add `user` to the case" in worded(names["search"].caveats)


def test_a_folder_is_no_description(cli, skill, hosted):
    status, result = cli("tune", skill, "--candidate", skill, *hosted)
    assert (status, "add --body" in result["error"]["message"]) == (2, True)


@pytest.mark.slow
def test_the_notebook_runs_alone(papermill, weak, server):
    proposes(server, SIGN)
    given = {"skill": weak, "backend": "anthropic", "base_url": server.url, "yes": True}
    done = papermill("09", rounds=1, **given)
    assert done.returncode == 0, done.stderr
    [file] = Path("reports").glob("*/scratch/*/tuning.json")
    assert json.loads(file.read_bytes())["decision"] == "adopt"


def test_too_few_cases_are_refused_before_any_call(cli, skill, server, hosted):
    status, result = cli("tune", skill, "--body", *hosted)
    assert (status, server.requests, Path("reports").exists()) == (2, [], False)
    assert "needs 10 more. Write them, or add --grow" in result["error"]["message"]


def test_grow_drafts_the_hidden_cases_and_a_worn_set_says_so(tune, weak, server):
    suite = json.loads((weak / "evals/evals.json").read_bytes())
    put(weak / "evals/evals.json", {"evals": suite["evals"][:8]})
    topics = iter(
        ["Cover the billing fix", "Announce dark mode", "List API removals", "Thank testers"]
    )

    def drafts(request):
        files = [{"name": "log.txt", "content": "Faster export."}]
        case = {"prompt": next(topics), "files": files, "assertions": ["Mentions the export"]}
        return says(json.dumps({"cases": [case]}))

    server.script |= FINDS_NO_FAULT | {"cases": drafts}
    proposes(server)
    before, search = contents(weak), tune(grow=True)["search"]
    assert (len(search.held), contents(weak)) == (4, before)
    with WorkspaceState.editing(Path("reports/notes")) as shared:
        shared.tested_on = {str(n): search.held for n in range(5)}
    assert [one.code for one in search.caveats] == ["body.drafted", "held.worn"]


def test_in_simulation_luck_is_seldom_adopted_where_the_best_score_would_take_it():
    adopted, picked, _ = simulate(20, "useless")
    assert (adopted <= 0.1, picked > 0.6) == (True, True)
