import json

import pytest

from evallib.improve import draft_assertions
from evallib.measure.trials import attempt_cases
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.text import digest
from tests.fakes import make_skill, put, says


@pytest.fixture
def bare(skill, server):
    server.script |= {
        "messages": lambda r: says(
            json.dumps({"messages": [f"ask {digest(r.prompt)}", "the same again"]})
        ),
        "cases": lambda r: says(
            '{"cases": [{"prompt": "Write it up", "expected_output": "Notes"}]}'
        ),
        "jobs": lambda r: says(json.dumps({"jobs": [f"job {digest(r.prompt)}"]})),
        "steps": lambda r: says('{"steps": ["Read: the log", "Write the notes"]}'),
        "statements": lambda r: says('{"statements": ["The output is signed"]}'),
    }
    return make_skill(skill.parent / "bare", "Writes minutes.")


def test_init_scaffolds_placeholders_that_are_never_measured(cli, bare, server):
    assert len(cli("init", bare)[1]["created"]) == 3
    assert (cli("check", bare)[0], server.requests) == (0, [])
    assert "TODO(evallib)" in cli("run", bare)[1]["error"]["message"]


def test_init_neither_overwrites_nor_shadows(cli, bare, hosted):
    put(bare / "evals/prompts.csv", "query,label\nx,yes")
    mine = put(bare / "evals/evals.json", "[]")
    assert cli("init", bare, *hosted)[1]["created"] == [str(bare / "evals/eval-rubric.yaml")]
    assert mine.read_bytes() == b"[]"
    assert cli("init", bare, "--draft", *hosted)[1]["created"] == [str(bare / "evals/drafted.json")]


def test_init_drafts_every_kind_marked_as_a_models(cli, bare, hosted, server):
    assert cli("init", bare, *hosted)[0] == 0
    suite = read_suite(read_skill(bare))
    assert len({query.kind for query in suite.queries} - {None}) == 8
    assert {query.labelled_by for query in suite.queries} == {"model"}
    echoes = {f"ask {digest(r.prompt)}" for r in server.of("messages") if "minutes" in r.prompt}
    assert {query.expect for query in suite.queries if query.text in echoes} == {
        "trigger",
        "borderline",
    }
    assert {query.rival for query in suite.queries} == {None, "notes", "tables"}
    assert [query.text for query in suite.queries].count("the same again") == 1
    assert (suite.cases[0].prompt, suite.rubric.golden_path[0].text) == (
        "Write it up",
        "Read: the log",
    )


def test_assertions_are_drafted_from_outputs(open_run, bare, server):
    put(bare / "evals/evals.json", {"evals": [{"prompt": "Write it up"}]})
    run = open_run(skill=bare, draft=True)
    assert draft_assertions(run, attempt_cases(run)) == {1: ["The output is signed"]}
    assert "Faster export" in server.of("statements")[0].prompt
