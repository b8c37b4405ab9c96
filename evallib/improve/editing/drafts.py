"""Saves a model's drafted cases and assertions, and unmarks the drafts that a person accepts."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.improve.editing.files import (
    CsvFile,
    EditableFile,
    UnsafeEdit,
    as_editable,
    changed_by_hand,
    is_editable,
    open_file,
    value_at,
    write_back,
)
from evallib.store.changes import Changes, together
from evallib.store.proposals import DraftCase
from evallib.suite.cases import (
    Case,
    drafted_checks,
    has_prompt,
    placed_cases,
    read_cases,
    written_assertions,
)
from evallib.suite.find import read_suite
from evallib.suite.names import MODEL
from evallib.suite.parsing import Address, Document, load
from evallib.suite.queries import Query, placed_queries
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite
from evallib.suite.text import fold


def _is_draft(raw: Any) -> bool:
    return isinstance(raw, dict) and raw == {"text": raw.get("text"), "labelled_by": MODEL}


def _find_case(document: Document, case: Case) -> tuple[int, dict[str, Any], Address]:
    """Find a case's position, row and address by its prompt, since an id may shift."""
    cases = read_cases(document)
    alike = [at for at, other in enumerate(cases) if other.prompt == case.prompt]
    if len(alike) > 1:
        alike = [at for at in alike if cases[at].id == case.id]
    if not alike:
        raise changed_by_hand(case.title, document.path)
    row, _, address = placed_cases(document)[alike[0]]
    return alike[0], row, address


def _assertion_key(text: EditableFile, row: dict[str, Any]) -> str:
    """The case's own name for its assertions, or its neighbours'."""
    document = text.document
    for other in (row, *(other for other, _, _ in placed_cases(document))):
        if keys := document.names.keys(other, "assertions"):
            return keys[0]
    if not text.can_hold("assertions"):
        raise InputError(
            f"Nothing was saved, as {document.path.name} has no column for assertions. "
            "Add one named `assertions`."
        )
    return "assertions"


def _drafts_in(raws: list[Any]) -> dict[int, str]:
    return {at: raw["text"] for at, raw in enumerate(raws) if _is_draft(raw)}


def saved_assertions(file: Path | None, cases: Sequence[Case]) -> dict[int | str, list[str]]:
    """The drafts that an earlier save put in the file, by case."""
    saved: dict[int | str, list[str]] = {}
    if not file or not is_editable(file):
        return saved
    document = load(file)
    for case in cases:
        with suppress(InputError):
            _, row, _ = _find_case(document, case)
            if keys := document.names.keys(row, "assertions"):
                saved[case.id] = list(
                    _drafts_in(written_assertions(document, row[keys[0]])).values()
                )
    return saved


def save_assertions(
    file: Path,
    cases: Sequence[Case],
    drafts: Mapping[int | str, Sequence[str]],
    earlier: Mapping[int | str, Sequence[str]],
) -> dict[int | str, list[str]]:
    """Put drafts, marked as a model's, in place of the `earlier` ones. Gives those now saved."""
    text = open_file(file, "evals", Changes())
    document = text.document
    meant = read_cases(document)
    expected = [Counter(one.text for one in case.assertions) for case in meant]
    saved = {case_id: list(texts) for case_id, texts in earlier.items()}
    for case in cases:
        if case.id not in drafts or list(drafts[case.id]) == saved.get(case.id, []):
            continue
        position, row, address = _find_case(document, case)
        key = _assertion_key(text, row)
        raws = written_assertions(document, row.get(key))
        old = list(_drafts_in(raws).values())
        if old not in (saved.get(case.id, []), list(drafts[case.id])):
            raise changed_by_hand(case.title, file)
        expected[position] -= Counter(old)
        authors = set(map(fold, expected[position]))
        new = [one for one in dict.fromkeys(drafts[case.id]) if fold(one) not in authors]
        _put_drafts(text, (*address, key), raws, new)
        expected[position] += Counter(new)
        saved[case.id] = new
    _check_cases(text, meant, expected)
    with together() as changes:
        write_back(text, changes)
    return saved


def _put_drafts(text: EditableFile, address: Address, raws: list[Any], drafts: list[str]) -> None:
    new = [{"text": draft, "labelled_by": MODEL} for draft in drafts]
    if isinstance(text, CsvFile):  # the cell holds them as JSON
        cell = [raw for raw in raws if not _is_draft(raw)] + new
        text.put(address, cell or "")
        return
    old = list(_drafts_in(raws).items())
    for (position, before), draft in zip(old, drafts, strict=False):
        if draft != before:
            text.put((*address, position, "text"), draft)
    for position, _ in reversed(old[len(new) :]):
        text.remove((*address, position))
    for raw in new[len(old) :]:
        text.append(address, raw)


def _check_cases(text: EditableFile, before: list[Case], expected: list[Counter[str]]) -> None:
    """Refuse unless the reader finds these assertions, and all else as it was."""
    document = text.read_back()
    try:
        after = read_cases(document)
    except InputError:
        raise UnsafeEdit(text.path) from None
    if [Counter(one.text for one in case.assertions) for case in after] != expected:
        raise UnsafeEdit(text.path)
    changing = {"assertions", "labelled_by"}  # a drafted check makes its case a draft
    for old, new in zip(before, after, strict=True):
        if old.model_dump(exclude=changing) != new.model_dump(exclude=changing):
            raise UnsafeEdit(text.path)


def save_cases(
    skill: Skill, evals: Path | None, new: Sequence[DraftCase], changes: Changes
) -> None:
    """Append drafts, with their input files."""
    if not new:
        return
    file = read_suite(skill, evals=evals).sources.get("evals") or skill.folder / "evals/evals.json"
    empty = json.dumps({"skill_name": skill.stated_name or skill.name, "evals": []}, indent=1)
    text = open_file(file, "evals", changes) if file.exists() else as_editable(file, f"{empty}\n")
    prompts = {case.prompt for case in read_cases(text.document)}
    new = [case for case in new if case.prompt not in prompts]  # an open editor may be out of date
    _append_cases(text, new)
    after = {case.prompt: case for case in read_cases(text.read_back())}
    if after.keys() != prompts | {case.prompt for case in new}:
        raise UnsafeEdit(text.path)
    if any(after[case.prompt].labelled_by != case.labelled_by for case in new):
        raise UnsafeEdit(text.path)
    for draft in new:
        for name, content in draft.files.items():
            place = skill.folder / name
            changes.put(place, changes.read(place) or content.encode(errors="replace"))
    write_back(text, changes)


def _append_cases(text: EditableFile, new: Sequence[DraftCase]) -> None:
    """Append cases with the keys that the last case uses, and with ids if it has one."""
    document, placed = text.document, placed_cases(text.document)
    last, _, (*to_list, _) = placed[-1] if placed else ({"id": 0}, "", ("evals", 0))
    if not placed and isinstance(document.data, list):
        to_list = []
    ours = {"prompt": "query", "id": "id"} | {
        k: k for k in ("files", "assertions", "expected_output")
    }
    theirs = {
        key: found[0] for key, name in ours.items() if (found := document.names.keys(last, name))
    }
    numbers = [case.id for case in read_cases(document) if isinstance(case.id, int)]
    for number, case in enumerate(new, max([len(placed), *numbers]) + 1):
        row = ({"id": number} if "id" in theirs else {}) | case.as_written()
        written = {theirs.get(key, key): value for key, value in row.items() if value}
        if not all(map(text.can_hold, written)):
            raise UnsafeEdit(text.path)
        text.append(tuple(to_list), written)


Rows = Sequence[tuple[Query | Case, Address]]


def unmark_drafts(
    suite: Suite, queries: Iterable[Query], cases: Iterable[Case], changes: Changes
) -> None:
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
