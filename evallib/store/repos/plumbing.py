"""Runs git on repositories that are not trusted, so that none of their settings can run a command.

Work is done in a `Scratch` repository of our own, which only borrows the other's objects.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evallib import system
from evallib.errors import InputError
from evallib.suite.text import clip

LINK, SUBMODULE = "120000", "160000"  # modes in a tree
SECONDS = 900
VARIABLES = {
    **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS"), "1"),
    **dict.fromkeys(("HOME", "GIT_CONFIG_GLOBAL"), "/dev/null"),  # git knows it on Windows too
    "GIT_ALLOW_PROTOCOL": "none",  # a partial clone would fetch, with a command of its choice
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
# Line ends stay as committed. A link becomes a file with its target, as in a user's own clone.
ON_WINDOWS = ("-c", "core.autocrlf=input", "-c", "core.symlinks=false", "-c", "core.longpaths=true")


class GitFailed(InputError):
    """Git is missing, or ended with an error."""


class Entry(NamedTuple):
    """One file in a commit."""

    mode: str
    object: str
    size: int


def git(
    home: Path,
    *arguments: str | Path,
    given: bytes = b"",
    tree: Path | None = None,
    index: Path | None = None,
) -> bytes:
    """Runs git on the repository in `home`, with this work tree and index. Raises GitFailed."""
    variables = VARIABLES | {name: os.environ.get(name, "") for name in ("PATH", "SYSTEMROOT")}
    places = {"GIT_DIR": home, "GIT_WORK_TREE": tree, "GIT_INDEX_FILE": index}
    variables |= {name: str(place) for name, place in places.items() if place}
    settings = ON_WINDOWS if system.WINDOWS else ()
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *settings, *arguments],
            input=given,
            capture_output=True,
            cwd=tree or home,
            env=variables,
            timeout=SECONDS,
        )
    except FileNotFoundError:
        raise GitFailed("A `repo` needs git. Install it.") from None
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git {arguments[0]} took over {SECONDS} s.") from None
    if done.returncode:
        raise GitFailed(f"git said: {clip(done.stderr.decode(errors='replace'), 300)}")
    return done.stdout


def joined(names: Iterable[str], end: str = "\0") -> bytes:
    return os.fsencode("".join(name + end for name in names))


def parted(output: bytes) -> list[str]:
    return [name for name in os.fsdecode(output).split("\0") if name]


class Scratch:
    """An empty repository in a temporary folder, which is removed along with this object."""

    def __init__(self, borrowing: Path | None = None, shallow: Iterable[str] = ()) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="evallib-", ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name).resolve()
        self.home, self.objects = self.folder / "git", self.folder / "git/objects"
        self.home.mkdir()
        self.git = partial(git, self.home)
        self.git("init", "--quiet", "--template=", "--bare")
        self.git("config", "core.bare", "false")
        if borrowing:
            (self.objects / "info/alternates").write_bytes(joined([borrowing.as_posix()], "\n"))
        if boundary := joined(shallow, "\n"):
            (self.home / "shallow").write_bytes(boundary)

    def words(self, *arguments: str | Path, given: Iterable[str] = ()) -> list[str]:
        return os.fsdecode(self.git(*arguments, given=joined(given, "\n"))).split()

    def set_refs(self, refs: dict[str, str]) -> None:
        """Makes these the repository's refs. They go in one file, as tags can be thousands."""
        lines = (f"{target} {name}" for name, target in sorted(refs.items()))
        (self.home / "packed-refs").write_bytes(joined(lines, "\n"))

    def entries(self, tree: str) -> dict[str, Entry]:
        """Lists the files of a commit or a tree."""
        found = {}
        for line in parted(self.git("ls-tree", "-r", "-l", "-z", "--full-tree", tree)):
            about, _, name = line.partition("\t")
            mode, _, target, size = about.split()
            found[name] = Entry(mode, target, int(size) if size.isdigit() else 0)
        return found

    def contents(self, objects: Iterable[str]) -> list[bytes]:
        """Reads objects in one call."""
        output, found, at = self.git("cat-file", "--batch", given=joined(objects, "\n")), [], 0
        while at < len(output):
            start = output.index(b"\n", at) + 1
            if not (size := output[at:start].split()[-1]).isdigit():
                raise GitFailed("A file of its history is missing.")
            found.append(output[start : start + int(size)])
            at = start + int(size) + 1
        return found
