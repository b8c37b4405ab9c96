"""Defines the form into which each tool's tests are read, and opens a suite's files safely."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from evallib.errors import InputError
from evallib.suite.assertions import Assertion
from evallib.suite.names import Names, listed
from evallib.suite.parsing import Document, load, passed_over, warning
from evallib.suite.text import as_text, clip


@dataclass
class ToolTest:
    """One test, task or scenario. It becomes a query, a case or both."""

    name: str
    prompt: str
    document: Document  # the file that the test is written in
    place: str = ""
    owners: set[str] = field(default_factory=set)  # the skills that it says it is about
    loads: dict[str, bool] = field(default_factory=dict)  # whether each skill should load
    checks: list[Assertion] = field(default_factory=list)
    unmapped: list[str] = field(default_factory=list)  # checks with no counterpart here
    answer: str = ""  # the exact reply that its only check asks for; maybe a skill's name
    case: dict[str, Any] = field(default_factory=dict)  # further fields of a Case

    def make(self, kind: str, **fields: Any) -> Assertion:
        if "values" in fields:
            fields["values"] = [as_text(value) for value in listed(fields["values"])]
        return self.document.build(Assertion, self.place, {"text": "", "type": kind} | fields)

    def add(self, name: str, parts: Iterable[Assertion], *, negated: bool = False) -> None:
        """Add one check, which passes if all of its parts do."""
        if not (parts := list(parts)):
            self.cannot_run(name)
        elif len(parts) == 1 and not negated:
            self.checks.append(parts[0].model_copy(update={"text": name}))
        else:
            self.checks.append(Assertion(text=name, type="all", parts=parts, negated=negated))

    def cannot_run(self, name: str) -> None:
        """Keep a check as one with no verdict, so that no answer rests on the others alone."""
        self.unmapped.append(name)
        self.checks.append(Assertion(text=name, type="unsupported"))

    @contextmanager
    def weighing(self, weight: Any) -> Iterator[None]:
        """Give this weight, if there is one, to the checks added within the block."""
        first = len(self.checks)
        yield
        for check in self.checks[first:] if weight is not None else ():
            check.weight = self.make("judge", weight=weight).weight

    def judge(self, text: Any) -> None:
        if sentence := as_text(text or "").strip():
            self.checks.append(Assertion(text=sentence))
        else:
            self.cannot_run("an empty criterion")


class Format(Protocol):
    """What the module of each tool's format has."""

    SIGN: re.Pattern[bytes]  # a file without it is not worth parsing

    def recognises(self, document: Document) -> bool: ...

    def tests(self, files: "SuiteFiles") -> Iterator[ToolTest]: ...


@dataclass
class SuiteFiles:
    """A suite's first file, and those that it brings in."""

    first: Document
    others: list[Document] = field(default_factory=list)
    texts: set[Path] = field(default_factory=set)

    def find(self, pattern: str, *roots: Path) -> list[Path]:
        """Find files by a glob. A suite is untrusted, so hidden and outside files are left out."""
        top, pattern = _top(self.first.path), pattern.replace("\\", "/")
        if not pattern.strip("./") or Path(pattern).anchor or "\0" in pattern:
            return []
        for root in roots or [self.first.path.parent]:
            found = [file.resolve() for file in sorted(root.glob(pattern))]
            within = [file for file in found if file.is_file() and file.is_relative_to(top)]
            if files := [file for file in within if not _is_hidden(file.relative_to(top))]:
                return files
        return []

    def load(self, patterns: Any, *roots: Path, names: Names | None = None) -> Iterator[Document]:
        absent = []
        for pattern in map(str, listed(patterns)):
            if not (files := self.find(pattern, *roots)):
                absent.append(pattern)
            for file in files:
                try:
                    self.others.append(load(file, names))
                    yield self.others[-1]
                except InputError as fault:
                    self.first.noticed.append(warning("unread", passed_over(file, fault)))
        if absent:
            self.first.warn("unread", "", f"not found: {clip(', '.join(absent), 400)}.")


def _top(file: Path) -> Path:
    """The repository's root or, with none, the folder above the suite's."""
    above = file.resolve().parents
    homes = (one.parent for one in reversed(above[:5]) if re.fullmatch("evals?|tests?", one.name))
    return next((one for one in above[:6] if (one / ".git").exists()), next(homes, above[0]))


def _is_hidden(file: Path) -> bool:
    return file.name.startswith(".") or ".git" in file.parts


def fields_of(document: Document, node: Any, place: str, *used: str) -> dict[str, Any]:
    """Return a mapping, or an empty one for None. Fields not in `used` get a warning later."""
    if node is not None and not isinstance(node, dict):
        raise document.refuse(place, f"expected `key: value` lines here, not {node!r:.40}.")
    document.use(node := node or {}, place, used)
    return dict(node)


def shown(values: Any) -> str:
    return clip(", ".join(f"`{as_text(value)}`" for value in listed(values)), 200)
