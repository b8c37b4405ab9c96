"""Intervals and tests for rates and gains.

The unit is always the query or the case. Repeats of one are never counted as separate evidence.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evallib.forecast import ONE_LOOK, SAME_WITHIN

__all__ = ["Estimate", "agreement", "f1", "grade", "paired", "share", "sign_flip", "weighted"]
__all__ += ["answer", "narrowed", "on_these_cases"]
__all__ += ["precision_and_f1", "trigger_score", "triggered"]

Z = 1.959964  # the normal quantile for a 95% interval
TRIGGERED_AT = 0.5  # the rate from which a query counts as loading the skill, unless it has its own
# The share of its allowed chance that each test of `beyond_luck` may use. The two overlap, and the
# second is only approximate. tests/benchmarks/standings.py measures the result.
BY_COINS, BY_SHUFFLING = 0.8, 0.5
GRID = 60  # a sign-flip test takes differences in sixtieths, which is exact for 1 to 6 probes


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval and its sample size. With n = 0, all three are None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0

    def __str__(self) -> str:
        if self.value is None:
            return "not measured"
        return f"{self.value:.0%} (could be {self.low:.0%} to {self.high:.0%}; sample of {self.n})"

    def falls_short_of(self, target: float) -> bool:
        """Whether the value is under the target, or False if nothing was measured."""
        return self.value is not None and self.value < target - 1e-9

    @property
    def excludes_zero(self) -> bool:
        """Whether the whole interval lies on one side of zero."""
        return (self.low or 0) * (self.high or 0) > 0


@dataclass(frozen=True)
class Agreement:
    """How often two graders gave the same answer, and Cohen's kappa, which allows for chance."""

    rate: Estimate = Estimate()
    kappa: float | None = None  # None where both always gave the same one answer

    def __str__(self) -> str:
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        return f"{self.rate}, kappa {kappa}"


def _measured(values: Iterable[Any]) -> list[float]:
    return [float(value) for value in values if not pd.isna(value)]


def wilson(successes: float, n: int) -> Estimate:
    """Give a count out of n as a rate, with Wilson's interval."""
    return _with_interval(float(successes) / n, n) if n else Estimate()


def _with_interval(rate: float, n: int) -> Estimate:
    """Put Wilson's interval around a rate that rests on n queries or cases."""
    weight = Z**2 / n
    centre = (rate + weight / 2) / (1 + weight)
    half = Z * math.sqrt(max(rate * (1 - rate), 0) / n + weight / (4 * n)) / (1 + weight)
    low = max(0, min(rate, centre - half))
    high = min(1, max(rate, centre + half))
    return Estimate(rate, low, high, int(n))


def share(
    values: Iterable[Any],
    cases: Iterable[Any] | None = None,
    weights: Iterable[float] | None = None,
) -> Estimate:
    """Give the mean of yes-or-no answers, or of rates, with Wilson's interval. NA is left out.

    Answers about one case err together. Pass each one's case, and the cases set the width.
    """
    values = list(values)
    cases = range(len(values)) if cases is None else cases
    weights = [1] * len(values) if weights is None else weights
    rows = zip(values, cases, weights, strict=True)
    if not (counted := [row for row in rows if not pd.isna(row[0]) and row[2]]):
        return Estimate()
    values, cases, weights = map(list, zip(*counted, strict=True))
    return _with_interval(fmean(map(float, values), weights), len(set(cases)))


def triggered(rate: Any, threshold: Any) -> Any:
    """Whether a query loaded the skill often enough to count. It takes numbers or columns.

    A query that never loaded the skill does not count, even at a threshold of zero.
    """
    return (rate > 0) & (rate >= threshold)


def trigger_score(right_on_wanted: Iterable[Any], right_on_unwanted: Iterable[Any]) -> Estimate:
    """Give the mean of recall and the true negative rate, or the one of them that has queries.

    Each argument says, query by query, whether it came out right, or how often it did.
    """
    return weighted([share(right_on_wanted), share(right_on_unwanted)], [1, 1])


def precision_and_f1(
    wanted_loads: Collection[bool], unwanted_loads: Collection[bool]
) -> tuple[Estimate, Estimate]:
    """Give precision and F1, from whether each wanted and each unwanted query loaded the skill.

    With queries of only one kind, neither is measured: nothing would have tested a perfect score.
    """
    if not (len(wanted_loads) and len(unwanted_loads)):
        return Estimate(), Estimate()
    hits, false_triggers = sum(wanted_loads), sum(unwanted_loads)
    return wilson(hits, hits + false_triggers), f1(hits, false_triggers, len(wanted_loads) - hits)


def f1(hits: int, false_triggers: int, misses: int) -> Estimate:
    """Give F1 with an interval: Wilson's on J = TP / (TP + FP + FN), mapped by 2J / (1 + J)."""
    j = wilson(hits, hits + false_triggers + misses)
    value, low, high = (None if x is None else 2 * x / (1 + x) for x in (j.value, j.low, j.high))
    return Estimate(value, low, high, j.n)


def weighted(parts: Iterable[Estimate], weights: Iterable[float]) -> Estimate:
    """Give the weighted mean of the measured estimates. Its interval errs on the wide side."""
    known = [(part, w) for part, w in zip(parts, weights, strict=True) if part.n and w]
    if not known:
        return Estimate()
    bounds = np.array([[part.value, part.low, part.high] for part, _ in known])
    value, low, high = np.average(bounds, axis=0, weights=[weight for _, weight in known]).tolist()
    return Estimate(value, low, high, sum(part.n for part, _ in known))


def _t_interval(
    value: float, centre: float, variance: float, df: int, quantile: float, n: int
) -> Estimate:
    """Give a value with Student's t interval around `centre`, kept within -1 to 1."""
    from scipy.special import stdtrit

    half = float(stdtrit(df, quantile)) * math.sqrt(variance)
    return Estimate(value, max(-1, centre - half), min(1, centre + half), n)


def _squares(values: Sequence[float]) -> float:
    """Sum the squares of the values' distances from their mean."""
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values)


def paired(differences: Iterable[float], quantile: float = ONE_LOOK) -> Estimate:
    """Give the mean of the cases' differences, with the interval for new cases like them.

    This is a paired t interval. Two made-up cases, of +1 and -1, keep it wide for a small sample.
    """
    if not (measured := _measured(differences)):
        return Estimate()
    padded = [*measured, 1, -1]
    variance = _squares(padded) / (len(padded) - 1) / len(padded)
    value = round(fmean(measured), 12)
    return _t_interval(value, fmean(padded), variance, len(padded) - 1, quantile, len(measured))


def on_these_cases(
    ours: Iterable[Any],
    theirs: Iterable[Any],
    *,
    deterministic: bool = False,
    quantile: float = ONE_LOOK,
) -> Estimate:
    """Give the mean difference between two arms on these very cases, where only repeats are noise.

    Each arm gives, case by case, the list of its trials' pass rates, or NA where it has none.
    """
    cells = (
        [_measured(one) if np.ndim(one) else [] for one in pair]
        for pair in zip(ours, theirs, strict=True)
    )
    pairs = [pair for pair in cells if all(pair)]
    if not (count := len(pairs)):
        return Estimate()
    differences = [fmean(first) - fmean(second) for first, second in pairs]
    if deterministic or min(len(cell) for pair in pairs for cell in pair) < 2:
        spread, df = _squares(differences) + 0.5, count
    else:
        spread, df = _repeat_noise([cell for pair in pairs for cell in pair])
    value = round(fmean(differences), 12)
    return _t_interval(value, value, spread / count**2, df, quantile, count)


def _repeat_noise(cells: Sequence[Sequence[float]]) -> tuple[float, int]:
    """Give the summed variance of each list's mean, and its degrees of freedom.

    The 0.5 keeps repeats that happen to be all alike from giving a width of zero.
    """
    variances = ((_squares(one) + 0.5 / len(cells)) / (len(one) * (len(one) - 1)) for one in cells)
    return sum(variances), len(cells) * (min(map(len, cells)) - 1)


def beyond_luck(
    ours: NDArray[Any], theirs: NDArray[Any], *, deterministic: bool, quantile: float
) -> NDArray[np.bool_]:
    """Say which of many gains luck would rarely give, however few values a pass rate can take.

    Each arm has its pass rates by comparison, case and trial, with NaN where there is none. A gain
    counts if it would be rare were every trial the toss of a coin, or were each case's trials
    shuffled between the arms. The first test sees more in few trials, and the second in many.
    """
    from scipy.special import betainc, ndtr

    own, other = np.ma.masked_invalid(ours), np.ma.masked_invalid(theirs)
    if deterministic:  # its repeats are no further evidence
        own, other = own.mean(axis=2, keepdims=True), other.mean(axis=2, keepdims=True)
    both = np.ma.masked_invalid(np.dstack([own.filled(np.nan), other.filled(np.nan)]))
    sizes = [own.count(axis=2), other.count(axis=2)]
    differences = own.mean(axis=2) - other.mean(axis=2)
    total = abs(differences.sum(axis=1)).round(12)

    repeats = np.ma.masked_equal(np.minimum(*sizes), 0).min(axis=1)
    tosses = differences.count(axis=1) * repeats  # in each arm
    lead = repeats * total / both.ptp(axis=2).max(axis=1)  # in whole tosses
    lead, tosses = np.minimum(lead.filled(0), tosses.filled(1)), tosses.filled(1)
    by_coins = betainc(tosses + lead, tosses - lead + 1, 0.5)

    variances = both.var(axis=2, ddof=1) * (sizes[0] + sizes[1]) / (sizes[0] * sizes[1])
    by_shuffling = ndtr(-(total / np.ma.sqrt(variances.sum(axis=1))).filled(0))
    allowed = 1 - quantile
    return np.asarray((by_coins < BY_COINS * allowed) | (by_shuffling < BY_SHUFFLING * allowed))


def narrowed(rate: Estimate, repeats: Iterable[Any]) -> Estimate:
    """Narrow a rate's interval to these very cases, given the list of each one's repeats.

    Until every case has two repeats, the rate keeps its interval for new cases.
    """
    cells = [cell for one in repeats if np.ndim(one) and (cell := _measured(one))]
    if rate.value is None or min(map(len, cells), default=0) < 2:
        return rate
    spread, df = _repeat_noise(cells)
    here = _t_interval(rate.value, rate.value, spread / len(cells) ** 2, df, ONE_LOOK, rate.n)
    low, high = max(rate.low or 0, here.low or 0), min(rate.high or 0, here.high or 0)
    return Estimate(rate.value, low, high, rate.n)


def answer(here: Estimate, new: Estimate) -> tuple[str, str | None]:
    """Read a gain's two intervals as "better", "worse", "same" or "unsure".

    The second value says where that holds: on "new_cases", or only on "these_cases".
    """
    intervals = {"new_cases": new, "these_cases": here}
    for scope, gain in intervals.items():
        if gain.excludes_zero:
            return "better" if (gain.low or 0) > 0 else "worse", scope
    for scope, gain in intervals.items():
        if gain.n and max(-(gain.low or 0), gain.high or 0) <= SAME_WITHIN:
            return "same", scope
    return "unsure", None


def sign_flip(differences: Iterable[float]) -> float:
    """Give the one-sided p-value: how often random signs make a total at least this large."""
    steps = [step for difference in _measured(differences) if (step := round(difference * GRID))]
    chances = np.ones(1)  # the probability of each total of the steps that come up positive
    for step in map(abs, steps):
        chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
    return min(1.0, float(chances[sum(step for step in steps if step > 0) :].sum()))


def agreement(
    first: Iterable[bool], second: Iterable[bool], cases: Iterable[Any] | None = None
) -> Agreement:
    """Measure how often two sets of yes-or-no answers agree."""
    first, second = list(first), list(second)
    rate = share([a == b for a, b in zip(first, second, strict=True)], cases)
    if rate.value is None:
        return Agreement()
    chance = fmean(first) * fmean(second) + (1 - fmean(first)) * (1 - fmean(second))
    return Agreement(rate, (rate.value - chance) / (1 - chance) if chance < 1 else None)


GRADES = {"S": 90, "A": 75, "B": 60, "C": 40, "D": 0}  # the least score of each
GOOD_GRADES = ("S", "A")  # the grades with which a skill may ship


def grade(rate: float | None, grades: Mapping[str, float]) -> str | None:
    """Give the best grade that a rate reaches, once it is rounded as it is printed."""
    if rate is None:
        return None
    reached = [name for name, least in grades.items() if round(100 * rate, 1) >= least]
    return max(reached, key=grades.__getitem__, default=None)
