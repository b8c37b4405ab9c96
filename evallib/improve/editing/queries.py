"""Saves edits to the author's file of trigger queries, keeping its key names and labels."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.improve.editing.files import (
    CsvFile,
    EditableFile,
    UnsafeEdit,
    as_editable,
    changed_by_hand,
    is_imported,
    open_file,
    value_at,
)
from evallib.store.changes import Changes
from evallib.suite.names import LABELS, Label, plain
from evallib.suite.parsing import Address
from evallib.suite.queries import KIND_NAMES, Query, RowContext, placed_queries, read_queries
from evallib.suite.skill import Skill
from evallib.suite.suite import PLACEHOLDER, Suite, kind_of
from evallib.suite.text import clip

USUAL_ROW = {"query": "", "should_trigger": True}
USUAL_LABELS = {"trigger": True, "skip": False, "borderline": None}
USUAL_LISTS = {
    "trigger": "should_trigger",
    "skip": "should_not_trigger",
    "borderline": "borderline",
}
OPPOSITE: dict[Label, Label] = {"trigger": "skip", "skip": "trigger", "borderline": "borderline"}
LABEL_PAIRS = (  # pairs of words for "should load" and "should not", for a label new to the file
    ("true", "false"),
    ("yes", "no"),
    ("y", "n"),
    ("1", "0"),
    ("positive", "negative"),
    ("should_trigger", "should_not_trigger"),
    ("trigger", "no-trigger"),
    ("是", "否"),
    ("正例", "反例"),
)


@dataclass
class QueryChange:
    """A query as the editor found it and as it should be. None is a query that is not there."""

    before: Query | None
    after: Query | None


@dataclass
class WrittenQuery:
    """A query, with its place in the file and the row as it is written there."""

    query: Query
    context: RowContext
    written: Any  # the row as the file has it: a mapping, or the bare text

    @property
    def address(self) -> Address:
        return self.context.address

    @property
    def list_label(self) -> Label | None:
        """The label that the name of its list gives it."""
        return "trigger" if self.context.label == "listed" else LABELS.get(self.context.label or "")


def save_queries(
    skill: Skill, suite: Suite, changes: Sequence[QueryChange], files: Changes
) -> Path:
    """Make the changes in the file as it is now, so that edits by hand are kept. Gives the file."""
    _refuse_rubric_queries(suite, changes)
    source = suite.sources.get("triggers")
    if source and not is_imported(suite, source):
        text = open_file(source, "triggers", files)
    else:
        text = _new_trigger_file(skill, [] if source else _queries_among_cases(suite))
    QueryFile(text, skill, suite).make(changes)
    text.save(files)
    return text.path


def refuse_new_conflicts(before: Iterable[Query], after: Sequence[Query]) -> None:
    """Refuse to give a request a second label. Two that it has already do not stop a save."""
    old, labels = {(query.key, query.expect) for query in before}, defaultdict(set)
    for query in after:
        labels[query.key].add(query.expect)
    for query in after:
        if len(labels[query.key]) > 1 and (query.key, query.expect) not in old:
            raise InputError(
                f"Nothing was saved, as {clip(query.text, 50)!r} is already there with another "
                "label. Give both rows the same label, or delete one."
            )


def _refuse_rubric_queries(suite: Suite, changes: Sequence[QueryChange]) -> None:
    keys = {query.key for query in suite.rubric.queries}
    for change in changes:
        for query in (change.before, change.after):
            if query and query.key in keys:
                raise InputError(
                    f"Nothing was saved, as {clip(query.text, 50)!r} is a test in "
                    f"{suite.sources['rubric'].name}. Undo that edit here, and make it there."
                )


def _queries_among_cases(suite: Suite) -> list[Query]:
    """The queries that the file of cases gives, which a file of queries would replace."""
    of_rubric = {query.key for query in suite.rubric.queries}
    return [query for query in suite.queries if query.key not in of_rubric]


def _new_trigger_file(skill: Skill, queries: Sequence[Query]) -> EditableFile:
    file = skill.folder / "evals" / "triggers.json"
    if os.path.lexists(file):
        raise InputError(
            f"Nothing was saved, as {file} holds no queries for {skill.name}. "
            f"Add one to it by hand, with `skill` set to {skill.name}."
        )
    with_tags = (
        one.model_copy(update={"extra": {"tags": one.tags} if one.tags else {}}) for one in queries
    )
    rows = [query.as_written() for query in with_tags]
    return as_editable(file, json.dumps(rows, ensure_ascii=False, indent=1) + "\n")


def _meaning(query: Query) -> tuple[str, str, str | None]:
    return query.text, query.expect, query.labelled_by


def _owners(queries: Iterable[Query]) -> set[str]:
    return {query.skill for query in queries if query.skill}


class QueryFile:
    """Edits one skill's rows in a file of queries. New rows copy the form of existing ones."""

    def __init__(self, text: EditableFile, skill: Skill, suite: Suite) -> None:
        self.text = text
        self.skill = skill
        self.data = text.document.data
        self.file = text.path
        self.names = text.document.names
        self.rows = [
            WrittenQuery(query, context, value_at(self.data, context.address))
            for query, context in placed_queries(text.document)
        ]
        in_use = {(query.text, query.expect, query.skill) for query in suite.queries}
        self.own = [
            row
            for row in self.rows
            if (row.query.text, row.query.expect, row.query.skill) in in_use
            or PLACEHOLDER in row.query.text
        ]
        self.own_names = {None, *skill.aliases, *(row.query.skill for row in self.own)}
        self.covers_several = len(_owners(row.query for row in self.rows)) > 1
        self.imported = {one.key for one in suite.queries} - {row.query.key for row in self.rows}
        self.to_remove: list[Address] = []

    def make(self, changes: Sequence[QueryChange]) -> None:
        """Change the text, and check it."""
        changes = list(map(self._in_own_file, changes))
        untouched = {row.address: row for row in self.rows}
        meant = []
        for change in changes:
            if change.before:
                row = untouched.pop(self._find(change.before, untouched).address)
                if change.after:
                    self._change(row, change.after)
                    meant.append(change.after)
                else:
                    self.to_remove.append(row.address)
        kept = [row.query for row in self.own if row.address in untouched]
        labels = {(query.key, query.expect) for query in kept + meant}
        for query in (change.after for change in changes if not change.before):
            if query and (query.key, query.expect) not in labels:
                self._add(query)
                labels.add((query.key, query.expect))
                meant.append(query)
        refuse_new_conflicts((row.query for row in self.own), kept + meant)
        # Removals shift the rows after them, so they come last and go from the end.
        for address in sorted(self.to_remove, reverse=True):
            self.text.remove(address)
        self._check([row.query for row in untouched.values()], meant)

    def _in_own_file(self, change: QueryChange) -> QueryChange:
        """Another tool's query stays in its file. A row here with its words overrules its label."""
        if not (change.before and change.before.key in self.imported):
            return change
        if not change.after or change.after.key != change.before.key:
            raise InputError(
                f"Nothing was saved, as {clip(change.before.text, 50)!r} is in another tool's "
                "suite, which evallib only reads. Undo that edit here, and make it there."
            )
        return QueryChange(None, change.after)

    def _find(self, query: Query, untouched: Mapping[Address, WrittenQuery]) -> WrittenQuery:
        rows = [row for row in self.own if row.address in untouched]
        if alike := [row for row in rows if _meaning(row.query) == _meaning(query)]:
            return next((row for row in alike if row.query == query), alike[0])
        others = (row for row in self.rows if row.query.skill not in self.own_names)
        if query.rival and any(row.query.text == query.text for row in others):
            raise InputError(
                f"Nothing was saved, as {clip(query.text, 50)!r} is borrowed from {query.rival}. "
                f"Undo that edit here, and make it by hand in {self.file.name}."
            )
        raise changed_by_hand(repr(clip(query.text, 50)), self.file)

    def _check(self, untouched: list[Query], meant: list[Query]) -> None:
        """Refuse unless the reader finds the other rows as they were, and the changes as meant."""
        text = self.text
        found, kind = text.read_back(lambda document: (read_queries(document), kind_of(document)))
        if self.rows and found:
            text.require(kind == kind_of(text.document))
        if self.covers_several:  # or it would change whose queries the rest are
            text.require(_owners(found) == _owners(row.query for row in self.rows))
        for query in untouched:
            text.require(query in found)
            found.remove(query)
        text.require(Counter(map(_meaning, found)) == Counter(map(_meaning, meant)))
        text.require(all(query.skill in self.own_names for query in found))

    def _change(self, row: WrittenQuery, query: Query) -> None:
        moves = query.expect != row.query.expect and row.list_label is not None
        if isinstance(row.written, dict):
            self._change_fields(row, query)
        elif query.text != row.query.text:
            self.text.put(row.address, query.text)
        if not moves:
            return
        model = self._template_row(query.expect, near=row) or row
        if isinstance(model.written, dict) and not isinstance(row.written, dict):
            self._add(query, near=row)
        else:
            self.text.copy(row.address, self._list_for(query.expect, model))
        self.to_remove.append(row.address)

    def _change_fields(self, row: WrittenQuery, query: Query) -> None:
        written = row.written
        fields = {}
        outdated = []
        if query.text != row.query.text:
            fields[self._query_key(written)] = query.text
        if query.labelled_by != row.query.labelled_by:
            keys = self.names.keys(written, "labelled_by")
            if query.labelled_by:
                fields[keys[0] if keys else "labelled_by"] = query.labelled_by
            else:
                outdated += keys
        if query.expect != row.query.expect:
            fields |= self._label_fields(row, query.expect)
            outdated += [key for key in self._keys_tied_to_label(row) if key not in fields]
        for key, value in fields.items():
            self.text.put((*row.address, key), value)
        for key in outdated:
            self.text.remove((*row.address, key))

    def _add(self, query: Query, near: WrittenQuery | None = None) -> None:
        model = self._template_row(query.expect, near) or self._usual_row()
        new: Any = query.text
        if isinstance(model.written, dict):
            new = self._new_row(query, model)
        if query.labelled_by and not (isinstance(new, dict) and query.labelled_by in new.values()):
            raise InputError(
                f"Nothing was saved, as {self.file.name} has no `labelled_by` field to mark a "
                "model's draft. Accept each draft, or leave it out."
            )
        self.text.append(self._list_for(query.expect, model), new)

    def _new_row(self, query: Query, model: WrittenQuery) -> dict[str, Any]:
        written = model.written
        given = {key: written[key] for key in self.names.keys(written, "skill")}
        given[self._query_key(written)] = query.text
        given |= self._label_fields(model, query.expect)
        row = {key: given[key] for key in written if key in given}
        details = query.model_dump(exclude={"text", "expect", "tags", "skill"}, exclude_none=True)
        for ours, value in details.items():
            # `kind` has names that mean other things too, such as `category`.
            theirs = [] if ours == "kind" else self.names.keys(written, ours)
            row.setdefault(theirs[0] if theirs else ours, value)
        row |= {key: value for key, value in query.extra.items() if key not in row}
        return {key: value for key, value in row.items() if self.text.can_hold(key)}

    def _template_row(self, label: Label, near: WrittenQuery | None) -> WrittenQuery | None:
        """The row to model a new one on: the skill's last with this label, or else with another."""

        def suitability(row: WrittenQuery) -> tuple[bool, bool, bool, bool]:
            is_ours = row.query.skill is None or row.query.skill in self.skill.aliases
            is_shared = self.covers_several and row.query.skill is None
            is_near = near is not None and row.address[:-2] == near.address[:-2]
            return is_ours, not is_shared, is_near, row.query.expect == label

        return max(reversed(self.own), key=suitability, default=None)

    def _usual_row(self) -> WrittenQuery:
        """Give a template for the first row of a file that has none."""
        query = Query(text="", expect="trigger")
        if isinstance(self.text, CsvFile):
            cells = {
                key: "true" if self.names.means(key, "label") else "" for key in self.text.header
            }
            return WrittenQuery(query, RowContext((0,)), cells)
        if not isinstance(self.data, dict):
            return WrittenQuery(query, RowContext((0,)), USUAL_ROW)
        for key in self.data:
            if label := self.names.list_label(key):
                return WrittenQuery(query, RowContext((key, 0), label), "")
            if self.names.means(key, "rows"):
                return WrittenQuery(query, RowContext((key, 0)), USUAL_ROW)
        raise UnsafeEdit(self.file)

    def _list_for(self, label: Label, model: WrittenQuery) -> Address:
        """The template row's list or, where lists are named for labels, this label's list."""
        if model.list_label in (None, label):
            return model.address[:-1]
        group = model.address[:-2]
        lists = value_at(self.data, group)
        self.text.require(isinstance(lists, dict))
        named = (key for key in lists if LABELS.get(self.names.list_label(key) or "") == label)
        return (*group, next(named, USUAL_LISTS[label]))

    def _query_key(self, written: dict[str, Any]) -> str:
        keys = self.names.keys(written, "query")
        return next((key for key in keys if written[key]), keys[0])

    def _keys_tied_to_label(self, row: WrittenQuery) -> list[str]:
        """The fields that would contradict another label: `kind: direct`, or a rival."""
        names = self.names
        kinds = [
            key
            for key in names.keys(row.written, "kind")
            if KIND_NAMES.ours(str(row.written[key])) or self._label_in(key, row.written[key])
        ]
        return kinds + names.keys(row.written, "rival") + names.keys(row.written, "route")

    def _label_fields(self, row: WrittenQuery, label: Label) -> dict[str, Any]:
        """The fields in which a row states its label, as they are for `label`."""
        names = self.names
        written = row.written
        label_keys = names.keys(written, "label") + names.keys(written, "opposite_label")
        stating = [key for key in label_keys if self._label_in(key, written[key])]
        if row.query.expect != "borderline":  # then a null says that no skill should load
            stating = [key for key in stating if written[key] is not None]
        fields = {key: self._spelling(key, written[key], label) for key in stating}
        for key in names.keys(written, "kind"):
            is_needed = not stating and not row.list_label
            if self._label_in(key, written[key]) and (is_needed or self._seen(key, label)):
                fields[key] = self._spelling(key, written[key], label)
        if fields or row.list_label:
            return fields
        if routes := names.keys(written, "route") + label_keys:  # it names the skill to load
            return {routes[0]: self._route(written[routes[0]], label)}
        raise UnsafeEdit(self.file)

    def _label_in(self, key: str, value: Any) -> str | None:
        """The label that a field's value spells."""
        if self.names.means(key, "kind") and (value is None or str(value).isdigit()):
            return None
        return self.names.label("null" if value is None else value)

    def _seen(self, key: str, label: Label) -> list[Any]:
        """How the rows with a label spell it under a key."""
        rows = (row.written for row in self.rows if row.query.expect == label)
        values = (row[key] for row in rows if isinstance(row, dict) and key in row)
        stated = OPPOSITE[label] if self.names.means(key, "opposite_label") else label
        return [value for value in values if self._label_in(key, value) == stated]

    def _spelling(self, key: str, old: Any, label: Label) -> Any:
        """A label as the file spells it or, if it never does, in the manner of `old`."""
        if seen := self._seen(key, label):
            return seen[-1]
        if self.names.means(key, "opposite_label"):
            label = OPPOSITE[label]
        if old is None or isinstance(old, bool):
            return USUAL_LABELS[label]
        if label == "borderline":
            return label
        if not isinstance(old, str):
            return int(label == "trigger")
        usual = ("positive", "negative") if self.names.means(key, "kind") else ("true", "false")
        pairs = (pair for pair in LABEL_PAIRS if plain(old) in map(plain, pair))
        positive, negative = next(pairs, usual)
        word = positive if label == "trigger" else negative
        if old.isupper():
            return word.upper()
        return word.capitalize() if old.istitle() else word

    def _route(self, old: Any, label: Label) -> Any:
        stated = (row.query.skill for row in self.own if row.query.skill)
        name = next(stated, self.skill.name)
        if isinstance(old, list):
            return [name] if label == "trigger" else []
        if label == "trigger":
            return name
        return "none" if isinstance(self.text, CsvFile) else None
