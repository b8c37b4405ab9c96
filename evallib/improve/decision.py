"""The best of several noisy scores flatters itself, so fresh probes decide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from evallib.analyse import stats
from evallib.improve.search import Prober, Search, measured, score
from evallib.suite.queries import Query
from evallib.suite.split import CONFIRMING_FLIPS
from evallib.suite.text import plural

FRESH = range(1_000, 1_006)  # six repeats that the search never used
SIGNIFICANT = 0.05
CLEAR_GAIN, CLEAR_QUERIES, CLEAR_P = 0.1, 1.5, 0.25  # what "clearly ahead" takes


@dataclass
class Decision:
    verdict: Literal["adopt", "promising", "keep"]
    reason: str
    before: dict[str, float] = field(default_factory=dict)  # the fresh rates of coming out right
    after: dict[str, float] = field(default_factory=dict)
    p: float | None = None
    more_queries: int | None = None  # outside train, to settle a promising rewrite

    @property
    def headline(self) -> str:
        return {
            "adopt": "Adopt the rewrite.",
            "promising": "The rewrite is promising, but unconfirmed.",
            "keep": "Keep what you have.",
        }[self.verdict]


def decide(search: Search, test: Sequence[Query], probe: Prober, fresh: Sequence[int]) -> Decision:
    """Raises Unmeasured if a query could not be probed."""
    best, original = search.best, search.candidates[0]
    if not best or search.ahead <= 0:
        overfit = best and (best.train or 0) > (original.train or 0) and search.ahead < 0
        what = "No rewrite beat the original on validation"
        if not best:
            tried = len(search.candidates) > 1
            what = "No rewrite survived" if tried else f"None was tried, as {search.stopped}"
        note = " Train went up while validation went down, which is overfitting." if overfit else ""
        return Decision("keep", f"No improvement was shown. {what}.{note}")
    held_out = [*search.validation, *test]
    before, after = (measured(probe, one.text, held_out, fresh) for one in (original, best))
    differences = [after[query.text] - before[query.text] for query in held_out]
    p, gain = stats.sign_flip(differences), score(held_out, after) - score(held_out, before)
    decision = Decision("keep", "", before, after, p)
    found = (
        f"{100 * gain:+.0f} points on fresh probes of "
        f"{plural(len(held_out), 'held-out query')} (p = {p:.3f})"
    )
    # Validation chose the winner, so it still leans that way. Train and test must not object.
    doubt = (best.train or 0) < (original.train or 0) or (
        test and score(test, after) < score(test, before)
    )
    if p <= SIGNIFICANT and gain > 0 and not doubt:
        decision.verdict, decision.reason = "adopt", f"The rewrite gained {found}."
    elif gain >= CLEAR_GAIN and sum(differences) >= CLEAR_QUERIES and p <= CLEAR_P and not doubt:
        decision.verdict, decision.more_queries = "promising", _more_needed(differences)
        decision.reason = (
            f"The rewrite is ahead by {found}, but the queries are too few to confirm it. "
            f"About {decision.more_queries} more held-out queries would settle it."
        )
    else:
        against = ", and it fell behind on train or test" if doubt else ""
        decision.reason = f"No improvement was shown. The best rewrite scored {found}{against}."
    return decision


def _more_needed(differences: Sequence[float]) -> int:
    """How many more queries like these would reach significance."""
    z = sum(differences) / math.sqrt(sum(d * d for d in differences))
    growth = max((2 / z) ** 2, CONFIRMING_FLIPS / sum(d > 0 for d in differences))
    return max(2, math.ceil(len(differences) * (growth - 1)))
