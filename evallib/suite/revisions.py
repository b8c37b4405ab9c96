"""Gives a folder as it was at a git revision, for --old-skill. The repository is only read.

Files are taken from git's objects, and not checked out, so that no filter or hook runs.
"""

import io
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evallib import system
from evallib.errors import InputError
from evallib.suite import git
from evallib.suite.trial_files import BUILT

LINK, SUBMODULE, PROGRAM = "120000", "160000", "100755"  # git's modes
LFS_POINTER = b"version https://git-lfs"
MAX_FILES, MAX_BYTES = 50_000, 500_000_000  # with the suite, which a trial does not get
CHECK_OUT = "Check that version out with `git worktree add`, and give its folder to --old-skill."


class _Entry(NamedTuple):
    mode: str
    key: str  # the hash of its object


def commit_of(revision: str, folder: Path) -> str:
    """The commit that a revision means in the folder's repository. Raises InputError."""
    inside = git.run(folder, "rev-parse", "--show-toplevel")
    if inside.returncode:
        said = inside.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise InputError(
            f"--old-skill {revision} is no folder, and git cannot look it up for {folder} "
            f"({said}). Give the old version's folder."
        )
    options = ("--verify", "--quiet", "--end-of-options")
    found = git.run(folder, "rev-parse", *options, f"{revision}^{{commit}}")
    commit = found.stdout.decode().strip()
    if found.returncode or not commit.isalnum():
        raise InputError(
            f"--old-skill {revision} is neither a folder nor a revision of the repository that "
            f"holds {folder}. Check its spelling or, in a shallow clone, fetch it first."
        )
    return commit


@contextmanager
def folder_at(commit: str, folder: Path) -> Iterator[Path]:
    """Copy a folder as it was at a commit, with all that its links led to, for this block."""
    prefix = os.fsdecode(git.run(folder, "rev-parse", "--show-prefix").stdout).rstrip("\n")
    top = Path(os.fsdecode(git.run(folder, "rev-parse", "--show-toplevel").stdout).rstrip("\n"))
    with tempfile.TemporaryDirectory(prefix="evallib-") as temporary:
        (root := Path(temporary).resolve() / top.name).mkdir()
        copy = _Copy(top, commit, root)
        place = copy.write(root / prefix)
        # In a repository that tracks them all, no file counts as ignored, and links may not leave.
        git.run(root, "init", "--template=")
        git.run(root, "add", "--force", "--intent-to-add", ".")
        yield place


@dataclass
class _Copy:
    """Writes a part of one commit below `root`."""

    repository: Path
    commit: str
    root: Path

    def write(self, folder: Path) -> Path:
        """Write a folder, and give its real place, which is not there if the commit lacks it."""
        entries = dict(self._entries())
        links = {place: one for place, one in entries.items() if one.mode == LINK}
        if system.WINDOWS:  # git writes a link as a file there, so today's version has that too
            links = {}
        for place, target in self._contents(links):
            self._make_folder_for(place).symlink_to(os.fsdecode(target))
        folder = Path(os.path.realpath(folder))
        wanted = self._reached_from(folder, entries)
        for place in wanted:
            if entries[place].mode == SUBMODULE:
                raise self._refusal(f"{place.relative_to(self.root)} is a submodule")
        files = {place: entries[place] for place in wanted if place not in links}
        for place, content in self._contents(files):
            if content.startswith(LFS_POINTER):
                raise self._refusal(f"{place.relative_to(self.root)} is kept in Git LFS")
            with self._make_folder_for(place).open("xb") as file:
                file.write(content)
            place.chmod(0o755 if files[place].mode == PROGRAM else 0o644)
        return folder if folder.is_relative_to(self.root) else self.root / ".git" / folder.name

    def _entries(self) -> Iterator[tuple[Path, _Entry]]:
        listed = git.run(self.repository, "ls-tree", "-r", "-z", self.commit)
        if listed.returncode:
            raise self._refusal("this clone lacks some of the files")
        for line in filter(None, os.fsdecode(listed.stdout).split("\0")):
            about, _, name = line.partition("\t")
            mode, _, key = about.split()
            if system.is_plain(name) and {"", *BUILT}.isdisjoint(name.lower().split("/")):
                yield self.root / name, _Entry(mode, key)

    def _reached_from(self, folder: Path, entries: Mapping[Path, _Entry]) -> list[Path]:
        """List the entries in a folder, and those that its links lead to within the repository."""
        found: list[Path] = []
        places = [folder] if folder.is_relative_to(self.root) else []
        names = {place.as_posix(): place for place in entries}
        for place in places:
            start = f"{place.as_posix()}/"
            for entry in (names[name] for name in names if f"{name}/".startswith(start)):
                found.append(entry)
                if entries[entry].mode == LINK:
                    target = Path(os.path.realpath(entry))
                    is_new = target not in places and not folder.is_relative_to(target)
                    places += [target] if is_new else []
        return list(dict.fromkeys(found))

    def _contents(self, entries: Mapping[Path, _Entry]) -> Iterator[tuple[Path, bytes]]:
        keys = "".join(f"{one.key}\n" for one in entries.values()).encode()
        checked = git.run(self.repository, "cat-file", "--batch-check=%(objectsize)", given=keys)
        sizes = checked.stdout.splitlines()
        if len(sizes) < len(entries) or not all(map(bytes.isdigit, sizes)):
            raise self._refusal("this clone lacks some of the files")
        if len(sizes) > MAX_FILES or sum(map(int, sizes)) > MAX_BYTES:
            raise self._refusal(f"there are over {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB")
        output = io.BytesIO(git.run(self.repository, "cat-file", "--batch", given=keys).stdout)
        for place, size in zip(entries, sizes, strict=True):
            output.readline()
            yield place, output.read(int(size) + 1)[:-1]

    def _make_folder_for(self, place: Path) -> Path:
        if Path(os.path.realpath(place.parent)) != place.parent:
            raise self._refusal(f"{place.relative_to(self.root)} lies behind a link")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"At commit {self.commit[:7]}, {cause}. {CHECK_OUT}")
