"""Windows' rules, tried on any system. Its paths and its open files can be tried only there."""

import io
import os
import tarfile
from pathlib import Path

import pytest

from evallib import system
from evallib.errors import InputError
from evallib.store import history
from evallib.store.changes import together
from evallib.store.files import relative, write
from evallib.store.folders import unpack
from tests.fakes import put, uses
from tests.repos import commit

NO_NAMES = ["a\\b", "..\\up", "C:", "a.txt:stream", "what?", "a.", ".. ", "CON", "nul.txt", "Com1"]


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)
    monkeypatch.setattr(system, "PAUSES", (0, 0))


def refusing(monkeypatch, times):
    """Has os.replace fail so many times, as Windows does while the target is open."""
    replace, refusals = os.replace, iter(range(times))

    def maybe(source, target):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied", str(source), None, str(target))
        replace(source, target)

    monkeypatch.setattr(os, "replace", maybe)


def test_an_archive_writes_no_name_that_windows_takes_for_something_else(windows, tmp_path):
    kept = ["console.txt", "a.b/com10", "说明 1.md"]
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name in [*kept, *NO_NAMES, *(f"{name}/inside" for name in NO_NAMES)]:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    content.seek(0)
    with tarfile.open(fileobj=content) as archive:
        unpack(archive, root := tmp_path / "root")
    files = (file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file())
    assert sorted(files) == sorted(kept)


def test_a_file_that_is_open_for_a_moment_is_still_replaced(windows, monkeypatch, tmp_path):
    refusing(monkeypatch, 2)
    assert write(put(tmp_path / "a.json", "old"), "new").read_bytes() == b"new"


def test_a_file_that_stays_open_is_kept_and_named_with_the_cure(windows, monkeypatch, tmp_path):
    file = put(tmp_path / "home/cases.xlsx", "old")
    refusing(monkeypatch, 3)
    with pytest.raises(InputError, match=r"cases\.xlsx: Access is denied\. Close any program"):
        write(file, "new")
    refusing(monkeypatch, 3)
    with pytest.raises(InputError, match=r"cases\.xlsx could not.*Close"), together() as changes:
        changes.put(file, b"new")
    assert {one: one.read_bytes() for one in file.parent.iterdir()} == {file: b"old"}


def test_a_path_that_is_too_long_gets_that_cause(windows, tmp_path):
    with pytest.raises(InputError, match="too long for Windows"):
        write(tmp_path / ("a" * 300) / "trace.json", "")


def test_a_stored_path_starts_from_its_folder_however_it_was_given(tmp_path):
    assert relative(Path("rivals"), tmp_path / "workspace") == "../rivals"


def test_the_history_opens_in_a_folder_whose_name_reads_as_a_url(tmp_path):
    (workspace := tmp_path / "50% #1 说明").mkdir()
    history.record(workspace)
    history.record(workspace)
    assert not list(workspace.glob("*.damaged-*"))


@pytest.mark.parametrize(
    ("word", "typed"),
    [(Path("C:/skills/notes"), "C:/skills/notes"), (Path("C:/Ann Lee/x"), '"C:/Ann Lee/x"')],
)
def test_a_path_in_a_command_is_quoted_for_windows_shells(windows, word, typed):
    assert system.quoted(word) == typed


@pytest.fixture
def no_links(monkeypatch):
    """Call it to lose the privilege of making links, which few users of Windows have."""

    def refuse(*_, **__):
        raise OSError(22, "A required privilege is not held by the client")

    return lambda: monkeypatch.setattr(os, "symlink", refuse)


def test_a_repos_link_is_a_file_and_its_lines_end_as_committed(
    windows, no_links, skill, loop_trial
):
    files = {"AGENTS.md": "Be brief.\n", ".gitattributes": "* text=auto\n"}
    commit(home := skill.parent / "project", "Begin", files)
    (home / "CLAUDE.md").symlink_to("AGENTS.md")
    commit(home, "Link")
    no_links()
    edit = uses("Edit", file_path="AGENTS.md", old_string="brief", new_string="kind")
    link, _ = loop_trial(uses("Read", file_path="CLAUDE.md"), edit, repo="../project")
    assert link.text == "AGENTS.md"
    assert loop_trial.made.trace.folder.repo_changed == ["AGENTS.md"]
    assert (loop_trial.made.folder / "outputs/AGENTS.md").read_bytes() == b"Be kind.\n"


def test_an_old_version_is_read_from_a_repository_with_links(windows, no_links, skill, open_run):
    (skill.parent / "latest").symlink_to("notes")
    put(skill / "..\\..\\outside.txt", "")
    commit(skill.parent, "Begin", {"notes/old.md": "Old."})
    (skill / "..\\..\\outside.txt").unlink()
    no_links()
    old = open_run(old_skill="HEAD").iteration.files("old_skill")
    assert sorted(old) == ["SKILL.md", "old.md"]
