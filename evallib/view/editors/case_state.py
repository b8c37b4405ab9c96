"""What an author has typed and chosen in the editor of cases."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.improve import growing
from evallib.improve.editing.cases import (
    CaseChange,
    WrittenCase,
    own_file,
    place_of,
    save_cases,
    written_cases,
)
from evallib.improve.editing.drafts import without_drafts, without_marks
from evallib.improve.editing.files import is_editable
from evallib.improve.editing.saving import editing, skill_and_suite
from evallib.settings import Settings
from evallib.store.pilots import Pilots
from evallib.store.proposals import DraftCase, Drafts
from evallib.store.workspace import WorkspaceState
from evallib.suite.assertions import SCRIPT
from evallib.suite.cases import Case, drafted_checks, has_prompt, read_cases, written_assertions
from evallib.suite.names import MODEL
from evallib.suite.parsing import Document, load, load_text
from evallib.suite.text import as_text, clip, digest, fold, plural
from evallib.view.editors.form_state import CaseForm, CheckForm
from evallib.view.editors.state import Editor, Line

LARGEST_SHOWN = 200_000  # bytes of a file
ONLY_ROW = re.compile(r"^.*?, (evals item 1[: ] ?|top level: )")  # opens what the reader says


@dataclass(eq=False, kw_only=True)
class CaseLine(Line):
    case: Case  # as it was read, or last checked
    written: WrittenCase | None  # None if its file cannot be edited here
    offered: Sequence[Any] = ()  # checks that a model drafted for this case of the suite
    without_drafts: WrittenCase | None = None  # what stays, where only some checks are drafts
    form: CaseForm | None = None  # it is made when the case is first opened

    @property
    def words(self) -> str:
        checks = (check.text for check in self.case.assertions)
        return " ".join([self.case.title, self.case.prompt, *checks])

    @property
    def title(self) -> str:
        if self.source == "suite":
            return self.case.title
        prompt = self.form.prompt if self.form else self.case.prompt
        return f"the {self.source} case {clip(prompt, 40)!r}" if prompt else "the new case"

    @property
    def is_deleted(self) -> bool:
        return self.choice == "drop" and not self.without_drafts


class CaseEditor(Editor[CaseLine]):
    """Edits the suite's cases and the drafts or, given `checks` by prompt, only those cases."""

    page_size = 5

    def __init__(
        self,
        settings: Settings,
        drafts: Sequence[DraftCase] = (),
        checks: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.drafts = drafts
        self.checks = checks
        super().__init__(settings)

    def _read(self, drafts: Drafts) -> list[CaseLine]:
        file = own_file(self.skill, self.suite)
        can_edit = is_editable(file) and file == self.suite.sources.get("evals")
        self.document = load(file) if can_edit else Document(file)
        own = {case.id: (case, written) for case, written in written_cases(self.document)}
        rows = {case.id: (case, None) for case in self.suite.cases if case.id not in own} | own
        hidden = {case.id for case in self.held_out}
        self.hidden = {  # the files of the held-out cases
            place for id in hidden & own.keys() for place in self._places(*own[id]).values()
        }
        lines = [
            CaseLine(source="suite", identity=id, case=case, written=written)
            for id, (case, written) in rows.items()
            if id not in hidden and (self.checks is None or case.prompt in self.checks)
        ]
        for line in lines:
            if line.written and without_marks(self.document, line.written.row) != line.written.row:
                line.is_draft = True
                line.without_drafts = without_drafts(self.document, line.written)
            offered = (self.checks or {}).get(line.case.prompt, ())
            if offered and line.written and _key(line.case, offered) not in drafts.dismissed:
                line.offered, line.offer, line.is_draft = offered, _key(line.case, offered), True
                line.without_drafts = line.written
                line.case = self._as_read(line, self.open(line).edited())
            if line.written and line.without_drafts:
                line.note = self._name_drafts([*self._marked(line.written), *line.offered])
        return [*self._waiting(drafts), *lines]

    def _marked(self, written: WrittenCase) -> Iterator[Any]:
        for key, position in drafted_checks(self.document, written.row):
            yield written_assertions(self.document, written.row[key])[position]

    def _name_drafts(self, checks: list[Any]) -> str:
        words = (f"“{clip(one.text or one.details, 80)}”" for one in map(CheckForm, checks))
        return f"A model drafted only {', '.join(words)}. Discard leaves the rest of the case."

    def _waiting(self, drafts: Drafts) -> Iterator[CaseLine]:
        known = {fold(case.prompt) for case in self.suite.cases}
        known.update(map(fold, drafts.former_prompts))
        pilots = Pilots.of(self.workspace)
        for draft in self.drafts:
            if fold(draft.prompt) not in known and _key(draft) not in drafts.dismissed:
                known.add(fold(draft.prompt))
                yield CaseLine(
                    source="draft",
                    identity=_key(draft),
                    offer=_key(draft),
                    is_draft=True,
                    note=pilot.in_words if (pilot := pilots.showed(draft)) else "",
                    case=draft.case(),
                    written=WrittenCase.of(draft),
                )

    @property
    def not_shown(self) -> str:
        if not self.held_out:
            return ""
        said = f"{plural(len(self.held_out), 'held-out case')}, kept to test changes on."
        if any(case.labelled_by == MODEL for case in self.held_out):
            said += " Accept the drafts among them with evallib grow --accept."
        return said

    def add(self, rule: str = "") -> CaseLine:
        """Start a case, with an empty check that names a passage if a `rule` is given."""
        blank, written = Case(id=0, prompt=""), WrittenCase({})
        line = CaseLine(source="new", identity=object(), case=blank, written=written, choice="keep")
        self.open(line).add_check(rule=rule)
        return self.put_first(line)

    def open(self, line: CaseLine) -> CaseForm:
        """Give the form in which a case is edited. To save an edit, the line must be kept."""
        if not line.written:
            raise InputError(f"Change {line.title} in its own file, which evallib only reads.")
        if not line.form:
            if line.source == "suite":
                line.written.files = dict(self._editable_files(line.case, line.written))
            row = without_marks(self.document, line.written.row)
            line.form = CaseForm(replace(line.written, row=row), self.document)
            line.form.checks += map(CheckForm, line.offered)
        return line.form

    def _editable_files(self, case: Case, written: WrittenCase) -> Iterator[tuple[str, str]]:
        """Give the small texts that a case names, but not the skill's own or a held-out case's."""
        homes = {self.document.path.parent.resolve(), (self.skill.folder / "evals").resolve()}
        homes = {home for home in homes if not self.skill.folder.resolve().is_relative_to(home)}
        for name, place in self._places(case, written).items():
            is_held_out = self.hidden.intersection([place, *place.parents])
            if homes.intersection(place.parents) and not is_held_out:
                with suppress(OSError, UnicodeDecodeError):
                    if place.is_file() and place.stat().st_size <= LARGEST_SHOWN:
                        yield name, place.read_bytes().decode().replace("\r\n", "\n")

    def _places(self, case: Case, written: WrittenCase) -> dict[str, Path]:
        names = [*case.files, *SCRIPT.findall(as_text(written.row))]
        return {
            name: place_of(name, self.skill, self.document, is_input=name in case.files)
            for name in names
        }

    def check(self, line: CaseLine) -> WrittenCase | None:
        """Give the case as it is to be saved, or raise InputError with what is wrong with it."""
        if line.choice == "drop":
            return line.without_drafts
        if line.source == "new" and self.open(line).is_blank:
            return None
        with _naming(line):
            edited = self.open(line).edited()
            line.case = self._as_read(line, edited)
        return edited

    def _as_read(self, line: CaseLine, edited: WrittenCase) -> Case:
        """Have the suite's reader read one case, and refuse what it would newly pass over."""
        if not has_prompt(self.document, edited.row):
            raise InputError("there is no prompt. Write the task as a user would put it.")
        case, *_ = read_cases(document := self._alone(edited))
        was = self._alone(line.written or edited)
        with suppress(InputError):
            read_cases(was)
        known = {problem.message.rpartition(": ")[2] for problem in was.noticed}
        for problem in document.noticed:
            if problem.message.rpartition(": ")[2] not in known:
                raise InputError(problem.message)
        return case.model_copy(update={"id": line.case.id})

    def _alone(self, written: WrittenCase) -> Document:
        """Make a document of one case, which finds files where the suite's own does."""
        path = self.document.path
        document = load_text(path.with_suffix(".json"), as_text({"evals": [written.row]}))
        document.path, document.names = path, self.document.names
        for name, text in written.files.items():
            place = place_of(name, self.skill, document, is_input=False)
            document.unsaved[place] = text.encode(errors="replace")
        return document

    def _write(self, lines: list[CaseLine]) -> Path | None:
        changes = []
        for line in lines:
            after, before = self.check(line), line.written if line.source == "suite" else None
            if before != after:
                changes.append(CaseChange(before, after))
        with editing(self.settings) as (skill, suite, files):
            file = save_cases(skill, suite, changes, files) if changes else None
        self._keep_shown({one.before.id for one in changes if one.before and one.after})
        offers = {line.offer for line in lines}
        drafts = [draft for draft in self.drafts if _key(draft) in offers]
        deleted = [line.case for line in lines if line.is_deleted]
        growing.forget(self.workspace, [], [*drafts, *deleted])
        return file

    def _keep_shown(self, ids: set[int | str | None]) -> None:
        """An edit gives a case a new key, under which it must not be held out as if unseen."""
        if ids:
            _, suite = skill_and_suite(self.settings)
            with WorkspaceState.editing(self.workspace) as shared:
                keys = {case.key for case in suite.cases if case.id in ids}
                shared.holdout.shown += sorted(keys.difference(shared.holdout.held))

    def _outcome(self) -> str:
        said = f"The suite has {plural(len(self.suite.cases), 'case')}."
        return said if self.checks is None else f"{said} Now run `evallib grade`."


def _key(case: Case | DraftCase, checks: Sequence[Any] = ()) -> str:
    """Name a drafted case, or the checks that were drafted for a case."""
    return digest(case.prompt, list(checks))


@contextmanager
def _naming(line: CaseLine) -> Iterator[None]:
    """Have an error name the case, where the reader would name a place in a file."""
    try:
        yield
    except InputError as fault:
        said = re.sub(r"^\w+ item (\d+)", r"check \1", ONLY_ROW.sub("", str(fault)))
        raise InputError(f"Nothing was saved. In {line.title}, {said}") from None
