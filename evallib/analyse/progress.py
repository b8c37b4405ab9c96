"""Tells what was fixed and what broke between two runs, and whether luck could explain it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from math import isclose
from statistics import fmean

import pandas as pd

from evallib.analyse.figures import Finding
from evallib.analyse.gate import Gate
from evallib.analyse.regression import MARGIN, Dimension, Unit, worst

COLUMNS = ["change", "what", "case", "right before", "right after"]
SHOWN_SUSPECTS, SHOWN_UNTESTED = 3, 10


class Progress:
    """Describes a gate's two runs. A gain is tested as a drop is, with the runs swapped."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.before = gate.baseline

    @cached_property
    def _reversed(self) -> dict[str, str]:
        """Each score's verdict with the runs swapped, where a regression means a real gain."""
        return {one.name: one.verdict for one in Gate(self.gate.current, self.before).dimensions}

    def findings(self) -> list[Finding]:
        """Returns how the results moved, and the edits that those results do not vouch for."""
        untested = self.gate.untested
        named = [one.warning for one in untested[:SHOWN_UNTESTED]]
        if more := untested[SHOWN_UNTESTED:]:
            named.append(Finding("untested.more", count=len(more)))
        return [*self._results(), *named]

    def _results(self) -> list[Finding]:
        """Returns the first few lost checks, each wording once, and the scores that moved."""
        if self.gate.obstacles:
            return [Finding("progress.not-comparable"), *self.gate.obstacles]
        lost: dict[str, Finding] = {}
        for suspect in self.gate.suspects:
            lost.setdefault(suspect.now.text, suspect.finding)
        scores = list(map(self._about, self.gate.dimensions))
        moved = [one for one in scores if one.code != "progress.steady"]
        found = [*islice(lost.values(), SHOWN_SUSPECTS), *moved]
        return found or scores or [Finding("gate.nothing-shared")]

    @property
    def direction(self) -> str:
        """One of worse, maybe-worse, same, maybe-better, better, incomplete or not-comparable."""
        if self.gate.obstacles or not self.gate.dimensions:
            return "not-comparable"
        if (got_worse := self.gate.got_worse) != "pass":
            return "worse" if got_worse == "regression" else "maybe-worse"
        if self.gate.missing:
            return "incomplete"
        ways = {"regression": "better", "inconclusive": "maybe-better", "pass": "same"}
        return ways[worst(self._reversed.values())]

    def lead(self) -> list[Finding]:
        """Returns the direction, and the finding that shows it best."""
        moved = [one for one in self._results() if one.code != "progress.steady"]
        moved.sort(key=lambda one: one.code not in ("lost.confirmed", "progress.worse"))
        return [Finding(f"since.{self.direction}", before=self.before), *moved[:1]]

    def fell_from(self, rate: float | None) -> float | None:
        """Returns the earlier pass rate, if it was higher and this `rate` is of the same cases."""
        for before, after in (one.scores for one in self.gate.dimensions if one.name == "quality"):
            if rate is not None and isclose(after / 100, rate, abs_tol=0.001) and before > after:
                return before / 100
        return None

    def _about(self, dimension: Dimension) -> Finding:
        verdict, way = dimension.verdict, "worse"
        if dimension.drop < 0:
            verdict, way = self._reversed.get(dimension.name, "pass"), "better"
        code = way if verdict == "regression" else "luck"
        if abs(dimension.drop) <= MARGIN:
            code = "steady"
        if dimension.turns_on_unknowns:
            code = "withheld"
        before, after = dimension.scores
        subject = Finding(f"progress.{dimension.name}")
        return Finding(f"progress.{code}", subject=subject, before=before, after=after)

    def moves(self) -> pd.DataFrame:
        """Returns a row for each query and check whose result differs, the broken first."""
        rows = [
            (_change(before, now), what, case, before, now)
            for dimension in self.gate.dimensions
            for unit in dimension.units
            for what, case, before, now in _moves(unit)
        ]
        return pd.DataFrame(sorted(rows, key=lambda row: row[4] - row[3]), columns=COLUMNS)


def _moves(unit: Unit) -> Iterator[tuple[Finding, str, float, float]]:
    """Yields what moved, its case, and its rate before and now."""
    if unit.query and unit.has_moved:
        what = Finding(f"progress.query-{unit.query.expect}", query=unit.name)
        yield what, "", fmean(unit.before), fmean(unit.after)
    for check in (one.values for one in unit.details if one.code == "moved.check"):
        rates = check["had_passed"] / check["had"], check["passed"] / check["of"]
        yield Finding("progress.check", text=check["text"]), unit.name, *rates


def _change(before: float, now: float) -> str:
    if (before > 0.5) != (now > 0.5):
        return "fixed" if now > before else "broken"
    return "a little better" if now > before else "a little worse"
