"""evallib leaves nothing untracked but the suite, and no copy of a skill where a host loads it."""

import shutil
import subprocess
from pathlib import Path

import pytest

from evallib.commands.lab import lab
from evallib.settings import Settings
from evallib.store.workspace import workspace_of
from tests.fakes import make_skill, put, replace

pytestmark = pytest.mark.usefixtures("no_notebooks")


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.check_output([*command, *arguments], encoding="utf-8")


def commit(folder):
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "All"]):
        git(folder, *arguments, "-q" if arguments[0] != "add" else "--")


def changed(folder):
    return git(folder, "status", "--porcelain", "--untracked-files=all").splitlines()


@pytest.mark.parametrize("start", ["the root", "the skill", "a skill that is the root"])
def test_a_run_leaves_git_clean(cli, skill, hosted, tmp_path, monkeypatch, start):
    replace(skill / "evals/evals.json", '"prompt"', '"labelled_by": "model", "prompt"')
    commit(root := skill if start == "a skill that is the root" else tmp_path)
    monkeypatch.chdir(tmp_path if start == "the root" else skill)
    assert cli("run", skill, "--quick", *hosted)[0] in (0, 1)
    lab(Settings(skill=skill))
    assert changed(root) == []
    assert cli("grow", skill, "--accept")[0] == 0
    assert changed(root) == [f" M {(skill / 'evals/evals.json').relative_to(root)}"]
    [backup] = workspace_of(Settings(skill=skill)).glob("backups/*")
    assert b'"model"' in backup.read_bytes()


def test_so_do_a_folder_a_catalogue_and_the_examples(cli, skill, hosted, tmp_path):
    commit(tmp_path)
    assert cli("run", skill.parent, "--only", "triggers", "--probes", 1, *hosted)[0] == 0
    assert cli("catalogue", skill.parent, "--probes", 1, *hosted)[0] == 0
    cli("history", skill)
    cli("gate", "reports", "--require", "recall=0.1")
    lab(Settings())
    assert changed(tmp_path) == []


def test_the_authors_own_files_stay_in_sight(cli, skill, hosted, tmp_path):
    theirs = [put(tmp_path / name, "Mine") for name in (".gitignore", "reports/tables/.gitignore")]
    commit(tmp_path)
    cli("run", skill.parent, "--only", "triggers", "--probes", 1, *hosted)
    lab(Settings(skill=skill))
    new = ["lab/mine.ipynb", "reports/notes/mine.md", "reports/q3.md"]
    for name in new:
        put(tmp_path / name, "Mine")
    assert [line for line in changed(tmp_path) if "tables" not in line] == [f"?? {n}" for n in new]
    assert [file.read_bytes() for file in theirs] == [b"Mine", b"Mine"]


def test_a_workspace_that_is_named_or_in_use_can_be_committed(cli, skill, hosted, tmp_path):
    commit(tmp_path)
    given = ["--only", "triggers", "--probes", 1, *hosted]
    cli("run", skill.parent, "--workspace", "baselines", *given)
    shutil.copytree("baselines/notes", "reports/notes")
    cli("run", skill, *given)
    for name in ("baselines/notes/iteration-1", "reports/notes/iteration-2"):
        assert f"?? {name}/summary.json" in changed(tmp_path)


@pytest.mark.parametrize("home", [".claude/skills", ".agents/skills", ".config/opencode/skills"])
@pytest.mark.parametrize("start", [".", "notes"])
def test_no_workspace_lands_among_a_hosts_skills(tmp_path, monkeypatch, home, start):
    skill = make_skill(tmp_path / home / "notes", "Writes notes.")
    monkeypatch.chdir(tmp_path / home / start)
    assert workspace_of(Settings(skill=skill)) == tmp_path / "reports/notes"
    assert Path(lab(Settings()).document["notebooks"]) == tmp_path / "lab"
