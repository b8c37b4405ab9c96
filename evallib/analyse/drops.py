"""One dimension of two runs, query by query or case by case: did it drop by more than noise?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from evallib.analyse.figures import Finding
from evallib.store.results import TrialResult
from evallib.store.summary import QueryResult, Summary
from evallib.store.trials import told_apart
from evallib.suite.text import fold
from evallib.unknowns import AS_SEEN, End, Rate, Way

HELD_OUT = "the held-out cases"
MARGIN = 5  # points of 100
SIDES = {"trigger": "recall", "skip": "keeping out"}


@dataclass
class Unit:
    """A query or a case, with the rate of each of its repeats in both runs."""

    key: str
    name: str  # the query, or the case's title
    weight: float
    was: list[Rate]
    now: list[Rate]
    query: QueryResult | None = None
    details: list[Finding] = field(default_factory=list)
    weights: dict[str, float] = field(default_factory=dict)  # of the checks that are compared
    settled: bool = False  # it did not move, so confirming left it alone
    way: Way = AS_SEEN

    @cached_property
    def before(self) -> list[float]:
        return _values(self.was, self.way.theirs)

    @cached_property
    def after(self) -> list[float]:
        return _values(self.now, self.way.ours)

    @property
    def has_unknowns(self) -> bool:
        return not all(rate.is_known for rate in (*self.was, *self.now))

    @property
    def moved(self) -> bool:
        return abs(fmean(self.before) - fmean(self.after)) > 1e-9

    @property
    def change(self) -> float:
        return self.score(self.after) - self.score(self.before)

    @property
    def rival(self) -> str:
        """The skill that has taken a query which used to be ours."""
        query = self.query
        is_lost = query and query.expect == "trigger" and fmean(self.after) < fmean(self.before)
        return query.rival if query and is_lost and query.rival_rate >= 0.5 else ""

    @property
    def words(self) -> str:
        """The author's and the model's, in which to look for a suspect."""
        return " ".join([self.name, self.rival, *(one.values["text"] for one in self.details)])

    @property
    def finding(self) -> Finding:
        before, after = fmean(self.before), fmean(self.after)
        way = "moved.worse" if after < before else "moved.better"
        code = f"moved.{self.query.expect}" if self.query else "moved.case"
        change = Finding(code, name=self.name, before=before, after=after)
        details = [Finding("moved.rival", rival=self.rival)] if self.rival else self.details
        return Finding(way if self.moved else "moved.changed", parts=[change, *details])

    def score(self, values: Sequence[float]) -> float:
        """A query passes or fails by its rate. A case counts by its mean."""
        if not (query := self.query):
            return fmean(values)
        rate = fmean(values) if query.expect == "trigger" else 1 - fmean(values)
        fires = query.model_copy(update={"rate": round(rate, 9)}).triggered
        return float(fires == (query.expect == "trigger"))


def _values(rates: Sequence[Rate], end: End) -> list[float]:
    return [value for rate in rates if (value := rate.at(end)) is not None]


@dataclass
class Dimension:
    name: str
    units: list[Unit]
    skill: str | None = None  # in a catalogue
    p: float | None = None
    verdict: str = "pass"
    confirmed: bool = False
    withheld: bool = False  # its verdict turns on the unknowns

    def falling(self, way: Way) -> "Dimension":
        """With the unknowns fallen that way."""
        return replace(self, units=[replace(unit, way=way) for unit in self.units])

    @property
    def scores(self) -> tuple[float, float]:
        total = sum(unit.weight for unit in self.units) / 100
        return (
            sum(unit.weight * unit.score(unit.before) for unit in self.units) / total,
            sum(unit.weight * unit.score(unit.after) for unit in self.units) / total,
        )

    @property
    def recalls(self) -> tuple[float, float] | None:
        if not (units := [u for u in self.units if u.query and u.query.expect == "trigger"]):
            return None
        return Dimension(self.name, units).scores

    @property
    def drop(self) -> float:
        return round(self.scores[0] - self.scores[1], 6)

    def test(self, draws: int) -> float:
        """One-sided p, from shuffling each unit's repeats between the two runs.

        The drop is measured in units of the noise within each run. Otherwise a query that was
        firmly mended would count as noise, and hide two that firmly broke.
        """
        rng = np.random.default_rng(0)
        drop, noise = np.zeros(draws + 1), np.full(draws + 1, 1e-12)
        for unit in (u for u in self.units if not u.settled and len({*u.before, *u.after}) > 1):
            rows = np.tile([*unit.before, *unit.after], (draws + 1, 1))
            rows[1:] = rng.permuted(rows[1:], axis=1)  # the first is what was seen
            for sign, side in zip((1, -1), np.hsplit(rows, [len(unit.before)]), strict=True):
                drop += sign * unit.weight * side.mean(axis=1)
                noise += unit.weight**2 * side.var(axis=1) / side.shape[1]
        ratios = (drop.round(9) / np.sqrt(noise)).astype(np.float32)
        return float((ratios >= ratios[0]).mean())


def query_key(query: QueryResult) -> tuple[str | None, str, str]:
    return query.skill, fold(query.query), query.expect


def _rights(query: QueryResult, *, deterministic: bool) -> list[Rate]:
    """For each probe, 1 if it came out right."""
    fired = [float(repeat < query.fired) for repeat in range(query.measured)]
    if deterministic:
        fired = [float(query.triggered)]
    return [Rate.of(one if query.expect == "trigger" else 1 - one) for one in fired]


def alike(before: Summary, after: Summary) -> tuple[Summary, Summary]:
    """Copies in which checks go by the same names, and verdicts come from the same source."""
    before, after = before.model_copy(), after.model_copy()
    for run in (before, after):
        run.tasks = run.tasks and run.tasks.model_copy(deep=True)
    trials = [*before.own_trials, *after.own_trials]
    if not all(verdict.check for trial in trials for verdict in trial.assertions):
        name_by_wording(trials)  # format 1 named no checks
    in_both = _overruled(before) & _overruled(after)
    for trial in trials:
        _as_judged(trial, in_both)
    return before, after


def _overruled(run: Summary) -> set[tuple[str, str]]:
    """By case, the checks on which a person gave the verdict. A blank is its compliance."""
    return run.checks_reviewed | {
        (t.key, "") for t in run.own_trials if t.judged_compliance is not None
    }


def _as_judged(trial: TrialResult, overruled_in_both: set[tuple[str, str]]) -> None:
    if trial.judged_compliance is not None and (trial.key, "") not in overruled_in_both:
        trial.compliance = trial.judged_compliance
    for verdict in trial.assertions:
        if verdict.by == "person" and (trial.key, verdict.check) not in overruled_in_both:
            verdict.passed, verdict.by = verdict.judged, "model"


def name_by_wording(trials: Sequence[TrialResult]) -> None:
    for trial in trials:
        names = told_apart(verdict.text for verdict in trial.assertions)
        for verdict, name in zip(trial.assertions, names, strict=True):
            verdict.check = name


def labelled(summary: Summary) -> dict[tuple[str | None, str, str], QueryResult]:
    queries = summary.triggers.queries if summary.triggers else []
    return {query_key(q): q for q in queries if q.expect != "borderline" and q.measured}


def _triggers(before: Summary, after: Summary) -> Iterator[Dimension]:
    old, by_skill = labelled(before), defaultdict(list)
    for key, query in labelled(after).items():
        if key in old:
            by_skill[query.skill].append((old[key], query))
    for skill, pairs in by_skill.items():
        sizes, units = Counter(query.expect for _, query in pairs), []
        for was, now in pairs:
            old_rights = _rights(was, deterministic=after.deterministic)
            rights = _rights(now, deterministic=after.deterministic)
            units.append(Unit(now.query, now.query, 1 / sizes[now.expect], old_rights, rights, now))
        of_skill = f" of {skill}" if skill else ""
        yield (whole := Dimension(f"trigger{of_skill}", units, skill))
        for label, name in SIDES.items():  # a gain on one side can hide a fall on the other
            side = Dimension(name + of_skill, [u for u in units if _expects(u, label)], skill)
            if side.units and whole.drop <= MARGIN and side.drop > 2 * MARGIN:
                yield side


def _expects(unit: Unit, label: str) -> bool:
    return bool(unit.query and unit.query.expect == label)


def by_key(summary: Summary) -> dict[str, list[TrialResult]]:
    found = defaultdict(list)
    for trial in summary.all_own_trials:
        found[trial.key].append(trial)
    return found


def _passes(trials: Sequence[TrialResult]) -> dict[str, list[bool]]:
    found = defaultdict(list)
    for trial in trials:
        for verdict in (one for one in trial.assertions if one.passed is not None):
            found[trial.identity(verdict)].append(bool(verdict.passed))
    return found


def rates(
    dimension: str, trials: Sequence[TrialResult], weights: Mapping[str, float] | None = None
) -> list[Rate]:
    """Each trial's compliance, or its pass rate on these checks."""
    return [rate for trial in trials if (rate := trial.rate(dimension, weights))]


def _cases(dimension: str, before: Summary, after: Summary) -> Iterator[Unit]:
    earlier = by_key(before)
    for key, now in by_key(after).items():
        was = earlier.get(key, [])
        # Both runs go by today's weights, since a new weight is no change in the skill.
        graded = _passes(was)
        weights = {t.identity(v): v.weight for t in now for v in t.assertions}
        weights = {check: weight for check, weight in weights.items() if check in graded}
        both = rates(dimension, was, weights), rates(dimension, now, weights)
        if both[0] == both[1] and len({t.attempt or id(t) for t in (*was, *now)}) == 1:
            known = [Rate.of(rate.seen) for rate in both[0] if rate.seen is not None]
            both = known, known  # given the same and doing the same, its unknowns are no change
        unit = Unit(key, now[0].name, 1, *both, weights=weights)
        if dimension == "quality":
            unit.weight, unit.details = sum(weights.values()), _moved_checks(was, now)
        else:
            new = [text for text in _departures(now) if text not in _departures(was)]
            unit.details = [Finding("as-is", text=text) for text in new]
        if unit.before and unit.after:
            yield unit


def _moved_checks(was: Sequence[TrialResult], now: Sequence[TrialResult]) -> list[Finding]:
    before, found = _passes(was), []
    texts = {t.identity(v): v.text for t in now if not t.held_out for v in t.assertions}
    for check, after in _passes(now).items():
        if check in before and check in texts and fmean(after) != fmean(before[check]):
            counts = {"passed": sum(after), "of": len(after)}
            counts |= {"had_passed": sum(before[check]), "had": len(before[check])}
            found.append(Finding("moved.check", text=texts[check], **counts))
    return found


def _departures(trials: Sequence[TrialResult]) -> list[str]:
    texts = (text for trial in trials if trial.conduct for text in trial.conduct.findings)
    return list(dict.fromkeys(texts))


def dimensions(before: Summary, after: Summary) -> list[Dimension]:
    """Each is over what both runs measured, so that adding a hard case is no drop."""
    found = list(_triggers(before, after))
    old, new = before.held_out, after.held_out
    for name in ("compliance", "quality"):
        units = list(_cases(name, before, after))
        has_totals_alone = old and not old.trials and old.rates(name)
        if old and new and has_totals_alone and old.cases == new.cases and new.rates(name):
            weight = len(new.cases) * fmean([unit.weight for unit in units] or [1])
            units.append(Unit(HELD_OUT, HELD_OUT, weight, old.rates(name), new.rates(name)))
        if units:
            found.append(Dimension(name, units))
    return found
