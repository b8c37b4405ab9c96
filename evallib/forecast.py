"""Forecasts whether more trials would give a clear answer, assuming that their noise is normal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

ONE_LOOK, FOUR_LOOKS = 0.975, 0.9875  # interval quantiles; checking a result 4 times needs more
SAME_WITHIN = 0.1
LOOKS = (2, 3, 5, 8)  # --until-sure checks for an answer after so many trials of each case and arm
USUAL_NOISE = 0.06  # the variance of a trial's pass rate, where five checks are each in doubt
USUAL_GAIN = 0.2  # the spread of skills' true gains
PROBABLY, HOPELESS = 0.8, 0.3
Cells = Sequence[tuple[Sequence[float], Sequence[float]]]  # by case: each arm's pass rates


@dataclass(frozen=True)
class Forecast:
    """How many more trials to make, and the chance that they settle whether the skill helps."""

    repeats: int  # trials of each case in each arm
    more_trials: int
    chance: float  # the probability that so many trials give an answer

    @property
    def is_probable(self) -> bool:
        return self.chance >= PROBABLY


def _half_width(cases: int, repeats: int, noise: float, quantile: float) -> float:
    """Predict half the width of the interval that `stats.on_these_cases` will give."""
    from scipy.special import stdtrit

    if repeats < 2:
        spread, df = 2 * noise * (cases - 1) + 0.5, cases
    else:
        spread = (2 * cases * noise * (repeats - 1) + 0.5) / (repeats * (repeats - 1))
        df = 2 * cases * (repeats - 1)
    return float(stdtrit(df, quantile)) * math.sqrt(spread) / cases


def smallest_gain(cases: int, repeats: int, quantile: float) -> float | None:
    """Give the least gain that so many trials would probably show, or None if there is none."""
    luck = NormalDist().inv_cdf(PROBABLY) * math.sqrt(2 * USUAL_NOISE / (cases * repeats))
    gain = _half_width(cases, repeats, USUAL_NOISE, quantile) + luck
    return gain if gain <= 1 else None


def _noise(cells: Cells) -> float:
    """Estimate the variance of one trial's pass rate, with a little of USUAL_NOISE mixed in.

    With no repeats, the spread between cases stands in for it.
    """
    seen = [(len(one) - 1, variance(one)) for pair in cells for one in pair if len(one) > 1]
    if not seen and len(cells) > 1:
        seen = [(len(cells) - 1, variance(fmean(a) - fmean(b) for a, b in cells) / 2)]
    weights, values = zip(*seen, (2, USUAL_NOISE), strict=True)
    return fmean(values, weights)


def forecast(cells: Cells) -> Forecast | None:
    """Find the fewest repeats in LOOKS that would probably give an answer, or else the most.

    Gives None if even those are unlikely to.
    """
    if not (cells := [pair for pair in cells if all(pair)]):
        return None
    counts, noise = [len(one) for pair in cells for one in pair], _noise(cells)
    gain, found = fmean(fmean(ours) - fmean(theirs) for ours, theirs in cells), None
    # A gain that is still in doubt owes something to luck, so a smaller one is expected.
    doubt = noise * sum(1 / count for count in counts) / len(cells) ** 2
    trust = USUAL_GAIN**2 / (USUAL_GAIN**2 + doubt)
    for repeats in (look for look in LOOKS if look > min(counts)):
        to_come = fmean(max(0, 1 - count / repeats) for count in counts)
        luck = noise * to_come * 2 / (repeats * len(cells))
        centre = gain * (1 - to_come + to_come * trust)
        then = NormalDist(centre, math.sqrt(to_come**2 * trust * doubt + luck))
        half = _half_width(len(cells), repeats, noise, FOUR_LOOKS)
        same = min(half, max(0, SAME_WITHIN - half))
        chance = 1 - (then.cdf(half) - then.cdf(same)) - (then.cdf(-same) - then.cdf(-half))
        found = Forecast(repeats, sum(max(0, repeats - count) for count in counts), chance)
        if found.is_probable:
            break
    return found if found and found.chance >= HOPELESS else None
