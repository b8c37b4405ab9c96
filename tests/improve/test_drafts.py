import json

import pytest

from evallib.improve import draft_assertions
from evallib.improve.scaffold import save_assertions
from evallib.measure.trials import attempt_cases
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import read_skill
from evallib.suite.text import digest
from evallib.suite.transcripts import Request
from evallib.view.editor import QueryEditor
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


def test_assertions_are_drafted_from_outputs_and_saved_on_request(open_run, bare, server):
    put(bare / "evals/evals.json", {"evals": [{"prompt": "Write it up", "mine": 1}]})
    run = open_run(skill=bare, draft=True)
    save_assertions(run, draft_assertions(run, attempt_cases(run)))
    assert "Faster export" in server.of("statements")[0].prompt
    [case] = json.loads((bare / "evals/evals.json").read_bytes())["evals"]
    assert (case["mine"], case["assertions"]) == (
        1,
        [{"text": "The output is signed", "labelled_by": "model"}],
    )


def test_the_editor_saves_only_what_was_labelled_and_loses_nothing(bare):
    old = put(
        bare / "evals/triggers.json",
        [{"query": "old", "should_trigger": None, "id": 7, "note": "kept"}],
    ).read_bytes()
    drafts = [
        Query(text=text, expect="trigger", labelled_by="model") for text in ("unread", "accepted")
    ]
    editor = QueryEditor(
        bare, read_suite(read_skill(bare)).queries, drafts, [Request("private"), Request("mined")]
    )
    _, accepted, _, mined, borderline = (row.children for row in editor.rows.children)
    accepted[2].value, mined[1].value, borderline[1].value = True, "skip", "trigger"
    editor.add()
    editor.rows.children[0].children[0].value = "new"
    editor.save()
    saved = json.loads((bare / "evals/triggers.json").read_bytes())
    assert saved[0] == {"query": "old", "should_trigger": True, "id": 7, "note": "kept"}
    assert [(row["query"], row.get("labelled_by")) for row in saved[1:]] == [
        ("new", None),
        ("unread", "model"),
        ("accepted", None),
        ("mined", None),
    ]
    assert (bare / "evals/triggers.json.bak").read_bytes() == old
