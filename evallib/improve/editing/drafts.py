"""Saves a model's drafted cases and assertions, and unmarks or drops those that a person read."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.improve.editing.files import (
    EditableFile,
    as_editable,
    changed_by_hand,
    is_editable,
    open_file,
    value_at,
)
from evallib.store.changes import Changes, together
from evallib.store.proposals import DraftCase, next_id
from evallib.suite.cases import (
    Case,
    drafted_checks,
    has_prompt,
    placed_cases,
    read_cases,
    written_assertions,
)
from evallib.suite.names import MODEL
from evallib.suite.parsing import Address, Document, load
from evallib.suite.queries import Query, placed_queries, read_queries
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite
from evallib.suite.text import fold

# The keys of a drafted case's row, with the fields of names.yaml that they are.
FIELDS = {key: key for key in ("id", "files", "assertions", "expected_output")}
FIELDS["prompt"] = "query"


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


def _assertion_key(document: Document, row: dict[str, Any]) -> str:
    """The case's own name for its assertions, or its neighbours'."""
    for other in (row, *(other for other, _, _ in placed_cases(document))):
        if keys := document.names.keys(other, "assertions"):
            return keys[0]
    return "assertions"


def _marked(draft: Any) -> dict[str, Any]:
    return {"text": draft, "labelled_by": MODEL}


def _drafts_in(document: Document, row: dict[str, Any]) -> dict[int, str]:
    """The drafted assertions that the editor has saved in a case's row, by their position."""
    raws = written_assertions(document, row.get(_assertion_key(document, row)))
    return {
        position: raw["text"]
        for position, raw in enumerate(raws)
        if isinstance(raw, dict) and raw == _marked(raw.get("text"))
    }


def _make_list(text: EditableFile, address: Address, key: str) -> None:
    """Turn a row's assertions into a list that can be edited, as a table's cell holds text."""
    if not isinstance(value := value_at(text.data, address).get(key), list):
        text.put((*address, key), deepcopy(written_assertions(text.document, value)))


def saved_assertions(file: Path | None, cases: Sequence[Case]) -> dict[int | str, list[str]]:
    """The drafts that an earlier save put in the file, by case."""
    saved: dict[int | str, list[str]] = {}
    if file and is_editable(file):
        document = load(file)
        for case in cases:
            with suppress(InputError):
                _, row, _ = _find_case(document, case)
                saved[case.id] = list(_drafts_in(document, row).values())
    return saved


def save_assertions(
    file: Path,
    cases: Sequence[Case],
    drafts: Mapping[int | str, list[str]],
    earlier: Mapping[int | str, list[str]],
) -> dict[int | str, list[str]]:
    """Put drafts, marked as a model's, in place of the `earlier` ones. Gives those now saved."""
    text = open_file(file, "evals", Changes())
    document, saved = text.document, dict(earlier)
    before = read_cases(document)
    expected = [Counter(one.text for one in case.assertions) for case in before]
    for case in cases:
        if drafts[case.id] == saved.get(case.id, []):
            continue
        position, row, address = _find_case(document, case)
        old = list(_drafts_in(document, row).values())
        if old not in (saved.get(case.id, []), drafts[case.id]):
            raise changed_by_hand(case.title, file)
        expected[position] -= Counter(old)
        authors = set(map(fold, expected[position]))
        saved[case.id] = [one for one in dict.fromkeys(drafts[case.id]) if fold(one) not in authors]
        expected[position] += Counter(saved[case.id])
        _put_drafts(text, row, address, saved[case.id])
    after = text.read_back(read_cases)
    text.require([Counter(one.text for one in case.assertions) for case in after] == expected)
    changing = {"assertions", "labelled_by"}  # a drafted check makes its case a draft
    for was, now in zip(before, after, strict=True):
        text.require(was.model_dump(exclude=changing) == now.model_dump(exclude=changing))
    with together() as changes:
        text.save(changes)
    return saved


def _put_drafts(text: EditableFile, row: dict[str, Any], address: Address, new: list[str]) -> None:
    """Reword a case's drafts in place, then remove those left over or append the rest."""
    key, old = _assertion_key(text.document, row), _drafts_in(text.document, row)
    if not text.can_hold(key):
        cure = "Add one named `assertions`."
        raise InputError(
            f"Nothing was saved, as {text.path.name} has no column for assertions. {cure}"
        )
    _make_list(text, address, key)
    for position, draft in zip(old, new, strict=False):
        if draft != old[position]:
            text.put((*address, key, position, "text"), draft)
    for position in reversed(list(old)[len(new) :]):
        text.remove((*address, key, position))
    for draft in new[len(old) :]:
        text.append((*address, key), _marked(draft))


def save_cases(skill: Skill, suite: Suite, new: Sequence[DraftCase], changes: Changes) -> None:
    """Append drafts, with their input files and their scripts."""
    file = suite.sources.get("evals") or skill.folder / "evals/evals.json"
    empty = json.dumps({"skill_name": skill.stated_name or skill.name, "evals": []}, indent=1)
    text = open_file(file, "evals", changes) if file.exists() else as_editable(file, f"{empty}\n")
    marks = {case.prompt: case.labelled_by for case in read_cases(text.document)}
    new = [case for case in new if case.prompt not in marks]  # an open editor may be out of date
    marks |= {case.prompt: case.labelled_by for case in new}
    for draft in new:
        put_files(skill, text.document, draft, changes)
    _append_cases(text, new)
    text.require({case.prompt: case.labelled_by for case in text.read_back(read_cases)} == marks)
    text.save(changes)


def put_files(skill: Skill, document: Document, draft: DraftCase, changes: Changes) -> None:
    """Add a draft's inputs and scripts to `changes`, where this document's reader will look."""
    root, home = document.roots[0].resolve(), skill.folder.resolve()
    is_hidden = home not in root.parents or root.is_relative_to(home / "evals")
    if draft.scripts and not is_hidden:
        cause = f"the agent could read scripts that lie beside {document.path.name}"
        raise InputError(f"Nothing was saved, as {cause}. Move that file into evals/.")
    for folder, files in ((home, draft.files), (root, draft.script_files)):
        for name, text in files.items():
            place = (folder / name).resolve()
            document.unsaved[place] = changes.read(place) or text.encode()
            changes.put(place, document.unsaved[place])


def _append_cases(text: EditableFile, new: Sequence[DraftCase]) -> None:
    """Append cases with the keys that the last case uses, and with ids if it has one."""
    document, placed = text.document, placed_cases(text.document)
    last, _, (*to_list, _) = placed[-1] if placed else ({"id": 0}, "", ("evals", 0))
    if not placed and isinstance(document.data, list):
        to_list = []
    theirs = {key: found[0] for key in FIELDS if (found := document.names.keys(last, FIELDS[key]))}
    for number, case in enumerate(new, next_id(read_cases(document))):
        row = ({"id": number} if "id" in theirs else {}) | case.as_written()
        written = {theirs.get(key, key): value for key, value in row.items() if value}
        text.append(tuple(to_list), written)


def _open_queries(suite: Suite, changes: Changes) -> EditableFile:
    return open_file(suite.sources.get("triggers") or suite.sources["evals"], "triggers", changes)


def drop_queries(suite: Suite, queries: Sequence[Query], changes: Changes) -> None:
    """Remove these drafted queries. A row that is a case too is refused."""
    text = _open_queries(suite, changes)
    wanted, kept = {(one.text, one.skill) for one in queries}, list[Query]()
    for query, context in reversed(placed_queries(text.document)):
        if query.labelled_by == MODEL and (query.text, query.skill) in wanted:
            text.remove(context.address)
        else:
            kept.insert(0, query)
    text.require(text.read_back(read_queries) == kept)
    if text.path == suite.sources.get("evals"):
        text.require(text.read_back(read_cases) == read_cases(text.document))
    text.save(changes)


def drop_cases(suite: Suite, cases: Sequence[Case], changes: Changes) -> None:
    """Remove these drafted cases. A case that a person wrote loses only its drafted checks."""
    text = open_file(suite.sources["evals"], "evals", changes)
    document, prompts, kept = text.document, {case.prompt for case in cases}, list[str]()
    placed = list(zip(read_cases(document), placed_cases(document), strict=True))
    for case, (row, _, address) in reversed(placed):
        if case.prompt in prompts and document.names.labeller(row) == MODEL:
            text.remove(address)
            continue
        kept.insert(0, case.prompt)
        if case.prompt in prompts:
            for key, position in reversed(drafted_checks(document, row)):
                _make_list(text, address, key)
                text.remove((*address, key, position))
    text.require([case.prompt for case in text.read_back(read_cases)] == kept)
    text.save(changes)


def unmark_queries(suite: Suite, queries: Sequence[Query], changes: Changes) -> None:
    """Take the model's mark off these queries. Other skills' rows are left alone."""
    text = _open_queries(suite, changes)
    wanted, placed = {(one.text, one.skill) for one in queries}, placed_queries(text.document)
    for query, context in placed:
        if query.labelled_by == MODEL and (query.text, query.skill) in wanted:
            query.labelled_by = _unmark(text, context.address)
    text.require(text.read_back(read_queries) == [query for query, _ in placed])
    text.save(changes)


def unmark_cases(suite: Suite, cases: Sequence[Case], changes: Changes) -> None:
    """Take the model's mark off these cases, their checks, and the checks that all cases share."""
    text = open_file(suite.sources["evals"], "evals", changes)
    document, prompts = text.document, {case.prompt for case in cases}
    expected = read_cases(document)
    for case, (_, _, address) in zip(expected, placed_cases(document), strict=True):
        if case.labelled_by == MODEL and case.prompt in prompts:
            case.labelled_by = _unmark(text, address)
            _unmark_checks(text, address)
    if isinstance(document.data, dict) and not has_prompt(document, document.data):
        _unmark_checks(text, ())
    text.require(text.read_back(read_cases) == expected)
    text.save(changes)


def _unmark_checks(text: EditableFile, address: Address) -> None:
    for key, position in drafted_checks(text.document, value_at(text.data, address)):
        _make_list(text, address, key)
        _unmark(text, (*address, key, position))


def _unmark(text: EditableFile, address: Address) -> str | None:
    """Remove a model's mark from a row or a check. A person's name stays, and is returned."""
    names, written = text.document.names, value_at(text.data, address)
    if (labeller := names.labeller(written)) != MODEL:
        return labeller
    for key in names.keys(written, "labelled_by"):
        text.remove((*address, key))
    return None
