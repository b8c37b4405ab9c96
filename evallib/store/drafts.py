"""drafts.json: a model's queries and cases, which wait in the workspace until they are accepted."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from evallib.store.files import locked, restore, save
from evallib.store.published import reserve
from evallib.suite.names import MODEL as MODEL
from evallib.suite.queries import Query
from evallib.suite.text import digest, fold
from evallib.suite.whole import Suite

FILE = "drafts.json"
FILE_NAME = r"^\w[\w.-]*(/\w[\w.-]*)*$"


class DraftCase(BaseModel):
    prompt: str
    expected_output: str = ""
    assertions: list[str] = []
    inputs: dict[Annotated[str, StringConstraints(pattern=FILE_NAME)], str] = {}  # text, by name
    labelled_by: str | None = MODEL

    @property
    def files(self) -> dict[str, str]:
        """Its inputs, by their paths within the skill."""
        home = f"evals/files/drafted-{digest(self.inputs)[:6]}"
        return {f"{home}/{name}": text for name, text in self.inputs.items()}

    def as_written(self) -> dict[str, Any]:
        """A row of evals.json, but for its id."""
        row = self.model_dump(exclude={"inputs"}, exclude_none=True)
        return {"prompt": self.prompt, "files": list(self.files), **row}


class Drafts(BaseModel):
    queries: list[Query] = []
    cases: list[DraftCase] = []

    @classmethod
    def of(cls, workspace: Path, suite: Suite) -> "Drafts":
        """Those that the suite does not hold yet."""
        found = restore(workspace / FILE, cls) or cls()
        keys, prompts = {q.key for q in suite.queries}, {fold(c.prompt) for c in suite.cases}
        return cls(
            queries=[query for query in found.queries if query.key not in keys],
            cases=[case for case in found.cases if fold(case.prompt) not in prompts],
        )

    def accepted(self) -> "Drafts":
        """The same, as a person's."""
        unmarked = {"labelled_by": None}
        return Drafts(
            queries=[query.model_copy(update=unmarked) for query in self.queries],
            cases=[case.model_copy(update=unmarked) for case in self.cases],
        )

    @classmethod
    @contextmanager
    def editing(cls, workspace: Path) -> Iterator["Drafts"]:
        reserve(workspace, [FILE], "--workspace")
        with locked(workspace, "drafts"):
            yield (drafts := cls.of(workspace, Suite()))
            save(workspace / FILE, drafts, generator="evallib")
