"""The search for a better description: train teaches, and validation chooses."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from evallib.suite.queries import Query

TARGET = 0.95  # chasing more breeds false triggers
PATIENCE = 2  # rounds without a gain on validation
HOPELESS = 0.15  # how far under the original a first look at train may fall

# For a description, queries and repeat numbers: how often each query came out right, by its text.
# A query with nothing measured is absent.
Prober = Callable[[str, Sequence[Query], Sequence[int]], dict[str, float]]


class Unmeasured(Exception):
    """Calls failed or the budget is spent, so candidates cannot be compared fairly."""


@dataclass
class Candidate:
    text: str
    round: int = 0
    right: dict[str, float] = field(default_factory=dict)  # on train, by query
    train: float | None = None
    validation: float | None = None
    fate: str = ""  # why it was dropped or rejected


# From the round's number and the best on train so far, to new descriptions.
Rewriter = Callable[[int, Candidate], Sequence[str]]


def score(queries: Sequence[Query], right: Mapping[str, float]) -> float:
    """The mean of the positives' and the negatives' rates of coming out right."""
    groups = (
        [right[q.text] for q in queries if q.expect == label] for label in ("trigger", "skip")
    )
    return fmean(fmean(group) for group in groups if group)


def measured(
    probe: Prober, text: str, queries: Sequence[Query], repeats: Sequence[int]
) -> dict[str, float]:
    right = probe(text, queries, repeats)
    if any(query.text not in right for query in queries):
        raise Unmeasured
    return right


@dataclass
class Search:
    """Holds no test queries, and shows the rewriter nothing of validation."""

    train: Sequence[Query]
    validation: Sequence[Query]
    probe: Prober
    repeats: Sequence[int]
    candidates: list[Candidate] = field(default_factory=list)  # the original is first
    stopped: str = ""
    complete: bool = True

    @property
    def best(self) -> Candidate | None:
        """The rewrite that validation prefers. Train, then brevity, settle a tie."""
        finished = [one for one in self.candidates[1:] if one.validation is not None]
        return max(
            finished,
            key=lambda c: (round(c.validation or 0, 9), c.train, -len(c.text)),
            default=None,
        )

    @property
    def ahead(self) -> float:
        """By how much the best rewrite leads the original on validation."""
        best = self.best
        return (
            round((best.validation or 0) - (self.candidates[0].validation or 0), 9) if best else 0
        )

    def run(
        self,
        original: str,
        rewrite: Rewriter,
        rounds: int,
        fault: Callable[[str], str],
        *,
        by_hand: bool = False,
    ) -> None:
        """`fault` says why a text may not be a candidate, or nothing."""
        try:
            self._try(Candidate(original))
            self.stopped = self._rounds(rewrite, rounds, fault, by_hand)
        except Unmeasured:
            self.stopped, self.complete = "the budget is spent, or calls failed", False

    def _rounds(
        self, rewrite: Rewriter, rounds: int, fault: Callable[[str], str], by_hand: bool
    ) -> str:
        flat = 0
        for number in range(1, rounds + 1):
            leader = max(
                (one for one in self.candidates if not one.fate), key=lambda one: one.train or 0
            )
            if not by_hand and (reason := self._enough(leader)):
                return reason
            before = max(self.ahead, 0)
            for text in rewrite(number, leader):
                if text not in (one.text for one in self.candidates):
                    self._try(Candidate(text, number, fate=fault(text)))
            flat = 0 if self.ahead > before else flat + 1
            if flat == PATIENCE:
                return f"the signal is flat: {PATIENCE} rounds brought no gain on validation"
        return "the candidates were compared" if by_hand else "the rounds are used up"

    def _enough(self, leader: Candidate) -> str:
        if min(leader.train or 0, leader.validation or 0) >= TARGET:
            return "the target is met"
        if all(share > 0.5 for share in leader.right.values()):
            return "no train query fails, so there is nothing more to learn from"
        return ""

    def _try(self, candidate: Candidate) -> None:
        """One probe of each train query comes first, so that a hopeless text costs little."""
        self.candidates.append(candidate)
        if candidate.fate:
            return
        for repeats in (self.repeats[:1], self.repeats) if candidate.round else (self.repeats,):
            candidate.right = measured(self.probe, candidate.text, self.train, repeats)
            candidate.train = score(self.train, candidate.right)
            margin = max(HOPELESS, 0.75 / math.sqrt(len(self.train)))  # wider for a small set
            if candidate.train < (self.candidates[0].train or 0) - margin:
                candidate.fate = "dropped: far behind on train"
                return
        candidate.validation = score(
            self.validation, measured(self.probe, candidate.text, self.validation, self.repeats)
        )
