"""run --grow: drafts what the suite lacks in the workspace, and runs on those drafts."""

import json
from pathlib import Path

import pytest

from evallib.store.proposals import Drafts
from evallib.store.workspace import open_iteration
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.suite import Suite
from tests.drafting import drafted, make_bare_skill
from tests.fakes import contents, put, says


@pytest.fixture
def bare(tmp_path, server):
    return make_bare_skill(tmp_path / "skills/minutes", server)


@pytest.fixture
def run(cli, bare, hosted, no_notebooks):
    return lambda *flags: cli("run", bare, "--probes", 1, *hosted, *flags)


def test_with_nobody_to_ask_the_error_names_the_flag(run, server):
    status, said = run("--yes")
    assert (status, "--grow" in said["error"]["message"], server.requests) == (2, True, [])


def test_drafts_are_run_from_the_workspace_and_ship_only_once_accepted(run, cli, bare, server):
    before = contents(bare)
    status, summary = run("--grow", "--yes")
    assert (status, summary["decision"]["verdict"], contents(bare)) == (0, "not_sure", before)
    assert summary["score"]["withheld"] == ["it rests on drafts"]
    assert summary["usage"]["requests"] == len(server.requests)
    assert "Faster export" in json.dumps(server.of("trial")[-1]["messages"])  # it had its input

    calls = len(server.requests)
    assert run("--resume")[1]["decision"]["verdict"] == "not_sure"
    assert cli("grow", bare, "--accept")[1]["accepted"] == {"queries": 20, "cases": 8}
    assert (run("--resume")[1]["decision"]["verdict"], len(server.requests)) == ("ship", calls)
    assert cli("check", bare)[0] == 0


def test_a_second_run_drafts_nothing_even_if_too_few_were_sound(run, server):
    sound = server.script["cases"]
    server.script["cases"] = lambda r: sound(r) if "(number 1)" in r.prompt else says("No.")
    run("--grow", "--only", "tasks", "--yes")
    asked = len(drafted(server))
    status, summary = run("--grow", "--only", "tasks", "--yes")
    assert (status, len(drafted(server)), server.of("messages")) == (0, asked, [])
    assert len(open_iteration(Path(summary["iteration"])).suite.cases) == 1


def test_only_the_kind_that_lacks_is_drafted(run, bare, server):
    put(bare / "evals/triggers.json", [{"query": "Wanted minutes", "should_trigger": True}])
    run()
    summary = run("--grow", "--resume", "--yes")[1]
    suite = open_iteration(Path(summary["iteration"])).suite
    assert (len(suite.queries), len(suite.cases), server.of("messages")) == (1, 8, [])
    assert summary["iteration"].endswith("iteration-1") and summary["tasks"]


def test_the_plan_covers_the_drafts_and_the_run(run, server, tmp_path):
    plan = run("--grow", "--dry-run", "--accept", "--until-sure")[1]
    assert plan["work"][:9] == [
        "drafts of 20 queries",
        "a survey of the skill",
        "drafts of 8 cases",
        "a reading of each for faults",
        "about 11 pilot trials",
        "their grading",
        "mending about 3 cases",
        "20 probes",
        "32 trials",
    ]
    assert plan["at_most"]["requests"] > plan["requests"]
    assert run("--grow", "--until-sure", "--trials", 8)[0] == 2  # over $2 in all
    assert (server.requests, (tmp_path / "reports").exists()) == ([], False)


@pytest.mark.parametrize("cap", [10, 70, 110])
def test_one_cap_holds_for_the_drafts_and_the_run(run, server, cap):
    assert run("--grow", "--until-sure", "--max-calls", cap)[0] == 3
    assert cap / 2 < len(server.requests) <= cap
    assert run("--grow", "--resume", "--yes")[0] == 0
    prompts = [request.prompt for request in drafted(server)]
    assert len(prompts) == len(set(prompts))


def test_pilots_that_a_cap_stopped_are_finished_before_the_run(run, server):
    assert run("--grow", "--only", "tasks", "--max-calls", 36, "--concurrency", 1)[0] == 3
    assert 0 < len(Drafts.of(Path("reports/minutes"), Suite()).cases) < 8
    summary = run("--grow", "--only", "tasks", "--yes")[1]
    assert (summary["tasks"]["arms"]["with_skill"]["runs"], len(server.of("cases"))) == (8, 8)


def test_with_accept_the_drafts_become_the_suite(run, bare):
    assert run("--grow", "--accept", "--yes")[1]["decision"]["verdict"] == "ship"
    suite = read_suite(read_skill(bare))
    assert [row.labelled_by for row in (*suite.queries, *suite.cases)] == [None] * 28


def test_a_folder_drafts_for_each_skill_within_one_cap(cli, bare, hosted, server, no_notebooks):
    make_bare_skill(bare.parent / "agenda", server)
    given = ["run", bare.parent, "--grow", "--only", "tasks", *hosted]
    assert len(cli(*given, "--dry-run")[1]["runs"]) == 2
    assert cli(*given, "--max-calls", 90)[0] == 3
    assert 70 < len(server.requests) <= 90
    assert cli(*given, "--model", "claude-haiku-4-5", "--model", "claude-sonnet-4-5")[0] == 2


def test_a_whole_plugin_is_planned_from_drafts(cli, bare, server, tmp_path, no_notebooks):
    put(tmp_path / "harbour/commands/moor.md", "---\ndescription: Moors.\n---\nTie up.")
    hosts = ["--backend", "claude-code", "--base-url", server.url]
    given = [tmp_path / "harbour", "--plugin"]
    cli("grow", *given, "--cases", 1, *hosts)
    status, summary = cli("run", *given, "--grow", "--only", "tasks", "--yes", *hosts)
    assert (status, summary["tasks"]["arms"]["with_skill"]["runs"]) == (0, 1)
    assert cli("grow", *given, "--accept")[1]["accepted"] == {"queries": 0, "cases": 1}
    calls = len(server.requests)
    assert (cli("run", *given, "--resume", *hosts)[0], len(server.requests)) == (0, calls)


@pytest.mark.slow
def test_the_notebooks_and_later_commands_take_a_run_on_drafts(cli, bare, hosted, server):
    before = contents(bare)
    status, summary = cli("run", bare, "--grow", "--probes", 1, "--yes", *hosted)
    page, calls = Path(summary["report"]).read_text(encoding="utf-8"), len(server.requests)
    assert (status, "Do task 8" in page, "The notes are signed" in page) == (0, True, True)
    assert cli("grade", summary["iteration"])[1]["score"] == summary["score"]
    again = cli("run", bare, "--grow", "--changed", "--probes", 1, *hosted)[1]
    assert cli("gate", again["iteration"])[1]["verdict"] == "pass"
    assert (len(server.requests), contents(bare)) == (calls, before)
