"""Ties a suite's checks to the passages of the skill that they test, and gives the coverage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from evallib.store.iteration import Iteration
from evallib.store.trials import checks_of
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from evallib.suite.passages import Passage, passages_of, quoted_in
from evallib.suite.suite import Suite
from evallib.suite.text import NEGATION

Kind = Literal["instruction", "prohibition", "background"]
Source = Literal["check", "step", "forbidden", "compliance", "behaviour"]


@dataclass(frozen=True)
class Check:
    """Anything in a suite that can test a passage: a check, a step or a forbidden action."""

    source: Source
    identity: str  # what its verdicts name it by
    text: str
    rule: str
    is_guard: bool = False  # whether it forbids something, or must pass
    case: int | str | None = None  # None if it is the rubric's
    held_out: bool = False


class Link(NamedTuple):
    passage: Passage
    check: Check
    linked_by: Literal["author", "model"]


class Coverage(NamedTuple):
    """How many of the passages that tell the agent something have a check."""

    tested: int
    passages: int
    untied: int  # the checks that no `rule` ties to a passage, and no model has been asked about

    @property
    def share(self) -> float | None:
        return self.tested / self.passages if self.passages else None


def checks_in(suite: Suite) -> Iterator[Check]:
    """Give every check that a run would grade. The rubric's need a case to be graded on."""
    rubric = suite.rubric
    for case in suite.cases:
        own = checks_of(case, rubric.model_copy(update={"quality_checks": []}))
        for name, one in own.items():
            if one.type != "unsupported":
                yield Check("check", name, one.text, one.rule, _guards(one), case.id, case.held_out)
        for step in case.golden_path:
            yield Check("step", step.text, step.text, step.rule, False, case.id, case.held_out)
    if suite.cases:
        for name, one in checks_of(Case(id="", prompt=""), rubric).items():
            if one.type != "unsupported":
                yield Check("check", name, one.text, one.rule, _guards(one))
        for one in rubric.compliance_checks:
            if one.type != "unsupported":
                yield Check("compliance", one.text, one.text, one.rule, _guards(one))
        for step in rubric.forbidden:
            yield Check("forbidden", step.text, step.text, step.rule, is_guard=True)
    if any(not case.golden_path for case in suite.cases):
        for step in rubric.golden_path:
            yield Check("step", step.text, step.text, step.rule)
    for behaviour in suite.behaviours:
        for its in behaviour.checks:
            place = (behaviour.name, behaviour.held_out)
            yield Check("behaviour", its.wording, its.wording, its.rule, its.anti, *place)


def _guards(check: Assertion) -> bool:
    return check.must_pass or check.forbids or check.negated or not check.exists


class SkillMap:
    """A skill's passages, each with the checks that test it."""

    def __init__(self, passages: Sequence[Passage], suite: Suite) -> None:
        self.passages = passages
        self.links: list[Link] = []
        self.untied: list[Check] = []
        for check in checks_in(suite):
            named = quoted_in(check.rule, passages)
            self.links += [Link(passage, check, "author") for passage in named]
            if not named:
                self.untied.append(check)

    @classmethod
    def of(cls, iteration: Iteration) -> "SkillMap":
        files = iteration.files() if iteration.manifest.listed_as else {}
        return cls(passages_of(files), iteration.suite)

    @cached_property
    def _checks(self) -> dict[str, list[Check]]:
        by_place = defaultdict(list)
        for link in self.links:
            by_place[link.passage.place].append(link.check)
        return by_place

    def checks(self, passage: Passage) -> list[Check]:
        return self._checks.get(passage.place, [])

    def kind(self, passage: Passage) -> Kind:
        return "instruction"

    def is_protected(self, passage: Passage) -> bool:
        """Whether a passage may forbid something, and so is never proposed for removal."""
        if self.kind(passage) == "prohibition" or any(one.is_guard for one in self.checks(passage)):
            return True
        return any(map(NEGATION.search, (passage.text, *passage.above)))

    @property
    def coverage(self) -> Coverage:
        telling = [one for one in self.passages if self.kind(one) != "background"]
        tested = [one for one in telling if self.checks(one)]
        return Coverage(len(tested), len(telling), len(self.untied))
