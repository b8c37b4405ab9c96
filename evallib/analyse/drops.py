"""One dimension of two runs, query by query or case by case: did it drop by more than noise?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from evallib.store.summary import QueryResult, Summary, TrialResult
from evallib.suite.text import clip, fold

HELD_OUT = "the held-out cases"


@dataclass
class Unit:
    """A query or a case, with the value of each of its repeats in both runs."""

    key: str
    name: str
    weight: float
    before: list[float]
    after: list[float]
    query: QueryResult | None = None
    details: list[str] = field(default_factory=list)
    checks: frozenset[str] = frozenset()  # the assertions that both runs graded
    settled: bool = False  # it did not move, so confirming left it alone

    @property
    def moved(self) -> bool:
        return abs(fmean(self.before) - fmean(self.after)) > 1e-9

    def __str__(self) -> str:
        before, after = fmean(self.before), fmean(self.after)
        way = "Worse" if after < before else "Better" if after > before else "Changed"
        details = list(self.details)
        if (query := self.query) and query.expect == "trigger" and query.rival_rate >= 0.5:
            details += [f"it goes to {query.rival}"] * (after < before)
        change = f"{way}: {self.name}, {'right ' * bool(query)}{before:.0%} to {after:.0%}"
        return "; ".join([change, *details])

    def score(self, values: Sequence[float]) -> float:
        """A query passes or fails by its rate. A case counts by its mean."""
        if not (query := self.query):
            return fmean(values)
        rate = fmean(values) if query.expect == "trigger" else 1 - fmean(values)
        fires = query.model_copy(update={"rate": round(rate, 9)}).triggered
        return float(fires == (query.expect == "trigger"))


@dataclass
class Dimension:
    name: str
    units: list[Unit]
    skill: str | None = None  # in a catalogue
    p: float | None = None
    verdict: str = "pass"
    confirmed: bool = False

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


def rights(query: QueryResult, *, deterministic: bool = False) -> list[float]:
    fired = (
        [float(query.triggered)]
        if deterministic
        else [float(n < query.fired) for n in range(query.measured)]
    )
    return fired if query.expect == "trigger" else [1 - one for one in fired]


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
            values = (rights(one, deterministic=after.deterministic) for one in (was, now))
            kind = "should trigger" if now.expect == "trigger" else "should not"
            name = f"“{clip(now.query, 100)}” ({kind})"
            units.append(
                Unit(now.query, name, 1 / sizes[now.expect], next(values), next(values), now)
            )
        yield Dimension(f"trigger of {skill}" if skill else "trigger", units, skill)


def by_key(summary: Summary) -> dict[str, list[TrialResult]]:
    found = defaultdict(list)
    for trial in summary.own_trials:
        if not trial.not_measured:
            found[trial.key].append(trial)
    return found


def _passes(trials: Sequence[TrialResult]) -> dict[str, list[bool]]:
    found = defaultdict(list)
    for verdict in (v for trial in trials for v in trial.assertions if v.passed is not None):
        found[verdict.text].append(bool(verdict.passed))
    return found


def values(dimension: str, trials: Sequence[TrialResult], checks: frozenset[str]) -> list[float]:
    if dimension == "compliance":
        return [trial.compliance for trial in trials if trial.compliance is not None]
    graded = (
        [v.passed for v in t.assertions if v.text in checks and v.passed is not None]
        for t in trials
    )
    return [fmean(some) for some in graded if some]


def _cases(dimension: str, before: Summary, after: Summary) -> Iterator[Unit]:
    old = by_key(before)
    for key, now in by_key(after).items():
        was, passed = _passes(old.get(key, [])), _passes(now)
        checks = frozenset(was.keys() & passed.keys())
        sides = [values(dimension, trials, checks) for trials in (old.get(key, []), now)]
        if not all(sides):
            continue
        unit = Unit(
            key,
            now[0].name,
            len(checks) if dimension == "quality" else 1,
            sides[0],
            sides[1],
            checks=checks,
        )
        if dimension == "quality":
            unit.details = [
                (
                    f"“{clip(text, 100)}” from {sum(was[text])} of "
                    f"{len(was[text])} to {sum(some)} of {len(some)}"
                )
                for text, some in passed.items()
                if text in checks and fmean(some) != fmean(was[text])
            ]
        else:
            known, found = (
                [f for t in some if t.conduct for f in t.conduct.findings]
                for some in (old[key], now)
            )
            unit.details = [finding for finding in dict.fromkeys(found) if finding not in known]
        yield unit


def dimensions(before: Summary, after: Summary) -> list[Dimension]:
    """Each is over what both runs measured, so that adding a hard case is no drop."""
    found = list(_triggers(before, after))
    for name in ("compliance", "quality"):
        units, old, new = list(_cases(name, before, after)), before.held_out, after.held_out
        if old and new and old.cases == new.cases and getattr(old, name) and getattr(new, name):
            weight = len(new.cases) * fmean([unit.weight for unit in units] or [1])
            units.append(Unit(HELD_OUT, HELD_OUT, weight, getattr(old, name), getattr(new, name)))
        found += [Dimension(name, units)] * bool(units)
    return found
