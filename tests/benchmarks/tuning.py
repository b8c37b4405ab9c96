"""How often tuning adopts a rewrite, in simulation: python -m tests.benchmarks.tuning [grow]

Each description knows most queries and misses a random share, as AGENTS states. An equal
candidate misses as many, drawn anew. One that is 25 points better on average misses fewer, either
a part of the original's ("repairs") or drawn anew ("anew"). A cell of the table gives the percent
of 1,000 runs of the notebook's cells that end
in adopt / promising / a rewrite with the best validation score.
"""

import random
import sys
from collections import Counter
from functools import cache
from itertools import product
from statistics import fmean

from evallib.improve.description import FRESH, GROWN, Search
from evallib.improve.rewrite import ANGLES
from evallib.suite.queries import Query
from evallib.suite.split import split
from tests.cells import run_cells

GAIN, WRONG = 0.25, 0.1  # the share of drafted labels
# The chance of a right answer on a query that it knows and on one that it misses; the share missed.
AGENTS = {"noisy": (0.9, 0.3, 0.5), "steady": (0.97, 0.1, 0.4), "deterministic": (1, 0, 0.4)}
CELLS = ["limits", "rounds", "fresh", "gain", "luck", "behind", "bars", "rule"]


class Scripted(Search):
    """The real search with no run behind it. `rate` says how often a query comes out right."""

    original, own_candidates, sides, rounds = "original", (), None, 3
    _repeats, _fresh_repeats = range(3), FRESH

    def __init__(self, sides, rate, rewrites, labels=lambda queries: {}):
        self.sides, self.rate, self._rewrites, self._persons_labels = sides, rate, rewrites, labels
        super().__init__(None)

    def begin(self):
        return self._first_candidates()

    def _refuse_if_hopeless(self):
        pass

    def _objection_to(self, text):
        return ""

    def _rates_right(self, text, queries, repeats, label):
        return {
            q.text: fmean(self.rate(text, q.text, repeat) for repeat in repeats) for q in queries
        }


def simulate(seed, size, agent, better=None, drafted=0, attended=False):
    """The decision, and whether picking the best validation score would have changed the text."""
    rng, (known, missed, share) = random.Random(seed), AGENTS[agent]
    queries = [Query(text=f"q{seed}x{n}", expect=("trigger", "skip")[n % 2]) for n in range(size)]
    wrong = {query.text for query in queries[:drafted] if rng.random() < WRONG}
    for query in queries[:drafted]:
        query.labelled_by = "model"
    sides = split(queries, split(queries[drafted:], {}))
    sides = {s: [q for q in queries if sides[q.key] == s] for s in ("train", "validation", "test")}
    texts, count = [query.text for query in queries], round(share * size)
    names = [f"rewrite {n}" for n in range(3 * len(ANGLES))]
    misses = {name: rng.sample(texts, count) for name in ("original", *names)}
    if better:
        pool = misses["original"] if better == "repairs" else texts
        misses[rng.choice(names[:5])] = rng.sample(
            pool, count - round(GAIN * size / (known - missed))
        )

    @cache
    def right(text, query, repeat):
        return (rng.random() < (missed if query in misses[text] else known)) != (query in wrong)

    def labels(some):
        other = {"trigger": "skip", "skip": "trigger"}
        true = {q.text: other[q.expect] if q.text in wrong else q.expect for q in some}
        return true if attended else {}

    search = Scripted(sides, right, lambda candidates: [names.pop(0) for _ in ANGLES], labels)
    if agent == "deterministic":
        search._repeats = search._fresh_repeats = range(1)
    left = run_cells("03_description_tuning", CELLS, search=search)
    return left["verdict"], left["candidates"].lead() > 0


def shares(runs, *world):
    outcomes = [simulate(seed, *world) for seed in range(runs)]
    counts = Counter(verdict for verdict, _ in outcomes)
    return (
        counts["adopt"] / runs,
        counts["promising"] / runs,
        sum(picked for _, picked in outcomes) / runs,
    )


def grown():
    """From 12 queries, with --grow."""
    for agent, attended in product(AGENTS, (False, True)):
        cells = (
            shares(1000, GROWN, agent, one, GROWN - 12, attended)
            for one in (None, "repairs", "anew")
        )
        print(
            agent,
            "attended" if attended else "unattended",
            [f"{c[0]:.1%}" for c in cells],
            flush=True,
        )


if __name__ == "__main__" and "grow" in sys.argv:
    grown()
elif __name__ == "__main__":
    print(
        "| Agent | Queries | All equal | One repairs | One anew |\n| --- | --- | --- | --- | --- |"
    )
    for agent in AGENTS:
        for size in (80, 40, 20, 10):
            cells = (shares(1000, size, agent, better) for better in (None, "repairs", "anew"))
            row = " | ".join(" / ".join(f"{100 * share:.1f}" for share in cell) for cell in cells)
            print(f"| {agent} | {size} | {row} |", flush=True)
