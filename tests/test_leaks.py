"""Nothing that git ignores reaches a model or a page, and no suite opens the network."""

import json
import shutil
from pathlib import Path

import pytest

from evallib.compare import versions
from evallib.grade.trials import grade_trials
from evallib.improve.apply import apply_version
from evallib.lacks.find import looked_for
from evallib.runner.notebook_run import NotebookRun
from evallib.store import history
from evallib.store.records import Event, Trace
from evallib.store.snapshot import fork
from evallib.store.summary import read_summary
from evallib.store.workspace import open_iteration
from evallib.suite.dependencies import Need
from evallib.suite.git import run as git_run
from evallib.view import diffs
from tests.fakes import bash, contents, plays, put, replace, says, uses
from tests.improve.test_edits import FIRST, proposes
from tests.suite.test_git import git

KEY = "config.local.json"
pytestmark = pytest.mark.usefixtures("no_notebooks")


@pytest.fixture
def private(skill, tmp_path):
    """The skill, in a repository that ignores its key."""
    git(tmp_path, "init")
    put(tmp_path / ".gitignore", "*.local.json\ncache/\n.DS_Store\n")
    put(skill / KEY, {"key": "old-key-4471"})
    return skill


def stored_with(text):
    return [file for file, data in contents(Path("reports")).items() if text.encode() in data]


def one_case(skill, **fields):
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": ["Ok"], **fields}]})


def test_ignored_files_are_left_out_and_named(cli, private, hosted):
    script = {"type": "script", "command": "python3 evals/ok.py"}
    one_case(private, files=["evals/data"], assertions=[script])
    put(private / "evals/ok.py", "")
    put(private / "evals/data/log.txt", "Log.")
    for name in ("evals/data/db.local.json", "evals/judge.local.json", "cache/a/b", ".DS_Store"):
        put(private / name, "old-key-4471")
    named = ["cache/", KEY, "evals/data/db.local.json", "evals/judge.local.json"]
    [entry] = cli("check", private)[1]
    said = [one["message"] for one in entry["problems"] if one["rule"] == "left-out"]
    assert [message.rpartition("--include ")[2] for message in said] == named

    old = shutil.copytree(private, Path.home() / "unversioned/notes", dirs_exist_ok=True)
    assert cli("run", private, "--only", "tasks", "--old-skill", old, *hosted)[0] == 0
    assert all(f"--include {name}" in cli.stderr for name in named)
    assert stored_with("Log.") and not stored_with("old-key-4471")


@pytest.mark.parametrize("how", ["from the skill", "from here", "by a case"])
def test_a_file_that_is_named_is_staged_but_never_proposed_on(cli, private, hosted, server, how):
    one_case(private, files=[KEY] if how == "by a case" else [])
    flags = {
        "from the skill": ["--include", KEY],
        "from here": ["--include", f"skills/notes/{KEY}"],
    }
    command = ["run", private, "--only", "tasks", *hosted]
    assert cli(*command, *flags.get(how, []))[0] == 0
    assert KEY in open_iteration(Path(FIRST)).files() and "git ignores" not in cli.stderr
    assert cli(*command, "--resume")[0] == 0
    proposes(server, {"file": KEY, "new": "More."})
    before = contents(private)
    assert cli("propose", FIRST, "--apply")[1]["edits"] == []
    assert f"[{KEY}]" not in server.of("edits")[0].prompt and contents(private) == before


def test_an_ignored_secret_is_staged_only_if_it_is_named_outright(open_run, private, tmp_path):
    put(tmp_path / ".gitignore", ".env\ncache/\n")
    put(private / ".env", "KEY=1")
    put(private / "cache/words.txt", "Words.")
    (private / "cache/python").symlink_to("/nowhere")
    iteration = open_run().iteration
    assert iteration.suite.ignored == [".env", "cache/"]
    assert sum(problem.rule == "left-out" for problem in iteration.manifest.lint) == 2
    whole = open_run(folder="iteration-2", include=["."]).iteration.files()
    assert "cache/words.txt" in whole and ".env" not in whole
    assert ".env" in open_run(folder="iteration-3", include=[".env"]).iteration.files()


def test_a_skill_in_an_ignored_folder_runs_whole(open_run, private, tmp_path):
    put(tmp_path / ".gitignore", "skills/\n")
    put(private / "references/style.md", "Plain.")
    iteration = open_run().iteration
    assert "references/style.md" in iteration.files() and not iteration.suite.ignored


@pytest.mark.parametrize(
    ("call", "is_lack"),
    [
        (uses("Read", file_path=f".claude/skills/notes/{KEY}"), True),
        (uses("Read", file_path=f"other-{KEY}"), False),
        (uses("Write", file_path="outputs/notes.md", content=f"See {KEY}."), False),
    ],
)
def test_reaching_for_one_is_a_lack(loop_trial, private, call, is_lack):
    loop_trial(call)
    cures = [need.cure for need in loop_trial.made.trace.lacked]
    assert cures == [f"Give it to trials with --include {KEY}."] * is_lack


def test_a_snapshot_that_holds_one_resumes_and_shows_it_nowhere(
    cli, private, hosted, server, tmp_path, monkeypatch
):
    rules = (tmp_path / ".gitignore").rename("rules")
    command = ["run", private, "--only", "tasks", *hosted]
    cli(*command)
    rules.rename(".gitignore")
    put(private / KEY, {"key": "new-key-9902"})
    calls = len(server.requests)
    assert (cli(*command, "--resume")[0], len(server.requests)) == (0, calls)
    proposes(server)
    cli("propose", FIRST)
    assert "old-key" not in server.of("edits")[0].prompt

    replace(private / "SKILL.md", "SIGNED", "LOVE")
    first, second = open_iteration(Path(FIRST)), open_iteration(Path(cli(*command)[1]["iteration"]))
    shown = []
    monkeypatch.setattr(diffs, "show", lambda kind, text, **parts: shown.extend(parts["files"]))
    diffs.skill_changes(NotebookRun.reading(second), read_summary(first.folder))
    assert shown == ["SKILL.md"]
    assert KEY not in fork(second, tmp_path / "rerun", [], {"skill": first.files()}).files()


@pytest.mark.parametrize("include", [[], [KEY]])
@pytest.mark.parametrize("theirs", [None, "another key"])
def test_a_candidate_neither_deletes_nor_replaces_one(open_run, private, include, theirs):
    candidate = shutil.copytree(private, "candidate", ignore=shutil.ignore_patterns(KEY))
    replace(Path(candidate, "SKILL.md"), "SIGNED", "LOVE")
    if theirs:
        put(Path(candidate, KEY), theirs)
    run = open_run("body", "reports/notes/body-1", candidate=[candidate], include=include)
    original, version = (
        versions.Version(run.iteration.files()),
        versions.authors_candidate(run.iteration),
    )
    apply_version(run, original, version, [])
    assert b"LOVE" in (private / "SKILL.md").read_bytes()
    assert b"old-key" in (private / KEY).read_bytes()
    assert KEY not in version.diff_from(original) and not stored_with("another key")
    assert not (version.save(run.iteration) / KEY).exists()


def test_an_edit_does_not_take_the_place_of_one(cli, private, hosted, server):
    cli("run", private, "--only", "tasks", *hosted)
    proposes(server, {"file": KEY, "new": "More."})
    before = contents(private)
    status, result = cli("propose", FIRST, "--apply", "--edit", "1")
    assert (status, contents(private)) == (2, before)
    assert "ignored by git" in result["error"]["message"]


def test_the_network_takes_the_flag_every_time(cli, skill, hosted, server):
    one_case(skill, network=True)
    server.script["trial"] = plays(bash("true"))
    command = ["run", skill, *hosted]
    status, result = cli(*command)
    assert (status, server.requests, Path("reports").exists()) == (2, [], False)
    assert "--allow-network" in result["error"]["message"]
    assert cli(*command, "--allow-network", "--dry-run")[1]["network"]
    assert cli(*command, "--allow-network")[0] == 0 and "Network" in cli.stderr

    manifest = Path(FIRST, "iteration.json")
    put(manifest, json.loads(manifest.read_bytes()) | {"allow_network": True})
    calls = len(server.requests)
    for again in ([*command, "--resume", "--trials", "2"], ["propose", FIRST, "--try-first"]):
        status, result = cli(*again)
        assert (status, len(server.requests)) == (2, calls)
        assert "--allow-network" in result["error"]["message"]


def test_an_included_file_is_not_committed_with_the_workspace(cli, private, hosted, tmp_path):
    data = "evals/data/db [1].json"
    put(tmp_path / ".gitignore", f"/skills/notes/{KEY}\n/skills/notes/evals/data/db*\n")
    put(private / data, "old-key-4471")
    one_case(private, files=["evals/data"])
    cli("run", private, "--only", "tasks", "--include", KEY, "--include", data, *hosted)
    git(tmp_path, "add", "reports")
    assert len(stored_with("old-key-4471")) == 2
    assert git_run(tmp_path, "grep", "--cached", "old-key-4471").returncode == 1
    in_history = (Path(FIRST).parent / history.FILE).read_bytes()
    assert b"iteration-1" in in_history and b"old-key-4471" not in in_history


@pytest.mark.parametrize(
    ("words", "sought", "lacks"),
    [
        (f"Read {KEY}.", "Total", [KEY]),
        ("Ask mcp__crm__find.", "Total", []),
        (f"Read {KEY}.", "cannot", []),
        ("Be brief.", "Total", []),
    ],
)
def test_a_lack_in_the_plan_is_one_of_the_skills_failed_trials(
    open_run, private, server, words, sought, lacks
):
    replace(private / "SKILL.md", "SIGNED", f"SIGNED. {words}")
    one_case(private, assertions=[{"contains": sought}])
    server.script["trial"] = lambda request: says("I cannot.")
    ours, baseline = grade_trials(open_run())
    assert ([need.name for need in ours.lacked], baseline.lacked) == (lacks, [])


@pytest.mark.parametrize(("name", "lacks"), [("REGION", ["value"]), ("API_KEY", [])])
def test_a_failure_on_a_masked_value_is_a_doubt_but_for_a_key(loop_trial, monkeypatch, name, lacks):
    monkeypatch.setenv(name, "eu-central-1")
    write = uses("Write", file_path="outputs/main.tf", content="provider eu-central-1")
    check = {"type": "contains", "value": "central", "file": "main.tf"}
    loop_trial(write, assertions=[check], settings={"env": name})
    [graded] = grade_trials(loop_trial.run)
    assert [need.kind for need in graded.lacked] == lacks


def test_a_lack_in_the_plan_counts_only_where_the_agent_looked_for_it():
    lacking = [Need(kind="package", name="docx"), Need(kind="command", name="gh")]
    look = Event(tool="Bash", input={"command": "pip show docx"}, text="Not high on the list.")
    trace = Trace(events=[look, Event(text="You could use gh.")])
    assert looked_for(lacking, trace) == lacking[:1]
