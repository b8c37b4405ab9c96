"""Intervals and tests. The unit is always the query or the case, never the repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np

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


def wilson(successes: float, n: int) -> Estimate:
    if not n:
        return Estimate()
    rate, weight = float(successes) / n, Z**2 / n
    centre = (rate + weight / 2) / (1 + weight)
    half = Z * math.sqrt(max(rate * (1 - rate), 0) / n + weight / (4 * n)) / (1 + weight)
    return Estimate(
        rate, max(0, min(rate, centre - half)), min(1, max(rate, centre + half)), int(n)
    )


def mean_rate(rates: Sequence[float]) -> Estimate:
    """The mean of rates by case or query. Wilson is conservative for values between 0 and 1."""
    return wilson(math.fsum(rates), len(rates))


def f1(true_positives: int, false_positives: int, false_negatives: int) -> Estimate:
    """Wilson on J = TP / (TP + FP + FN), mapped by 2J / (1 + J)."""
    j = wilson(true_positives, true_positives + false_positives + false_negatives)
    value, low, high = (None if x is None else 2 * x / (1 + x) for x in (j.value, j.low, j.high))
    return Estimate(value, low, high, j.n)


def weighted(parts: Sequence[tuple[Estimate, float]]) -> Estimate:
    """The weighted mean of those measured. Averaging their bounds errs on the wide side."""
    known = [(part, weight) for part, weight in parts if part.n and weight]
    if not known:
        return Estimate()
    bounds = np.array([[part.value, part.low, part.high] for part, _ in known])
    value, low, high = np.average(bounds, axis=0, weights=[weight for _, weight in known]).tolist()
    return Estimate(value, low, high, sum(part.n for part, _ in known))


def paired(differences: Sequence[float]) -> Estimate:
    """A paired t interval, with two pseudo-cases of +1 and -1 so that it holds for few cases."""
    from scipy.special import stdtrit

    if not differences:
        return Estimate()
    padded = [*differences, 1, -1]
    half = float(stdtrit(len(padded) - 1, 0.975)) * stdev(padded) / math.sqrt(len(padded))
    centre = fmean(padded)
    return Estimate(
        fmean(differences), max(-1, centre - half), min(1, centre + half), len(differences)
    )


def sign_flip(differences: Sequence[float]) -> float:
    """One-sided p: how often random signs give a total at least as large."""
    steps = [step for difference in differences if (step := round(difference * GRID))]
    chances = np.ones(1)  # of each total of the steps that come up positive
    for step in map(abs, steps):
        chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
    return min(1.0, float(chances[sum(step for step in steps if step > 0) :].sum()))


def known(value: Any) -> Any:
    """A frame's value for JSON: None in place of NaN, and no numpy types."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value
