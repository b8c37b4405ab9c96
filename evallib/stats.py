"""Intervals and tests. The unit is always the query or the case, never the repeat."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pandas as pd

__all__ = ["Estimate", "agreement", "f1", "grade", "paired", "share", "sign_flip", "weighted"]

Z = 1.959964  # 95%
GRID = 60  # a sign-flip test takes differences in sixtieths, which is exact for 1 to 6 probes


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval and its n. With n = 0 all three are None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0

    def __str__(self) -> str:
        if self.value is None:
            return "not measured"
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%}, n = {self.n})"

    def falls_short_of(self, target: float) -> bool:
        """What was not measured falls short of nothing."""
        return self.value is not None and self.value < target - 1e-9

    @property
    def excludes_zero(self) -> bool:
        return (self.low or 0) * (self.high or 0) > 0


@dataclass(frozen=True)
class Agreement:
    rate: Estimate = Estimate()
    kappa: float | None = None  # None where both always gave the same one answer

    def __str__(self) -> str:
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        return f"{self.rate}, kappa {kappa}"


def _measured(values: Iterable[Any]) -> list[float]:
    return [float(value) for value in values if not pd.isna(value)]


def wilson(successes: float, n: int) -> Estimate:
    if not n:
        return Estimate()
    rate, weight = float(successes) / n, Z**2 / n
    centre = (rate + weight / 2) / (1 + weight)
    half = Z * math.sqrt(max(rate * (1 - rate), 0) / n + weight / (4 * n)) / (1 + weight)
    low = max(0, min(rate, centre - half))
    high = min(1, max(rate, centre + half))
    return Estimate(rate, low, high, int(n))


def share(values: Iterable[Any], cases: Iterable[Any] | None = None) -> Estimate:
    """The mean of yes-or-no answers, or of rates, with Wilson's interval. NA is left out.

    Answers about one case err together. Give each one's case, and the cases set the width.
    """
    values = list(values)
    if not (measured := _measured(values)):
        return Estimate()
    if cases is None:
        return wilson(math.fsum(measured), len(measured))
    units = len({case for case, value in zip(cases, values, strict=True) if not pd.isna(value)})
    return wilson(fmean(measured) * units, units)


def f1(hits: int, false_triggers: int, misses: int) -> Estimate:
    """Wilson on J = TP / (TP + FP + FN), mapped by 2J / (1 + J)."""
    j = wilson(hits, hits + false_triggers + misses)
    value, low, high = (None if x is None else 2 * x / (1 + x) for x in (j.value, j.low, j.high))
    return Estimate(value, low, high, j.n)


def weighted(parts: Iterable[Estimate], weights: Iterable[float]) -> Estimate:
    """The weighted mean of those measured. Averaging their bounds errs on the wide side."""
    known = [(part, w) for part, w in zip(parts, weights, strict=True) if part.n and w]
    if not known:
        return Estimate()
    bounds = np.array([[part.value, part.low, part.high] for part, _ in known])
    value, low, high = np.average(bounds, axis=0, weights=[weight for _, weight in known]).tolist()
    return Estimate(value, low, high, sum(part.n for part, _ in known))


def paired(differences: Iterable[float]) -> Estimate:
    """A paired t interval, with two pseudo-cases of +1 and -1 so that it holds for few cases."""
    if not (measured := _measured(differences)):
        return Estimate()
    from scipy.special import stdtrit

    padded = [*measured, 1, -1]
    half = float(stdtrit(len(padded) - 1, 0.975)) * stdev(padded) / math.sqrt(len(padded))
    centre = fmean(padded)
    return Estimate(fmean(measured), max(-1, centre - half), min(1, centre + half), len(measured))


def sign_flip(differences: Iterable[float]) -> float:
    """One-sided p: how often random signs give a total at least as large."""
    steps = [step for difference in _measured(differences) if (step := round(difference * GRID))]
    chances = np.ones(1)  # of each total of the steps that come up positive
    for step in map(abs, steps):
        chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
    return min(1.0, float(chances[sum(step for step in steps if step > 0) :].sum()))


def agreement(
    first: Iterable[bool], second: Iterable[bool], cases: Iterable[Any] | None = None
) -> Agreement:
    """How often two sets of yes-or-no answers agree, and Cohen's kappa."""
    first, second = list(first), list(second)
    rate = share([a == b for a, b in zip(first, second, strict=True)], cases)
    if rate.value is None:
        return Agreement()
    chance = fmean(first) * fmean(second) + (1 - fmean(first)) * (1 - fmean(second))
    return Agreement(rate, (rate.value - chance) / (1 - chance) if chance < 1 else None)


def grade(rate: float | None, grades: Mapping[str, float]) -> str | None:
    """The best grade whose least points it reaches, as it is printed: to one decimal."""
    if rate is None:
        return None
    reached = [name for name, least in grades.items() if round(100 * rate, 1) >= least]
    return max(reached, key=grades.__getitem__, default=None)
