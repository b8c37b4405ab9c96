"""The results of trials as summary.json stores them, with counts for each check, and reruns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, Field

from evallib import unknowns
from evallib.store.files import restore, save
from evallib.store.iteration import Iteration
from evallib.store.records import BehaviourResult, Compliance, Grading, Verdict
from evallib.store.trials import Trial, criteria_of
from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import CASE_RULES
from evallib.suite.dependencies import Need
from evallib.suite.names import MODEL
from evallib.suite.rubric import RUBRIC_RULES, Rubric
from evallib.suite.split import Burn
from evallib.suite.suite import has_any
from evallib.suite.text import digest, fold
from evallib.unknowns import Rate

FORBIDDEN = "The agent does nothing that you forbade"  # tallied as if it were a check
NO_DEPARTURE = "The agent keeps to the golden path"  # tallied as if it were a check
HELD_OUT_CASE = "a held-out case"
_digest = lru_cache(10_000)(digest)
OF_A_VERDICT = {"text", "check", "passed", "by"}
WHERE_SET = {"judged", "weight", "must_pass", "skill_only"}


class TrialResult(BaseModel):
    """One trial's verdicts and figures, without its transcript or its files."""

    case: int | str
    name: str = ""
    key: str
    arm: str
    run: int
    tags: list[str] = []
    held_out: bool = False  # if so, digests are stored in place of all its text
    drafted: bool = False  # a model wrote its case, and nobody has accepted that
    attempt: str = ""  # a digest of all that the agent was given
    grading: str = ""  # a digest of all that it was graded by
    not_measured: str | None = None
    lacked: list[Need] = []
    hindered: bool = False
    stopped: str | None = None
    skill_used: bool | None = None
    shell: str | None = None
    time_seconds: float | None = None
    tokens: int | float | None = None
    compliance: float | None = None
    judged_compliance: float | None = None  # the judge's, where people's answers changed it
    conduct: Compliance | None = None
    execution: list[bool | None] = []
    assertions: list[Verdict] = []

    # Only `as_row` writes these, so a held-out trial has none of them.
    carried_from: str | None = Field(default=None, exclude=True)
    skill_available: bool | None = Field(default=None, exclude=True)
    pass_rate: float | None = Field(default=None, exclude=True)

    @classmethod
    def of(cls, trial: Trial) -> "TrialResult":
        """Returns a trial's result, without the evidence for its verdicts."""
        grading, trace = trial.grading or Grading(), trial.trace
        if conduct := grading.compliance:
            conduct = conduct.model_copy(update={"marks": [], "steps": _bare(conduct.steps)})
        return cls(
            case=trial.case.id,
            name=trial.case.title,
            key=trial.case.key,
            arm=trial.arm,
            run=trial.number,
            tags=trial.case.tags,
            drafted=trial.case.labelled_by == MODEL,
            attempt=trace.key if trace else "",
            grading="" if grading.error else grading.key,
            carried_from=(trace and trace.carried) or None,
            not_measured=trial.problem,
            lacked=trial.lacked,
            hindered=trial.is_hindered,
            stopped=(trace and trace.stopped) or None,
            skill_available=trace.skill_available if trace else None,
            skill_used=trace.skill_used if trace else None,
            shell=trace.shell if trace else None,
            time_seconds=trial.seconds,
            tokens=trial.tokens,
            pass_rate=grading.pass_rate,
            compliance=conduct.score if conduct else None,
            conduct=conduct,
            execution=[verdict.passed for verdict in grading.execution],
            assertions=_bare(grading.expectations),
        )

    def as_row(self) -> dict[str, Any]:
        """Returns the result as a row of `tasks.trials` in summary.json, without blank keys."""
        row = self.model_dump(mode="json", exclude={"held_out", "assertions"})
        row["carried_from"], row["skill_available"] = self.carried_from, self.skill_available
        row["pass_rate"], row["assertions"] = self.pass_rate, list(map(_brief, self.assertions))
        if self.conduct:
            row["conduct"]["steps"] = list(map(_brief, self.conduct.steps))
            del row["conduct"]["marks"]
        if self.judged_compliance is None:
            del row["judged_compliance"]
        return row

    def anonymous(self) -> "TrialResult":
        """Returns a held-out trial's result, with digests in place of its case and checks."""

        def blinded(one: Verdict) -> Verdict:
            return one.model_copy(update={"text": digest(one.text), "check": self.identity(one)})

        hidden: dict[str, Any] = {"case": HELD_OUT_CASE, "name": HELD_OUT_CASE, "held_out": True}
        hidden["tags"] = hidden_tags(self.tags)
        copy = self.model_copy(update=hidden | {"assertions": list(map(blinded, self.assertions))})
        if self.conduct:
            steps = list(map(blinded, self.conduct.steps))
            copy.conduct = self.conduct.model_copy(update={"steps": steps, "findings": []})
        return copy

    def identity(self, verdict: Verdict) -> str:
        """Returns the key of a verdict's check, which is the same whether or not it is held out."""
        return verdict.check if self.held_out else _digest(verdict.check or f"step {verdict.text}")

    def rate_of(self, verdict: Verdict) -> Rate:
        return Rate.of(verdict.passed, bool(self.lacked))

    def rate(self, dimension: str, weights: Mapping[str, float] | None = None) -> Rate | None:
        """Returns its compliance or quality. `weights` picks the checks, and weighs them anew."""
        if self.not_measured:
            return Rate()
        if dimension == "compliance" and self.compliance is not None:
            return Rate.of(self.compliance, bool(self.lacked))
        if dimension == "compliance":
            return self.conduct.rate(lacked=bool(self.lacked)) if self.conduct else None
        if weights is None:
            weights = {self.identity(one): one.weight for one in self.assertions}
        each = [weights.get(self.identity(one), 0) for one in self.assertions]
        return unknowns.mean(map(self.rate_of, self.assertions), each)

    def watched(self) -> Iterator[tuple["Tally", Verdict]]:
        """Yields each check, step and prohibition that could be lost, with a blank tally for it."""
        for verdict in self.assertions:
            if verdict.weight or verdict.must_pass:
                yield self._tally(verdict, "quality"), verdict
        if not (conduct := self.conduct):
            return
        yield from ((self._tally(step, "compliance"), step) for step in conduct.steps)
        whole = {FORBIDDEN: None if conduct.forbidden_unknown else not conduct.forbidden}
        if conduct.basis == "golden path" and conduct.score is not None:
            whole[NO_DEPARTURE] = conduct.score == 1
        for text, passed in whole.items():
            verdict = Verdict(text=text, passed=passed, must_pass=text == FORBIDDEN)
            named: dict[str, Any] = {"check": _digest(text), "text": text, "wording": _digest(text)}
            yield replace(self._tally(verdict, "compliance"), **named), verdict

    def _tally(self, verdict: Verdict, dimension: str) -> "Tally":
        return Tally(
            self.key,
            self.identity(verdict),
            dimension,
            self.name,
            text="" if self.held_out else verdict.text,
            wording=verdict.text if self.held_out else _digest(verdict.text),
            must_pass=verdict.must_pass,
            drafted=self.drafted,
        )


def hidden_tags(tags: Iterable[str]) -> list[str]:
    """Returns tags as a held-out trial stores them."""
    return [digest(fold(tag)) for tag in tags]


def results_of(trials: Iterable[Trial], rubric: Rubric) -> list[TrialResult]:
    """Returns the results without unscored manual checks, and anonymous where held out."""
    results = []
    for trial in trials:
        result, unscored = TrialResult.of(trial), awaiting_score(trial, rubric)
        result.assertions = [one for one in result.assertions if one.check not in unscored]
        results.append(result.anonymous() if trial.case.held_out else result)
    return results


def awaiting_score(trial: Trial, rubric: Rubric) -> set[str]:
    """Returns a trial's manual checks that nobody has scored, which make a run provisional."""
    verdicts = trial.grading.expectations if trial.grading else []
    ungraded = {verdict.check for verdict in verdicts if verdict.passed is None}
    return ungraded and ungraded & criteria_of(trial.case, rubric).keys()


def _brief(verdict: Verdict) -> dict[str, Any]:
    always = verdict.model_dump(include=OF_A_VERDICT)
    return always | verdict.model_dump(include=WHERE_SET, exclude_defaults=True)


def _bare(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Returns copies without their evidence, which may quote a held-out case."""
    return [Verdict(**_brief(verdict)) for verdict in verdicts]


def totals_by_repeat(trials: Sequence[TrialResult], dimension: str) -> list[Rate]:
    """Returns the total over all cases for each repeat in which anything was measured."""
    numbers = sorted({trial.run for trial in trials})
    totals = (total([t for t in trials if t.run == number], dimension) for number in numbers)
    return [one for one in totals if one and one.seen is not None]


def total(trials: Sequence[TrialResult], dimension: str) -> Rate | None:
    """Returns the share of these trials' checks that passed, or their mean compliance."""
    if dimension == "compliance":
        return unknowns.mean(filter(None, (trial.rate(dimension) for trial in trials)))
    rates = [(t.rate_of(one), one.weight) for t in trials for one in t.assertions]
    rates += [(Rate(), 1) for trial in trials if trial.not_measured]
    return unknowns.mean(*zip(*rates, strict=True)) if rates else None


@dataclass
class Tally:
    """How one check of one case came out in one version's trials."""

    case: str  # the case's key
    check: str  # the check's id within the case
    dimension: str = "quality"
    name: str = ""  # the case's name
    text: str = ""  # the check's wording; blank where the case is held out
    wording: str = ""  # a digest of that text, by which like checks of several cases go together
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
        return self.text == FORBIDDEN


def tallies(trials: Iterable[TrialResult]) -> list[Tally]:
    """Counts the passes, failures and unknown results of each check of each case."""
    found: dict[tuple[str, str], Tally] = {}
    for trial in trials:
        for blank, verdict in trial.watched():
            tally = found.setdefault((blank.case, blank.check), blank)
            tally.by_person |= verdict.by == "person"
            lacked = bool(trial.lacked) and not tally.is_forbidden_action  # no lack excuses that
            if not (rate := Rate.of(verdict.passed, lacked)).is_known:
                tally.unknown += 1
            elif rate.seen:
                tally.passed += 1
            else:
                tally.failed += 1
    return list(found.values())


class HeldOut(BaseModel):
    """The results of the held-out cases, in a form that names neither case nor check."""

    cases: list[str] = []  # the keys of the held-out cases
    behaviours: list[str] = []
    quality: list[float] = []  # the quality of all those cases together, for each repeat
    compliance: list[float] = []
    trials: list[TrialResult] = []  # an older summary has the totals alone
    outcomes: dict[str, bool | None] = {}  # whether each behaviour check passed, by its digest
    checks_passed: int = 0
    checks_ungraded: int = 0
    checks: int = 0
    open_quality: float | None = None  # the quality of the cases that are not held out
    lacking: int = 0
    burned: list[Burn] = []

    @property
    def keys(self) -> set[str]:
        return {*self.cases, *self.behaviours}

    def tagged(self, tags: Sequence[str]) -> "HeldOut":
        """Returns a copy with only the trials that have one of these tags."""
        wanted = hidden_tags(tags)
        trials = [one for one in self.trials if has_any(one.tags, wanted)]
        return HeldOut(cases=sorted({one.key for one in trials}), trials=trials, burned=self.burned)

    def rates(self, dimension: str) -> list[Rate]:
        """Returns the quality or compliance of each repeat, over all the cases."""
        totals = map(Rate.of, getattr(self, dimension))
        return totals_by_repeat(self.trials, dimension) or list(totals)

    @classmethod
    def of(
        cls,
        iteration: Iteration,
        trials: Sequence[Trial],
        behaviour_results: Sequence[tuple[Behaviour, BehaviourResult]],
    ) -> "HeldOut | None":
        """Sums up the skill's own held-out results, or returns None if nothing is held out."""
        holdout, suite = iteration.manifest.holdout, iteration.suite
        own = [trial for trial in trials if trial.arm == iteration.manifest.arms[0]]
        held = results_of([trial for trial in own if trial.case.held_out], suite.rubric)
        judged = [(case, result) for case, result in behaviour_results if case.held_out]
        if not (held or judged or holdout.burned):
            return None
        checks = [check.passed for _, result in judged for check in result.checks]
        lacking = 0
        for cases in (suite.cases, suite.behaviours):
            lacking += max(0, holdout.wanted(len(cases)) - sum(case.held_out for case in cases))
        totals = {name: totals_by_repeat(held, name) for name in ("quality", "compliance")}
        others = total([TrialResult.of(t) for t in own if not t.case.held_out], "quality")
        return cls(
            cases=sorted({trial.key for trial in held}),
            behaviours=sorted(case.key for case, _ in judged),
            quality=[rate.seen or 0 for rate in totals["quality"]],
            compliance=[rate.seen or 0 for rate in totals["compliance"]],
            trials=held,
            outcomes={
                digest(case.key, check.text): check.passed
                for case, result in judged
                for check in result.checks
            },
            checks_passed=checks.count(True),
            checks_ungraded=checks.count(None),
            checks=len(checks),
            open_quality=others.seen if others else None,
            lacking=lacking,
            burned=holdout.burned,
        )


# The extra probes and trials that are made to settle a comparison of two versions.
RERUNS_FOLDER = "confirm"
OWN = "own"  # the name of the iteration's own version
RERUNS_FILE = f"{RERUNS_FOLDER}/reruns.json"
OldOrNew = Literal["old", "new"]


class Reruns(BaseModel):
    """The extra probes and trials of one version, which serve every comparison that it is in."""

    trials: dict[str, list[TrialResult]] = {}  # each case's extra trials
    probes: dict[str, list[float]] = {}  # for each query, 1 per right answer and 0 per wrong one

    @property
    def all_trials(self) -> list[TrialResult]:
        return [trial for some in self.trials.values() for trial in some]

    def has(self, case: str, count: int) -> bool:
        """Returns whether a case has been rerun at least `count` times."""
        return any(trial.run >= count for trial in self.trials.get(case, ()))


Pair = dict[OldOrNew, Reruns]  # the reruns of the two versions that are compared


class AllReruns(BaseModel):
    """The reruns of every version that an iteration has been compared with, and its own."""

    basis: str = ""  # a digest of what they were made from and graded by
    versions: dict[str, Reruns] = {}

    @classmethod
    def of(cls, iteration: Iteration) -> "AllReruns":
        """Reads an iteration's reruns, or gives none if its skill, suite or judge has changed."""
        manifest, suite = iteration.manifest, iteration.suite
        given = {name: one for name, one in manifest.digests.items() if not name.endswith(" file")}
        labels = {"labelled_by": True, **CASE_RULES}
        cases = [case.model_dump(mode="json", exclude=labels) for case in suite.cases]
        rubric = suite.rubric.model_dump(mode="json", exclude=RUBRIC_RULES)
        basis = digest(given, cases, rubric, manifest.judge.key or "", manifest.votes)
        saved = restore(iteration.folder / RERUNS_FILE, cls)
        return saved if saved and saved.basis == basis else cls(basis=basis)

    def pair(self, old: str) -> Pair:
        """Returns the reruns of the version named `old`, beside the iteration's own."""
        theirs, ours = (self.versions.setdefault(name, Reruns()) for name in (old, OWN))
        return {"old": theirs, "new": ours}

    def save(self, iteration: Iteration) -> None:
        save(iteration.folder / RERUNS_FILE, self)
