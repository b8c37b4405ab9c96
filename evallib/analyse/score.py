"""The three dimensions as one score and a grade."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.suite.rubric import Rubric

GRADES = {"S": 90, "A": 75, "B": 60, "C": 40, "D": 0}
MEANINGS = {
    "S": "Ship it.",
    "A": "Ship it, and plan the fixes.",
    "B": "Improve it first.",
    "C": "Do not ship it.",
    "D": "Redesign it.",
}


def points(rate: float | None) -> float | None:
    return None if rate is None else round(100 * rate, 4)


def grade_of(rate: float | None) -> str | None:
    """The grade of the score as it is printed, to one decimal."""
    if rate is None:
        return None
    return next(grade for grade, least in GRADES.items() if round(100 * rate, 1) >= least)


@dataclass(frozen=True)
class Score:
    dimensions: Mapping[str, Estimate]
    weights: Mapping[str, float]
    overall: Estimate
    missing: list[str]  # dimensions with weight but no data, which make the score partial

    @classmethod
    def of(cls, dimensions: Mapping[str, Estimate], rubric: Rubric, *, exempt: str = "") -> "Score":
        weights = {name: rubric.weight(name) for name in dimensions}
        overall = stats.weighted([(dimensions[name], weight) for name, weight in weights.items()])
        missing = [
            name for name, w in weights.items() if w and not dimensions[name].n and name != exempt
        ]
        return cls(dimensions, weights, overall, missing)

    @property
    def grade(self) -> str | None:
        return grade_of(self.overall.value)

    @property
    def labelled(self) -> dict[str, Estimate]:
        return {**self.dimensions, "overall": self.overall}

    @property
    def sum(self) -> str:
        """The arithmetic, with the weights rescaled over what was measured."""
        rates = {name: one.value for name, one in self.dimensions.items() if one.value is not None}
        if self.overall.value is None:
            return "Nothing was measured, so there is no score."
        total = math.fsum(self.weights[name] for name in rates)
        terms = [
            f"{name} {100 * rate:.1f} × {self.weights[name] / total:.2f}"
            for name, rate in rates.items()
        ]
        scale = ", ".join(f"{grade} from {least}" for grade, least in GRADES.items() if least)
        return (
            f"{' + '.join(terms)} = **{100 * self.overall.value:.1f}, "
            f"grade {self.grade}** ({scale})."
        )
