"""Saves the folder that the agent left after a trial, and rebuilds it for grading.

What the agent made or changed goes to outputs/. Inputs that it left alone are in the snapshot
already, and the repo's files in the workspace's repos/. All else, such as .git, links and bulk,
goes to one archive. What a changed file held at the start goes to before/, unless it is an input.
"""

import errno
import os
import shutil
import stat
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evallib.store.files import copy, decoded, is_executable, unwritable, write
from evallib.store.records import FolderState, Repo
from evallib.store.repos.checkout import Checkout
from evallib.store.repos.stored import tree_of
from evallib.store.secrets import Secrets
from evallib.suite.trial_files import BUILT, MAX_DEPTH, file_digest, named_files
from evallib.system import is_plain

ARCHIVE, EARLIER = "folder.tar.gz", "before"
MAX_OUTPUTS, MAX_ENTRIES, MAX_BYTES = 500, 50_000, 500_000_000
MAX_EARLIER, MAX_ALL_EARLIER = 600_000, 50_000_000  # bytes kept in before/: for one file, for all
LISTED = 100  # the most file names that one list in a trace holds
NOT_WORK = {*BUILT, ".claude", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
MADE = {"evallib.made": "1"}  # marks an entry of the archive that the agent made
Digests = dict[str, tuple[str, bool]]  # by file: its content, and whether it can be run


def _walk(root: Path, skip: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yields every entry under `root`, nearest the top first. A link is never followed."""
    waiting = [""]
    for prefix in waiting:
        with suppress(OSError):  # a command in the background may have removed it
            if not os.access(root / prefix, os.R_OK | os.X_OK):
                (root / prefix).chmod(0o700)
            for entry in sorted(os.scandir(root / prefix), key=lambda one: one.name):
                name = prefix + entry.name
                if entry.name in skip or name == ".claude":
                    continue
                yield name, os.lstat(entry)  # on Windows, the entry's own lacks the inode
                if entry.is_dir(follow_symlinks=False) and name.count("/") < MAX_DEPTH:
                    waiting.append(f"{name}/")


def work_files(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the regular files under `root`, but for caches and installed packages."""
    return ((name, one) for name, one in _walk(root, NOT_WORK) if stat.S_ISREG(one.st_mode))


def _digest(file: Path) -> tuple[str, bool]:
    return file_digest(_readable(file)), is_executable(file)


def _readable(file: Path) -> Path:
    """Returns the file, after giving back any permission to read it that the agent took."""
    if not os.access(file, os.R_OK):
        file.chmod(file.stat().st_mode | stat.S_IRUSR)
    return file


def _is_work(name: str, state: os.stat_result) -> bool:
    return stat.S_ISREG(state.st_mode) and NOT_WORK.isdisjoint(name.split("/"))


def _top(name: str) -> str:
    """Returns the top folder of a path, or "" for a file at the top or directly in outputs/."""
    folder, slash, _ = name.removeprefix("outputs/").partition("/")
    return folder + slash if slash else ""


def by_importance(names: Iterable[str]) -> list[str]:
    """Sorts names so that a file among thousands like it comes after one that stands alone."""
    kinds = {name: (os.path.dirname(name), os.path.splitext(name)[1]) for name in names}
    alike, beside = Counter(kinds.values()), Counter(map(_top, kinds))
    beside[""] = 0
    return sorted(kinds, key=lambda name: max(alike[kinds[name]], beside[_top(name)]) // 20)


def _spelt(name: str) -> str:
    """Makes a name valid UTF-8, by writing a stray byte in the form %E9."""
    return "".join(f"%{ord(c) - 0xDC00:02X}" if "\udc80" <= c <= "\udcff" else c for c in name)


def _unspelt(spelt: Collection[str], names: Iterable[str]) -> set[str]:
    return {name for name in names if (name if name.isascii() else _spelt(name)) in spelt}


@dataclass
class OutputCollector:
    """Collects what a trial leaves in `root`. Nothing may be running there meanwhile."""

    root: Path
    inputs: Mapping[str, Path]
    secrets: Secrets
    checkout: Checkout | None = None

    def __post_init__(self) -> None:
        """Remembers what the folder holds, before the agent can change it.

        The repo's own files are not read, since git has them.
        """
        self.before: Digests = {}
        self.earlier: dict[str, bytes] = {}
        self.room_for_earlier = MAX_ALL_EARLIER
        entries = dict(_walk(self.root, () if self.checkout else NOT_WORK))
        self.from_repo = self.checkout.intact(entries) if self.checkout else set()
        others = {name: one for name, one in entries.items() if name not in self.from_repo}
        self.links = {name for name, one in others.items() if stat.S_ISLNK(one.st_mode)}
        self._remember(self.root, (name for name, one in others.items() if _is_work(name, one)))

    def _remember(self, home: Path, names: Iterable[str]) -> None:
        """Notes the digest of each file as it was at the start, and its text if there is room."""
        for name in by_importance(names):
            self.before[name] = _digest(file := home / name)
            fits = file.stat().st_size <= min(MAX_EARLIER, self.room_for_earlier)
            if (
                fits
                and not self._was_input(name)
                and decoded(text := file.read_bytes()) is not None
            ):
                self.earlier[name] = text
                self.room_for_earlier -= len(text)

    def _still_from_repo(self, entries: Mapping[str, os.stat_result]) -> set[str]:
        """Returns the repo's files that the agent left alone, and remembers the others."""
        if not self.checkout:
            return set()
        intact = self.from_repo & self.checkout.intact(entries)
        changed = (self.from_repo - intact) & self.checkout.tree.files & entries.keys()
        changed = {name for name in changed if _is_work(name, entries[name])}
        with self.checkout.originals(changed) as home:
            self._remember(home, sorted(changed))
        return intact

    def _was_input(self, name: str) -> bool:
        return name in self.inputs and _digest(self.inputs[name]) == self.before[name]

    def keep(self, home: Path) -> FolderState:
        """Saves the trial's folder in `home`, and returns what became of its files."""
        shutil.rmtree(home, ignore_errors=True)
        try:
            (home / "outputs").mkdir(parents=True)
            return self._keep(home)
        except OSError as fault:
            raise unwritable(home, fault) from None

    def _keep(self, home: Path) -> FolderState:
        root, self.room, self.left_out = self.root, MAX_BYTES, list[str]()
        implied = self.checkout.shorten_index() if self.checkout else set()
        entries = dict(_walk(root, ()))
        intact = self._still_from_repo(entries)
        entries = {name: one for name, one in entries.items() if name not in intact}
        now = {name: one for name, one in entries.items() if _is_work(name, one)}
        old = now.keys() & self.before.keys()
        same = {name for name in old if _digest(root / name) == self.before[name]}
        made = by_importance(name for name in now if name not in same)
        made.sort(key=lambda name: name not in old)
        inputs = set(filter(self._was_input, same))
        outputs = {}
        for name in made[:MAX_OUTPUTS]:
            if file := self._fit_to_store(name, now[name].st_size):
                shown = self._output_name(name)
                if not _copied(file, home / "outputs" / shown):
                    self.left_out.append(name)
                    continue
                outputs[shown] = name if name == _spelt(name) else ""
                if name in self.earlier:
                    write(home / EARLIER / _spelt(name), self.secrets.masked(self.earlier[name]))
        removed = self.before.keys() - now.keys()
        for name in removed & self.earlier.keys():
            write(home / EARLIER / _spelt(name), self.secrets.masked(self.earlier[name]))
        elsewhere = {*inputs, *outputs.values(), *self.left_out, *intact, *implied}
        links = {name for name, one in entries.items() if stat.S_ISLNK(one.st_mode)} - self.links
        is_archived = self._archive(home / ARCHIVE, entries, elsewhere, {*made, *links})
        repo_changed = self.from_repo - intact
        return FolderState(
            outputs=outputs,
            changed=_listed(old - same),
            removed=_listed(removed | (repo_changed - entries.keys())),
            untouched=_listed(same),
            inputs_replaced=sorted(self.inputs.keys() - inputs),
            repo_set_up=sorted(map(_spelt, self.checkout.names - self.from_repo))
            if self.checkout
            else [],
            repo_changed=sorted(map(_spelt, repo_changed)),
            bulk=Counter(_spelt(_top(name)) or "./" for name in made[MAX_OUTPUTS:]),
            left_out=_listed(self.left_out),
            archived=is_archived,
        )

    def _output_name(self, name: str) -> str:
        """Returns a file's name in outputs/, which must not clash with one that is there."""
        if name.startswith("outputs/"):
            return _spelt(name.removeprefix("outputs/"))
        is_taken = os.path.lexists(self.root / "outputs" / name.split("/")[0])
        return _spelt(f"_outside/{name}" if is_taken else name)

    def _fit_to_store(self, name: str, size: int) -> Path | None:
        """Returns the file to store, with secrets masked, or None if it must be left out.

        A file is left out if it is too large, or if it holds a secret and is no text.
        """
        file = _readable(self.root / name)
        has_secret = size <= self.room and self.secrets.are_in(file)
        is_too_long = max(len(part.encode()) for part in _spelt(name).split("/")) > 255
        is_unfit = (
            size > self.room or is_too_long or self.secrets.masked(_spelt(name)) != _spelt(name)
        )
        if is_unfit or (has_secret and decoded(file.read_bytes()) is None):
            self.left_out.append(name)
            return None
        self.room -= size
        if not has_secret:
            return file
        masked = self.root.with_name("masked")
        masked.write_bytes(self.secrets.masked(file.read_bytes()))
        masked.chmod(0o755 if is_executable(file) else 0o644)
        return masked

    def _archive(
        self, file: Path, found: Mapping[str, os.stat_result], elsewhere: set[str], made: set[str]
    ) -> bool:
        """Archives all that is not stored `elsewhere`, and returns whether there was anything."""
        entries = [(name, one) for name, one in found.items() if name not in elsewhere]
        parents = {os.path.dirname(name) for name in (*elsewhere, *(name for name, _ in entries))}
        parents.add("outputs")
        entries = [(name, one) for name, one in entries if name not in parents]
        entries.sort(key=lambda entry: ".git" not in entry[0].split("/"))
        self.left_out += [name for name, _ in entries[MAX_ENTRIES:]]
        if not entries:
            return False
        with tarfile.open(file, "w:gz", compresslevel=1) as archive:
            for name, state in entries[:MAX_ENTRIES]:
                entry = tarfile.TarInfo(name)
                entry.pax_headers = MADE if name in made else {}
                if stat.S_ISREG(state.st_mode):
                    if source := self._fit_to_store(name, state.st_size):
                        add_file(archive, entry, source)
                elif stat.S_ISLNK(state.st_mode):
                    entry.type, entry.linkname = tarfile.SYMTYPE, self._target(self.root / name)
                    archive.addfile(entry)
                elif stat.S_ISDIR(state.st_mode) and name.count("/") < MAX_DEPTH:
                    entry.type, entry.name = tarfile.DIRTYPE, self.secrets.masked(name)
                    archive.addfile(entry)
                elif stat.S_ISDIR(state.st_mode):
                    self.left_out.append(name)
        return True

    def _target(self, link: Path) -> str:
        """Returns where a link points, as a relative path if that is within the folder."""
        target = link.readlink()
        is_within = target.is_relative_to(self.root)
        return str(
            self.secrets.masked(os.path.relpath(target, link.parent) if is_within else str(target))
        )


def _copied(source: Path, target: Path) -> bool:
    """Copies a file, or returns False if the agent gave it a name that cannot be stored."""
    try:
        copy(source, target)
    except OSError as fault:
        if fault.errno not in (errno.ENAMETOOLONG, errno.EINVAL, errno.ENOTDIR, errno.EEXIST):
            raise
        return False
    return True


def _listed(names: Iterable[str]) -> list[str]:
    """Returns the most important names, as many as a trace lists."""
    return [_spelt(name) for name in by_importance(sorted(names))[:LISTED]]


def add_file(archive: tarfile.TarFile, entry: tarfile.TarInfo, source: Path) -> None:
    """Adds a file to an archive, with no more of its mode than whether it can be run."""
    entry.size, entry.mode = source.stat().st_size, 0o755 if is_executable(source) else 0o644
    with source.open("rb") as content:
        archive.addfile(entry, content)


def unpack(
    archive: tarfile.TarFile, root: Path, wanted: Callable[[str, bool], bool] | None = None
) -> dict[str, str]:
    """Extracts the files and folders of an archive, and returns its links without making them.

    A workspace may come from a stranger, so its links and sizes are not trusted.
    """
    links, room = {}, MAX_BYTES
    for number, entry in enumerate(archive):
        if number > MAX_ENTRIES or (room := room - entry.size) < 0:
            raise tarfile.TarError("over the limits")
        is_made = MADE.items() <= entry.pax_headers.items()
        if not is_plain(entry.name) or (wanted and not wanted(entry.name, is_made)):
            continue
        place = root / entry.name
        (place if entry.isdir() else place.parent).mkdir(parents=True, exist_ok=True)
        if entry.issym():
            links[entry.name] = entry.linkname
        elif entry.isfile() and (content := archive.extractfile(entry)):
            with place.open("wb") as file:
                shutil.copyfileobj(content, file)
            place.chmod(0o755 if entry.mode & stat.S_IXUSR else 0o644)
    return links


@dataclass
class SavedFolder:
    """A trial's folder as it was saved. With an empty `state`, it is just inputs and outputs/."""

    home: Path
    inputs: Path
    outputs: Mapping[str, Path]
    state: FolderState
    repo: Repo | None = None

    def unpack(
        self, root: Path, wanted: Callable[[str, bool], bool] | None = None
    ) -> dict[str, str]:
        """Restores all but the outputs into `root`, and returns the links that it did not make.

        `wanted` picks files by their name and by whether the agent made them.
        """
        if self.repo and wanted:
            tree, gone = tree_of(self.repo), {*self.state.repo_set_up, *self.state.repo_changed}
            tree.extract([name for name in tree.files - gone if wanted(name, False)], root)
        return self._unpack_own(root, wanted)

    def _unpack_own(self, root: Path, wanted: Callable[[str, bool], bool] | None) -> dict[str, str]:
        replaced = set(self.state.inputs_replaced)
        for name, file in named_files(self.inputs).items():
            is_there = name not in replaced and not name.lower().startswith(".claude/")
            if is_there and (not wanted or wanted(name, False)):
                copy(file, root / name)
        if not self.state.archived:
            return {}
        with tarfile.open(self.home / ARCHIVE, "r|gz") as archive:
            return unpack(archive, root, wanted)

    def earlier(self) -> dict[str, Path]:
        """Returns the saved files that show how the folder was at the start, by their place."""
        before = named_files(self.home / EARLIER, limited=False)
        return named_files(self.inputs, limited=False) | before

    @contextmanager
    def at_start(self, name: str) -> Iterator[Path | None]:
        """Gives a file that the agent changed or removed as it was before, if it was there."""
        if not (self.repo and name in self.state.repo_changed):
            yield self.earlier().get(name)
            return
        with tempfile.TemporaryDirectory(prefix="evallib-") as temporary:
            tree_of(self.repo).extract([name], Path(temporary))
            yield file if (file := Path(temporary, name)).exists() else None

    def agents_changes(self) -> set[str]:
        """Returns the files that the agent made, changed or removed, where that can be undone."""
        state = self.state
        found = {
            *state.outputs.values(),
            *state.removed,
            *named_files(self.home / EARLIER, limited=False),
        }
        left = set[str]()
        if state.archived:
            with tarfile.open(self.home / ARCHIVE, "r|gz") as archive:
                for entry in islice(archive, MAX_ENTRIES):
                    (found if MADE.items() <= entry.pax_headers.items() else left).add(entry.name)
        found |= set(state.inputs_replaced) - left
        beyond_recall = set(state.changed) - self.earlier().keys()
        return set(filter(is_plain, found - beyond_recall)) | set(state.repo_changed)

    def copies_in_outputs(self) -> dict[str, Path]:
        """Returns the outputs that the agent left elsewhere, by the place they have in outputs/."""
        files = {f"outputs/{name}": file for name, file in self.outputs.items()}
        return {n: f for n, f in files.items() if self.state.outputs.get(n[len("outputs/") :]) != n}

    def rebuild(
        self,
        root: Path,
        additions: Mapping[str, Path],
        undone: Collection[str] = (),
        checkout: Checkout | None = None,
    ) -> list[str]:
        """Restores the whole folder into `root`, which holds the `checkout` of its repo if any.

        The files named in `undone` are as they were at the start. Returns the names of those
        `additions` that are new.
        """
        state, undone = self.state, set(undone)
        replaced = {*state.repo_set_up, *state.repo_changed} - undone.intersection(
            state.repo_changed
        )
        links = checkout.make_room(_unspelt(replaced, checkout.names)) if checkout else {}
        links |= self._unpack_own(root, lambda name, is_made: not (is_made and name in undone))
        for name, file in self.outputs.items():
            if is_plain(place := state.outputs.get(name, "")) and place not in undone:
                copy(file, root / place)
        for name, file in self.earlier().items() if undone else ():
            if name in undone and name not in state.repo_changed:
                copy(file, root / name)
        with suppress(FileExistsError):
            if "outputs" not in links:
                (root / "outputs").mkdir()
        if checkout:
            checkout.restore_index()
        added = []
        for name, file in additions.items():
            with suppress(OSError):  # the agent made a folder of that name, or the reverse
                is_new = not (root / name).exists()
                if is_plain(name):
                    copy(file, root / name)
                added += [name] if is_new else []
        for name, target in links.items():
            with suppress(OSError):
                if (root / name).parent.resolve().is_relative_to(root):
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).symlink_to(target)
        return added
