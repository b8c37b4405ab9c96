"""Takes the model's mark off drafts in the author's files, once a person has read them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from evallib.improve.editing.files import open_file, write_back
from evallib.improve.editing.formats import (
    EditableFile,
    UnsafeEdit,
    value_at,
)
from evallib.store.changes import Changes
from evallib.store.drafts import MODEL
from evallib.suite.cases import (
    Case,
    drafted_checks,
    has_prompt,
    placed_cases,
    read_cases,
    written_assertions,
)
from evallib.suite.documents import Address, Document
from evallib.suite.queries import Query, placed_queries
from evallib.suite.whole import Suite

Rows = Sequence[tuple[Query | Case, Address]]


def accept(suite: Suite, queries: Iterable[Query], cases: Iterable[Case], changes: Changes) -> None:
    """Take the model's mark off these queries and cases. Other skills' rows are left alone."""
    wanted = {(query.text, query.skill) for query in queries}
    prompts = {case.prompt for case in cases}
    if wanted:
        file = suite.sources.get("triggers") or suite.sources["evals"]
        _unmark(file, "triggers", _queries, lambda one: (one.text, one.skill) in wanted, changes)
    if prompts:
        _unmark(suite.sources["evals"], "evals", _cases, lambda one: one.prompt in prompts, changes)


def _queries(document: Document) -> Rows:
    return [(query, context.address) for query, context in placed_queries(document)]


def _cases(document: Document) -> Rows:
    addresses = (address for _, _, address in placed_cases(document))
    return list(zip(read_cases(document), addresses, strict=True))


def _unmark(
    file: Path,
    kind: str,
    rows_of: Callable[[Document], Rows],
    is_wanted: Callable[[Any], bool],
    changes: Changes,
) -> None:
    """Remove the marks from one file, or refuse if anything else in it would read differently."""
    text = open_file(file, kind, changes)
    document, expected = text.document, []
    for row, address in rows_of(document):
        if row.labelled_by == MODEL and is_wanted(row):
            written = value_at(document.data, address)
            mark = document.names.labeller(written)
            for key in document.names.keys(written, "labelled_by") if mark == MODEL else ():
                text.remove((*address, key))
            if kind == "evals":
                _unmark_checks(text, document, written, address)
            row = row.model_copy(update={"labelled_by": None if mark == MODEL else mark})
        expected.append(row)
    is_above_cases = isinstance(document.data, dict) and not has_prompt(document, document.data)
    if kind == "evals" and is_above_cases:
        _unmark_checks(text, document, document.data, ())
    if [row for row, _ in rows_of(text.read_back())] != expected:
        raise UnsafeEdit(text.path)
    write_back(text, changes)


def _unmark_checks(
    text: EditableFile, document: Document, row: dict[str, Any], address: Address
) -> None:
    cells: dict[str, list[Any]] = {}  # a table's cell holds its checks as JSON
    for key, position in drafted_checks(document, row):
        raws = cells.get(key) or list(written_assertions(document, row[key]))
        marks = document.names.keys(raws[position], "labelled_by")
        if isinstance(row[key], list):
            for mark in marks:
                text.remove((*address, key, position, mark))
        else:
            raws[position] = {k: value for k, value in raws[position].items() if k not in marks}
            cells[key] = raws
    for key, raws in cells.items():
        text.put((*address, key), raws)
