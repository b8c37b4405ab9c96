"""How far two sets of yes-or-no answers agree: two backends, two people, or judge and person."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pandas as pd

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.errors import InputError
from evallib.store.summary import read_summary
from evallib.suite.text import fold, plural

STANDS_IN = 0.8  # the agreement that the interval's low end must reach


@dataclass(frozen=True)
class Agreement:
    rate: Estimate
    kappa: float | None  # None where both always gave the same one answer

    @classmethod
    def of(cls, pairs: Sequence[tuple[bool, bool]], cases: int | None = None) -> "Agreement":
        """Answers about one case err together, so `cases` then sets the interval's width."""
        if not pairs:
            return cls(Estimate(), None)
        share, units = fmean(a == b for a, b in pairs), cases or len(pairs)
        first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
        chance = first * second + (1 - first) * (1 - second)
        kappa = (share - chance) / (1 - chance) if chance < 1 else None
        return cls(stats.wilson(share * units, units), kappa)

    def __str__(self) -> str:
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        return f"{self.rate}, kappa {kappa}"


@dataclass(frozen=True)
class Against:
    """This run's triggering beside another's, over the queries that both measured."""

    other: str  # its model and backend
    agreement: Agreement
    disagreements: pd.DataFrame
    changed: bool  # the skill differs too

    def __str__(self) -> str:
        rate = self.agreement.rate
        if (rate.low or 0) >= STANDS_IN and (self.agreement.kappa or 0) >= 0.6:
            advice = "One can stand in for the other on this suite."
        elif (rate.value or 0) >= STANDS_IN and (self.agreement.kappa or 0) >= 0.6:
            advice = f"That is close, but {plural(rate.n, 'query')} cannot show it firmly."
        else:
            advice = "**One cannot stand in for the other.**"
        note = " The skill differs between the runs, which may explain some of it." * self.changed
        return f"This run and that on {self.other} agree on **{self.agreement}**. {advice}{note}"


def against(rates: pd.DataFrame, skill_digest: str | None, other: Path) -> Against:
    theirs = read_summary(other)
    asked = {fold(q.query): q for q in (theirs.triggers.queries if theirs.triggers else [])}
    rows = [
        (row["query"], row["expect"], row["triggered"], twin.triggered, row["rate"], twin.rate)
        for row in rates[rates["measured"] > 0].to_dict("records")
        if (twin := asked.get(fold(row["query"]))) and twin.measured
    ]
    if not rows:
        raise InputError(f"{other} measured none of this run's queries. Give a run of this suite.")
    differing = [(*row[:2], *row[4:]) for row in rows if row[2] != row[3]]
    return Against(
        f"{theirs.model} ({theirs.backend})",
        Agreement.of([(row[2], row[3]) for row in rows]),
        pd.DataFrame(differing, columns=["query", "expect", "rate here", "rate there"]),
        changed=theirs.digests.get("skill") != skill_digest,
    )
