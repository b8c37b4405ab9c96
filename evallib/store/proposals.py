"""What a model has proposed, which waits in the workspace until a person decides on it.

proposals.json holds an iteration's edits to the skill. drafts.json holds new queries and cases.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, StringConstraints

from evallib.errors import InputError
from evallib.store.files import locked, reserve, restore, save
from evallib.store.iteration import Iteration
from evallib.store.reviews import comments
from evallib.suite.cases import read_cases
from evallib.suite.names import MODEL
from evallib.suite.parsing import Document
from evallib.suite.queries import Query
from evallib.suite.suite import Suite
from evallib.suite.text import changed_lines, digest, fold

PROPOSALS_FILE = "proposals.json"


class Edit(BaseModel):
    """One proposed edit. `new` replaces `old` or, with no `old`, is appended to the file."""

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

    @property
    def key(self) -> tuple[str, str, str]:
        """What two proposals of the same edit have in common."""
        return self.file, self.old, self.new

    @property
    def diff(self) -> list[str]:
        """The lines that the edit removes and adds."""
        return changed_lines(self.old, self.new)

    def is_in(self, content: bytes) -> bool:
        """Returns whether the file has this edit already, so that it would be made twice."""
        text = content.decode(errors="replace").replace("\r\n", "\n")
        if not self.old:
            return bool(self.new.strip()) and f"\n{self.new.rstrip()}\n" in f"\n{text}\n"
        return self.old in self.new and self.new in text

    def applied(self, content: bytes) -> bytes:
        """Returns the file with this edit, and every other byte kept, or raises ValueError."""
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
                edit.status = saved.status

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


class DraftCase(BaseModel):
    """A case that a model wrote, with the text of its input files."""

    prompt: str
    expected_output: str = ""
    assertions: list[str] = []
    inputs: dict[Annotated[str, StringConstraints(pattern=FILE_NAME)], str] = {}  # text, by name
    labelled_by: str | None = MODEL

    @property
    def files(self) -> dict[str, str]:
        """The text of its input files, by their paths within the skill."""
        home = f"evals/files/drafted-{digest(self.inputs)[:6]}"
        return {f"{home}/{name}": text for name, text in self.inputs.items()}

    def as_written(self) -> dict[str, Any]:
        """Give its row of evals.json, without an id."""
        row = self.model_dump(exclude={"inputs"}, exclude_none=True)
        return {"prompt": self.prompt, "files": list(self.files), **row}


class Drafts(BaseModel):
    """The drafts that wait, and what keeps earlier ones from being drafted or paid for again."""

    queries: list[Query] = []
    cases: list[DraftCase] = []
    former_queries: list[Query] = []  # drafts that the author has saved, corrected or discarded
    former_prompts: list[str] = []  # the prompts of such drafted cases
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

    def add_to(self, suite: Suite) -> None:
        """Add the drafts as they will be read once saved, so that their results then still hold."""
        rows = [{"id": n} | case.as_written() for n, case in enumerate(self.cases, 1)]
        cases = read_cases(Document(Path(DRAFTS_FILE), data={"evals": rows})) if rows else []
        for case, draft in zip(cases, self.cases, strict=True):
            case.drafted_files = draft.files
            case.conditions = case.conditions.over(suite.rubric.conditions)
        suite.queries += self.queries
        suite.cases += cases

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
