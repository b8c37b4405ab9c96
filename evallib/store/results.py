"""A trial's result as a summary has it, and the totals and tallies that runs are compared on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from evallib import unknowns
from evallib.store.drafts import MODEL
from evallib.store.records import Compliance, Grading, Verdict
from evallib.store.trials import Trial
from evallib.suite.needs import Need
from evallib.suite.text import digest
from evallib.unknowns import Rate

FORBIDDEN = "The agent does nothing that you forbade"  # is watched as if it were a check
OF_A_VERDICT = {"text", "check", "passed", "by"}
WHERE_SET = {"judged", "weight", "must_pass", "skill_only"}


class TrialResult(BaseModel):
    case: int | str
    name: str = ""
    key: str
    arm: str
    run: int
    tags: list[str] = []
    drafted: bool = False  # a model wrote its case, and nobody has accepted that
    attempt: str = ""  # a digest of all that the agent was given
    grading: str = ""  # and of all that it was graded by
    not_measured: str | None = None
    lacked: list[Need] = []
    hindered: bool = False
    stopped: str | None = None
    skill_used: bool | None = None
    shell: str | None = None
    time_seconds: float | None = None
    tokens: float | None = None
    compliance: float | None = None
    judged_compliance: float | None = None  # the judge's, where people's answers changed it
    conduct: Compliance | None = None
    execution: list[bool | None] = []
    assertions: list[Verdict] = []

    @staticmethod
    def row(trial: Trial) -> dict[str, Any]:
        grading, trace = trial.grading or Grading(), trial.trace
        conduct = grading.compliance
        return {
            "case": trial.case.id,
            "name": trial.case.title,
            "key": trial.case.key,
            "arm": trial.arm,
            "run": trial.number,
            "tags": trial.case.tags,
            "drafted": trial.case.labelled_by == MODEL,
            "attempt": trace.key if trace else "",
            "grading": "" if grading.error else grading.key,
            "carried_from": (trace and trace.carried) or None,
            "not_measured": trial.problem,
            "lacked": [need.model_dump() for need in trial.lacked],
            "hindered": trial.is_hindered,
            "stopped": (trace and trace.stopped) or None,
            "skill_available": trace and trace.skill_available,
            "skill_used": trace and trace.skill_used,
            "shell": trace and trace.shell,
            "time_seconds": trial.seconds,
            "tokens": trial.tokens,
            "pass_rate": grading.pass_rate,
            "compliance": conduct and conduct.score,
            "conduct": conduct
            and conduct.model_dump(exclude={"marks"}) | {"steps": _brief(conduct.steps)},
            "execution": [verdict.passed for verdict in grading.execution],
            "assertions": _brief(grading.expectations),
        }

    @classmethod
    def of(cls, trial: Trial) -> "TrialResult":
        return cls(**cls.row(trial))

    def rate_of(self, verdict: Verdict) -> Rate:
        return Rate.of(verdict.passed, bool(self.lacked))

    def rate(self, dimension: str, weights: Mapping[str, float] | None = None) -> Rate | None:
        """Its compliance or quality, or None. `weights` picks the checks, and weighs them anew."""
        if self.not_measured:
            return Rate()
        if dimension == "compliance" and self.compliance is not None:
            return Rate.of(self.compliance, bool(self.lacked))
        if dimension == "compliance":
            return self.conduct.rate(lacked=bool(self.lacked)) if self.conduct else None
        if weights is None:
            weights = {one.check: one.weight for one in self.assertions}
        each = [weights.get(one.check, 0) for one in self.assertions]
        return unknowns.mean(map(self.rate_of, self.assertions), each)

    def watched(self) -> Iterator[tuple[str, Verdict]]:
        """Each check, step and prohibition that one edit could lose, with its dimension."""
        yield from (("quality", one) for one in self.assertions if one.weight or one.must_pass)
        if not (conduct := self.conduct):
            return
        for step in conduct.steps:
            yield "compliance", step.model_copy(update={"check": f"step {step.text}"})
        kept = None if conduct.forbidden_unknown else not conduct.forbidden
        yield "compliance", Verdict(text=FORBIDDEN, check=FORBIDDEN, passed=kept, must_pass=True)


def _brief(verdicts: Iterable[Verdict]) -> list[dict[str, Any]]:
    return [
        one.model_dump(include=OF_A_VERDICT)
        | one.model_dump(include=WHERE_SET, exclude_defaults=True)
        for one in verdicts
    ]


def totals_by_repeat(trials: Sequence[TrialResult], dimension: str) -> list[Rate]:
    """Over all their cases, of those repeats in which anything was measured."""
    numbers = sorted({trial.run for trial in trials})
    totals = (total([t for t in trials if t.run == number], dimension) for number in numbers)
    return [one for one in totals if one and one.seen is not None]


def total(trials: Sequence[TrialResult], dimension: str) -> Rate | None:
    """The share of their checks that passed, or their mean compliance."""
    if dimension == "compliance":
        return unknowns.mean(filter(None, (trial.rate(dimension) for trial in trials)))
    rates = [(t.rate_of(one), one.weight) for t in trials for one in t.assertions]
    rates += [(Rate(), 1) for trial in trials if trial.not_measured]
    return unknowns.mean(*zip(*rates, strict=True)) if rates else None


class Tally(BaseModel):
    """How one check of one case came out in one arm's trials."""

    case: str  # its key
    check: str  # a digest of its identity
    dimension: str = "quality"
    name: str = ""  # the case's title and the check's words, unless the case is held out
    text: str = ""
    must_pass: bool = False
    drafted: bool = False
    by_person: bool = False
    passed: int = 0
    failed: int = 0
    unknown: int = 0

    @property
    def trials(self) -> int:
        return self.passed + self.failed + self.unknown

    @property
    def is_forbidden_action(self) -> bool:
        return self.check == digest(FORBIDDEN)


def tallies(trials: Iterable[TrialResult], *, named: bool = True) -> list[Tally]:
    found: dict[tuple[str, str], Tally] = {}
    for trial in trials:
        for dimension, verdict in trial.watched():
            if not (tally := found.get((trial.key, verdict.check))):
                tally = found[trial.key, verdict.check] = Tally(
                    case=trial.key,
                    check=digest(verdict.check),
                    dimension=dimension,
                    name=trial.name if named else "",
                    text=verdict.text if named else "",
                    must_pass=verdict.must_pass,
                    drafted=trial.drafted,
                )
            tally.by_person |= verdict.by == "person"
            lacked = bool(trial.lacked) and verdict.check != FORBIDDEN  # no lack excuses that
            if not (rate := Rate.of(verdict.passed, lacked)).is_known:
                tally.unknown += 1
            elif rate.seen:
                tally.passed += 1
            else:
                tally.failed += 1
    return list(found.values())


def tallies_in(trials: Sequence[Trial], arm: str) -> list[Tally]:
    """Those of held-out cases say neither which case it was nor which check."""
    own = [trial for trial in trials if trial.arm == arm]
    shown = tallies(TrialResult.of(trial) for trial in own if not trial.case.held_out)
    return shown + tallies((TrialResult.of(t) for t in own if t.case.held_out), named=False)
