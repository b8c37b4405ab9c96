"""run --resume takes the suite as it is today, and pays only for what no longer fits."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from evallib.errors import InputError
from evallib.store.workspace import WorkspaceState, open_iteration
from tests.fakes import contents, make_notes_skill, put, replace

FIRST = Path("reports/notes/iteration-1")


@pytest.fixture
def run(cli, skill, hosted, no_notebooks):
    return lambda *flags: cli("run", skill, "--only", "tasks", "--yes", *flags, *hosted)


def cases_of(skill):
    return json.loads((skill / "evals/evals.json").read_bytes())["evals"]


def write_cases(skill, cases):
    put(skill / "evals/evals.json", {"evals": cases})


def stored():
    return {
        file: data for file, data in contents(Path("reports")).items() if file.suffix != ".lock"
    }


@pytest.mark.parametrize("marked", ["check", "case"])
def test_a_new_must_pass_stops_the_ship_at_no_cost(run, skill, server, marked):
    check = {"type": "contains", "value": "never said"}
    cases = cases_of(skill)
    cases[0]["assertions"].append(check)
    write_cases(skill, cases)
    assert run()[1]["decision"]["verdict"] != "do_not_ship"
    calls = len(server.requests)
    (check if marked == "check" else cases[0])["must_pass"] = True
    write_cases(skill, cases)
    verdict = run("--resume")[1]["decision"]["verdict"]
    assert (verdict, len(server.requests)) == ("do_not_ship", calls)


def test_a_new_rubric_is_taken_and_no_trial_is_made_again(run, skill, server):
    run()
    trials = len(server.of("trial"))
    put(skill / "eval-rubric.yaml", "forbidden: [{tool: Write}]")
    verdict = run("--resume")[1]["decision"]["verdict"]
    assert (verdict, len(server.of("trial"))) == ("do_not_ship", trials)


@pytest.mark.parametrize("way", ["dry run", "network", "key"])
def test_nothing_changes_unless_the_work_goes_ahead(run, skill, monkeypatch, way):
    run()
    before = stored()
    put(skill / "evals/log.txt", "Slower export.")
    write_cases(skill, [*cases_of(skill), {"id": 3, "prompt": "Go.", "network": way == "network"}])
    monkeypatch.setattr(
        "evallib.runner.pipeline.execute", Mock(side_effect=InputError("A wrong key."))
    )
    if way == "dry run":
        assert "6 trials" in run("--resume", "--dry-run")[1]["work"]
    else:
        assert way in run("--resume")[1]["error"]["message"]
    assert stored() == before


def test_a_changed_input_is_given_to_the_new_trials(run, skill):
    run()
    put(skill / "evals/log.txt", "Slower export.")
    assert run("--resume")[0] == 0
    assert (FIRST / "snapshot/inputs/eval-1/evals/log.txt").read_bytes() == b"Slower export."


def test_an_input_that_git_has_come_to_ignore_costs_nothing(run, skill, tmp_path):
    put(skill / "evals/data/a.txt", "A.")
    put(skill / "evals/data/b.log", "B.")
    write_cases(skill, [case | {"files": ["evals/data"]} for case in cases_of(skill)])
    run()
    put(tmp_path / ".gitignore", "*.log")
    assert run("--resume", "--dry-run")[1]["requests"] == 0


def test_a_named_file_is_read_again_and_must_be_there(run, skill, tmp_path):
    other = put(tmp_path / "other.json", [{"prompt": "Go.", "assertions": ["Ok"]}])
    run("--evals", other)
    replace(other, "Go.", "Go on.")
    run("--resume")
    assert [case.prompt for case in open_iteration(FIRST).suite.cases] == ["Go on."]
    other.unlink()
    assert "other.json, which is gone" in run("--resume")[1]["error"]["message"]


def test_a_case_is_not_filed_over_another(run, skill):
    run()
    write_cases(skill, [cases_of(skill)[1] | {"id": 1}])
    assert "Case 2 of iteration-1 now has the id 1" in run("--resume")[1]["error"]["message"]


def test_the_split_stays_and_a_corrected_case_is_never_held_out(
    cli, tmp_path, hosted, no_notebooks
):
    skill = make_notes_skill(tmp_path / "more", cases=4)
    command = ["run", skill, "--max-calls", "1", *hosted]
    cli(*command, "--hold-out", "1")
    first = open_iteration(FIRST)
    replace(skill / "evals/evals.json", "Write up", "Write down")
    queries = json.loads((skill / "evals/triggers.json").read_bytes())
    put(skill / "evals/triggers.json", [*queries, {"query": "A new one?", "should_trigger": True}])
    cli(*command, "--resume")
    then, shared = open_iteration(FIRST), WorkspaceState.of(FIRST.parent)
    held = [case for case in then.suite.cases if case.held_out]
    assert [one.id for one in held] == [one.id for one in first.suite.cases if one.held_out]
    assert held[0].key in shared.holdout.held
    assert first.manifest.sides.items() < then.manifest.sides.items() == shared.sides.items()


def test_a_tuning_keeps_the_suite_that_it_began_with(cli, skill, open_run, hosted):
    open_run("tuning", "reports/notes/tuning-1")
    command = ["tune", skill, "--resume", "--dry-run", *hosted]
    plan = cli(*command)[1]
    put(skill / "evals/triggers.json", "[")
    assert (cli(*command), plan["requests"] > 0) == ((0, plan), True)
