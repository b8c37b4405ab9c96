"""Rates that allow for what could not be measured.

An unknown is a check with no verdict, a trial that was not measured, or what a trial failed after
it lacked something that it needed. An answer stands only if it holds whichever way they fall.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import repeat
from statistics import fmean
from typing import Literal, NamedTuple, TypeVar

__all__ = ["Rate", "mean", "whichever_way"]

Result = TypeVar("Result")
End = Literal["seen", "least", "most"]


@dataclass(frozen=True)
class Rate:
    """A rate as it was seen, and the least and most it could be if its unknowns fail or pass."""

    seen: float | None = None
    least: float = 0
    most: float = 1

    @classmethod
    def of(cls, seen: float | None, lacked: bool = False) -> "Rate":
        """Make the rate of one result. If the trial `lacked` something, it might have passed."""
        if seen is None or math.isnan(seen):
            return cls()
        return cls(float(seen), float(seen), 1 if lacked else float(seen))

    def at(self, end: End) -> float | None:
        return {"seen": self.seen, "least": self.least, "most": self.most}[end]

    def times(self, factor: float) -> "Rate":
        return Rate(self.seen and self.seen * factor, self.least * factor, self.most * factor)

    @property
    def is_known(self) -> bool:
        """Whether no unknown could move this rate."""
        return self.least == self.most


def mean_of_known(values: Iterable[float | None], weights: Iterable[float]) -> float | None:
    """Give the weighted mean of the values that are not None. Of verdicts, it is the pass rate."""
    known = [pair for pair in zip(values, weights, strict=True) if pair[0] is not None and pair[1]]
    return fmean(*zip(*known, strict=True)) if known else None


def mean(rates: Iterable[Rate], weights: Iterable[float] | None = None) -> Rate | None:
    """Give the weighted mean of rates, as seen and at both ends, or None if none has weight."""
    pairs = zip(rates, repeat(1) if weights is None else weights, strict=False)
    if not (counted := [(rate, weight) for rate, weight in pairs if weight]):
        return None

    def mean_at(end: End) -> float | None:
        return mean_of_known([rate.at(end) for rate, _ in counted], [w for _, w in counted])

    return Rate(mean_at("seen"), mean_at("least") or 0, mean_at("most") or 0)


class Way(NamedTuple):
    """One assumption about unknowns: which bound to take for the skill and for the baseline."""

    ours: End
    theirs: End


AS_SEEN, AGAINST, IN_FAVOUR = Way("seen", "seen"), Way("least", "most"), Way("most", "least")


def whichever_way(answer: Callable[[Way], Result]) -> Result | None:
    """Give the answer if it is the same with all unknowns against the skill as for it, or None."""
    against = answer(AGAINST)
    return against if answer(IN_FAVOUR) == against else None
