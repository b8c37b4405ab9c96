"""Holds all of a skill's tests, and tells whether a file has queries, cases or a rubric."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from evallib.errors import InputError
from evallib.suite.behaviour import BEHAVIOUR_RULES, Behaviour, is_behaviour
from evallib.suite.cases import (
    CASE_RULES,
    Case,
    PlacedRow,
    case_rows,
    has_labels,
    has_prompt,
    mappings,
    read_cases,
    without_queries,
)
from evallib.suite.names import by_plain_name
from evallib.suite.parsing import Document, Problem
from evallib.suite.queries import Query, read_queries
from evallib.suite.rows import has_checks, says_to_load
from evallib.suite.rubric import RUBRIC_RULES, Rubric, is_among_steps, is_rubric
from evallib.suite.text import digest, fold
from evallib.suite.trial_setup import Conditions

SuitePart = Literal["triggers", "evals", "rubric", "behaviour"]
PLACEHOLDER = "TODO(evallib)"
ADDS_TO = "adds_to"  # above the cases, it names another tool's suite whose cases are used too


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
    rivals_queries: list[Query] = []  # other skills' queries, which tuning must not take over
    problems: list[Problem] = []
    ignored: list[str] = []  # the skill's files that trials do not get, since git ignores them
    included: set[Path] = Field(default=set(), exclude=True)  # paths that trials get anyway
    sources: dict[str, Path] = Field(default={}, exclude=True)  # the file of each kind of test
    private: set[Path] = Field(default=set(), exclude=True)  # files that hold answers
    beside: dict[str, Path] = Field(default={}, exclude=True)  # what script checks can read
    parts: set[Path] = Field(default=set(), exclude=True)  # the files of another tool's suite
    adds_to: Path | None = Field(default=None, exclude=True)  # such a suite, until it is found
    shared: Conditions = Field(default=Conditions(), exclude=True)  # for each case in its file
    mixed: list[MixedFile] = Field(default=[], exclude=True)

    @property
    def digest(self) -> str:
        others: Any = {
            "problems": True,
            "ignored": True,
            "rivals_queries": True,
            "queries": {"__all__": {"tags"}},
            "cases": {"__all__": {"tags": True, "labelled_by": True, **CASE_RULES}},
            "rubric": RUBRIC_RULES,
            "behaviours": {"__all__": {"documents": True, **BEHAVIOUR_RULES}},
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
    rows = case_rows(document)
    if kind == "triggers":
        queries = read_queries(document)
        tasks = [row for row in mappings(rows) if has_checks(document, row)]
        if tasks or _has_list_of_cases(document, rows):
            with _as_unread(document, "cases"):
                return queries, read_cases(document)
        return queries, []
    cases = read_cases(document)
    if has_labels(document, rows) or _has_labelled_lists(document):
        with _as_unread(document, "queries"):
            return read_queries(document), cases
    return queries_of(cases), cases


@contextmanager
def _as_unread(document: Document, what: str) -> Iterator[None]:
    """Turn a fault in a file's lesser part into a warning, so that its main part is used."""
    before = {key: one._replace(used=set(one.used)) for key, one in document.in_use.items()}
    try:
        yield
    except InputError as fault:
        document.in_use = before
        cause = str(fault).removeprefix(f"{document.path}, ")
        document.warn("unread", "", f"not all of its {what} could be read. At {cause}")


def _has_labelled_lists(document: Document) -> bool:
    return any(map(document.names.list_label, by_plain_name(document.data)))


def _has_list_of_cases(document: Document, rows: list[PlacedRow]) -> bool:
    """Whether `evals` stands beside a list of queries."""
    placed = without_queries(document, rows)
    is_apart = len(placed) < len(rows) or _has_labelled_lists(document)
    return is_apart and all(address[:1] == ("evals",) for _, _, address in placed) and bool(placed)


def queries_of(cases: Sequence[Case]) -> list[Query]:
    return [
        Query(text=case.prompt, expect="trigger" if case.should_trigger else "skip", tags=case.tags)
        for case in cases
        if case.should_trigger is not None
    ]


def kind_of(document: Document) -> SuitePart:
    """Tell what a file holds, by its content first and its name second."""
    if is_behaviour(document.data):
        return "behaviour"
    names = document.names  # taken before the rows, as a label that is only guessed decides nothing
    stem, keys = document.path.stem.lower(), by_plain_name(document.data)
    rows = mappings([row for row in case_rows(document) if not is_among_steps(row[2])])
    prompts = [row for row in rows if has_prompt(document, row)]
    if not prompts and (is_rubric(document.data) or "rubric" in stem):
        return "rubric"
    if re.search("trigger|触发|觸發", stem) or _has_labelled_lists(document):
        return "triggers"
    is_named_evals = stem == "evals" or "evals" in keys

    def says_task(row: dict[str, Any]) -> bool:
        checks = names.values(row, "assertions")
        if says_to_load(names, row) is not None and not is_named_evals:
            return any(isinstance(check, list) for check in checks)
        answers = (not names.means(key, "label") for key in names.keys(row, "expected_output"))
        return bool(checks or any(answers) or names.keys(row, "files"))

    if any(map(says_task, prompts)) and "stimuli" not in keys:
        return "evals"
    for row in rows:
        is_routed = names.keys(row, "route")
        if says_to_load(names, row) is not None or is_routed or getattr(row, "heading", None):
            return "triggers"
    return "evals" if is_named_evals else "triggers"


def kind_by_name(file: Path) -> SuitePart:
    if "rubric" in file.stem:
        return "rubric"
    return "triggers" if re.search("trigger|quer|prompt", file.stem) else "evals"
