"""Compares how often a shipped skill loads in real transcripts with how often it should."""

from collections.abc import Sequence

from evallib import stats
from evallib.analyse.figures import Finding
from evallib.suite.queries import Query
from evallib.suite.text import fold, nearest_texts
from evallib.suite.transcripts import Request

DRIFT = 0.2  # the share of the expected rate by which the real one may differ
ALIKE = 0.25  # the cosine similarity from which a real request counts as like a query


class RealUse:
    """How often the skill loaded for real requests, beside how often it should."""

    def __init__(
        self, requests: Sequence[Request], queries: Sequence[Query], expected: float, of_all: bool
    ) -> None:
        """Counts the requests that are like a query meant to trigger or, with `of_all`, all."""
        labelled = [query for query in queries if query.expect != "borderline"]
        texts = [request.text for request in requests]
        closest = nearest_texts(texts, [query.text for query in labelled], 1, least=ALIKE)
        known, counted, odd = {fold(query.text) for query in queries}, [], {}
        for request, nearest in zip(requests, closest, strict=True):
            is_wanted = bool(nearest) and labelled[nearest[0]].expect == "trigger"
            if is_wanted or of_all:
                counted.append(request.fired)
            if request.fired != is_wanted and fold(request.text) not in known:
                odd[fold(request.text)] = request
        self.rate, self.expected = stats.share(counted), expected
        self.over = Finding("use.all" if of_all else "use.alike")  # the requests that count
        self.odd = list(odd.values())  # requests where the skill loaded, or did not, unexpectedly

    @property
    def alarm(self) -> bool | None:
        """Whether the real rate has drifted too far, or None if no request counted."""
        if self.rate.value is None:
            return None
        return abs(self.rate.value - self.expected) > DRIFT * self.expected + 1e-9

    def findings(self) -> list[Finding]:
        if self.rate.value is None:
            return [Finding("use.nothing", over=self.over)]
        found = [Finding("use.rate", rate=self.rate, over=self.over, expected=self.expected)]
        found.append(Finding("use.off" if self.alarm else "use.within", drift=DRIFT))
        if self.alarm and (self.rate.low or 0) <= self.expected <= (self.rate.high or 0):
            found.append(Finding("use.chance"))
        return found
