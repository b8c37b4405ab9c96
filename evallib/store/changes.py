"""Changes an author's files all together or not at all.

Every new file, and a copy of every old one, is first written beside its place. What is left is
renaming, which needs no room, and is undone if it fails. A kill cannot be undone, but it leaves
each file old or new, and making the same changes again completes them.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from evallib import system
from evallib.errors import NO_ROOM, Incomplete, InputError
from evallib.store.files import unused
from evallib.suite.trial_files import UNFINISHED


@dataclass
class Changes:
    """The changes to make. They take effect in the order given, so give a record of them last."""

    files: dict[Path, tuple[bytes | None, int | None]] = field(default_factory=dict)  # bytes, mode
    backups: dict[Path, Path] = field(default_factory=dict)  # from each backup to its file

    @property
    def are_needed(self) -> bool:
        """Whether any file differs from what it is to become."""
        return not all(_is_done(file, *step) for file, step in self.files.items())

    def read(self, file: Path) -> bytes | None:
        """Returns what a file will hold once the changes are made."""
        file = file.resolve()
        return self.files[file][0] if file in self.files else _content(file)

    def put(
        self,
        file: Path,
        content: bytes | None,
        backup: Path | None = None,
        *,
        executable: bool | None = None,
        through_link: bool = True,
    ) -> None:
        """Plans to write a file or, with no content, to delete it.

        The file keeps its mode, unless `executable` is given. `backup` names a copy of what it
        held.
        """
        place = file.resolve() if through_link else file.parent.resolve() / file.name
        self.files[place] = content, _mode(file, executable)
        if backup and file.is_file():
            self.backups[backup] = place


@contextmanager
def together() -> Iterator[Changes]:
    """Gives a `Changes` to fill in, and makes them if the block ends without an error."""
    yield (changes := Changes())
    try:
        _make(changes)
    except OSError as fault:
        file = fault.filename2 or fault.filename  # of a renaming, its target
        cause = f"Nothing was changed, as {file or 'a file'} could not be written"
        if fault.errno in NO_ROOM:
            cure = "Free some space and run it again, with --resume if it is a tuning."
            raise Incomplete(f"{cause}: {fault.strerror}. {cure}") from None
        cure = system.cure_for(Path(file or ""), fault) or "Mend that, and try again."
        raise InputError(f"{cause}: {fault.strerror}. {cure}") from None


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _mode(file: Path, executable: bool | None = None) -> int | None:
    """Returns the mode that a file is to have, or None for the default of a new file."""
    if not file.exists():
        return 0o755 if executable else None
    mode = stat.S_IMODE(file.stat().st_mode)
    if executable is None or executable == bool(mode & stat.S_IXUSR):
        return mode
    return mode | (mode & 0o444) >> 2 if executable else mode & ~0o111  # x goes with each r


def _make(changes: Changes) -> None:
    """Prepares every change and then renames them all into place, or undoes them on a failure."""
    for folder in {file.parent for file in (*changes.files, *changes.backups)}:
        for left_by_a_kill in folder.glob(f"{UNFINISHED}*"):
            system.remove_folder(left_by_a_kill)
    steps = {file: step for file, step in changes.files.items() if not _is_done(file, *step)}
    backups = {
        unused(backup): (_content(file), _mode(file))  # an earlier backup is never replaced
        for backup, file in changes.backups.items()
        if file in steps and _content(backup) != _content(file)
    }
    with ExitStack() as undo, ExitStack() as tidy:
        ready = {
            file: _prepare(file, *step, undo, tidy) for file, step in (backups | steps).items()
        }
        with ExitStack() as renamed:
            for file, (new, old) in ready.items():
                renamed.callback(_move, old, file)
                _move(new, file)
            renamed.pop_all()
        undo.pop_all()


def _is_done(file: Path, content: bytes | None, mode: int | None) -> bool:
    if content is None or file.is_symlink():
        return not os.path.lexists(file)
    return _content(file) == content and mode in (None, _mode(file))


def _prepare(
    file: Path, content: bytes | None, mode: int | None, undo: ExitStack, tidy: ExitStack
) -> tuple[Path | None, Path | None]:
    """Writes the new file and a copy of the old one beside their place, and returns both."""
    try:
        for folder in reversed(file.parents):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(_remove_if_empty, folder)
        home = Path(tempfile.mkdtemp(prefix=UNFINISHED, dir=file.parent))
        tidy.callback(system.remove_folder, home)
        new, old = None, None
        if os.path.lexists(file):
            shutil.copy2(file, old := home / "old", follow_symlinks=False)
        if content is not None:
            _write_durably(new := home / "new", content, mode)
    except OSError as fault:
        raise OSError(fault.errno, fault.strerror, str(file)) from None
    return new, old


def _write_durably(file: Path, content: bytes, mode: int | None) -> None:
    """Writes through to the disk, since some file systems only then say that they are full."""
    file.write_bytes(content)
    with file.open("r+b") as written:
        os.fsync(written)
    if mode is not None:
        file.chmod(mode)


def _move(source: Path | None, file: Path) -> None:
    if source:
        system.patiently(os.replace, source, file)
    else:
        file.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
