"""Adds, changes and deletes cases in the author's file, together with the files that they name."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.improve.editing.files import (
    EditableFile,
    as_editable,
    changed_by_hand,
    is_imported,
    open_file,
    value_at,
)
from evallib.improve.editing.queries import refuse_new_conflicts
from evallib.store.changes import Changes
from evallib.store.proposals import DraftCase, next_id
from evallib.suite.cases import Case, placed_cases, read_cases
from evallib.suite.parsing import Address, Document
from evallib.suite.rows import as_list
from evallib.suite.skill import Skill
from evallib.suite.suite import ADDS_TO, Suite, queries_of
from evallib.suite.text import clip
from evallib.suite.trial_files import input_path, input_roots, roots_of
from evallib.system import path_from

Row = dict[str, Any]
# The keys of a new row that the file may spell otherwise, with their fields in names.yaml.
FIELDS = {"prompt": "query"} | {key: key for key in ("files", "assertions", "expected_output")}


@dataclass
class WrittenCase:
    """A case as its file has it, in the author's own keys."""

    row: Row
    files: dict[str, str] = field(default_factory=dict)  # texts, by the names that the row uses
    id: int | str | None = field(default=None, compare=False)  # None until it is in the file

    @classmethod
    def of(cls, draft: DraftCase) -> "WrittenCase":
        return cls(draft.as_written(), draft.files | draft.script_files)


@dataclass
class CaseChange:
    """A case as the editor found it and as it should be. None is a case that is not there."""

    before: WrittenCase | None
    after: WrittenCase | None


def written_cases(document: Document) -> list[tuple[Case, WrittenCase]]:
    """Give each case of a file, as it is read and as it is written."""
    return [
        (case, WrittenCase(dict(value_at(document.data, address)), id=case.id))
        for case, (_, _, address) in zip(read_cases(document), placed_cases(document), strict=True)
    ]


def input_entries(document: Document, files: Any) -> dict[str, Any]:
    """Give the entries of a case's `files` as they are written, by their paths."""
    entries = as_list(document, files, "\n;|,")
    paths = (str(one.get("path") if isinstance(one, dict) else one) for one in entries)
    return {path.strip().replace("\\", "/"): one for path, one in zip(paths, entries, strict=True)}


def own_file(skill: Skill, suite: Suite) -> Path:
    """The file that a new case goes into. Another tool's is left alone."""
    source = suite.sources.get("evals")
    return (
        source if source and not is_imported(suite, source) else skill.folder / "evals/evals.json"
    )


def place_of(name: str, skill: Skill, document: Document, *, is_input: bool) -> Path:
    """Where the reader will find one of a case's files, whether or not it is there yet."""
    if is_input:
        found = input_path(name, input_roots(document.path, skill))
        return found or (skill.folder / name).resolve()
    return document.find_file(name) or (document.roots[0] / name).resolve()


def save_cases(skill: Skill, suite: Suite, changes: Sequence[CaseChange], files: Changes) -> Path:
    """Make the changes in the file as it is now, so that edits by hand are kept. Gives the file."""
    file = own_file(skill, suite)
    is_in_use = file == suite.sources.get("evals")
    text = open_file(file, "evals", files) if is_in_use else _new_file(file, skill, suite)
    for change in changes:
        _put_files(skill, text.document, change, files)
    before = read_cases(text.document)
    after = CaseFile(text, suite).make(changes)
    if "triggers" not in suite.sources:
        refuse_new_conflicts(queries_of(before), queries_of(after))
    text.save(files)
    return file


def _new_file(file: Path, skill: Skill, suite: Suite) -> EditableFile:
    """Start evals.json. It names another tool's suite, whose cases would otherwise go unused."""
    if os.path.lexists(file):
        cure = "Add the cases to it by hand, or choose it with --evals."
        raise InputError(f"Nothing was saved, as {file} is not the file in use. {cure}")
    top: Row = {"skill_name": skill.stated_name or skill.name}
    if source := suite.sources.get("evals"):
        _require_inputs_in_reach(suite.cases, source, file, skill)
        top[ADDS_TO] = path_from(skill.folder, source)
    return as_editable(file, json.dumps(top | {"evals": []}, indent=1, ensure_ascii=False) + "\n")


def _require_inputs_in_reach(cases: Sequence[Case], old: Path, new: Path, skill: Skill) -> None:
    """Inputs are looked for from the file of cases, so a new one must lead to the same inputs."""
    for case in cases:
        roots = [roots_of(case, input_roots(source, skill)) for source in (old, new)]
        if any(input_path(name, roots[0]) != input_path(name, roots[1]) for name in case.files):
            cause = f"the input files of {old.name} would not be found from evals/{new.name}"
            cure = "Move that suite into the skill's evals/, or add the case to it by hand."
            raise InputError(f"Nothing was saved, as {cause}. {cure}")


def _put_files(skill: Skill, document: Document, change: CaseChange, files: Changes) -> None:
    """Plan to write the inputs and scripts that are new or edited, and let the reader see them."""
    if not change.after:
        return
    earlier = change.before.files if change.before else {}
    inputs = input_entries(document, document.names.pick(change.after.row, "files", bool))
    for name, text in change.after.files.items():
        if text == earlier.get(name):
            continue
        place = place_of(name, skill, document, is_input=name in inputs)
        if name not in earlier and not _is_hidden_from_agent(place, skill):
            cause = f"the agent could read {name}, which would lie outside evals/"
            raise InputError(f"Nothing was saved, as {cause}. Move {document.path.name} there.")
        found = files.read(place)
        held = None if found is None else found.decode(errors="replace").replace("\r\n", "\n")
        if name in earlier and held not in (earlier[name], text):
            raise changed_by_hand("the text", place)
        if name not in earlier and held not in (None, text.replace("\r\n", "\n")):
            cure = "Take it out of this case, and add it under another name."
            raise InputError(f"Nothing was saved, as {name} exists with another text. {cure}")
        if found is None or held != text.replace("\r\n", "\n"):
            line_end = "\r\n" if b"\r\n" in (found or b"") else "\n"
            found = text.replace("\n", line_end).encode(errors="replace")
        document.unsaved[place] = found
        files.put(place, found, Path(name.replace("/", "-") + ".bak"))  # two may share a last name


def _is_hidden_from_agent(place: Path, skill: Skill) -> bool:
    home = skill.folder.resolve()
    return place.is_relative_to((home / "evals").resolve()) or not place.is_relative_to(home)


def _filled(row: Row) -> Row:
    return {key: value for key, value in row.items() if value not in (None, "", [], {})}


class CaseFile:
    """Edits the rows in a file of cases. A new row takes the last one's names for its fields."""

    def __init__(self, text: EditableFile, suite: Suite) -> None:
        self.text = text
        self.document = text.document
        self.cases = read_cases(self.document)
        self.addresses = [address for _, _, address in placed_cases(self.document)]
        self.rows: list[Row] = [value_at(self.document.data, one) for one in self.addresses]
        self.next_id = max(next_id(self.cases), next_id(suite.cases))
        self.model = self.rows[-1] if self.rows else {"id": 0}

    def make(self, changes: Sequence[CaseChange]) -> list[Case]:
        """Change the text, check it, and give the cases that it then holds."""
        touched = {self._find(one.before): one.after for one in changes if one.before}
        kept = [at for at in range(len(self.rows)) if touched.get(at, True)]
        for number, at in enumerate(kept, 1):
            row = after.row if (after := touched.get(at)) else self.rows[at]
            is_renumbered = number != at + 1 and isinstance(self.addresses[at][-1], int)
            if is_renumbered and not self._has_id(row):
                row = row | {self._id_key: self.cases[at].id}  # or its new position would be its id
            self.text.update(self.addresses[at], row)
        ids = [self.cases[at].id for at in kept]
        for change in changes:
            if change.after and not change.before and not self._holds(change.after):
                ids.append(self._add(change.after.row, len(ids) + 1))
        # Removals shift the rows after them, so they come last and go from the end.
        for at in sorted(touched.keys() - kept, reverse=True):
            self.text.require(bool(self.addresses[at]))
            self.text.remove(self.addresses[at])
        return self._check(ids, {self.cases[at].id for at in kept if at not in touched})

    def _find(self, written: WrittenCase) -> int:
        """Find a row by what it says, since an edit by hand may have changed its number."""
        alike = [at for at, row in enumerate(self.rows) if row == written.row]
        if not alike:
            raise changed_by_hand(f"case {written.id}", self.document.path)
        return next((at for at in alike if self.cases[at].id == written.id), alike[0])

    def _holds(self, new: WrittenCase) -> bool:
        """Whether the file has this row already, as after a save in another tab."""
        wanted = self._in_own_keys(new.row)
        return any(_filled(row | {self._id_key: None}) == wanted for row in self.rows)

    def _has_id(self, row: Row) -> bool:
        return self.document.names.text(row, "id") is not None

    @property
    def _id_key(self) -> str:
        return next(iter(self.document.names.keys(self.model, "id")), "id")

    def _in_own_keys(self, row: Row) -> Row:
        names = self.document.names
        theirs = {key: found[0] for key in FIELDS if (found := names.keys(self.model, FIELDS[key]))}
        return {theirs.get(key, key): value for key, value in _filled(row).items()}

    def _add(self, row: Row, position: int) -> int:
        number, row = self.next_id, self._in_own_keys(row)
        self.next_id += 1
        to_list = self._list()
        if self.rows and isinstance(value_at(self.document.data, to_list), dict):
            self.text.require(bool(to_list))  # the file is a single case
            self.text.put((*to_list, str(number)), row)
        elif self._has_id(self.model) or number != position:
            self.text.append(to_list, {self._id_key: number} | row)
        else:
            self.text.append(to_list, row)
        return number

    def _list(self) -> Address:
        """The address of the last list of cases, or of the empty one in a file that has none."""
        if self.addresses:
            return self.addresses[-1][:-1]
        if isinstance(data := self.document.data, list):
            return ()
        return (next((key for key in data if self.document.names.means(key, "rows")), "evals"),)

    def _check(self, ids: list[int | str], untouched: set[int | str]) -> list[Case]:
        """Refuse unless the reader finds every case under its id, and the others as they were."""
        found = self.text.read_back(read_cases)
        self.text.require([case.id for case in found] == ids)
        before = {case.id: case for case in self.cases}
        self.text.require(all(case == before[case.id] for case in found if case.id in untouched))
        were, are = (Counter(case.key for case in cases) for cases in (self.cases, found))
        for case in found:
            if are[case.key] > max(1, were[case.key]):
                cause = f"another case has the prompt {clip(case.prompt, 50)!r} and the same set-up"
                raise InputError(f"Nothing was saved, as {cause}. Reword this one, or delete it.")
        return found
