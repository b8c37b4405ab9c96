"""Ties a suite's checks to the passages of the skill that they test, and gives the coverage.

An author does that with `rule`. What a model has said of the other checks is saved as `Ties`, in
the workspace so that it is asked once, and in each iteration so that its report never changes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from evallib.store.files import restore, save
from evallib.store.iteration import Iteration
from evallib.store.snapshot import without_private
from evallib.store.ties import PassageKind, Tie, Ties
from evallib.store.trials import checks_of
from evallib.store.workspace import SHARED, WorkspaceState
from evallib.suite.assertions import SCORING, Assertion
from evallib.suite.cases import Case
from evallib.suite.documents import MAIN, main_files, read_documents
from evallib.suite.passages import Passage, passages_of
from evallib.suite.quotations import Quotations
from evallib.suite.rubric import Step
from evallib.suite.suite import Suite
from evallib.suite.text import PROHIBITION, as_text, digest
from evallib.suite.trial_files import named_files

TIES = "links.json"
Source = Literal["check", "step", "forbidden", "compliance", "behaviour"]


@dataclass(frozen=True)
class Check:
    """Anything in a suite that can test a passage: a check, a step or a forbidden action."""

    source: Source
    identity: str  # what its verdicts name it by
    text: str
    rule: str
    is_guard: bool = False  # whether it forbids something, or must pass
    details: str = ""  # what it looks for, where its text may not say
    case: int | str | None = None  # None if it is the rubric's
    task: str = ""  # what the agent is asked in that case
    expected: str = ""  # that case's expected output
    held_out: bool = False

    @cached_property
    def key(self) -> str:
        """A digest of all that a model is told of it."""
        return digest(self.source, self.text, self.details, self.task, self.expected)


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
    without_shared = rubric.model_copy(update={"quality_checks": []})
    for case in suite.cases:
        own = _of_assertions("check", checks_of(case, without_shared))
        for check in (*own, *_of_steps("step", case.golden_path)):
            check = replace(check, task=case.prompt, expected=case.expected_output)
            yield replace(check, case=case.id, held_out=case.held_out)
    if suite.cases:
        yield from _of_assertions("check", checks_of(Case(id="", prompt=""), rubric))
        yield from _of_assertions("compliance", {one.text: one for one in rubric.compliance_checks})
        yield from _of_steps("forbidden", rubric.forbidden)
    if any(not case.golden_path for case in suite.cases):
        yield from _of_steps("step", rubric.golden_path)
    for behaviour in suite.behaviours:
        said = (text for role, text in behaviour.turns if role == "user")
        task = "\n".join(filter(None, [behaviour.scenario, *said]))
        for one in behaviour.checks:
            is_guard = one.anti or _negates(one.text)
            check = Check("behaviour", one.wording, one.wording, one.rule, is_guard)
            yield replace(check, case=behaviour.name, task=task, held_out=behaviour.held_out)


def _of_assertions(source: Source, checks: Mapping[str, Assertion]) -> Iterator[Check]:
    aside = {"text", "rule", "penalty", "scripts", "reference", *SCORING}
    for identity, one in checks.items():
        if one.type != "unsupported":  # which is never graded
            forbids = one.forbids or one.negated or not one.exists
            is_guard = one.must_pass or forbids or (one.type == "judge" and _negates(one.text))
            details = one.model_dump(mode="json", exclude_defaults=True, exclude=aside)
            yield Check(source, identity, one.text, one.rule, is_guard, as_text(details or ""))


def _of_steps(source: Source, steps: Sequence[Step]) -> Iterator[Check]:
    for step in steps:
        details = step.model_dump(exclude_defaults=True, include={"tool", "pattern", "when"})
        is_guard = source == "forbidden"
        yield Check(source, step.text, step.text, step.rule, is_guard, as_text(details or ""))


def _negates(text: str) -> bool:
    return bool(PROHIBITION.search(text))


class SkillMap:
    """A skill's passages, each with the checks that test it."""

    def __init__(self, passages: Sequence[Passage], suite: Suite, ties: Ties | None = None) -> None:
        self.passages = passages
        self.ties = ties or Ties()
        self.quotations = Quotations(passages)
        self.links: list[Link] = []
        self.untied: list[Check] = []  # the checks that a model has still to be asked about
        self._in_use: dict[str, Tie] = {}
        for check in checks_in(suite) if passages else ():
            if named := self.quotations.named_by(check.rule):
                self.links += [Link(passage, check, "author") for passage in named]
            elif tie := next(filter(self._holds, self.ties.checks.get(check.key, ())), None):
                self._in_use[check.key] = tie
                tied = (passage for key in tie.passages for passage in self._by_key[key])
                self.links += [Link(passage, check, "model") for passage in tied]
            else:
                self.untied.append(check)

    @classmethod
    def of(cls, iteration: Iteration) -> "SkillMap":
        return cls(passages_in(iteration), iteration.suite, ties_of(iteration))

    def _holds(self, tie: Tie) -> bool:
        """Whether what a model said still applies to these passages."""
        if tie.passages:
            return all(key in self._by_key for key in tie.passages)
        return tie.among == self._all_passages

    def tie_to(self, passages: Sequence[Passage]) -> Tie:
        """Make the record of a model's word that a check tests these passages, or none."""
        keys = list(dict.fromkeys(passage.key for passage in passages))
        return Tie(passages=keys) if keys else Tie(among=self._all_passages)

    @cached_property
    def _all_passages(self) -> str:
        return digest(sorted(self._by_key))

    @cached_property
    def _by_key(self) -> dict[str, list[Passage]]:
        by_key = defaultdict(list)
        for passage in self.passages:
            by_key[passage.key].append(passage)
        return dict(by_key)

    @cached_property
    def _checks(self) -> dict[str, list[Check]]:
        by_place = defaultdict(list)
        for link in self.links:
            by_place[link.passage.place].append(link.check)
        return by_place

    def checks(self, passage: Passage) -> list[Check]:
        return self._checks.get(passage.place, [])

    def kind(self, passage: Passage) -> PassageKind:
        """Give what a model took a passage for. One that has a check is never background."""
        kind = self.ties.kinds.get(passage.key, "instruction")
        return "instruction" if kind == "background" and self.checks(passage) else kind

    def is_protected(self, passage: Passage) -> bool:
        """Whether a passage may forbid something, and so is never proposed for removal."""
        if self.kind(passage) == "prohibition" or any(one.is_guard for one in self.checks(passage)):
            return True
        return any(map(_negates, (passage.text, *passage.above)))

    @property
    def ties_in_use(self) -> Ties:
        """The ties without those of other versions of the skill or the suite."""
        kinds = {key: kind for key, kind in self.ties.kinds.items() if key in self._by_key}
        return Ties(kinds=kinds, checks={key: [tie] for key, tie in self._in_use.items()})

    @property
    def untested(self) -> list[Passage]:
        """The passages that tell the agent something, and have no check."""
        unchecked = (one for one in self.passages if not self.checks(one))
        return [one for one in unchecked if self.kind(one) != "background"]

    @property
    def coverage(self) -> Coverage:
        telling = [one for one in self.passages if self.kind(one) != "background"]
        tested = [one for one in telling if self.checks(one)]
        return Coverage(len(tested), len(telling), len(self.untied))


def passages_in(iteration: Iteration) -> list[Passage]:
    """Give the passages of the skill as it was measured. No private file has any."""
    manifest, home = iteration.manifest, iteration.staged()
    if not (manifest.listed_as and home.is_dir()):
        return []
    files = read_documents(named_files(home, limited=False))
    main = main_files(unit) if manifest.plugin and (unit := iteration.skill()) else MAIN
    return passages_of(without_private(iteration, files) if len(files) > 1 else files, main)


def ties_of(iteration: Iteration) -> Ties:
    """Read what a model had said when the iteration was last measured."""
    return restore(iteration.folder / TIES, Ties) or Ties()


def ties_for(iteration: Iteration, workspace: Path) -> Ties:
    """Give an iteration's own ties, brought up to date with those of its workspace."""
    return ties_of(iteration) | WorkspaceState.of(workspace).ties


def take_ties(iteration: Iteration, more: Ties) -> None:
    """Add ties to an iteration's own, from its workspace or from a baseline's summary."""
    if (ties := (own := ties_of(iteration)) | more) != own:
        save(iteration.folder / TIES, ties)


def keep_ties(iteration: Iteration, workspace: Path, new: Ties) -> None:
    """Save a model's new ties, and leave the iteration and its workspace knowing the same."""
    shared = WorkspaceState.of(workspace).ties
    take_ties(iteration, shared | new)
    if shared | (ties := ties_of(iteration)) != shared and (workspace / SHARED).exists():
        with WorkspaceState.editing(workspace) as state:
            state.ties |= ties


def keep_kinds(iteration: Iteration, workspace: Path, kinds: Mapping[Passage, PassageKind]) -> None:
    """Save the kinds that a model gave to passages."""
    keep_ties(iteration, workspace, Ties(kinds={one.key: kind for one, kind in kinds.items()}))
