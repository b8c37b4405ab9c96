"""What a model has proposed, which waits in the workspace until a person decides on it.

proposals.json holds an iteration's edits to the skill. drafts.json holds new queries and cases.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator

from evallib.errors import InputError
from evallib.store.files import locked, reserve, restore, save
from evallib.store.iteration import Iteration
from evallib.store.reviews import comments
from evallib.suite.cases import Case, read_cases
from evallib.suite.names import MODEL, Names
from evallib.suite.parsing import complaint, load_text
from evallib.suite.queries import Query
from evallib.suite.removal import Removal
from evallib.suite.suite import Suite
from evallib.suite.text import changed_lines, digest, fold

PROPOSALS_FILE = "proposals.json"


class Edit(BaseModel):
    """One proposed edit. `new` replaces `old` or, with no `old`, is appended to the file.

    An edit that `removes` a passage goes by that, and its `old` only shows the lines that go.
    """

    number: int = 0
    file: str = "SKILL.md"
    old: str = ""
    new: str = ""
    reason: str = ""
    evidence: str = ""
    status: Literal["open", "outdated", "refused", "accepted", "rejected"] = "open"
    note: str = ""  # why the edit was refused, or how it did when tried
    gain: float | None = None  # the change in pass rate when it was tried
    feedback: str | None = None  # a digest of the comments that it was proposed from
    answer: str | None = None  # how it did when tried: better, worse, same or unsure
    removes: Removal | None = None
    tokens_saved: int | None = None  # by a removal
    clashes: list[int] = []  # the numbers of other edits that change some of the same words
    accepted_after: int = 0  # the number of the workspace's latest iteration at that time

    @property
    def key(self) -> tuple[str, str, str]:
        """What two proposals of the same edit have in common."""
        if self.removes:
            return self.file, self.removes.key, ""
        return self.file, self.old, self.new

    @property
    def diff(self) -> list[str]:
        """The lines that the edit removes and adds."""
        return changed_lines(self.old, self.new)

    def place_in(self, content: bytes) -> range:
        """Returns the characters of the file that the edit replaces. One that appends has none."""
        text = content.decode(errors="replace").replace("\r\n", "\n")
        starts = [found.start() for found in re.finditer(re.escape(self.old), text)]
        if not (self.old and starts):
            return range(0)
        line = self.removes.line if self.removes else 1
        line_start = sum(map(len, text.splitlines(keepends=True)[: line - 1]))
        start = min(starts, key=lambda at: abs(at - line_start))
        return range(start, start + len(self.old))

    def is_in(self, content: bytes) -> bool:
        """Returns whether the file has this edit already, so that it would be made twice."""
        text = content.decode(errors="replace").replace("\r\n", "\n")
        if not self.old:
            return bool(self.new.strip()) and f"\n{self.new.rstrip()}\n" in f"\n{text}\n"
        return self.old in self.new and self.new in text

    def applied(self, content: bytes) -> bytes:
        """Returns the file with this edit, and every other byte kept, or raises ValueError."""
        if self.removes:
            return self.removes.applied(content)
        if self.is_in(content):
            raise ValueError("the file has it already")
        end = b"\r\n" if b"\r\n" in content else b"\n"
        old, new = (text.encode().replace(b"\n", end) for text in (self.old, self.new))
        if not old:
            if content:
                content += end if content.endswith(b"\n") else 2 * end
            return content + new.rstrip() + end
        if content.count(old) != 1:
            raise ValueError(f"the passage that it replaces occurs {content.count(old)} times")
        return content.replace(old, new)


def feedback_digest(iteration: Iteration) -> str:
    """Returns a digest that changes when people's comments on the iteration do."""
    said = comments(iteration.folder, iteration.trials())
    return digest(sorted((name, text) for name, text in said.items() if text))


class Proposals(BaseModel):
    """All the edits that were proposed for one iteration."""

    model: str | None = None
    edits: list[Edit] = []

    @classmethod
    def of(cls, folder: Path) -> "Proposals":
        """Reads the proposals as they are saved in an iteration's folder."""
        return restore(folder / PROPOSALS_FILE, cls) or cls()

    @classmethod
    def current(cls, iteration: Iteration) -> "Proposals":
        """Reads the proposals, and marks open ones as outdated if the comments have changed."""
        proposals = cls.of(iteration.folder)
        latest = feedback_digest(iteration) if proposals.open else ""
        for edit in proposals.open:
            if edit.feedback not in (None, latest):
                edit.status = "outdated"
                edit.note = "It is older than the latest feedback. `evallib propose` asks again."
        return proposals

    def save(self, iteration: Iteration) -> None:
        """Saves the proposals, without losing what another process has decided meanwhile."""
        with locked(iteration.folder, "proposals"):
            self.catch_up(iteration)
            save(iteration.folder / PROPOSALS_FILE, self)

    def catch_up(self, iteration: Iteration) -> None:
        """Takes in what was proposed or decided elsewhere, as while a picker stood open."""
        ours = {edit.number: edit for edit in self.edits}
        for saved in self.of(iteration.folder).edits:
            if not (edit := ours.get(saved.number)):
                self.edits.append(saved)
            elif saved.status == "accepted" or (saved.status, edit.status) == ("rejected", "open"):
                edit.status, edit.accepted_after = saved.status, saved.accepted_after

    def mark_clashes(self, files: Mapping[str, bytes]) -> None:
        """Notes in each open edit which others change some of the same words."""
        places = [(edit, edit.place_in(files.get(edit.file, b""))) for edit in self.open]
        for edit, place in places:
            edit.clashes = [
                other.number
                for other, there in places
                if other is not edit
                and other.file == edit.file
                and max(place.start, there.start) < min(place.stop, there.stop)
            ]

    def clashing_with(self, edit: Edit) -> list[Edit]:
        """Returns the edits that an open one clashes with, unless they have been ruled out."""
        others = self.pick(edit.clashes) if edit.status == "open" else []
        return [other for other in others if other.status in ("open", "accepted")]

    @property
    def open(self) -> list[Edit]:
        """The edits that wait for a decision."""
        return [edit for edit in self.edits if edit.status == "open"]

    def pick(self, numbers: Sequence[int]) -> list[Edit]:
        """Returns the edits with these numbers, and refuses a number that none has."""
        by_number = {edit.number: edit for edit in self.edits}
        if unknown := set(numbers) - by_number.keys():
            raise InputError(f"There is no edit {min(unknown)}. There are {len(by_number)}.")
        return [by_number[number] for number in dict.fromkeys(numbers)]


DRAFTS_FILE = "drafts.json"
FILE_NAME = r"^\w[\w.-]*(/\w[\w.-]*)*$"
FileName = Annotated[str, StringConstraints(pattern=FILE_NAME)]
ALWAYS_WRITTEN = ("prompt", "files", "expected_output", "assertions")
NOWHERE = Path(__file__).resolve()  # being no folder, it holds no file that a draft could name
OUR_PLACE = re.compile(rf"^.*?{DRAFTS_FILE}[,:] (evals item 1:? )?")  # opens the reader's errors
OUTSIDE = re.compile(r"^([/\\~]|\w:)|(^|[/\\])\.\.([/\\]|$)")


class DraftCase(BaseModel):
    """A case that is in no suite yet: its row of evals.json, with the texts of its own files.

    The suite's reader checks it. It has no field for the network, a `repo` or anyone else's file.
    """

    model_config = ConfigDict(extra="forbid")

    name: str = ""
    prompt: str
    follow_ups: list[str] = []
    user: str = ""
    setup: str = ""  # shell commands, or the name of one of `scripts`
    env: dict[str, str] = {}
    stand_ins: dict[str, Any] = {}
    tools: list[dict[str, Any]] = []
    expected_output: str = ""
    assertions: list[Any] = []  # sentences or typed checks; a `command` may name one of `scripts`
    inputs: dict[FileName, str] = {}  # the files that the agent gets
    scripts: dict[FileName, str] = {}  # the files that it never gets
    labelled_by: str | None = MODEL

    @classmethod
    def of(cls, **fields: Any) -> "DraftCase":
        """Make a draft, or raise InputError with what is wrong with it."""
        try:
            return cls(**fields)
        except ValidationError as fault:
            raise InputError(complaint(fault)) from None

    def but(self, **changes: Any) -> "DraftCase":
        """Give a copy with these fields changed, or raise InputError."""
        return self.of(**self.model_dump() | changes)

    @property
    def files(self) -> dict[str, str]:
        """The text of its input files, by their paths within the skill."""
        return _in_own_folder("evals/files", self.inputs)

    @property
    def script_files(self) -> dict[str, str]:
        """The text of its scripts, by their paths within the skill."""
        return _in_own_folder("evals/scripts", self.scripts)

    def as_written(self) -> dict[str, Any]:
        """Give its row of evals.json, without an id."""
        paths = dict(zip(self.scripts, self.script_files, strict=True))
        row = self.model_dump(exclude={"inputs", "scripts"})
        row["setup"] = paths.get(self.setup, self.setup)
        for check in row["assertions"]:
            if isinstance(check, dict) and str(check.get("command")) in paths:
                check["command"] = paths[check["command"]]
        row = {"name": self.name, "prompt": self.prompt, "files": list(self.files), **row}
        return {key: value for key, value in row.items() if value or key in ALWAYS_WRITTEN}

    def case(self, number: int = 1) -> Case:
        """Give the case as it will be read once saved, so that its results then still hold."""
        row = json.dumps({"evals": [{"id": number} | self.as_written()]})
        document = load_text(NOWHERE / DRAFTS_FILE, row, Names())
        document.unsaved = {NOWHERE / n: text.encode() for n, text in self.script_files.items()}
        [case] = read_cases(document)
        if document.problems:
            raise InputError(document.problems[0].message)
        case.drafted_files = self.files
        return case

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        for names in (self.inputs, self.scripts):
            places = [PurePosixPath(name.casefold()) for name in names]
            if len(set(places).difference(*(place.parents for place in places))) < len(places):
                raise ValueError("Two of its files, or a file and a folder, have one name")
        try:
            case = self.case()
        except InputError as fault:
            raise ValueError(OUR_PLACE.sub("", str(fault)).rstrip(".")) from None
        for file in filter(None, (check.file for check in case.assertions)):
            if OUTSIDE.search(file):
                raise ValueError(f"A check reads {file}, which is outside the trial's folder")
        return self


def _in_own_folder(parent: str, files: dict[str, str]) -> dict[str, str]:
    return {f"{parent}/drafted-{digest(files)[:6]}/{name}": text for name, text in files.items()}


def next_id(cases: Sequence[Case]) -> int:
    """Give the id for a case that is added to these."""
    return max([len(cases), *(case.id for case in cases if isinstance(case.id, int))]) + 1


class Drafts(BaseModel):
    """The drafts that wait, and what keeps earlier ones from being drafted or paid for again."""

    queries: list[Query] = []
    cases: list[DraftCase] = []
    former_queries: list[Query] = []  # drafts that the author has saved, corrected or discarded
    former_prompts: list[str] = []  # the prompts of such drafted cases
    dismissed: list[str] = []  # digests of all that an editor offered, and the author decided on
    batches: list[str] = []  # a digest of each request for drafts that a notebook has finished

    @classmethod
    def of(cls, workspace: Path, suite: Suite) -> "Drafts":
        """Read a workspace's drafts, without those that the suite holds."""
        found = restore(workspace / DRAFTS_FILE, cls) or cls()
        keys, prompts = {q.key for q in suite.queries}, {fold(c.prompt) for c in suite.cases}
        return cls(
            queries=[query for query in found.queries if query.key not in keys],
            cases=[case for case in found.cases if fold(case.prompt) not in prompts],
            former_queries=[query for query in found.former_queries if query.key not in keys],
            former_prompts=[text for text in found.former_prompts if fold(text) not in prompts],
            dismissed=found.dismissed,
            batches=found.batches,
        )

    @property
    def has_rows(self) -> bool:
        return bool(self.queries or self.cases)

    def lacked_by(self, suite: Suite) -> "Drafts":
        """Give the drafts of each kind, queries or cases, that a suite has none of."""
        return Drafts(
            queries=[] if suite.queries else self.queries, cases=[] if suite.cases else self.cases
        )

    def add_to(self, suite: Suite) -> list[Case]:
        """Add the drafts to a suite in memory, with the ids that saving gives. Gives the cases."""
        numbered = enumerate(self.cases, next_id(suite.cases))
        cases = [draft.case(number) for number, draft in numbered]
        for case in cases:
            case.conditions = case.conditions.over(suite.shared).over(suite.rubric.conditions)
        suite.queries += self.queries
        suite.cases += cases
        return cases

    def accepted(self) -> "Drafts":
        """Give copies of the waiting drafts that are no longer marked as a model's."""
        unmarked = {"labelled_by": None}
        return Drafts(
            queries=[query.model_copy(update=unmarked) for query in self.queries],
            cases=[case.model_copy(update=unmarked) for case in self.cases],
        )

    @classmethod
    @contextmanager
    def editing(cls, workspace: Path) -> Iterator["Drafts"]:
        """Lock and read the file, and save it when the block ends."""
        reserve(workspace, [DRAFTS_FILE], "--workspace")
        with locked(workspace, "drafts"):
            yield (drafts := cls.of(workspace, Suite()))
            save(workspace / DRAFTS_FILE, drafts, generator="evallib")
