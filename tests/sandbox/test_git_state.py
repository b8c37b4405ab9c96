"""What the judge and a reviewer are told of the commits and branches of a trial."""

import re

import pytest

from evallib.grade.trial_output import TrialOutput
from evallib.view.outputs import Viewer
from tests.fakes import bash, needs_sandbox, says
from tests.repos import make_calculator

pytestmark = needs_sandbox
SETUP = """git init -qb main; echo a > a.txt; git add a.txt; git commit -qm Begin; git branch old
git init -q --bare ~/origin.git; git remote add origin ~/origin.git; git push -q origin main
echo b > a.txt"""
NO_COMMIT = "Commits new since the start: none"


def changes(trial):
    return [re.sub(r"\b[0-9a-f]{7,} ", "", line) for line in trial.made.trace.folder.git_changes]


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("git status", [NO_COMMIT]),
        (
            "git switch -qc fix; git commit -qam '修复 it'; git push -q origin fix",
            ["Commits new since the start: 1 (修复 it)", "Branches made: fix, remotes/origin/fix"],
        ),
        (
            "git branch -qD old; git remote remove origin; git commit -qa --amend -m Again",
            [
                "Commits new since the start: 1 (Again)",
                "Earlier commits that are now on no branch: 1 (Begin)",
                "Branches moved: main",
                "Branches deleted: old, remotes/origin/main",
            ],
        ),
        (
            "git switch -q --detach; for n in $(seq 9); do git commit -q --allow-empty -m x; done",
            [f"Commits new since the start: 9 ({'x; ' * 8}…)"],
        ),
        (
            "git init -qb main new; cd new; git commit -q --allow-empty -m First",
            [
                NO_COMMIT,
                "In new: Commits new since the start: 1 (First)",
                "In new: Branches made: main",
            ],
        ),
        ("git commit -qam Two; echo broken > .git/HEAD", []),
    ],
)
def test_the_agents_commits_are_told_from_those_of_the_setup(loop_trial, command, told):
    loop_trial(bash(command), setup=SETUP)
    assert changes(loop_trial) == told


def test_worktrees_are_one_repository(loop_trial):
    setup = f"""{SETUP}
    git worktree add -q --detach trees/old; git -C trees/old commit -q --allow-empty -m Earlier"""
    work = "git branch -q kept $(git -C trees/old rev-parse HEAD); git worktree add -qb fix new"
    loop_trial(bash(f"{work}; git -C new commit -q --allow-empty -m Mine"), setup=setup)
    told = ["Commits new since the start: 1 (Mine)", "Branches made: fix, kept"]
    assert changes(loop_trial) == told


def test_a_repos_own_history_is_not_new_and_the_agent_starts_at_its_root(trial, skill):
    make_calculator(skill / "evals/app")
    commits = bash("ls -A; git commit -q --allow-empty -m Mine")
    [seen] = trial(commits, repo="evals/app", setup="git init -q outputs/inner")
    assert "src" in seen.text.split()
    assert changes(trial)[:2] == ["Commits new since the start: 1 (Mine)", "Branches moved: main"]


@pytest.mark.parametrize("check", ["It made a commit", {"type": "contains", "value": "absent"}])
def test_the_judge_and_a_reviewer_are_told_of_a_commit(loop_trial, server, tmp_path, check):
    work = bash("git commit -qam '<b>Fix</b>'"), says("Committed. Shall I push it?")
    loop_trial(*work, setup=SETUP, assertions=[check])
    loop_trial.verdicts()
    asked = server.of("verdicts") + server.of("waiting_on")
    assert asked
    assert all("Commits new since the start: 1 (" in request.prompt for request in asked)
    shown = Viewer(TrialOutput.of(loop_trial.made), tmp_path).render()
    assert "&lt;b&gt;Fix&lt;/b&gt;)</li>" in shown
