"""init, grow and tune --grow: a model's drafts, which stay marked until a person accepts them."""

import json
import os
import pty
import re

import pytest

from evallib.improve import draft_assertions, growing
from evallib.measure.agent import attempt_cases
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.text import digest
from evallib.view.editors.case_state import CaseEditor
from tests import drafting
from tests.fakes import contents, make_skill, put, says, uses
from tests.live import live


def messages(request):
    """One in eight also says "odd", and is then labelled the other way."""
    return drafting.messages(request, lambda name: " odd" * (name < "2"))


def labels(request):
    return drafting.labels(request, lambda text: ("other" in text) == (" odd" in text))


def case(request):
    name = digest(request.prompt)
    row = {"prompt": f"Write up {name} from log.txt", "expected_output": "Notes"}
    row |= {"files": [{"name": "log.txt", "content": name}], "assertions": ["Names the release"]}
    faults = {
        "number 5": {"assertions": ["Does not apologise"]},
        "number 6": {"files": [{"name": "../x", "content": "x"}]},
    }
    if "could not be used" not in request.prompt:
        row |= next((fault for at, fault in faults.items() if at in request.prompt), {})
    return says(json.dumps({"cases": [row]}))


@pytest.fixture
def bare(skill, server):
    server.script |= drafting.FINDS_NO_FAULT | {
        "messages": messages,
        "cases": case,
        "labels": labels,
        "steps": lambda r: says('{"steps": ["Read: the log", "Write the notes"]}'),
        "statements": lambda r: says('{"statements": ["The output is signed"]}'),
    }
    return make_skill(skill.parent / "bare", "Writes minutes.", body="Writes minutes. Be brief.")


def test_init_scaffolds_placeholders_that_are_never_measured(cli, bare, server, hosted):
    assert len(cli("init", bare)[1]["created"]) == 3
    assert (cli("check", bare)[0], server.requests) == (0, [])
    assert "TODO(evallib)" in cli("run", bare, *hosted)[1]["error"]["message"]


def test_init_neither_overwrites_nor_shadows(cli, bare, hosted):
    put(bare / "evals/prompts.csv", "query,label\nx,yes")
    mine = put(bare / "evals/evals.json", "[]")
    assert cli("init", bare, *hosted)[1]["created"] == [str(bare / "evals/eval-rubric.yaml")]
    assert mine.read_bytes() == b"[]"
    assert cli("init", bare, "--draft", *hosted)[1]["created"] == [str(bare / "evals/drafted.json")]


def test_init_drafts_every_kind_without_the_description(cli, bare, hosted, server):
    assert (cli("init", bare, *hosted)[0], cli("check", bare)[0]) == (0, 0)
    suite = read_suite(read_skill(bare))
    assert len({query.kind for query in suite.queries} - {None}) == 8
    assert {row.labelled_by for row in (*suite.queries, *suite.cases)} == {"model"}
    assert {query.rival for query in suite.queries} == {None, "notes", "tables"}
    assert (len(suite.cases), suite.rubric.golden_path[0].text) == (3, "Read: the log")
    assert "minutes" not in json.dumps([one for one in server.requests if one.kind != "trial"])


def test_init_keeps_its_drafts_when_no_golden_path_is_usable(cli, bare, hosted, server):
    server.script["steps"] = lambda request: says("Yes")
    status, said = cli("init", bare, "--yes", *hosted)
    assert (status, len(said["created"]) > 3) == (0, True) and "golden path" in cli.stderr
    assert "golden_path: []" in (bare / "evals/eval-rubric.yaml").read_text()


def test_a_whole_plugin_grows_from_all_its_parts(cli, bare, hosted, server, tmp_path):
    plugin = tmp_path / "harbour"
    put(plugin / "commands/long.md", "---\ndescription: Logs.\n---\n" + "Log it. " * 2_000)
    put(plugin / "commands/moor.md", "---\ndescription: Moors.\n---\nTie up at the bollard.")
    assert len(cli("grow", plugin, "--cases", 2, "--apply", *hosted)[1]["cases"]) == 2
    assert all("bollard" in request.prompt for request in server.of("cases"))
    assert cli("grow", plugin, "--accept")[1]["accepted"]["cases"] == 2
    assert cli("check", plugin)[1][0]["counts"]["cases"] == 2


def test_drafts_wait_until_they_are_applied(cli, skill, bare, hosted, server):
    before = contents(skill)
    given = ["grow", skill, "--queries", "40", "--cases", "8", "--yes", *hosted]
    assert (cli(*given, "--dry-run")[0], server.requests) == (0, [])
    drafts = cli(*given)[1]
    assert (len(drafts["queries"]), len(drafts["cases"]), contents(skill)) == (32, 6, before)
    for row in drafts["queries"]:
        meant = None if "odd" in row["query"] else "wanted" in row["query"]
        assert (row["should_trigger"], row["labelled_by"]) == (meant, "model")
    assert any(
        "12% of the messages in Chinese" in request.prompt for request in server.of("messages")
    )
    assert all(row["files"] and "apologise" not in row["assertions"][0] for row in drafts["cases"])

    asked = len(server.requests)
    assert (cli(*given, "--apply")[1]["queries"], len(server.requests)) == (
        drafts["queries"],
        asked,
    )
    [entry] = cli("check", skill)[1]
    counts = [entry["counts"][name] for name in ("positive", "negative", "borderline", "cases")]
    assert (sum(counts[:3]), counts[3], "missing-input" in json.dumps(entry)) == (40, 8, False)
    assert cli(*given)[1]["queries"] == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("evals.yaml", "# Mine\ncases:\n  - query: Go.  # first\n    expectations: [It goes]\n"),
        ("evals.json", '[{"id": "go", "prompt": "Go.", "assertions": ["It goes"]}]'),
        ("evals.jsonl", '{"prompt": "Go.", "assertions": ["It goes"]}\n'),
        ("evals.json", '{"evals": []}'),
    ],
)
def test_cases_are_added_in_the_files_own_dialect(cli, bare, hosted, name, content):
    file = put(bare / "evals" / name, content)
    assert cli("grow", bare, "--cases", "2", "--apply", *hosted)[0] == 0
    cases = read_suite(read_skill(bare)).cases
    assert (len(cases), cases[1].labelled_by, cases[1].assertions[0].text) == (
        2,
        "model",
        "Names the release",
    )
    assert file.read_text(encoding="utf-8").startswith(content[:10])


def test_only_a_person_takes_the_mark_off(cli, skill, bare, hosted, open_run, no_notebooks):
    cli("grow", skill, "--cases", "3", "--queries", "12", "--apply", *hosted)
    summary = cli("run", skill, *hosted)[1]
    assert summary["tasks"]["by_origin"]["author"]["delta"]["value"] == 0.5
    assert summary["triggers"]["by_origin"]["author"]["recall"]["value"] == 0.75
    cli("grow", skill, "--cases", "5", *hosted)
    editor = CaseEditor((run := open_run()).settings, growing.waiting(run).cases)
    for line, choice in zip(editor.undecided, ("keep", "drop", "keep"), strict=True):
        line.choice = choice
    editor.save()
    assert [case.labelled_by for case in read_suite(read_skill(skill)).cases] == [None] * 4
    assert growing.waiting(run).cases == []


def test_a_deleted_draft_is_not_drafted_again(cli, bare, hosted):
    given = ["grow", bare, "--queries", "8", "--cases", "2", *hosted]
    first = cli(*given, "--apply")[1]
    put(bare / "evals/triggers.json", [])
    put(bare / "evals/evals.json", {"evals": []})
    second = cli(*given)[1]
    for kind, text in (("queries", "query"), ("cases", "prompt")):
        before, after = ({row[text] for row in drafts[kind]} for drafts in (first, second))
        assert len(after) == len(before) > 0 and not after & before


WATCH_EDITORS = """
from evallib.view.editors import case_state, query_state
shown = []
for kind in (query_state.QueryEditor, case_state.CaseEditor):
    def watched(self, *given, make=kind.__init__):
        make(self, *given)
        shown.append(self)
    kind.__init__ = watched
"""
EDIT_AND_SAVE = """
cases_shown, queries_shown = shown
queries_shown.lines[0].choice = "drop"
queries_shown.lines[1].edit(text="Corrected by hand")
for _ in range(queries_shown.pages):
    queries_shown.decide_shown("keep")
    queries_shown.turn(1)
queries_shown.save()
cases_shown.lines[0].choice = "drop"
cases_shown.decide_shown("keep")
cases_shown.save()
shown.clear()
"""


@pytest.mark.slow
def test_any_cell_of_the_suites_notebook_can_run_again_after_a_save(bare, server):
    with live("01", skill=bare, draft=True, backend="anthropic", base_url=server.url) as notebook:
        notebook.execute(WATCH_EDITORS)
        notebook.run()
        calls, drafted = len(server.requests), notebook.value("len(drafts)")
        notebook.execute(EDIT_AND_SAVE)

        notebook.run("editor")
        sources = notebook.value("[line.source for line in shown[0].lines]")
        assert sources == ["suite"] * (drafted - 1)
        notebook.execute("view.case_editor(run, drafted_cases)")
        assert notebook.value("len(shown[1].undecided)") == 0

        now = "[len(query_rows), len(case_rows), drafts, drafted_cases]"
        later_cells = list(notebook.cells)[2:]
        for cells in (later_cells, reversed(later_cells), notebook.cells):
            notebook.run(*cells)
            assert (notebook.value(now), len(server.requests)) == ([drafted - 1, 2, [], []], calls)

        notebook.execute("drafts = improve.draft_queries(run, each=1)")
        assert notebook.value("len(drafts)") == 8


def test_tuning_grows_its_set_and_asks_only_about_what_decides(
    cli, skill, bare, hosted, server, monkeypatch
):
    def router(request):
        knows = "BETTER" in request.listing["notes"] or re.search(r"wanted [0-7]", request.prompt)
        loads = knows and "wanted" in request.prompt and not request.turn
        return uses("Skill", skill="notes") if loads else says("Done.")

    server.script["probe"] = router
    before = contents(skill)
    given = [
        "tune",
        skill,
        "--grow",
        "--candidate",
        "BETTER notes.",
        "--probes",
        "1",
        "--yes",
        *hosted,
    ]
    tuned = cli(*given)[1]
    listed = [row["query"] for row in tuned["queries_to_check"]]
    assert (tuned["decision"], "a model's labels" in tuned["reason"]) == ("adopt", True)
    assert all(re.match("wanted [89a-f]", text) for text in listed) and contents(skill) == before

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n" * len(listed))
    monkeypatch.setattr("evallib.measure.terminal.device_path", lambda: os.ttyname(terminal))
    checked = cli(*given, "--resume")[1]
    assert (checked["decision"], checked["queries_to_check"]) == ("keep", [])


def test_assertions_are_drafted_from_outputs(open_run, bare, server):
    put(bare / "evals/evals.json", {"evals": [{"prompt": "Write it up"}]})
    run = open_run(skill=bare, draft=True)
    attempt_cases(run)
    assert draft_assertions(run) == {1: ["The output is signed"]}
    assert "Faster export" in server.of("statements")[0].prompt
