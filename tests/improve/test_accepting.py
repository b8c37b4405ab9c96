"""grow --accept, and how a finished run takes the acceptance up."""

from pathlib import Path

import pytest

from evallib.cli import main
from evallib.store.proposals import DraftCase, Drafts
from evallib.store.workspace import open_iteration
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import read_skill
from tests.fakes import contents, make_skill, put, replace

FILES = {  # each with the part that is to go between bars
    "triggers.json": '[\r\n {"query": "A?", "should_trigger": true|, "labelled_by": "model"|},\r\n'
    ' {"query": "B?", "should_trigger": false, "labelled_by": "Ada"}\r\n]',
    "triggers.csv": "query,should_trigger,labelled_by\nA?,true,|model|\nB?,false,Ada\n",
    "triggers.yaml": "- query: A?\n  should_trigger: true\n|  labelled_by: Model\n|",
    "evals.yml": "- prompt: Go.\n  labelled_by: Ada\n  assertions:\n    - Ok\n"
    "    - type: contains\n      value: a\n|      labelled_by: model\n|",
    "cases.json": '{"assertions": [{"text": "Ok"|, "labelled_by": "model"|}],'
    ' "evals": [{"prompt": "Go."}]}',
    "evals.csv": 'prompt,assertions\nGo.,"[{""text"": ""Ok""|, ""labelled_by"": ""model""|}]"\n',
    "evals.yaml": "# Ours.\nevals:\n  - prompt: 'Go.'\n|    labeled_by: model\n|"
    "    assertions: [Ok]\n",
    "evals.json": '{"evals": [{"prompt": "Go.", "should_trigger": true|, "labelled_by": "model"|,'
    ' "assertions": ["Ok"]}]}',
}


def marks(suite):
    return [row.labelled_by for row in (*suite.queries, *suite.cases)]


@pytest.mark.parametrize("name", FILES)
def test_only_the_marks_go(cli, tmp_path, name):
    skill = make_skill(tmp_path / "notes", "Writes notes.")
    start, mark, end = FILES[name].split("|")
    file = put(skill / "evals" / name, start + mark + end)
    assert cli("grow", skill, "--accept", "--dry-run")[0] == 0
    assert "model" in marks(read_suite(read_skill(skill)))
    assert cli("grow", skill, "--accept")[0] == 0
    assert file.read_bytes() == (start + end).encode()
    assert cli("grow", skill, "--accept")[1]["accepted"] == {"queries": 0, "cases": 0}


@pytest.fixture
def drafted(skill):
    replace(skill / "evals/evals.json", '"prompt"', '"labelled_by": "model", "prompt"')
    replace(skill / "evals/triggers.json", '"query"', '"labelled_by": "model", "query"')
    return skill


def test_a_file_that_cannot_be_changed_stops_them_all(cli, drafted):
    (drafted / "evals/evals.json").unlink()
    put(drafted / "evals/evals.yaml", "- &first {prompt: A, labelled_by: model}\n- <<: *first\n")
    before = contents(drafted)
    assert (cli("grow", drafted, "--accept")[0], contents(drafted)) == (2, before)


def test_with_apply_the_waiting_drafts_join_as_accepted(cli, drafted, server):
    with Drafts.editing(Path("reports/notes")) as drafts:
        drafts.queries = [Query(text="New?", expect="skip", labelled_by="model")]
        drafts.cases = [DraftCase(prompt="New.", assertions=["Ok"])]
    assert cli("grow", drafted, "--accept", "--apply")[1]["accepted"] == {"queries": 9, "cases": 3}
    assert marks(read_suite(read_skill(drafted))) == [None] * 12


@pytest.mark.parametrize("flag", ["--resume", "--changed"])
def test_a_run_takes_the_acceptance_up_at_no_cost(cli, drafted, server, hosted, no_notebooks, flag):
    cli("run", drafted, *hosted)
    calls = len(server.requests)
    cli("grow", drafted, "--accept")
    folder = Path(cli("run", drafted, flag, *hosted)[1]["iteration"])
    assert (set(marks(open_iteration(folder).suite)), len(server.requests)) == ({None}, calls)


def test_a_corrected_draft_is_measured_alone(cli, drafted, server, hosted, no_notebooks):
    cli("run", drafted, "--only", "tasks", *hosted)
    before = len(server.of("trial"))
    replace(drafted / "evals/evals.json", "version 2", "version two")
    cli("grow", drafted, "--accept")
    folder = Path(cli("run", drafted, "--resume", *hosted)[1]["iteration"])
    assert [case.labelled_by for case in open_iteration(folder).suite.cases] == [None, None]
    assert {"version two" in request.prompt for request in server.of("trial")[before:]} == {True}


@pytest.mark.parametrize(
    ("state", "flag"), [("new", "--until-sure"), ("run", "--resume"), ("edited", "--changed")]
)
def test_accepting_names_a_command_that_works(drafted, open_run, capsys, state, flag):
    if state != "new":
        open_run(folder="reports/notes/iteration-1")
    if state == "edited":
        replace(drafted / "SKILL.md", "SIGNED", "LOVE")
    main(["grow", str(drafted), "--accept"])
    assert f"{flag}`" in capsys.readouterr().out
