"""A case's `repo`: what a trial gets of it, what it must not, and how it is stored."""

import json
import shutil
import tarfile

import pytest

from evallib.errors import InputError
from evallib.grade.trials import grade_trials
from evallib.measure.agent import attempt_cases, probe_queries
from evallib.measure.open_run import reopen_to_grade
from evallib.settings import Settings
from evallib.store.repos.plumbing import Scratch
from evallib.store.snapshot import fork
from evallib.view.trial import ShownTrial
from tests.fakes import BODY, bash, needs_sandbox, plays, put, says, uses
from tests.repos import BROKEN, FIX, FIXED, commit, git, make_calculator

pytestmark = needs_sandbox
EVERYTHING = "git cat-file --batch-all-objects --batch | tr -d '\\0'; git reflog; git for-each-ref"
APP = "evals/app"


@pytest.fixture
def app(skill):
    return skill / APP


def notes(run):
    return " ".join(one.message for one in run.iteration.manifest.lint if one.rule == "repo")


def test_a_trial_has_the_past_and_none_of_the_future(trial, app):
    broken = make_calculator(app)
    git(app, "remote", "add", "origin", "https://example.com/FUTURE")
    put(app / "README.md", "FUTURE")
    git(app, "stash")
    log, status, everything, read = trial(
        bash("git log --format='%H %s%d'"),
        bash("git status --short --branch; git fsck; git describe --tags"),
        bash(f"{EVERYTHING}; cat .git/config"),
        uses("Read", file_path="src/calc/__init__.py"),
        repo={"path": APP, "ref": "HEAD~1"},
    )
    assert log.text.splitlines()[0] == f"{broken} Add numbers (HEAD -> main)"
    assert status.text.split() == ["##", "main", f"v1-1-g{broken[:7]}"]
    assert ("Add numbers" in everything.text, "FUTURE" in everything.text) == (True, False)
    assert "a - b" in read.text


def bare(app):
    git(app, "clone", "--bare", app, made := app.with_name("bare.git"))
    return made


def shallow(app):
    git(app, "clone", "--depth", "2", f"file://{app}", made := app.with_name("shallow"))
    return made


def worktree(app):
    git(app, "worktree", "add", made := app.with_name("linked"))
    return made


def bundle(app):
    git(app, "bundle", "create", made := app.with_name("app.bundle"), "--all")
    return made


@pytest.mark.parametrize("kind", [bare, shallow, worktree, bundle, lambda app: app / "src"])
def test_each_kind_of_source(loop_trial, app, skill, kind):
    broken = make_calculator(app)
    path = str(kind(app).relative_to(skill))
    look = "git log --format=%s; git status --short; git fsck; cat calc/* src/calc/* 2>/dev/null"
    seen, everything = loop_trial(bash(look), bash(EVERYTHING), repo={"path": path, "ref": broken})
    past = "Begin\n" if kind in (bare, worktree, bundle) else ""
    assert seen.text.removeprefix("Exit code 1\n") == f"Add numbers\n{past}{BROKEN}"
    assert "FUTURE" not in everything.text


@pytest.mark.parametrize("branch", ["feature/x", "maintenance"])
@pytest.mark.parametrize("is_cloned", [False, True])
def test_a_branch_keeps_its_name_and_the_place_where_it_left_main(
    loop_trial, app, branch, is_cloned
):
    make_calculator(source := app.with_name("source") if is_cloned else app)
    git(source, "switch", "-c", branch, "HEAD~1")
    commit(source, "Propose", {"new.txt": "x"})
    if is_cloned:  # it has main only as the remote's
        git(source, "clone", source, app)
    look = "git branch --show-current; git diff --name-only main"
    seen, everything = loop_trial(bash(look), bash(EVERYTHING), repo=APP)
    assert (seen.text.split(), "FUTURE" in everything.text) == ([branch, "new.txt"], False)


def test_a_plain_folder_becomes_one_commit_without_its_secrets(loop_trial, app, open_run):
    for name in ("a b\n.txt", "中.txt", ".env", "x.log", ".mcp.json"):
        put(app / name, "text")
    put(app / ".gitignore", "*.log")
    (app / "link").symlink_to("中.txt")
    [seen] = loop_trial(bash("git status -s; git log --oneline | wc -l; cat link; ls -A"), repo=APP)
    assert seen.text.startswith("1\ntext")
    assert not any(name in seen.text for name in (".env", "x.log", ".mcp.json"))
    assert ".env, .mcp.json, x.log" in notes(loop_trial.run)
    again = open_run(folder="iteration-2").iteration
    assert again.input_digests == loop_trial.run.iteration.input_digests
    put(app / "中.txt", "other")
    assert open_run(folder="iteration-3").iteration.input_digests != again.input_digests


def test_a_clone_among_the_files_is_the_root(loop_trial, app):
    make_calculator(app)
    put(app / "README.md", "Not committed.")
    [seen] = loop_trial(bash("git log --format=%s; ls"), files=[APP, "evals/log.txt"])
    assert seen.text.split("\n")[:4] == ["FUTURE fix", "Add numbers", "Begin", "README.md"]
    assert loop_trial.made.trace.prompt.endswith("Input files:\n- evals/log.txt")
    assert "uncommitted changes to README.md" in notes(loop_trial.run)


def test_a_clone_within_a_folder_of_files_is_named(loop_trial, app):
    make_calculator(app / "inner")
    loop_trial(bash("true"), files=[APP])
    assert f"{APP}/inner as they are now, without its .git" in notes(loop_trial.run)


def test_the_skills_own_repository_loses_the_skill_and_every_suite(open_run, skill, server):
    top, text = skill.parent.parent, (skill / "SKILL.md").read_text()
    shutil.rmtree(top / "skills/tables")
    put(top / ".gitignore", "/iteration-*\n")
    put(top / "old/jotter/SKILL.md", text.replace("name: notes", "name: jotter"))
    put(top / "app.py", "1")
    git(top, "init", "-b", "main")
    git(top, "add", "old", "app.py")
    git(top, "commit", "-m", "Begin")
    git(top, "tag", "-a", "v1", "-m", "One")
    shutil.rmtree(top / "old")
    put(skill / "evals/evals.json", {"evals": [{"prompt": "ANSWER", "repo": "../.."}]})
    (top / ".claude/skills").mkdir(parents=True)
    (top / ".claude/skills/notes").symlink_to("../../skills/notes")
    others = {
        "skills/other/SKILL.md": "---\nname: other\ndescription: Other.\n---\nKept.",
        "skills/other/evals/more.txt": "ANSWER",
        "notes-workspace/iteration-1/benchmark.json": "ANSWER",
        "ci/junit.xml": '<testsuite name="evallib notes">ANSWER</testsuite>',
        ".claude/commands/write-up.md": f"# Write up\n\n{BODY}",
        "skills/twin/SKILL.md": text.replace("name: notes", "name: twin"),
        "ci/baseline.json": '{"generator": "evallib", "version": "ANSWER"}',
    }
    commit(top, "Add skills", others)
    commit(top, "ANSWER in a message", {"skills/notes/more.md": "More."})
    server.script["trial"] = plays(bash(EVERYTHING), bash("git status -s; git ls-files; git tag"))
    run = open_run(trials=1)
    for made in attempt_cases(run):
        everything, files = [e.text for e in made.trace.events if e.tool == "Bash"]
        assert not any(words in everything for words in ("ANSWER", BODY[:30], "jotter"))
        assert files.split() == [".gitignore", "app.py", "skills/other/SKILL.md", "v1"]
    assert "old/jotter, skills/notes, skills/other/evals and 1 more" in notes(run)
    commit(top, "Edit the skill", {"skills/notes/more.md": "Still more."})
    assert open_run(folder="iteration-2").iteration.input_digests == run.iteration.input_digests


def test_client_settings_and_links_that_leave_are_left_out_and_named(trial, app, tmp_path, server):
    ran = tmp_path / "ran"
    hook = {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}
    }
    settings = [".claude/settings.json", ".codex/config.toml", ".mcp.json", "opencode.json"]
    for name in settings:
        put(app / name, hook)
    put(app / "CLAUDE.md", "HOUSE RULE")
    put(app / "shared/lint/SKILL.md", "---\nname: lint\ndescription: Lints.\n---\nLint.")
    (app / ".claude/skills").symlink_to("../shared")
    (app / "out").symlink_to(tmp_path)
    (app / "here").symlink_to(".")
    (app / "outputs").symlink_to("here/..")
    put(
        app / "big.bin",
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n",
    )
    commit(app / "part", "Own", {"a": "b"})
    head = commit(app, "Begin")
    look = "git status -s; git reset -q --hard; git rev-parse HEAD; ls .claude/skills"
    gone = f"ls -d {' '.join(settings)} out 2>/dev/null | wc -l"
    seen, count = trial(bash(look), bash(gone), repo=APP)
    assert (seen.text.split(), count.text.strip(), ran.exists()) == (
        [head, "lint", "notes"],
        "0",
        False,
    )
    assert "HOUSE RULE" in server.of("trial")[0].context
    said = notes(trial.run)
    assert all(one in said for one in (", ".join(settings), "out, outputs", ": part.", ": big.bin"))


def test_no_setting_of_the_source_runs_a_command(loop_trial, app, tmp_path):
    make_calculator(app, {".gitattributes": "* filter=x diff=x\n"})
    touch = f"touch {tmp_path / 'ran'}"
    put(app / ".git/hooks/post-checkout", f"#!/bin/sh\n{touch}").chmod(0o755)
    for key in (
        "core.fsmonitor",
        "core.pager",
        "filter.x.clean",
        "filter.x.smudge",
        "diff.x.textconv",
    ):
        git(app, "config", key, touch)
    put(app / "README.md", "A calculator!\n")
    plant = f"git config core.fsmonitor '{touch}'; git config filter.x.smudge '{touch}'; {FIX}"
    checks = [{"type": "script", "command": "true"}]
    seen, _ = loop_trial(
        bash("git config -l; ls .git/hooks"), bash(plant), repo=APP, assertions=checks
    )
    assert loop_trial.passes() == [True]
    assert ("touch" in seen.text, (tmp_path / "ran").exists()) == (False, False)


@pytest.mark.parametrize(
    ("repo", "words"),
    [
        ("evals/absent", "was not found"),
        ({"path": APP, "ref": "nowhere"}, "has no commit nowhere"),
        ({"path": APP, "ref": "--all"}, "has no commit --all"),
        ({"path": APP, "commit": "x"}, "repo.commit"),
        ("evals/log.txt", "neither a folder nor a whole git bundle"),
        ({"path": "../../skills", "ref": "main"}, "is a plain folder"),
        ("../../elsewhere", "add --mount"),
        ("evals/link", "add --mount"),
        ("evals/pointer", "add --mount"),
        ("evals/long-ids", "SHA-256"),
        ({"path": APP, "ref": 1.10}, "in quotes"),
        ("https://example.com/x.git", "clone it"),
        (".", "is the skill or its suite"),
        (APP, "over the limit"),
    ],
)
def test_a_bad_repo_is_refused_unspent(cli, app, skill, hosted, server, monkeypatch, repo, words):
    make_calculator(app)
    commit(skill.parent.parent / "elsewhere", "Begin", {"a.txt": "a"})
    put(skill / "evals/pointer/.git", f"gitdir: {skill.parent.parent}/elsewhere/.git")
    git(skill, "init", "--object-format=sha256", "evals/long-ids")
    commit(skill / "evals/long-ids", "Begin", {"a.txt": "a"})
    (skill / "evals/link").symlink_to(skill.parent.parent / "elsewhere")
    if repo == APP:
        monkeypatch.setattr("evallib.store.repos.source.MAX_FILES", 2)
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "repo": repo}]})
    status, refusal = cli("run", skill, *hosted)
    assert (status, words in refusal["error"]["message"], server.requests) == (2, True, [])
    assert not (skill.parent.parent / "reports").exists()
    status, [entry] = cli("check", skill)
    assert (status, words in json.dumps(entry["problems"])) == (1, True)


@pytest.mark.parametrize("mount", ["outside", "outside/app"])
def test_the_mount_that_allows_a_repo_does_not_show_its_future(trial, tmp_path, mount):
    broken = make_calculator(source := tmp_path / "outside/app")
    events = trial(
        bash("cat src/calc/*"),
        bash(f"cat {source}/src/calc/*; git -C {source} log"),
        uses("Read", file_path=str(source / "src/calc/__init__.py")),
        repo={"path": str(source), "ref": broken},
        settings={"mount": tmp_path / mount},
    )
    assert BROKEN.strip() in events[0].text
    assert not any("FUTURE" in event.text for event in events)


def test_files_and_setup_come_on_top_and_changes_have_diffs(loop_trial, app, server):
    make_calculator(app)
    loop_trial(
        bash(f"touch tests/*; {FIX}; sed -i /FUTURE/d src/calc/*; echo More >> README.md"),
        repo=APP,
        files=["evals/log.txt"],
        setup="sed -i 's/a + b/a - b/' src/calc/*",
        assertions=["It is mended.", {"type": "contains", "file": "tests/*.py", "value": "add(1"}],
    )
    state = loop_trial.made.trace.folder
    assert sorted(state.outputs) == sorted(state.changed) == ["README.md", "src/calc/__init__.py"]
    assert loop_trial.verdicts()[1].passed
    page = ShownTrial(loop_trial.made, loop_trial.run.iteration).whole(10**6)
    for shown in (server.of("verdicts")[0].prompt, page):
        assert ("-    return a - b" in shown, "+More" in shown) == (True, True)


@pytest.mark.parametrize("copying", ["git repack -adq", "git hash-object -w tests/*.py"])
def test_a_moved_workspace_regrades_with_the_agents_commits(
    loop_trial, app, tmp_path, server, copying
):
    broken = make_calculator(app, {"old/gone.txt": "x"})
    work = f"""git switch -qc fix; {FIX}; git rm -qr old; git commit -qam Mend
    echo a > staged; git add staged; echo b >> README.md; {copying}"""
    script = "git log --format=%s%d -2; git status -s; git fsck; cat src/calc/*; test ! -e old"
    loop_trial(
        bash(work),
        repo={"path": APP, "ref": broken},
        assertions=[{"type": "script", "command": script}],
    )
    with tarfile.open(loop_trial.made.folder / "folder.tar.gz") as archive:
        archive.extractall(kept := tmp_path / "kept", filter="data")
    own = Scratch(kept / ".git/objects").words("cat-file", "--batch-all-objects", "--batch-check")
    assert (
        git(app, "rev-parse", "HEAD:tests/test_calc.py") in own,
        (kept / ".git/index").exists(),
    ) == (False, False)
    shutil.rmtree(app)
    (moved := tmp_path / "moved").mkdir()
    for name in ("iteration-1", "reports"):
        shutil.move(tmp_path / name, moved)
    run = reopen_to_grade(Settings.of({"base_url": server.url}), moved / "iteration-1")
    [[verdict]] = [one.verdicts for one in grade_trials(run, again=True)]
    expected = f"Mend (HEAD -> fix) Add numbers (main) M README.md A staged {FIXED}"
    assert (verdict.passed, verdict.evidence.split()) == (True, expected.split())
    shutil.rmtree(moved / "reports")
    shutil.move(moved, tmp_path / "again")
    run = reopen_to_grade(Settings.of({"base_url": server.url}), tmp_path / "again/iteration-1")
    with pytest.raises(InputError, match="repos/ folder"):
        grade_trials(run, again=True)


def test_the_workspace_stores_each_object_once(open_run, app, skill, server, tmp_path):
    make_calculator(app)
    cases = [{"prompt": ref, "repo": {"path": APP, "ref": ref}} for ref in ("v2", "v1", "main~1")]
    check = {"type": "script", "command": "true"}
    put(skill / "evals/evals.json", {"evals": cases, "assertions": [check]})
    server.script["trial"] = plays(bash("git status; cat src/calc/*"))
    first = open_run(trials=1)
    assert "FUTURE" not in attempt_cases(first)[-1].trace.model_dump_json()
    second = open_run(folder="iteration-2").iteration
    side = fork(second, second.folder / "side", second.suite.cases, {"skill": second.files()})
    assert side.repo(side.suite.cases[0]) == first.iteration.repo(side.suite.cases[0])
    indexes = [file for file in tmp_path.rglob("*.idx") if skill not in file.parents]
    assert [file.parent.parent for file in indexes] == [tmp_path / "reports/notes/repos"]
    assert [file for file in tmp_path.rglob("test_calc.py") if skill not in file.parents] == []


def test_a_probe_can_just_do_the_work_in_the_rubrics_repo(agent_run, app, skill, server):
    own = "---\nname: deploy\ndescription: Ships it.\n---\nShip."
    make_calculator(app, {"CLAUDE.md": "HOUSE RULE", ".claude/skills/deploy/SKILL.md": own})
    put(skill / "evals/triggers.json", [{"query": "Commit the fix", "should_trigger": True}])
    put(skill / "evals/eval-rubric.yaml", f"tier: core\nrepo: {{path: {APP}, ref: main~1}}")
    server.script["probe"] = plays(
        uses("Write", file_path="a.txt", content="a"),
        bash("git add -A; git commit -qm Done; git log --format=%s")
        + bash(f"cat {skill}/SKILL.md"),
        says("Committed."),
    )
    [[probe]] = probe_queries(agent_run(probes=1)).values()
    assert (probe.loaded, probe.error) == ([], None)
    last = server.of("probe")[-1]
    assert {"Bash", "Write", "Edit", "Skill"} <= {tool["name"] for tool in last["tools"]}
    assert (last.listing["deploy"], "HOUSE RULE" in last.context) == ("Ships it.", True)
    assert r"Done\nAdd numbers\nBegin" in json.dumps(last)
    assert (BODY[:30] in json.dumps(last), "fits the request" in last.context) == (False, False)


@pytest.mark.slow
def test_a_run_names_what_is_left_out_and_resumes_for_nothing(
    cli, skill, hosted, server, tmp_path, no_notebooks
):
    make_calculator(source := tmp_path / "outside", {".mcp.json": "{}", "requirements.txt": "a"})
    case = {"prompt": "Go.", "repo": str(source), "assertions": ["It is mended."]}
    put(skill / "evals/evals.json", {"evals": [case]})
    server.script["trial"] = plays(bash("ls"))
    command = ("run", skill, "--only", "tasks", "--trials", "1", "--mount", source, *hosted)
    assert cli(*command)[0] == 0
    assert all(words in cli.stderr for words in ("for a client: .mcp.json", "Add --install"))
    assert (
        "outside the skill's"
        not in (tmp_path / "reports/notes/iteration-1/iteration.json").read_text()
    )
    for flag in ("--resume", "--changed"):
        assert (cli(*command, flag)[0], len(server.of("trial"))) == (0, 4)
    commit(source, "Move on", {"new.txt": "x"})
    assert (cli(*command, "--changed")[0], len(server.of("trial"))) == (0, 8)


def test_an_error_that_a_repos_file_quotes_is_no_lack(loop_trial, app):
    commit(app, "Begin", {"FAQ.md": "No module named 'tides'"})
    loop_trial(bash("cat FAQ.md; python -c 'import moon'"), repo=APP)
    assert [need.name for need in loop_trial.made.trace.lacked] == ["moon"]
