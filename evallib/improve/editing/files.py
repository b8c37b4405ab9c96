"""Opening one of a suite's files to change it, and writing it back or refusing."""

import os
from pathlib import Path

from evallib.errors import InputError
from evallib.improve.editing.formats import (
    CsvFile,
    EditableFile,
    JsonFile,
    JsonLinesFile,
)
from evallib.improve.editing.yaml_file import YamlFile
from evallib.store.changes import Changes
from evallib.suite.documents import load_text, read_text
from evallib.suite.other_tools import reader_of

EDITORS: dict[str, type[EditableFile]] = {
    ".json": JsonFile,
    ".jsonl": JsonLinesFile,
    ".ndjson": JsonLinesFile,
    ".yaml": YamlFile,
    ".yml": YamlFile,
    ".csv": CsvFile,
    ".tsv": CsvFile,
}


def is_editable(file: Path) -> bool:
    return file.suffix.lower() in EDITORS and not file.is_dir()


def open_file(file: Path, kind: str, changes: Changes) -> EditableFile:
    """Open a file as it will be after the changes so far, as it may hold queries and cases."""
    if not is_editable(file):
        raise InputError(
            f"Nothing was saved, as evallib cannot update {file.name} safely. "
            f"Edit it by hand, or keep its rows in evals/{kind}.json or a CSV file instead."
        )
    read_text(file)  # refuses what is too large or not UTF-8
    text = as_editable(file, (changes.read(file) or b"").decode())
    if reader_of(text.document):
        cure = f"Edit it by hand, or keep these rows in evals/{kind}.json."
        raise InputError(f"Nothing was saved, as {file.name} is another tool's. {cure}")
    return text


def as_editable(file: Path, content: str) -> EditableFile:
    """Make a file editable from its text as stored, with any byte order mark and its line ends."""
    return EDITORS[file.suffix.lower()](load_text(file, content), content)


def write_back(text: EditableFile, changes: Changes) -> None:
    """Add the edited file to `changes`, with the old one kept beside it as a backup."""
    file, content = text.path, text.content().encode()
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
