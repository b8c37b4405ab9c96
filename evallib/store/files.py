"""Writes and reads evallib's own files: whole or not at all, with a version, and as a cache.

Every probe, reply, trial and verdict of a model is saved as a `CachedRecord`. That is why
`--resume`, `--changed` and a cell that is run again pay for nothing twice.
"""

import json
import os
import re
import shutil
import stat
import uuid
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from evallib import system
from evallib.errors import NO_ROOM, Incomplete, InputError, Stop
from evallib.store import migrate
from evallib.store.records import NOT_RUN, Record
from evallib.suite.parsing import complaint

FORMAT = 2
REMAKE = "Restore the file, or delete it to have it made again."
Model = TypeVar("Model", bound=BaseModel)


def write(path: Path, content: str | bytes) -> Path:
    """Replaces a file in one step, so that a kill leaves either the old content or the new."""
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        system.patiently(os.replace, draft, path)
    except OSError as fault:
        with suppress(OSError):
            draft.unlink()
        raise unwritable(path, fault) from None
    return path


def is_executable(file: Path) -> bool:
    return bool(file.stat().st_mode & stat.S_IXUSR)


def copy(source: Path, target: Path) -> None:
    """Copies a file. Of its mode, only whether it can be run is kept, as in git."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if is_executable(source) else 0o644)


class Files(dict[str, bytes]):
    """A folder's files in memory: their contents by name and, where known, which can be run."""

    def __init__(
        self, contents: Mapping[str, bytes], executable: Mapping[str, bool] | None = None
    ) -> None:
        super().__init__(contents)
        self.executable = dict(executable or {})

    @classmethod
    def read(cls, files: Mapping[str, Path]) -> "Files":
        """Reads the files at these paths, with their modes."""
        contents = {name: file.read_bytes() for name, file in files.items()}
        return cls(contents, {name: is_executable(file) for name, file in files.items()})

    def __or__(self, changed: Mapping[str, bytes]) -> "Files":  # type: ignore[override]
        return Files({**self, **changed}, self.executable)

    def only(self, names: Collection[str]) -> "Files":
        return Files({name: self[name] for name in self if name in names}, self.executable)

    def save(self, folder: Path) -> None:
        """Writes the files to a folder, in place of all that it holds."""
        shutil.rmtree(folder, ignore_errors=True)
        for name, content in self.items():
            write(folder / name, content).chmod(0o755 if self.executable.get(name) else 0o644)


def decoded(content: bytes) -> str | None:
    """A file's text, or None if it is not UTF-8 text."""
    try:
        return None if b"\0" in content else content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None


def unwritable(path: Path, fault: OSError) -> Stop:
    """Returns the error to raise for a failed write. After a full disk, a run can be resumed."""
    cause = f"Cannot write {path}: {fault.strerror}."
    if fault.errno in NO_ROOM:
        return Incomplete(f"{cause} Finished work is kept: free some space, then use --resume.")
    cure = system.cure_for(path, fault) or "Choose another folder with --workspace or --out."
    return InputError(f"{cause} {cure}")


@contextmanager
def locked(folder: Path, name: str, *, busy: str = "", seconds: float = 120) -> Iterator[None]:
    """Holds a lock that other processes respect.

    It waits for its turn, unless `busy` gives a message to refuse with.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(folder / f".{name}.lock", timeout=0 if busy else seconds)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(busy or f"Another evallib holds {lock.lock_file}. Try again.") from None
    except OSError as fault:
        raise unwritable(folder, fault) from None
    try:
        yield
    finally:
        lock.release()


def _as_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, data: Any) -> Path:
    """Writes JSON data as it is, with no format number added."""
    return write(path, _as_json(data))


def as_saved(record: BaseModel, **more: Any) -> bytes:
    """Returns the bytes that `save` would write."""
    data = {"format": FORMAT, **record.model_dump(mode="json"), **more}
    return _as_json(data).encode(errors="replace")


def save(path: Path, record: BaseModel, **more: Any) -> Path:
    """Writes a record as JSON, with the format's number and any `more` keys."""
    return write(path, as_saved(record, **more))


def parse(content: bytes | str, model: type[Model], source: Path) -> Model:
    """Reads stored JSON, migrating an older format and refusing a newer one from `source`."""
    data = json.loads(content)
    stored_format = data.get("format", 1)
    if stored_format > FORMAT:
        raise InputError(f"{source} was written by a newer evallib. Upgrade to open it.")
    if stored_format < FORMAT:
        data = migrate.from_format_1(data, model, source)
    return model.model_validate(data)


def restore(path: Path, model: type[Model], cure: str = REMAKE) -> Model | None:
    """Reads a saved record, or returns None if there is no such file.

    A damaged file is refused with `cure` as the advice.
    """
    try:
        return parse(system.patiently(path.read_bytes), model, path)
    except FileNotFoundError:
        return None
    except ValidationError as fault:
        raise InputError(f"{path} is damaged: {complaint(fault)} {cure}") from None
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged. {cure}") from None


def relative(path: Path, start: Path) -> str:
    """Returns a path as it is stored: relative to `start`, unless it is on another drive."""
    return system.path_from(start.resolve(), path.resolve())


def unused(file: Path) -> Path:
    """Returns this name or, if it is taken, the first numbered one that is free."""
    number, candidate = 1, file
    while os.path.lexists(candidate):
        number += 1
        candidate = file.with_stem(f"{file.stem}-{number}")
    return candidate


Kind = TypeVar("Kind", bound=Record)


@dataclass(frozen=True)
class CachedRecord(Generic[Kind]):
    """The file in which one record is cached, and the fingerprint that it must have to be used.

    A record that was made from other content, or with another shell or judge, is out of date. It
    then reads as missing, and is made again.
    """

    file: Path
    kind: type[Kind]
    fingerprint: Mapping[str, str | None]  # by attribute: `key`, and maybe the shell or judge

    @property
    def key(self) -> str:
        """The digest of the content that the record must have been made from."""
        return self.fingerprint["key"] or ""

    def matches(self, record: Record) -> bool:
        """Returns whether the record is up to date. A part that either lacks is skipped."""
        pairs = ((getattr(record, name), wanted) for name, wanted in self.fingerprint.items())
        return all(made == wanted for made, wanted in pairs if None not in (made, wanted))

    def read(self) -> Kind | None:
        """Returns the saved record, or None if there is none or it is out of date."""
        record = restore(self.file, self.kind)
        return record if record and self.matches(record) else None

    def read_or_blank(self) -> Kind:
        """Returns the saved record, or else an empty one whose error is "not run"."""
        return self.read() or self.kind(error=NOT_RUN)

    def write(self, record: Kind) -> Kind:
        """Saves the record under this key, and returns it."""
        record.key = self.key
        save(self.file, record)
        return record


# Where users keep files too, we replace only one that bears the mark of being ours.
_PAGE = rb'<meta name="generator" content="evallib">'
_VERSIONED = rb'\A\{\s*"format": \d+,\s*'
_TABLE = rb"\A\xef\xbb\xbf[^\n]*,model\r?\n"
_UNLABELLED = rb'\s*\{\s*"query": .*\s*"should_trigger": null,\s*"fired": \w+\s*\},?'
_SHEET = rb'<sheet [^>]*name="(queries|trials|verdicts|reviews|Sheet)"[^>]*>'
OUR_MARKS = {  # by the file's name, or else its ending
    "summary.json": rb'"generator": "evallib"',
    "benchmark.json": rb'"generator": "evallib"',
    "survey.json": rb'"generator": "evallib"',
    "drafts.json": rb'"generator": "evallib"',
    "tuning.json": _VERSIONED + rb'"complete"',
    "catalogue.json": _VERSIONED + rb'"complete"',
    "workspace.json": _VERSIONED + rb'"sides"',
    "selection.json": _VERSIONED + rb'"passed_over"',
    "gate.json": _VERSIONED + rb'"verdict"',
    "gate.md": rb"\A### \S+ evallib gate: ",
    "gate.xml": rb'<testsuite name="evallib ',
    "report.md": rb"\[evallib's full report\]\(report\.html\)\.\s*\Z",
    "eval.md": rb"<!-- Written by evallib from the history\.",
    "odd-requests.json": rb"\A\[(%s)*\s*\]\s*\Z" % _UNLABELLED,
    ".html": _PAGE,
    ".csv": _TABLE,
    ".ipynb": rb'"injected-parameters"',
    ".json": _VERSIONED + rb'"basis"',
    ".xlsx": rb"<sheets>(%s)+</sheets>" % _SHEET,
}


def may_replace(file: Path) -> bool:
    """Returns whether a file is absent, is empty, or bears the mark of one that evallib wrote."""
    if not file.exists():
        return True
    if file.is_dir():
        return False
    content = file.read_bytes()
    if zipfile.is_zipfile(file):
        listing = zipfile.Path(file, "xl/workbook.xml")
        content = listing.read_bytes() if listing.exists() else content
    mark = OUR_MARKS.get(file.name) or OUR_MARKS[file.suffix]
    return not content or bool(re.search(mark, content))


def reserve(folder: Path, names: Iterable[str], flag: str = "--out") -> None:
    """Refuses, before anything is written, if someone else's file has one of these names."""
    for name in names:
        if not may_replace(folder / name):
            raise InputError(
                f"{folder / name} was not written by evallib, so it is left alone. "
                f"Move it, or choose another folder with {flag}."
            )
