"""The regression test: did a score fall between two runs by more than luck can explain?

A score is a `Dimension`, made of `Unit`s: the queries or cases that both runs measured.
The test gives each dimension a verdict of pass, regression or inconclusive.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from evallib.analyse.figures import Finding
from evallib.analyse.suspects import TRIALS
from evallib.store.results import Pair, Reruns, totals_by_repeat
from evallib.store.summary import QueryResult
from evallib.unknowns import AS_SEEN, End, Rate, Way, whichever_way

ALPHA = 0.05  # the chance of a false alarm, for all the dimensions together
MARGIN = 5  # a score must fall by more than this many points of 100
HELD_OUT = "the held-out cases"  # the key of a unit that stands for them all
VERDICTS = ("regression", "inconclusive", "pass")  # the worst first
VERDICT_OF = {True: "pass", False: "regression", None: "inconclusive"}  # keyed by "did it pass?"


def worst(verdicts: Iterable[str]) -> str:
    return min(verdicts, key=VERDICTS.index, default="pass")


@dataclass
class Unit:
    """A query or a case, with the result of each of its repeats in both runs."""

    key: str
    name: str  # the query, or the case's title
    weight: float
    old_rates: list[Rate]
    new_rates: list[Rate]
    query: QueryResult | None = None
    cases: Sequence[str] = ()  # the keys of the cases to run again in order to confirm it
    check_weights: dict[str, float] = field(default_factory=dict)  # by compared check
    details: list[Finding] = field(default_factory=list)  # which checks or steps changed
    inputs_changed: bool = False  # the case's files or rules differ between the runs
    is_settled: bool = False  # whether it was left out of the reruns, as it had not changed
    way: Way = AS_SEEN  # how unknown results are counted

    @cached_property
    def before(self) -> list[float]:
        return _values(self.old_rates, self.way.theirs)

    @cached_property
    def after(self) -> list[float]:
        return _values(self.new_rates, self.way.ours)

    @property
    def has_unknowns(self) -> bool:
        return not all(rate.is_known for rate in (*self.old_rates, *self.new_rates))

    @property
    def has_moved(self) -> bool:
        return abs(fmean(self.before) - fmean(self.after)) > 1e-9

    @property
    def is_in_doubt(self) -> bool:
        return self.has_moved or self.has_unknowns

    @property
    def change(self) -> float:
        return self.score(self.after) - self.score(self.before)

    @property
    def probe_key(self) -> str:
        """The name under which a query's confirming probes are saved."""
        return f"{(self.query and self.query.skill) or ''}: {self.key}"

    @property
    def rival(self) -> str:
        """The other skill that now loads for this query in place of ours, if there is one."""
        query = self.query
        is_lost = query and query.expect == "trigger" and fmean(self.after) < fmean(self.before)
        return query.rival if query and is_lost and query.rival_rate >= 0.5 else ""

    @property
    def fallen(self) -> list[str]:
        """The words of the checks that pass less often, or of the new departures from the path."""
        return [one.values["text"] for one in self.details if not one.values.get("has_risen")]

    @property
    def finding(self) -> Finding:
        before, after = fmean(self.before), fmean(self.after)
        code = f"moved.{self.query.expect}" if self.query else "moved.case"
        details = [Finding("moved.rival", rival=self.rival)] if self.rival else self.details
        parts = [Finding(code, name=self.name, before=before, after=after), *details]
        if not self.has_moved:
            return Finding("moved.changed", parts=parts)
        return Finding("moved.worse" if after < before else "moved.better", parts=parts)

    def score(self, values: Sequence[float]) -> float:
        """Scores one run's repeats. A query passes or fails as a whole; a case has its mean."""
        if not (query := self.query):
            return fmean(values)
        rate = fmean(values) if query.expect == "trigger" else 1 - fmean(values)
        fires = query.model_copy(update={"rate": round(rate, 9)}).triggered
        return float(fires == (query.expect == "trigger"))


def _values(rates: Sequence[Rate], end: End) -> list[float]:
    return [value for rate in rates if (value := rate.at(end)) is not None]


@dataclass
class Dimension:
    """One score of two runs, such as trigger or quality, and what the test made of it."""

    name: str
    units: list[Unit]
    skill: str | None = None  # the skill that it is about, where a catalogue has several
    verdict: str = "pass"
    p: float | None = None  # the chance that luck alone would give its drop
    is_confirmed: bool = False  # whether its units hold the results of reruns
    turns_on_unknowns: bool = False

    @property
    def is_of_queries(self) -> bool:
        return bool(self.units[0].query)

    @property
    def scores(self) -> tuple[float, float]:
        """The score before and after, out of 100."""
        total = sum(unit.weight for unit in self.units) / 100
        return (
            sum(unit.weight * unit.score(unit.before) for unit in self.units) / total,
            sum(unit.weight * unit.score(unit.after) for unit in self.units) / total,
        )

    @property
    def drop(self) -> float:
        before, after = self.scores
        return round(before - after, 6)

    def of_queries_labelled(self, label: str, name: str) -> "Dimension | None":
        """Returns a dimension of only the queries that should trigger, or should not."""
        units = [unit for unit in self.units if unit.query and unit.query.expect == label]
        return Dimension(name, units, self.skill) if units else None


def judge(dimensions: Sequence[Dimension], reruns: Pair, *, strict: bool) -> None:
    """Gives each dimension its verdict. With `strict`, any drop beyond the margin is a regression.

    An inconclusive dimension is judged again once its reruns are made. The first repeats chose
    what to rerun, so only the fresh ones are then tested.
    """
    alpha = ALPHA / max(3, len(dimensions))
    for dimension in dimensions:
        _set_verdict(dimension, alpha, strict)
        if dimension.verdict == "inconclusive" and (units := _rerun_units(dimension, reruns)):
            dimension.units, dimension.is_confirmed = units, True
            _set_verdict(dimension, alpha, strict)


def _set_verdict(dimension: Dimension, alpha: float, strict: bool) -> None:
    """Set the verdict, which must be the same whether the unknown results pass or fail."""

    def verdict_if(way: Way) -> str:
        units = [replace(unit, way=way) for unit in dimension.units]
        return _test(replace(dimension, units=units), alpha, strict)[0]

    as_seen, dimension.p = _test(dimension, alpha, strict)
    has_unknowns = any(unit.has_unknowns for unit in dimension.units)
    verdict = whichever_way(verdict_if) if has_unknowns else as_seen
    dimension.verdict, dimension.turns_on_unknowns = verdict or "inconclusive", not verdict


def _test(dimension: Dimension, alpha: float, strict: bool) -> tuple[str, float | None]:
    """Returns the verdict, and the p-value where one was needed."""
    if dimension.drop <= MARGIN:
        return "pass", None
    if strict:
        return "regression", None
    p = _permutation_p(dimension.units, draws=round(100 / alpha))
    if dimension.is_confirmed:
        return "regression" if p <= alpha else "pass", p
    is_like_for_like = not any(unit.inputs_changed for unit in dimension.units)
    return "regression" if p <= alpha and is_like_for_like else "inconclusive", p


def _permutation_p(units: Sequence[Unit], draws: int) -> float:
    """Returns a one-sided p-value, from shuffling each unit's repeats between the two runs.

    The drop is measured in units of the noise within each run. Otherwise a query that was
    firmly mended would count as noise, and hide two that firmly broke.
    """
    rng = np.random.default_rng(0)
    drop, noise = np.zeros(draws + 1), np.full(draws + 1, 1e-12)
    for unit in units:
        if unit.is_settled or len({*unit.before, *unit.after}) < 2:
            continue
        rows = np.tile([*unit.before, *unit.after], (draws + 1, 1))
        rows[1:] = rng.permuted(rows[1:], axis=1)  # the first row is what was seen
        for sign, side in zip((1, -1), np.hsplit(rows, [len(unit.before)]), strict=True):
            drop += sign * unit.weight * side.mean(axis=1)
            noise += unit.weight**2 * side.var(axis=1) / side.shape[1]
    ratios = (drop.round(9) / np.sqrt(noise)).astype(np.float32)
    return float((ratios >= ratios[0]).mean())


def _rerun_units(dimension: Dimension, reruns: Pair) -> list[Unit]:
    """Returns the units with their reruns' results, or none until every doubtful one has them."""
    units = []
    for unit in dimension.units:
        if not unit.is_in_doubt:
            units.append(replace(unit, is_settled=True))
            continue
        old_rates, new_rates = (
            _rerun_rates(dimension.name, unit, side) for side in reruns.values()
        )
        rerun = replace(unit, old_rates=old_rates, new_rates=new_rates)
        if not (rerun.before and rerun.after):
            return []
        units.append(rerun)
    return units


def _rerun_rates(dimension: str, unit: Unit, reruns: Reruns) -> list[Rate]:
    """Returns one version's rerun results for a unit, or none until all of them are made."""
    if unit.query:
        return list(map(Rate.of, reruns.probes.get(unit.probe_key, ())))
    if not all(reruns.has(case, TRIALS) for case in unit.cases):
        return []
    trials = [trial for case in unit.cases for trial in reruns.trials[case]]
    if unit.key == HELD_OUT:
        return totals_by_repeat(trials, dimension)
    return [rate for trial in trials if (rate := trial.rate(dimension, unit.check_weights))]
