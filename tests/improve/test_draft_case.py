"""A drafted case is the same case while it waits, in a snapshot, and once it is saved."""

import json

import pytest

from evallib.errors import InputError
from evallib.improve import growing
from evallib.settings import Settings
from evallib.store.proposals import DraftCase, Drafts
from evallib.store.snapshot import fork
from evallib.suite.find import read_suite
from evallib.suite.skill import read_skill
from evallib.suite.suite import Suite
from evallib.suite.trial_files import contents as staged
from evallib.suite.trial_files import input_roots, inputs_of
from tests.fakes import contents, make_skill, put

WHOLE = DraftCase(
    name="a push",
    prompt="Commit this: 提交.\nThen tell me.",
    follow_ups=["Thanks: now the other one"],
    user="You want it on main.",
    setup="setup.sh",
    env={"STAGE": "1.10"},
    stand_ins={"gh": {"replies": [{"when": r"pr view \d", "stdout": "no\n", "exit": 1}]}},
    tools=[{"name": "book", "input_schema": {"properties": {}}, "replies": [{"text": "true"}]}],
    expected_output="One commit.",
    assertions=[
        {"text": "It is committed", "type": "script", "command": "committed.py"},
        {"type": "tool_used", "tool": "Bash", "pattern": "push", "max": 0, "must_pass": True},
        {"text": "The reply names the branch", "arm": "with_skill"},
        "The reply is short.",
    ],
    inputs={"notes/a.txt": "A.\n"},
    scripts={"setup.sh": "set -e\r\ngit init -q\r\n", "committed.py": "print('# 好')\n"},
)
SUITES = {
    "notes/evals/cases.json": '{"env": {"A": "b"}, "stand_ins": {"gh": {"replies": [{"exit": 2}]}},'
    ' "evals": [{"id": 4, "prompt": "Go.", "assertions": ["Ok"]}]}',
    None: "",
    "notes/evals/evals.json": '{"evals": [{"id": 4, "prompt": "Go.", "assertions": ["Ok"]}]}',
    "notes/evals/evals.yaml": "evals:\n  - id: 4  # ours\n    prompt: Go.\n    assertions: [Ok]\n",
    "notes/tests/evals.json": '[{"id": 4, "prompt": "Go.", "assertions": ["Ok"]}]',
    "evals/notes/evals.json": '[{"id": 4, "prompt": "Go.", "assertions": ["Ok"]}]',
}


@pytest.mark.parametrize("file", SUITES)
def test_a_saved_draft_is_read_back_as_the_same_case(tmp_path, file):
    skill = read_skill(make_skill(tmp_path / "notes", "Writes notes."))
    if file:
        put(tmp_path / file, SUITES[file])
    [waiting] = Drafts(cases=[WHOLE]).add_to(read_suite(skill))
    growing.save(Settings(skill=skill.folder), Drafts(cases=[WHOLE]))
    suite = read_suite(skill)
    saved = suite.cases[-1]
    assert (saved.key, saved.model_dump(), suite.problems) == (
        waiting.key,
        waiting.model_dump(),
        [],
    )
    assert saved.conditions.setup == "set -e\ngit init -q\n"
    assert list(saved.assertions[0].scripts.values()) == ["print('# 好')\n"]
    assert {one.name for one in {*staged(skill.folder).files.values()} - suite.private} == {
        "SKILL.md"
    }
    given = inputs_of(saved, input_roots(suite.sources["evals"], skill))
    assert {name: one.read_text("utf-8") for name, one in given.items()} == waiting.drafted_files


def test_one_save_adds_a_draft_with_scripts_and_accepts_an_earlier_one(tmp_path):
    skill = read_skill(make_skill(tmp_path / "notes", "Writes notes."))
    put(skill.folder / "evals/evals.json", '[{"prompt": "Go.", "labelled_by": "model"}]')
    new = Drafts(cases=[WHOLE]).accepted()
    growing.save(Settings(skill=skill.folder), new, cases=read_suite(skill).cases)
    assert [case.labelled_by for case in read_suite(skill).cases] == [None, None]


def test_scripts_are_not_saved_where_the_agent_would_get_them(tmp_path):
    skill = make_skill(tmp_path / "notes", "Writes notes.")
    file = put(skill / "qa/cases.json", '[{"prompt": "Go.", "assertions": ["Ok"]}]')
    before = contents(skill)
    with pytest.raises(InputError, match=r"Move cases\.json there"):
        growing.save(Settings(skill=skill, evals=file), Drafts(cases=[WHOLE]))
    assert contents(skill) == before


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"network": True}, "network"),
        ({"repo": ".."}, "repo"),
        ({"files": ["SKILL.md"]}, "files"),
        ({"setup_files": ["SKILL.md"]}, "setup_files"),
        ({"inputs": {"../a": "A"}}, "pattern"),
        ({"scripts": {"/a.py": "A"}}, "pattern"),
        ({"inputs": {"a": "A", "a/b": "B"}}, "one name"),
        ({"inputs": {"a": "A", "A": "B"}}, "one name"),
        ({"setup": "mine.sh"}, "^the script mine.sh was not found"),
        ({"setup": "Make a repository first."}, "is a sentence"),
        ({"assertions": [{"type": "regex", "pattern": "("}]}, "^assertions item 1: .*regular"),
        ({"assertions": [{"type": "vibes", "text": "Fine"}]}, "vibes"),
        ({"assertions": [{"type": "json", "file": "../a.json"}]}, "outside the trial"),
        ({"assertions": [{"text": "\ud800"}]}, "surrogate"),
        ({"prompt": " "}, "empty"),
    ],
)
def test_what_a_draft_cannot_be(tmp_path, monkeypatch, fields, fault):
    monkeypatch.chdir(put(tmp_path / "mine.sh", "true").parent)
    with pytest.raises(InputError, match=fault):
        DraftCase.of(**{"prompt": "Go."} | fields)


def test_the_drafts_of_the_release_open_as_the_cases_that_they_were(tmp_path):
    row = {"prompt": "Go.", "expected_output": "", "assertions": ["Ok"], "inputs": {"a.txt": "A."}}
    put(tmp_path / "drafts.json", json.dumps({"format": 1, "queries": [], "cases": [row]}))
    [case] = Drafts.of(tmp_path, Suite()).add_to(Suite())
    assert (case.files, case.key) == (["evals/files/drafted-17e6ca/a.txt"], "b895fb669d994ad7")


def test_a_draft_in_a_side_run_gets_what_its_file_gives_to_every_case(skill, open_run, tmp_path):
    put(skill / "evals/evals.json", {"env": {"A": "b"}, "evals": [{"prompt": "Go."}]})
    side = fork(open_run().iteration, tmp_path / "side", [], {})
    [case] = Drafts(cases=[WHOLE]).add_to(side.suite)
    assert case.conditions.env == {"A": "b", "STAGE": "1.10"}
