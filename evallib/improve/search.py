"""The moves of a search for a better description. 03_description_tuning puts them in a loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd

from evallib import stats
from evallib.errors import Incomplete, warn
from evallib.store.drafts import MODEL
from evallib.suite.names import Label
from evallib.suite.queries import Query
from evallib.suite.split import CONFIRMING_FLIPS

FRESH = range(1_000, 1_006)  # six repeats that the rounds never used
HOPELESS = 0.15  # how far under the original a first look at train may fall
LEAST_RECALL = 0.5  # a rewrite may trade recall for fewer false triggers, down to this
DECIDING = 0.5  # the change in a query's rate from which two descriptions differ on it
COMPARED = {"query": "str", "expect": "str", "side": "str", "before": "float", "after": "float"}


@dataclass
class Candidate:
    text: str
    round: int = 0
    right: dict[str, float] = field(default_factory=dict, repr=False)  # by query, in the rounds
    train: float | None = None
    validation: float | None = None
    fate: str = ""  # why it was dropped or rejected


def _score(queries: Sequence[Query], right: Mapping[str, float]) -> float:
    """The mean of the positives' and the negatives' rates of coming out right."""
    wanted = [right[query.text] for query in queries if query.expect == "trigger"]
    unwanted = [right[query.text] for query in queries if query.expect != "trigger"]
    return stats.trigger_score(wanted, unwanted).value or 0


def _relabelled(rows: pd.DataFrame, labels: Mapping[str, Label]) -> pd.DataFrame:
    expect = pd.Series(map(labels.get, rows["query"], rows["expect"]), rows.index, dtype="str")
    is_turned = expect != rows["expect"]
    rows.loc[is_turned, ["before", "after"]] = 1 - rows.loc[is_turned, ["before", "after"]]
    return rows.assign(expect=expect)[expect != "borderline"]


class BaseSearch(ABC):
    """Train teaches the rewriter, validation chooses, and only fresh probes decide."""

    def __init__(
        self,
        original: str,
        sides: Mapping[str, Sequence[Query]],
        repeats: Sequence[int],
        rounds: int,
    ) -> None:
        self.original = original
        self.sides = sides
        self.repeats = repeats
        self.fresh_repeats: Sequence[int] = FRESH
        self.rounds = rounds
        self.own_candidates: list[str] = []  # the author's, to compare instead of rewriting
        self.rivals_queries: Sequence[Query] = ()
        self.candidates: list[Candidate] = []  # the original is first
        self.finished = True
        self.rests_on: list[
            Query
        ] = []  # drafts that decide the result, and that nobody has checked

    @abstractmethod
    def right(
        self, text: str, queries: Sequence[Query], repeats: Sequence[int]
    ) -> dict[str, float]:
        """How often each query came out right with this description. Raises Incomplete."""

    @abstractmethod
    def rewrite(self, leader: Candidate, failures: Sequence[Query], number: int) -> list[str]:
        """New descriptions for that round. Raises Incomplete."""

    def objection_to(self, text: str) -> str:
        """Why a text may not be a candidate, or nothing."""
        return ""

    @contextmanager
    def within_budget(self) -> Iterator[None]:
        """A failed call or a cap ends the block, and leaves the search unfinished."""
        try:
            yield
        except Incomplete as stop:
            self.finished = False
            if str(stop):
                warn(str(stop))

    def try_out(self, text: str, number: int = 0) -> None:
        """One probe of each train query comes first, so that a hopeless text costs little."""
        if any(text == one.text for one in self.candidates):
            return
        candidate = Candidate(text, number, fate=self.objection_to(text) if number else "")
        self.candidates.append(candidate)
        if candidate.fate:
            return
        train, validation = self.sides["train"], self.sides["validation"]
        margin = max(HOPELESS, 0.75 / math.sqrt(len(train) or 1))  # wider for a small set
        for repeats in (self.repeats[:1], self.repeats) if number else (self.repeats,):
            candidate.right = self.right(text, train, repeats)
            candidate.train = _score(train, candidate.right)
            if candidate.train < (self.candidates[0].train or 0) - margin:
                candidate.fate = "dropped: far behind on train"
                return
        candidate.right |= self.right(text, validation, self.repeats)
        candidate.validation = _score(validation, candidate.right)
        is_ahead = candidate.validation > (self.candidates[0].validation or 0)
        if is_ahead and any(self._gives_up_recall(candidate, side) for side in (train, validation)):
            candidate.fate = "dropped: loads for too few of the requests meant for the skill"

    def _gives_up_recall(self, candidate: Candidate, queries: Sequence[Query]) -> bool:
        """Never loading scores one half, which beats an original that loads for the wrong ones."""
        wanted = [query for query in queries if query.expect == "trigger"]
        before, after = (_score(wanted, one.right) for one in (self.candidates[0], candidate))
        return not after or after < min(before, LEAST_RECALL)

    @property
    def leader(self) -> Candidate:
        """The best so far on train, which the next rewrites start from."""
        return max((one for one in self.candidates if not one.fate), key=lambda one: one.train or 0)

    def failures(self, candidate: Candidate) -> list[Query]:
        """The train queries that it gets wrong."""
        return [query for query in self.sides["train"] if candidate.right[query.text] <= 0.5]

    @property
    def best(self) -> Candidate | None:
        """The rewrite that validation prefers. Train, then brevity, settle a tie."""
        return max(
            (one for one in self.candidates[1:] if one.validation is not None and not one.fate),
            key=lambda one: (round(one.validation or 0, 9), one.train, -len(one.text)),
            default=None,
        )

    def lead(self, side: str = "validation") -> float:
        """By how much the best rewrite is ahead of the original, on train or validation."""
        if not (best := self.best):
            return 0
        return round(float(getattr(best, side) - getattr(self.candidates[0], side)), 9)

    def table(self) -> pd.DataFrame:
        """A row for each description."""
        fates = {id(self.best): "chosen"} | {id(one): "original" for one in self.candidates[:1]}
        rows = [
            (
                number,
                one.round,
                one.train,
                one.validation,
                one.fate or fates.get(id(one), ""),
                one.text,
            )
            for number, one in enumerate(self.candidates)
        ]
        columns = ["number", "round", "train", "validation", "fate", "description"]
        return pd.DataFrame(rows, columns=columns).astype({"train": float, "validation": float})

    def _compared(
        self, sides: Sequence[str], before: Mapping[str, float], after: Mapping[str, float]
    ) -> pd.DataFrame:
        rows = [
            (query.text, query.expect, side, before[query.text], after[query.text])
            for side in sides
            for query in self.sides[side]
            if query.text in after
        ]
        return pd.DataFrame(rows, columns=list(COMPARED)).astype(COMPARED)

    def first_probes(self) -> pd.DataFrame:
        """How often each query came out right in the rounds, before and after the best rewrite."""
        best = self.best
        before, after = (self.candidates[0].right, best.right) if best else ({}, {})
        return self._compared(["train", "validation"], before, after)

    def fresh_probes(self) -> pd.DataFrame:
        """The same on new probes, for the queries that the rewriter never saw. It takes a lead."""
        before, after = dict[str, float](), dict[str, float]()
        unseen = [*self.sides["validation"], *self.sides["test"]]
        if self.finished and self.best and self.lead() > 0:
            with self.within_budget():
                before = self.right(self.original, unseen, self.fresh_repeats)
                after = self.right(self.best.text, unseen, self.fresh_repeats)
        fresh = self._compared(["validation", "test"], before, after)
        differs = set(fresh.loc[(fresh["after"] - fresh["before"]).abs() >= DECIDING, "query"])
        deciding = [
            query for query in unseen if query.labelled_by == MODEL and query.text in differs
        ]
        labels = self.persons_labels(deciding)
        self.rests_on = [query for query in deciding if query.text not in labels]
        return _relabelled(fresh, labels)

    def persons_labels(self, queries: Sequence[Query]) -> dict[str, Label]:
        """By their text, for those of these drafts that a person has labelled."""
        return {}

    def stolen(self) -> list[Query]:
        """The rivals' positives that load the best rewrite and not the original."""
        assert self.best
        with self.within_budget():
            left = self.right(self.best.text, self.rivals_queries, self.repeats)
            suspects = [query for query in self.rivals_queries if left[query.text] <= 0.5]
            before = self.right(self.original, suspects, self.fresh_repeats)
            after = self.right(self.best.text, suspects, self.fresh_repeats)
            return [q for q in suspects if before[q.text] - after[q.text] >= 0.5 >= after[q.text]]
        return []

    @staticmethod
    def more_needed(changes: "pd.Series[float]") -> int:
        """How many more queries like these would reach significance."""
        z = changes.sum() / math.sqrt((changes**2).sum())
        growth = max((2 / z) ** 2, CONFIRMING_FLIPS / (changes > 0).sum())
        return max(2, math.ceil(len(changes) * (growth - 1)))
