"""drafts.json: a model's queries and cases, which wait in the workspace until they are accepted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from evallib.store.files import locked, reserve, restore, save
from evallib.suite.names import MODEL as MODEL
from evallib.suite.queries import Query
from evallib.suite.text import digest, fold
from evallib.suite.whole import Suite

FILE = "drafts.json"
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
    former_queries: list[Query] = []  # saved, corrected or discarded by the author
    former_prompts: list[str] = []  # the same, of cases
    batches: list[str] = []  # a digest of each request for drafts that a notebook has finished

    @classmethod
    def of(cls, workspace: Path, suite: Suite) -> "Drafts":
        """Read a workspace's drafts, without those that the suite holds."""
        found = restore(workspace / FILE, cls) or cls()
        keys, prompts = {q.key for q in suite.queries}, {fold(c.prompt) for c in suite.cases}
        return cls(
            queries=[query for query in found.queries if query.key not in keys],
            cases=[case for case in found.cases if fold(case.prompt) not in prompts],
            former_queries=[query for query in found.former_queries if query.key not in keys],
            former_prompts=[text for text in found.former_prompts if fold(text) not in prompts],
            batches=found.batches,
        )

    def retire(self, queries: Sequence[Query], cases: Sequence[DraftCase]) -> None:
        """Move those of the given drafts that wait to the former ones."""
        keys, prompts = {query.key for query in queries}, {case.prompt for case in cases}
        self.former_queries += [query for query in self.queries if query.key in keys]
        self.former_prompts += [case.prompt for case in self.cases if case.prompt in prompts]
        self.queries = [query for query in self.queries if query.key not in keys]
        self.cases = [case for case in self.cases if case.prompt not in prompts]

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
        reserve(workspace, [FILE], "--workspace")
        with locked(workspace, "drafts"):
            yield (drafts := cls.of(workspace, Suite()))
            save(workspace / FILE, drafts, generator="evallib")
