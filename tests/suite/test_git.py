"""What is asked of git: a commit's files, and what it ignores."""

import subprocess

import pytest

from evallib.suite.git import files_at, head, ignored
from tests.fakes import put


def git(folder, *arguments):
    identity = ["-c", "user.name=An author", "-c", "user.email=author@example.com"]
    subprocess.run(["git", *identity, "-C", folder, *arguments], check=True, capture_output=True)


def commit_all(folder):
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "All of it")


def test_an_iteration_knows_its_commit(open_run, skill):
    assert open_run().iteration.manifest.commit == ""
    commit_all(skill.parent)
    assert len(head(skill)) == 40
    assert open_run(folder="iteration-2").iteration.manifest.commit == head(skill)


def test_a_commits_files_are_read_through_links(skill):
    put(skill.parent / "shared/tone.md", "Plain.\n")
    put(skill / "说明 1.md", b"\0\n")
    (skill / "shared").symlink_to("../shared")
    (skill / "out.md").symlink_to("../../elsewhere.md")
    (skill / "dangling.md").symlink_to("nothing.md")
    assert files_at("a" * 40, skill, ["SKILL.md"]) == {}
    commit_all(skill.parent)
    put(skill / "shared/tone.md", "Changed.")
    names = ["out.md", "dangling.md", "evals", "no 1", "../../x", "shared/tone.md", "说明 1.md"]
    assert files_at(head(skill), skill, names) == {names[-2]: b"Plain.\n", names[-1]: b"\0\n"}
    for untrusted in ("", "HEAD", "--help", "a" * 40):
        assert files_at(untrusted, skill, ["SKILL.md"]) == {}


@pytest.mark.parametrize("state", ["sound", "no git", "refused", "no repository"])
@pytest.mark.parametrize(
    ("rules", "own_rules", "expected"),
    [
        ("*.json", "", {"key.json", "linked.md"}),
        ("", "key.json", {"key.json", "linked.md"}),
        ("linked.md", "", {"linked.md"}),
        ("*\n!*/\n!SKILL.md", "", {"key.json", "linked.md", "data/a.csv", "shared.md"}),
        ("private.md", "", {"shared.md"}),
        ("skills/", "", set()),
        ("skills/notes/*", "", set()),
        ("skills/", "data/", {"data/a.csv"}),
        ("", "*", set()),
        ("!\n[z-a]\n*.json\n*.csv", "!a.csv", {"key.json", "linked.md"}),
        ("*\n!/skills\n!notes\n!*.md", "", {"key.json", "linked.md", "data/a.csv"}),
        ("/skills/**/a.c[^x]v \n# key.json", "", {"data/a.csv"}),
        ("data", "!data/a.csv", {"data/a.csv"}),
    ],
)
def test_what_git_ignores(skill, tmp_path, monkeypatch, state, rules, own_rules, expected):
    if state == "refused":
        put(tmp_path / ".git", "gitdir: ../not/mounted")
    elif state != "no repository":
        git(tmp_path, "init")
    if state == "no git":
        monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    put(tmp_path / ".gitignore", rules)
    put(skill / ".gitignore", own_rules)
    for file in ("key.json", "data/a.csv", "../private.md"):
        put(skill / file, "Text.")
    (skill / "linked.md").symlink_to("key.json")
    (skill / "shared.md").symlink_to("../private.md")
    names = ["SKILL.md", "key.json", "linked.md", "data/a.csv", "shared.md"]
    assert ignored(skill, names) == expected


def test_a_tracked_file_is_not_ignored(skill):
    put(skill / "kept.json", "{}")
    commit_all(skill)
    put(skill / ".gitignore", "*.json")
    assert ignored(skill, ["SKILL.md", "kept.json", "gone.json"]) == {"gone.json"}


def test_with_no_repository_the_rules_of_a_folder_within_the_skill_count(skill):
    put(skill / "data/.gitignore", "*.json")
    assert ignored(skill, ["SKILL.md", "key.json", "data/key.json"]) == {"data/key.json"}
