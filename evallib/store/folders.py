"""Saves the folder that the agent left after a trial, and rebuilds it for grading.

What the agent made or changed goes to outputs/. Inputs that it left alone are in the snapshot
already. All else, such as .git, links and bulk, goes to one archive. What a changed file held at
the start goes to before/, unless the snapshot has that.
"""

import errno
import os
import shutil
import stat
import tarfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evallib.store.files import copy, decoded, is_executable, unwritable, write
from evallib.store.records import FolderState
from evallib.store.secrets import Secrets
from evallib.suite.trial_files import BUILT, MAX_DEPTH, file_digest, named_files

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
                yield name, entry.stat(follow_symlinks=False)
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


def digests(root: Path) -> Digests:
    """Returns a digest and the mode of each file, to tell later which ones changed."""
    return {name: _digest(root / name) for name, _ in work_files(root)}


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


@dataclass
class OutputCollector:
    """Collects what a trial leaves in `root`. Nothing may be running there meanwhile."""

    root: Path
    inputs: Mapping[str, Path]
    before: Digests
    secrets: Secrets

    def __post_init__(self) -> None:
        """Remembers the texts that the case's setup left, before the agent can change them."""
        self.earlier: dict[str, bytes] = {}
        room = MAX_ALL_EARLIER
        for name in by_importance(self.before):
            file = self.root / name
            if file.stat().st_size > min(MAX_EARLIER, room) or self._was_input(name):
                continue
            if decoded(content := file.read_bytes()) is not None:
                self.earlier[name] = content
                room -= len(content)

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
        now = dict(work_files(root))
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
        elsewhere = {*inputs, *outputs.values(), *self.left_out}
        is_archived = self._archive(home / ARCHIVE, elsewhere, set(made))
        return FolderState(
            outputs=outputs,
            changed=_listed(old - same),
            removed=_listed(self.before.keys() - now.keys()),
            untouched=_listed(same),
            inputs_replaced=sorted(self.inputs.keys() - inputs),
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

    def _archive(self, file: Path, elsewhere: set[str], made: set[str]) -> bool:
        """Archives all that is not stored `elsewhere`, and returns whether there was anything."""
        entries = [(name, one) for name, one in _walk(self.root, ()) if name not in elsewhere]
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


def _is_plain(name: str) -> bool:
    """Returns whether a path stays inside the folder that it is relative to."""
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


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
        if not _is_plain(entry.name) or (wanted and not wanted(entry.name, is_made)):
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

    def unpack(
        self, root: Path, wanted: Callable[[str, bool], bool] | None = None
    ) -> dict[str, str]:
        """Restores all but the outputs into `root`, and returns the links that it did not make.

        `wanted` picks files by their name and by whether the agent made them.
        """
        replaced = set(self.state.inputs_replaced)
        for name, file in named_files(self.inputs).items():
            is_there = name not in replaced and not name.lower().startswith(".claude/")
            if is_there and (not wanted or wanted(name, False)):
                copy(file, root / name)
        if not self.state.archived:
            return {}
        with tarfile.open(self.home / ARCHIVE, "r|gz") as archive:
            return unpack(archive, root, wanted)

    def rebuild(self, root: Path, additions: Mapping[str, Path]) -> list[str]:
        """Restores the whole folder into `root`, with `additions` and each output in outputs/ too.

        Returns the names of the files that it added to what the agent left.
        """
        (root / "outputs").mkdir(exist_ok=True)
        links, copies = self.unpack(root), {}
        for name, file in self.outputs.items():
            place = self.state.outputs.get(name, "")
            if _is_plain(place):
                copy(file, root / place)
            if place != f"outputs/{name}":
                copies[f"outputs/{name}"] = file
        added = []
        for name, file in {**copies, **additions}.items():
            with suppress(OSError):  # the agent made a folder of that name, or the reverse
                is_new = not (root / name).exists()
                if _is_plain(name):
                    copy(file, root / name)
                added += [name] if is_new else []
        for name, target in links.items():
            with suppress(OSError):
                if (root / name).parent.resolve().is_relative_to(root):
                    (root / name).symlink_to(target)
        return added
