"""A change to an author's files is whole or not at all, keeps modes and links, and is made once."""

import errno
import os
import shutil
import signal
import stat
from itertools import count
from pathlib import Path

import pytest

from evallib.compare.versions import Version, authors_candidate
from evallib.errors import Incomplete, InputError
from evallib.improve import edits, growing
from evallib.improve.apply import apply_version
from evallib.store.proposals import DraftCase, Drafts, Edit, Proposals
from evallib.store.snapshot import fork
from evallib.store.workspace import WorkspaceState
from evallib.suite.find import read_suite
from evallib.suite.queries import Query
from evallib.suite.skill import read_skill
from tests.fakes import contents, put, replace

WORKSPACE = Path("reports/notes")


def mode(file):
    return stat.S_IMODE(file.stat().st_mode)


@pytest.fixture
def candidate(skill, tmp_path):
    """A copy of a skill that has links in it, to be changed by the test."""
    put(skill / "references/style.md", "Plain.").chmod(0o600)
    put(skill / "old.sh", "true").chmod(0o755)
    (skill / "alias.md").symlink_to("references/style.md")
    (skill / "docs").symlink_to("references")
    return shutil.copytree(skill, tmp_path / "own/notes", symlinks=True)


@pytest.fixture
def tuning(open_run, candidate):
    """Begins a tuning on the candidate as it then is, and gives what applies it."""

    def begun():
        begun.run = run = open_run("body", WORKSPACE / "body-1", candidate=[str(candidate)])
        begun.version = authors_candidate(run.iteration)
        return lambda: apply_version(run, Version(run.iteration.files()), begun.version, [])

    return begun


@pytest.mark.parametrize("link", ["alias.md", "docs"])
def test_of_a_deleted_link_only_the_link_goes(tuning, candidate, skill, link):
    (candidate / link).unlink()
    tuning()()
    assert not os.path.lexists(skill / link)
    assert (skill / "references/style.md").read_bytes() == b"Plain."


def test_a_kept_link_outlives_its_deleted_target(tuning, candidate, skill):
    (candidate / "docs").unlink()
    (candidate / "references/style.md").replace(candidate / "alias.md")
    tuning()()
    assert (skill / "alias.md").read_bytes() == b"Plain."
    assert not (skill / "references/style.md").exists()


def test_a_changed_file_keeps_its_links_and_its_mode(tuning, candidate, skill):
    put(candidate / "references/style.md", "Terse.")
    tuning()()
    assert (skill / "alias.md").is_symlink() and (skill / "docs").is_symlink()
    assert ((skill / "alias.md").read_bytes(), mode(skill / "alias.md")) == (b"Terse.", 0o600)


def test_a_link_that_became_a_file_leaves_its_target_alone(tuning, candidate, skill):
    (candidate / "alias.md").unlink()
    put(candidate / "alias.md", "Its own.")
    tuning()()
    assert (skill / "alias.md").read_bytes() == b"Its own."
    assert (skill / "references/style.md").read_bytes() == b"Plain."


def test_a_candidates_modes_hold_everywhere(tuning, candidate, skill, tmp_path):
    put(candidate / "scripts/new.sh", "true").chmod(0o755)
    (candidate / "old.sh").chmod(0o644)
    tuning()()
    iteration = tuning.run.iteration
    version = authors_candidate(iteration)
    tried = fork(iteration, tmp_path / "tried", [], {"skill": version.files}).staged()
    for home in (tried, version.save(iteration), skill):
        assert (mode(home / "scripts/new.sh"), mode(home / "old.sh")) == (0o755, 0o644)


def test_a_skill_that_was_edited_meanwhile_is_left_alone(tuning, candidate, skill):
    replace(candidate / "SKILL.md", "SIGNED", "LOVE")
    apply = tuning()
    put(skill / "old.sh", "false")
    with pytest.raises(InputError, match="has changed"):
        apply()


@pytest.fixture(params=["tuning", "edits", "drafts"])
def applying(request, tuning, candidate, skill, open_run):
    """A change of several files, and a test that it has been made once."""
    if request.param == "tuning":
        replace(candidate / "SKILL.md", "SIGNED", "scripts/new.sh")
        put(candidate / "scripts/new.sh", "true")
        (candidate / "old.sh").unlink()
        wanted = (candidate / "SKILL.md").read_bytes()
        return (
            tuning(),
            lambda: (
                (skill / "SKILL.md").read_bytes() == wanted
                and (skill / "scripts/new.sh").exists()
                and not (skill / "old.sh").exists()
                and len(WorkspaceState.of(WORKSPACE).applied) == 1
            ),
        )
    run = open_run()
    if request.param == "drafts":
        case = DraftCase(prompt="New.", inputs={"a.txt": "A."})
        drafts = Drafts(queries=[Query(text="New?", expect="trigger")], cases=[case])
        before = read_suite(read_skill(skill))
        return (
            lambda: growing.save(run.settings, drafts),
            lambda: (
                len((now := read_suite(read_skill(skill))).cases) == len(before.cases) + 1
                and len(now.queries) == len(before.queries) + 1
                and all((skill / name).exists() for name in case.files)
            ),
        )
    rows = [{"file": "scripts/new.sh", "new": "true"}, {"new": "Run it."}, {"old": "SIGNED"}]
    Proposals(edits=[Edit(number=n, **row) for n, row in enumerate(rows, 1)]).save(run.iteration)

    def accept():
        proposals = Proposals.of(run.iteration.folder)
        edits.accept_all(run, proposals, proposals.edits)

    return (
        accept,
        lambda: (
            (skill / "SKILL.md").read_bytes().count(b"Run it.") == 1
            and (skill / "scripts/new.sh").read_bytes() == b"true\n"
            and not Proposals.of(run.iteration.folder).open
        ),
    )


def failing(patch, name, at, fail):
    """Have that call of a function of `os` fail."""
    usual, calls = getattr(os, name), count(1)
    patch.setattr(os, name, lambda *a, **k: fail() if next(calls) == at else usual(*a, **k))


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_full_disk_changes_nothing(applying, skill, monkeypatch, step):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    apply, is_made = applying
    before = contents(skill), set(skill.rglob("*"))
    for at in count(1):
        with monkeypatch.context() as patch:
            failing(patch, step, at, full)
            try:
                apply()
                break
            except Incomplete:
                assert (contents(skill), set(skill.rglob("*"))) == before
    assert at > 3 and is_made()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("at", [1, 3, 4, 5])
def test_a_kill_half_way_is_completed_by_running_again(applying, skill, monkeypatch, at):
    apply, is_made = applying
    if not (child := os.fork()):
        try:
            failing(monkeypatch, "replace", at, lambda: os.kill(os.getpid(), signal.SIGKILL))
            apply()
        finally:
            os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    apply()
    assert is_made() and not list(skill.rglob(".evallib*"))
    once = contents(skill)
    apply()
    assert is_made() and contents(skill) == once


def test_an_open_picker_cannot_apply_again_or_undo_the_record(open_run, skill):
    run, first = open_run(), (skill / "SKILL.md").read_bytes()
    rows = [Edit(number=1, new="Be brief."), Edit(number=2, new="Be kind.")]
    Proposals(edits=rows).save(run.iteration)
    command, *pickers = (Proposals.of(run.iteration.folder) for _ in range(3))
    edits.accept(run, command, command.edits[0])
    replace(skill / "SKILL.md", "Be brief.", "Be very brief.")
    once = contents(skill)
    edits.reject(run, pickers[0], pickers[0].edits[1])
    assert "already" in edits.accept(run, pickers[1], pickers[1].edits[0])
    assert contents(skill) == once
    assert list(contents(run.iteration.folder / "before").values()) == [first]


@pytest.mark.parametrize(
    "edit", [{"new": "Be brief."}, {"old": "SIGNED", "new": "SIGNED, briefly"}]
)
def test_the_same_edit_from_another_iteration_is_not_added_twice(open_run, skill, edit):
    for run in (open_run(), open_run(folder="iteration-2")):
        proposals = Proposals(edits=[Edit(number=1, **edit)])
        edits.accept(run, proposals, proposals.edits[0])
    assert (skill / "SKILL.md").read_bytes().count(b"brief") == 1
