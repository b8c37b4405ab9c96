"""A suite: all that the author wrote to test one skill, whichever files it came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case
from evallib.suite.documents import Problem
from evallib.suite.queries import Query
from evallib.suite.rubric import Rubric
from evallib.suite.text import digest, fold

Kind = Literal["triggers", "evals", "rubric", "behaviour"]
PLACEHOLDER = "TODO(evallib)"


class Mixed(NamedTuple):
    """What a file of cases holds of queries, or the reverse. A file of their own comes first."""

    file: Path
    queries: list[Query]
    cases: list[Case]


class Suite(BaseModel):
    """Everything that the author wrote to test one skill."""

    queries: list[Query] = []
    cases: list[Case] = []
    rubric: Rubric = Rubric()
    behaviours: list[Behaviour] = []
    rivals_queries: list[Query] = []  # their positives, as negatives: tuning must not steal them
    problems: list[Problem] = []
    ignored: list[str] = []  # what trials do not get as git ignores it, from the skill's folder
    included: set[Path] = Field(default=set(), exclude=True)  # what they get all the same
    sources: dict[str, Path] = Field(default={}, exclude=True)  # by kind
    private: set[Path] = Field(default=set(), exclude=True)  # files that hold answers
    beside: dict[str, Path] = Field(default={}, exclude=True)  # what script checks can read
    parts: set[Path] = Field(default=set(), exclude=True)  # the files of another tool's suite
    mixed: list[Mixed] = Field(default=[], exclude=True)

    @property
    def digest(self) -> str:
        others: Any = {
            "problems": True,
            "ignored": True,
            "rivals_queries": True,
            "queries": {"__all__": {"tags"}},
            "cases": {"__all__": {"tags", "labelled_by"}},
            "behaviours": {"__all__": {"documents"}},
        }
        return digest(self.model_dump(mode="json", exclude=others, exclude_defaults=True))

    @property
    def files(self) -> set[Path]:
        """All that it was read from."""
        return {*self.sources.values(), *self.parts}

    def keep_tagged(self, tags: Sequence[str]) -> None:
        """With no tags, everything stays."""
        if tags:
            self.queries = [query for query in self.queries if has_any(query.tags, tags)]
            self.cases = [case for case in self.cases if has_any(case.tags, tags)]
            self.behaviours = []


def has_any(tags: Sequence[str], wanted: Sequence[str]) -> bool:
    return not set(map(fold, tags)).isdisjoint(map(fold, wanted))
