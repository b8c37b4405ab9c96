"""The workspace's repos/ folder, which holds each git object once, and what trials get from it.

The folder is only git's packs, with no settings. Each `Repo` names the objects that are its own.
"""

import os
import re
import shutil
import tempfile
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from evallib import system
from evallib.errors import InputError
from evallib.store.files import locked, unwritable, write
from evallib.store.records import Repo
from evallib.store.repos.plumbing import LINK, SUBMODULE, Entry, GitFailed, Scratch, joined
from evallib.suite.project import Project

STORE = "repos"
CLIENT_SETTINGS = re.compile(
    r"\.claude/settings[^/]*\.json|\.(mcp|lsp|claude)\.json|opencode\.jsonc?"
    r"|\.(codex|opencode)(/(?!skills?/).*)?",
    re.IGNORECASE | re.DOTALL,
)
HISTORIES_AT_HAND = 8
_unpacking = threading.Lock()


def keep(repo: Repo, store: Path) -> None:
    """Adds to the store those objects of a repository that it lacks."""
    source = Scratch(repo.objects, repo.shallow)
    wanted = source.words("rev-list", "--objects", "--no-object-names", "--stdin", given=repo.tips)
    try:
        (store / "pack").mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise unwritable(store, fault) from None
    write(store / ".gitignore", "*\n")  # the repository may be more private than the skill's
    with locked(store, "store"):
        listing = ("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        had = set(Scratch(store.resolve()).words(*listing))
        if new := [one for one in wanted if one not in had]:
            source.words("pack-objects", "--quiet", source.folder / "pack", given=new)
            for pack in source.folder.glob("pack-*.pack"):
                for file in (pack, pack.with_suffix(".idx")):  # git ignores a pack until its index
                    shutil.copyfile(file, draft := store / "pack/unfinished")
                    system.patiently(os.replace, draft, store / "pack" / file.name)


def links_leading_out(links: dict[str, str]) -> set[str]:
    """Finds the links that lead out of their tree, also by way of each other."""
    with tempfile.TemporaryDirectory(prefix="evallib-") as temporary:
        root = Path(temporary).resolve()
        for name, target in links.items():
            place = Path(os.path.realpath((root / name).parent), Path(name).name)
            if not place.is_relative_to(root) or os.path.lexists(place):
                raise GitFailed(f"The link {name} is at a place that no file can have.")
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(target or ".")
        return {one for one in links if not Path(os.path.realpath(root / one)).is_relative_to(root)}


class Tree:
    """The files of a repository at its commit."""

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.source = Scratch(repo.objects, repo.shallow)
        self.entries: dict[str, Entry] = self.source.entries(repo.commit)

    @cached_property
    def links(self) -> dict[str, str]:
        """The target of each link. On Windows there are none, as git writes them as files."""
        if system.WINDOWS:
            return {}
        names = [name for name, entry in self.entries.items() if entry.mode == LINK]
        return dict(zip(names, map(os.fsdecode, self.read(names)), strict=True))

    @cached_property
    def left_out(self) -> set[str]:
        """The files that are in the commit, and never in a trial's folder."""
        return {*filter(CLIENT_SETTINGS.fullmatch, self.entries), *links_leading_out(self.links)}

    @cached_property
    def files(self) -> set[str]:
        """The regular files that a trial gets."""
        found = {name for name, one in self.entries.items() if one.mode != SUBMODULE}
        return found - self.links.keys() - self.left_out

    @cached_property
    def size(self) -> int:
        """About how many bytes it takes in a trial's folder, with its history."""
        blocks = sum(1 + entry.size // 4096 for entry in self.entries.values())
        return 4096 * blocks + sum(pack.stat().st_size for pack in self._packs)

    @cached_property
    def project(self) -> Project:
        return Project(self.files, lambda name: self.read([name])[0])

    @cached_property
    def packages(self) -> Path:
        """A folder that declares the repository's dependencies in the way that a skill does."""
        folder = self.source.folder / "packages"
        folder.mkdir(exist_ok=True)
        for name, content in self.project.as_declared().items():
            write(folder / name, content)
        return folder

    def read(self, names: Iterable[str]) -> list[bytes]:
        return self.source.contents(self.entries[name].object for name in names)

    def holds(self, words: str) -> bool:
        """Returns whether any of its files has these words."""
        with suppress(GitFailed, ValueError):
            self.source.git("grep", "--quiet", "-F", "-e", words, self.repo.commit)
            return True
        return False

    def extract(self, names: Collection[str], root: Path) -> None:
        """Writes some regular files into a folder, just as a checkout would."""
        if not (wanted := self.files.intersection(names)):
            return
        with tempfile.TemporaryDirectory(prefix="evallib-") as temporary:
            index = Path(temporary, "index")
            self.source.git("read-tree", self.repo.commit, index=index)
            options = ("--force", "-z", "--stdin")
            self.source.git(
                "checkout-index", *options, given=joined(wanted), tree=root, index=index
            )

    @cached_property
    def _packs(self) -> list[Path]:
        pack = self.source.folder / "pack"
        self.source.words("pack-objects", "--quiet", "--revs", pack, given=self.repo.tips)
        return sorted(self.source.folder.glob("pack-*"))

    def lend_history(self, objects: Path) -> None:
        """Fills a folder with the objects of this history. The store has later ones too."""
        with _unpacking:
            packs = self._packs
        (objects / "pack").mkdir(parents=True)
        for file in packs:
            try:
                os.link(file, objects / "pack" / file.name)
            except OSError:
                shutil.copyfile(file, objects / "pack" / file.name)


@lru_cache(HISTORIES_AT_HAND)
def _tree(described: str, objects: Path | None) -> Tree:
    repo = Repo.model_validate_json(described).model_copy(update={"objects": objects})
    try:
        return Tree(repo)
    except GitFailed as fault:
        cure = f"Keep the workspace's {STORE}/ folder with its iterations, or start a new one."
        raise InputError(f"{objects} lacks the `repo` of a case. {fault} {cure}") from None


def tree_of(repo: Repo) -> Tree:
    """Returns a repository's files. They are listed and packed once for all its trials."""
    with _unpacking:
        return _tree(repo.model_dump_json(), repo.objects)
