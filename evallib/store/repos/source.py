"""Reads an author's `repo`, which is a git repository, a bundle or a plain folder, into a `Repo`.

The source is only read, and git never works by its settings but to look up refs.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evallib.errors import InputError
from evallib.store.files import is_executable
from evallib.store.records import Repo
from evallib.store.repos.plumbing import LINK, SUBMODULE, GitFailed, Scratch, git, parted
from evallib.store.repos.removal import Forbidden, rewritten, to_remove
from evallib.store.repos.stored import CLIENT_SETTINGS, Tree
from evallib.suite.git import ignored
from evallib.suite.repos import is_bare, top_of
from evallib.suite.text import first_few
from evallib.suite.trial_files import BUILT, MAX_DEPTH, is_within, may_hold_secrets, worth_naming

MAX_FILES, MAX_BYTES, MAX_COMMITS = 100_000, 1_000_000_000, 100_000
TOO_LARGE = (
    f"is over the limit of {MAX_FILES:,} files, {MAX_BYTES // 10**9} GB or {MAX_DEPTH} levels."
)
USUAL_BRANCHES = ("heads/main", "heads/master", "remotes/origin/main", "remotes/origin/master")
FIRST_COMMIT = b"committer Developer <dev@example.com> 1704110400 +0000\ndata 15\nInitial commit\n"
NAMED = 8  # the most files that one note names
_read: list[Scratch] = []  # they hold objects that no workspace has yet, so they last to the end


class Refused(InputError):
    """A repository cannot be used. The message goes on from its name."""


@dataclass
class _History:
    """A repository on its way to being a `Repo`."""

    scratch: Scratch
    refs: dict[str, str]
    branch: str = "main"
    top: Path | None = None  # where its root lies on this machine
    folder: str = ""  # the folder that is to become its root
    notes: list[str] = field(default_factory=list)

    @property
    def commit(self) -> str:
        return self.refs[f"refs/heads/{self.branch}"]

    def note(self, sentence: str, names: Collection[str]) -> None:
        if names:
            named = first_few(sorted(names), NAMED)
            self.notes.append(sentence.format(named.encode(errors="replace").decode()))


def read_repo(
    place: Path, ref: str, forbidden: Forbidden, *, is_fixture: bool
) -> tuple[Repo, list[str]]:
    """Returns a repository as trials get it, and sentences on what they do not. Raises Refused.

    With no `ref`, a folder that `is_fixture` is taken as it is now, although git tracks it.
    """
    try:
        history = _history_of(place, ref, forbidden, is_fixture)
        _require_small(history)
        _remove(history, forbidden)
        scratch = history.scratch
        repo = Repo(
            branch=history.branch,
            refs=history.refs,
            shallow=_boundary(history),
            objects=scratch.objects,
        )
        _note_gaps(history, tree := Tree(repo))
        repo.has_packages = tree.project.has_packages
    except GitFailed as fault:
        cure = "Name a whole clone, which has all its files and was not made with --filter."
        raise Refused(f"cannot be read. {fault} {cure}") from None
    except OSError as fault:
        raise Refused(f"cannot be read ({fault.strerror}: {fault.filename}).") from None
    _read.append(scratch)
    return repo, history.notes


def _history_of(place: Path, ref: str, forbidden: Forbidden, is_fixture: bool) -> _History:
    if place.is_file():
        return _of_bundle(place, ref)
    if is_bare(place):
        return _of_git(place, ref)
    top = top_of(place)
    if top == place or (top and (ref or (not is_fixture and _is_tracked(place, top)))):
        history = _of_git(_git_folder(top), ref)
        history.top, history.folder = top, "/".join(place.relative_to(top).parts)
        if not ref:
            sentence = "Trials get its last commit, without the uncommitted changes to {}."
            gone = {one for one in forbidden.places if top in one.parents}
            changes = [one for one in _changes(history) if not is_within(top / one, gone)]
            history.note(f"{sentence} Commit them, or make them in `setup`.", changes)
        return history
    if ref:
        raise Refused(f"is a plain folder, so it has no {ref}. Take out `ref`.")
    return _of_plain_folder(place)


def _ask(home: Path, *arguments: str) -> str:
    """Returns git's answer about a source's refs, or a blank if it has none."""
    with suppress(GitFailed):
        return os.fsdecode(git(home, *arguments)).strip()
    return ""


def _git_folder(top: Path) -> Path:
    """Returns a work tree's .git, which in a linked worktree or a submodule lies elsewhere."""
    if (top / ".git").is_dir():
        return top / ".git"
    pointer = os.fsdecode((top / ".git").read_bytes()).removeprefix("gitdir:")
    return (top / pointer.strip()).resolve()


def _common_folder(home: Path) -> Path:
    """Returns the folder of objects and refs, which a linked worktree shares with others."""
    return (home / os.fsdecode(git(home, "rev-parse", "--git-common-dir")).strip()).resolve()


def history_folder(place: Path) -> Path | None:
    """Returns the folder of objects and refs of the work tree that a place lies in."""
    with suppress(GitFailed, OSError):
        return _common_folder(_git_folder(top)) if (top := top_of(place)) else None
    return None


def places_of(place: Path) -> list[Path]:
    """Lists where a repository's later files and commits could be read on this machine."""
    top, common = top_of(place), history_folder(place)
    if place.is_file() or is_bare(place) or not (top and common):
        return [place]
    worktrees = parted(git(common, "worktree", "list", "--porcelain").replace(b"\n", b"\0"))
    others = [Path(line[9:]) for line in worktrees if line.startswith("worktree ")]
    return [place, common, *(one / place.relative_to(top) for one in others)]


def _is_tracked(place: Path, top: Path) -> bool:
    name = f"HEAD:{place.relative_to(top).as_posix()}"
    return bool(_ask(_git_folder(top), "rev-parse", "--verify", name))


def _of_git(home: Path, ref: str) -> _History:
    common = _common_folder(home)
    shallow = (common / "shallow").read_text().split() if (common / "shallow").is_file() else []
    return _at_ref(Scratch(common / "objects", shallow), home, ref)


def _of_bundle(file: Path, ref: str) -> _History:
    if file.stat().st_size > MAX_BYTES:
        raise Refused(f"{TOO_LARGE} Name a clone made with --depth.")
    scratch = Scratch()
    try:
        listed = scratch.words("bundle", "unbundle", file)
    except GitFailed as fault:
        cure = "Make one with `git bundle create FILE --all`."
        raise Refused(f"is neither a folder nor a whole git bundle. {fault} {cure}") from None
    refs = dict(zip(listed[1::2], listed[::2], strict=True))
    head = refs.pop("HEAD", "")
    scratch.set_refs(refs)
    fitting = [name for name in refs if name.startswith("refs/heads/") and head in ("", refs[name])]
    fitting.sort(key=lambda name: name.removeprefix("refs/") not in USUAL_BRANCHES)
    pointer = f"ref: {fitting[0]}" if fitting else head or next(iter(refs.values()))
    (scratch.home / "HEAD").write_bytes(os.fsencode(f"{pointer}\n"))
    return _at_ref(scratch, scratch.home, ref)


def _at_ref(scratch: Scratch, home: Path, ref: str) -> _History:
    """Chooses the refs that a trial gets: its branch, where that left main, and earlier tags."""
    verify = ("rev-parse", "--verify", "--quiet")
    for name in (ref or "HEAD", f"origin/{ref}"):  # a clone has most branches only as the remote's
        if found := _ask(home, *verify, "--end-of-options", name):
            break
    if not found or not (commit := _ask(home, *verify, f"{found}^{{commit}}")):
        cure = "Check `ref`, and fetch more if the clone is shallow." if ref else "Make one."
        raise Refused(f"has no commit{f' {ref}' if ref else ''}. {cure}")
    if len(commit) != 40:
        raise Refused("has SHA-256 ids, which evallib cannot read. Name a plain copy of its files.")
    usual = (one for one in USUAL_BRANCHES if _ask(home, *verify, one))
    trunk = _ask(home, *verify, "--symbolic-full-name", next(usual, "origin/HEAD"))
    main = _branch_of(trunk) or "main"
    branch = _branch_of(_ask(home, *verify, "--symbolic-full-name", "--end-of-options", name))
    refs = dict(_earlier_tags(home, commit))
    is_another = branch and branch.partition("/")[0] != main  # git allows no main beside main/x
    if is_another and trunk and (fork := _ask(home, "merge-base", trunk, commit)):
        refs[f"refs/heads/{main}"] = fork
    return _History(scratch, refs | {f"refs/heads/{branch or main}": commit}, branch or main)


def _branch_of(full_name: str) -> str:
    """Returns the name of a local or remote branch, or a blank for any other ref."""
    named = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", full_name)
    return named[1] if named else ""


def _earlier_tags(home: Path, commit: str) -> Iterator[tuple[str, str]]:
    """Yields the tags of a commit, and those of its past that were made before it."""
    made = re.search(r"(?m)^committer .* (\d+) \S+$", _ask(home, "cat-file", "commit", commit))
    shape = "--format=%(refname) %(objectname) %(*objectname) %(taggerdate:unix)"
    for line in _ask(home, "for-each-ref", shape, "--merged", commit, "refs/tags").splitlines():
        name, target, tagged, when = [*line.split(" "), "", ""][:4]
        if tagged == commit or int(when or 0) <= int(made[1] if made else 0):
            yield name, target


def _changes(history: _History) -> list[str]:
    """Lists the files of a work tree that differ from its last commit."""
    assert history.top
    scratch, index = history.scratch, _git_folder(history.top) / "index"
    where = ("--", f":(literal){history.folder}") if history.folder else ()
    found = []
    for question in (
        ("diff", "--name-only", "--ignore-submodules", "--no-renames", "-z", history.commit),
        ("ls-files", "--others", "--exclude-standard", "--directory", "--no-empty-directory", "-z"),
    ):
        with suppress(GitFailed):
            copy = scratch.folder / "index"  # git diff refreshes the one that it is given
            if index.is_file():  # by its time, git knows which files it must compare in full
                shutil.copy2(index, copy)
            found += parted(scratch.git(*question, *where, tree=history.top, index=copy))
    return found


def _of_plain_folder(folder: Path) -> _History:
    """Makes a repository of one commit, which is the same whenever the files are."""
    names = list(_names_in(folder))
    left_out = ignored(folder, names)
    left_out |= {n for n in names if may_hold_secrets(Path(n)) or CLIENT_SETTINGS.fullmatch(n)}
    kept = sorted(set(names) - left_out)
    if not kept:
        raise Refused("holds no files. Check the path, or fetch it if it is a submodule.")
    stream = [b"commit refs/heads/main\n", FIRST_COMMIT]
    for name in kept:
        if (file := folder / name).is_symlink():
            mode, content = LINK, os.fsencode(os.readlink(file))
        else:
            mode, content = "100755" if is_executable(file) else "100644", file.read_bytes()
        quoted = re.sub(rb'["\\\n]', lambda sign: b"\\%03o" % ord(sign[0]), os.fsencode(name))
        stream += [b'M %s inline "%s"\ndata %d\n' % (mode.encode(), quoted, len(content)), content]
    (scratch := Scratch()).git("fast-import", "--quiet", given=b"".join(stream))
    [commit] = scratch.words("rev-parse", "refs/heads/main")
    (scratch.home / "refs/heads/main").unlink()
    history = _History(scratch, {"refs/heads/main": commit}, top=folder)
    sentence = "Trials do not get {}: git ignores it, it may hold secrets, or it sets up a client."
    history.note(sentence, worth_naming(left_out, kept))
    return history


def _names_in(folder: Path) -> Iterator[str]:
    """Yields the files and links of a plain folder, and refuses as soon as they are too many."""
    waiting, count, size = [""], 0, 0
    for prefix in waiting:
        for entry in os.scandir(folder / prefix):
            if entry.name in BUILT:
                continue
            count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
            if count > MAX_FILES or size > MAX_BYTES or prefix.count("/") > MAX_DEPTH:
                raise Refused(f"{TOO_LARGE} Name one of its folders.")
            if entry.is_dir(follow_symlinks=False):
                waiting.append(f"{prefix}{entry.name}/")
            elif entry.is_symlink() or entry.is_file():
                yield prefix + entry.name


def _require_small(history: _History) -> None:
    scratch, commit = history.scratch, history.commit
    root = f"{commit}:{history.folder}"
    if _ask(scratch.home, "cat-file", "-t", root) != "tree":
        raise Refused("has no such folder at that commit. Check `ref`.")
    entries = scratch.entries(root)
    size, depth = sum(one.size for one in entries.values()), max(map(_depth, entries), default=0)
    if len(entries) > MAX_FILES or size > MAX_BYTES or depth > MAX_DEPTH:
        raise Refused(f"{TOO_LARGE} Name one of its folders.")
    [count] = scratch.words("rev-list", "--count", f"--max-count={MAX_COMMITS + 1}", commit)
    if int(count) <= MAX_COMMITS:
        within = ("--", f":(literal){history.folder}") if history.folder else ()
        [used] = scratch.words("rev-list", "--objects", "--disk-usage", commit, *within)
        if int(used) <= MAX_BYTES:
            return
    limit = f"{MAX_COMMITS:,} commits or {MAX_BYTES // 10**9} GB"
    raise Refused(f"has a history of over {limit}. Name a clone made with --depth.")


def _depth(name: str) -> int:
    return name.count("/")


def _remove(history: _History, forbidden: Forbidden) -> None:
    """Cuts a history down to its folder, and takes out of it what trials must not find."""
    if history.folder and history.top:
        history.refs = rewritten(history.scratch, history.refs, [], history.folder)
        history.top /= history.folder
    if not (removed := to_remove(history.scratch, history.commit, history.top, forbidden)):
        return
    if "" not in removed:
        history.refs = rewritten(history.scratch, history.refs, removed)
    if "" in removed or f"refs/heads/{history.branch}" not in history.refs:
        cure = "Name the project that the skill works on."
        raise Refused(f"is the skill or its suite, and nothing else is left of it. {cure}")
    sentence = "Trials must not find the skill, a suite or results, so its files and history lose"
    history.note(sentence + " {}, and its commits get new ids.", removed)


def _boundary(history: _History) -> list[str]:
    """Lists the commits at which a shallow history ends."""
    if not (file := history.scratch.home / "shallow").exists():
        return []
    return sorted(
        {*file.read_text().split()} & {*history.scratch.words("rev-list", history.commit)}
    )


def _note_gaps(history: _History, tree: Tree) -> None:
    settings = set(filter(CLIENT_SETTINGS.fullmatch, tree.left_out))
    history.note("Trials do not get its settings for a client: {}.", settings)
    history.note("Trials do not get its links that lead outside: {}.", tree.left_out - settings)
    submodules = [name for name, entry in tree.entries.items() if entry.mode == SUBMODULE]
    history.note("Its submodules are empty folders in a trial: {}.", submodules)
    small = [name for name in tree.files if 120 < tree.entries[name].size < 150]
    pointer = b"version https://git-lfs."
    in_lfs = [
        n for n, text in zip(small, tree.read(small), strict=True) if text.startswith(pointer)
    ]
    history.note("Its files in Git LFS are only pointers in a trial: {}.", in_lfs)
