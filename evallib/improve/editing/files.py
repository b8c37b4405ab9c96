"""Opening one of a suite's files to change it, and writing it back or refusing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evallib.errors import InputError
from evallib.store.changes import Changes
from evallib.suite import splicing
from evallib.suite.documents import load_text, read_text
from evallib.suite.splicing import CannotSplice, Text
from evallib.suite.tools.placing import format_of


def open_file(file: Path, kind: str, changes: Changes) -> Text:
    """As it will be after the changes so far, since one file may hold queries and cases."""
    if file.is_dir() or file.suffix.lower() not in splicing.SUFFIXES:
        raise InputError(
            f"Nothing was saved, as evallib cannot update {file.name} safely. "
            f"Edit it by hand, or keep its rows in evals/{kind}.json or a CSV file instead."
        )
    read_text(file)  # refuses what is too large or not UTF-8
    text = as_editable(file, (changes.read(file) or b"").decode())
    if format_of(text.document):
        cure = f"Edit it by hand, or keep these rows in evals/{kind}.json."
        raise InputError(f"Nothing was saved, as {file.name} is another tool's. {cure}")
    return text


def as_editable(file: Path, content: str) -> Text:
    return splicing.open_text(load_text(file, content), content)


@contextmanager
def refusing_surprises(file: Path) -> Iterator[None]:
    try:
        yield
    except CannotSplice:
        raise InputError(
            f"Nothing was saved, as {file.name} would not say what you meant after this change. "
            "Make the change by hand in that file."
        ) from None


def write_back(text: Text, changes: Changes) -> None:
    """The old file is kept beside it."""
    file, content = text.document.path, text.content().encode()
    target = file.resolve()
    is_writable = all(os.access(path, os.W_OK) for path in (target, target.parent, file.parent))
    if file.exists() and target.read_bytes() != content and not is_writable:
        raise InputError(f"Nothing was saved, as {file} is read-only. Make it writable.")
    changes.put(file, content, file.with_name(f"{file.name}.bak"))


def changed_by_hand(what: str, file: Path) -> InputError:
    return InputError(
        f"Nothing was saved, as {what} has changed in {file.name} since this editor was opened. "
        "Run the cell again, and then repeat your edit."
    )
