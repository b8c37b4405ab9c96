"""After shipping: how often the skill really fires, against how often it should."""

from collections.abc import Sequence
from dataclasses import dataclass

from evallib.analyse import stats
from evallib.analyse.stats import Estimate
from evallib.suite.queries import Query
from evallib.suite.text import fold, nearest_texts
from evallib.suite.transcripts import Request

DRIFT = 0.2  # of the expected rate
ALIKE = 0.25  # the cosine from which a request counts as like a query


@dataclass(frozen=True)
class Field:
    rate: Estimate
    expected: float
    over: str  # which requests the rate is over
    odd: list[Request]  # it fired on one unlike any positive, or not on one like them

    @classmethod
    def of(
        cls, requests: Sequence[Request], queries: Sequence[Query], expected: float, *, of_all: bool
    ) -> "Field":
        labelled = [query for query in queries if query.expect != "borderline"]
        closest = nearest_texts(
            [r.text for r in requests], [q.text for q in labelled], 1, least=ALIKE
        )
        wanted = [bool(found) and labelled[found[0]].expect == "trigger" for found in closest]
        counted = [r.fired for r, one in zip(requests, wanted, strict=True) if one or of_all]
        known = {fold(query.text) for query in queries}
        odd = {fold(r.text): r for r, one in zip(requests, wanted, strict=True) if r.fired != one}
        over = "all requests" if of_all else "the requests worded like the suite's positives"
        return cls(
            stats.wilson(sum(counted), len(counted)),
            expected,
            over,
            [r for k, r in odd.items() if k not in known],
        )

    @property
    def alarm(self) -> bool | None:
        return (
            None
            if self.rate.value is None
            else abs(self.rate.value - self.expected) > DRIFT * self.expected + 1e-9
        )

    def __str__(self) -> str:
        if self.rate.value is None:
            return f"The transcripts hold none of {self.over}, so there is no rate."
        lead = f"It fired on {self.rate} of {self.over}, and {self.expected:.0%} was expected."
        if not self.alarm:
            return f"{lead} That is within {DRIFT:.0%}."
        chance = (self.rate.low or 0) <= self.expected <= (self.rate.high or 0)
        return (
            f"{lead} That is over {DRIFT:.0%} off: evaluate it again."
            + " With so few requests, it may be chance." * chance
        )
