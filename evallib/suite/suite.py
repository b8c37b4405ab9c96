"""The whole suite of one skill, and which part of it (queries, cases, rubric) a file holds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from evallib.errors import InputError
from evallib.suite.behaviour import Behaviour, is_behaviour
from evallib.suite.cases import Case, case_rows, has_labels, has_prompt, placed_cases, read_cases
from evallib.suite.names import by_plain_name
from evallib.suite.parsing import Document, Problem
from evallib.suite.queries import Query, read_queries
from evallib.suite.rows import has_checks
from evallib.suite.rubric import Rubric, is_rubric
from evallib.suite.text import digest, fold

SuitePart = Literal["triggers", "evals", "rubric", "behaviour"]
PLACEHOLDER = "TODO(evallib)"


class MixedFile(NamedTuple):
    """The queries in a file of cases, or the cases in a file of queries."""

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
    mixed: list[MixedFile] = Field(default=[], exclude=True)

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
        """All the files that the suite was read from."""
        return {*self.sources.values(), *self.parts}

    def keep_tagged(self, tags: Sequence[str]) -> None:
        """Keep only the queries and cases with one of these tags. With no tags, keep everything."""
        if tags:
            self.queries = [query for query in self.queries if has_any(query.tags, tags)]
            self.cases = [case for case in self.cases if has_any(case.tags, tags)]
            self.behaviours = []


def has_any(tags: Sequence[str], wanted: Sequence[str]) -> bool:
    return not set(map(fold, tags)).isdisjoint(map(fold, wanted))


def read_both(document: Document, kind: SuitePart) -> tuple[list[Query], list[Case]]:
    """Read a file's queries and its cases, since a file of one kind may hold the other too."""
    rows = [row for row, _ in case_rows(document)]
    if kind == "triggers":
        queries = read_queries(document)
        tasks = [row for row in rows if isinstance(row, dict) and has_checks(document, row)]
        if tasks or _has_list_of_cases(document):
            with _as_unread(document, "cases"):
                return queries, read_cases(document)
        return queries, []
    cases = read_cases(document)
    lists = by_plain_name(document.data).keys()
    if has_labels(document, rows) or any(map(document.names.list_label, lists)):
        with _as_unread(document, "queries"):
            return read_queries(document), cases
    return queries_of(cases), cases


@contextmanager
def _as_unread(document: Document, what: str) -> Iterator[None]:
    """Turn a fault in a file's lesser part into a warning, so that its main part is used."""
    opened = {key: one._replace(used=set(one.used)) for key, one in document.opened.items()}
    try:
        yield
    except InputError as fault:
        document.opened = opened
        cause = str(fault).removeprefix(f"{document.path}, ")
        document.warn("unread", "", f"not all of its {what} could be read. At {cause}")


def _has_list_of_cases(document: Document) -> bool:
    """Whether `evals` stands beside a list of queries."""
    placed = placed_cases(document)
    is_apart = len(placed) < len(case_rows(document)) or any(
        map(document.names.list_label, by_plain_name(document.data))
    )
    return is_apart and all(address[:1] == ("evals",) for _, _, address in placed) and bool(placed)


def queries_of(cases: Sequence[Case]) -> list[Query]:
    return [
        Query(text=case.prompt, expect="trigger" if case.should_trigger else "skip", tags=case.tags)
        for case in cases
        if case.should_trigger is not None
    ]


def kind_of(document: Document) -> SuitePart:
    """What a file holds, by its content first and its name second."""
    names = document.names
    data = document.data
    stem = document.path.stem.lower()
    keys = by_plain_name(data).keys()
    if is_behaviour(data):
        return "behaviour"
    rows = [row for row, _ in case_rows(document) if isinstance(row, dict)]
    prompts = [row for row in rows if has_prompt(document, row)]
    if not prompts and (is_rubric(data) or "rubric" in stem):
        return "rubric"

    def says_label(row: dict[str, Any]) -> bool:
        values = names.values(row, "label") + names.values(row, "kind")
        return any(names.label(value) in ("trigger", "skip") for value in values)

    def says_task(row: dict[str, Any]) -> bool:
        answers = [
            key for key in names.keys(row, "expected_output") if not names.means(key, "label")
        ]
        checks = names.values(row, "assertions")
        if says_label(row) and not named_evals:
            return any(isinstance(check, list) for check in checks)
        return bool(checks or answers or names.keys(row, "files"))

    named_evals = stem == "evals" or "evals" in keys
    if re.search("trigger|触发|觸發", stem) or any(map(names.list_label, keys)):
        return "triggers"
    if any(map(says_task, prompts)) and "stimuli" not in keys:
        return "evals"
    labelled = any(
        says_label(row) or names.keys(row, "route") or getattr(row, "heading", None) for row in rows
    )
    return "evals" if named_evals and not labelled else "triggers"


def kind_by_name(file: Path) -> SuitePart:
    if "rubric" in file.stem:
        return "rubric"
    return "triggers" if re.search("trigger|quer|prompt", file.stem) else "evals"
