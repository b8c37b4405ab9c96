"""Takes the model's mark off the drafts in a suite's files, or takes the drafts out."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from evallib.improve.editing.cases import CaseChange, Row, WrittenCase, written_cases
from evallib.improve.editing.files import EditableFile, open_file, value_at
from evallib.store.changes import Changes
from evallib.store.proposals import DraftCase
from evallib.suite.cases import Case, drafted_checks, has_prompt, read_cases, written_assertions
from evallib.suite.names import MODEL
from evallib.suite.parsing import Document, load
from evallib.suite.queries import Query, placed_queries, read_queries
from evallib.suite.skill import Skill
from evallib.suite.suite import Suite


def without_marks(document: Document, row: Row) -> Row:
    """Give a row and its checks without a model's mark. A person's name stays."""
    row = _unmarked(document, deepcopy(row))
    for key, position in drafted_checks(document, row):
        row[key] = written_assertions(document, row[key])
        row[key][position] = _unmarked(document, row[key][position])
    return row


def _unmarked(document: Document, written: Row) -> Row:
    if document.names.labeller(written) != MODEL:
        return written
    marks = document.names.keys(written, "labelled_by")
    return {key: value for key, value in written.items() if key not in marks}


def without_drafts(document: Document, written: WrittenCase) -> WrittenCase | None:
    """Give what a person wrote of a case, if anything."""
    if document.names.labeller(row := deepcopy(written.row)) == MODEL:
        return None
    for key, position in reversed(drafted_checks(document, row)):
        row[key] = written_assertions(document, row[key])
        del row[key][position]
    return replace(written, row=row)


def adding(skill: Skill, drafts: Sequence[DraftCase]) -> list[CaseChange]:
    """Give the changes that add drafts. A file of theirs that is there already is kept."""
    changes = []
    for new in map(WrittenCase.of, drafts):
        for name in new.files:
            if (file := skill.folder / name).is_file():
                new.files[name] = file.read_bytes().decode(errors="replace")
        changes.append(CaseChange(None, new))
    return changes


def settling(suite: Suite, cases: Sequence[Case], *, accepted: bool) -> list[CaseChange]:
    """Give the changes that accept or discard these drafted cases of the suite."""
    if not cases:
        return []
    document, prompts, changes = load(suite.sources["evals"]), {one.prompt for one in cases}, []
    for case, written in written_cases(document):
        if case.labelled_by == MODEL and case.prompt in prompts:
            unmarked = replace(written, row=without_marks(document, written.row))
            after = unmarked if accepted else without_drafts(document, written)
            changes.append(CaseChange(written, after))
    return changes


def unmark_shared_checks(suite: Suite, changes: Changes) -> None:
    """Take the model's mark off the checks that all cases share."""
    text = open_file(suite.sources["evals"], "evals", changes)
    document, top = text.document, text.document.data
    if isinstance(top, dict) and not has_prompt(document, top):
        for key, _ in drafted_checks(document, top):
            text.update((key,), without_marks(document, {key: top[key]})[key])
    text.save(changes)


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


def unmark_queries(suite: Suite, queries: Sequence[Query], changes: Changes) -> None:
    """Take the model's mark off these queries. Other skills' rows are left alone."""
    text = _open_queries(suite, changes)
    wanted, placed = {(one.text, one.skill) for one in queries}, placed_queries(text.document)
    for query, context in placed:
        if query.labelled_by == MODEL and (query.text, query.skill) in wanted:
            row = value_at(text.data, context.address)
            text.update(context.address, _unmarked(text.document, row))
            query.labelled_by = None
    text.require(text.read_back(read_queries) == [query for query, _ in placed])
    text.save(changes)
