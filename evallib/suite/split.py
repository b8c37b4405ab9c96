"""Hides some queries and cases from tuning, so that overfitting to the rest shows up.

Queries are split into train, validation and test sets, and the hidden cases are called held out.
Each stays in its set as more tests are added.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pydantic import BaseModel

from evallib.suite.behaviour import Behaviour
from evallib.suite.cases import Case
from evallib.suite.queries import Query, Side
from evallib.suite.text import digest, near_duplicates

TEST_FROM = 40  # with this many labelled queries, some are set aside as a test set
TRAIN_SHARE = 0.6
TEST_SHARE = 0.2
CONFIRMING_FLIPS = 5  # the fewest changes, all one way, that chance gives under 5% of the time
SPLIT_FROM = 12  # with this many cases, some are held out
ONE_IN = 3  # one case in this many is held out
WEARS_OUT = 5  # after this many tunings on the same held-out cases, an edit may pass by luck


def split(queries: Sequence[Query], saved: Mapping[str, Side], seed: int = 0) -> dict[str, Side]:
    """The side of each query by its key, including saved ones that are gone for now."""
    keys = [query.key for query in queries]
    keyed = list(zip(keys, queries, strict=True))
    sides = dict(saved)
    for key, query in keyed:
        if query.split and sides.get(key) != "train":
            sides[key] = query.split
    labelled = {key for key, query in keyed if query.expect != "borderline"}
    test = TEST_SHARE if len(labelled) >= TEST_FROM else 0
    quota: dict[Side, float] = {
        "train": (1 - test) * TRAIN_SHARE,
        "validation": (1 - test) * (1 - TRAIN_SHARE),
        "test": test,
    }
    size = Counter(query.expect for query in queries)
    held = Counter((query.expect, sides[key]) for key, query in keyed if key in sides)

    def order(group: list[int]) -> tuple[bool, int, str]:
        first = min(keys[i] for i in group)
        return not any(keys[i] in sides for i in group), -len(group), digest(seed, first)

    for group in sorted(_groups(queries), key=order):
        label = queries[group[0]].expect
        taken = {sides[keys[i]] for i in group if keys[i] in sides}
        room = {side: share * size[label] - held[label, side] for side, share in quota.items()}
        empty: list[Side] = [side for side in quota if side != "test" and not held[label, side]]
        if taken:
            side = next(side for side in quota if side in taken)
        else:
            open_sides = empty or [side for side in quota if quota[side]]
            side = max(open_sides, key=lambda side: room[side])
        for i in group:
            if keys[i] not in sides:
                sides[keys[i]] = side
                held[queries[i].expect, side] += 1
    return sides


def _groups(queries: Sequence[Query]) -> list[list[int]]:
    """Positions of the queries that are linked by being near-duplicates."""
    leader = list(range(len(queries)))

    def lead(i: int) -> int:
        while leader[i] != i:
            leader[i] = leader[leader[i]]
            i = leader[i]
        return i

    for earlier, later in near_duplicates([query.text for query in queries]):
        leader[lead(later)] = lead(earlier)
    groups = defaultdict(list)
    for i in range(len(queries)):
        groups[lead(i)].append(i)
    return list(groups.values())


def smallest_gain(queries: int) -> int | None:
    """The smallest change, in points, that so many queries can confirm; None if there is none."""
    return math.ceil(100 * CONFIRMING_FLIPS / queries) if queries >= CONFIRMING_FLIPS else None


class Burn(BaseModel):
    """A record that a held-out case was revealed, and so can no longer test anything."""

    case: str
    when: str
    note: str = ""


class Holdout(BaseModel):
    """Which cases are held out, by their keys. One that was ever shown can never be held out."""

    held: list[str] = []
    shown: list[str] = []
    burned: list[Burn] = []
    size: int | None = None  # how many cases to hold out; None is a third, from 12 cases on

    def wanted(self, cases: int) -> int:
        if self.size is not None:
            return min(self.size, max(cases - 1, 0))
        return cases // ONE_IN if cases >= SPLIT_FROM else 0

    def divide(self, cases: Sequence[Case] | Sequence[Behaviour]) -> None:
        """Mark the held-out cases. A suite that marks its own gets no others."""
        shown = set(self.shown)
        held = set(self.held) if self.size != 0 else set()
        unseen = [case for case in cases if case.key not in shown]
        if any(case.held_out for case in cases):
            chosen = {case.key for case in unseen if case.held_out}
        else:
            unseen.sort(key=lambda case: (case.key not in held, case.key))
            count = max(self.wanted(len(cases)), sum(case.key in held for case in unseen))
            chosen = {case.key for case in unseen[:count]}
        for case in cases:
            case.held_out = case.key in chosen
        self.shown = sorted(shown | {case.key for case in cases} - chosen)
        self.held = sorted((set(self.held) | chosen) - set(self.shown))

    def burn(self, key: str, title: str, note: str) -> None:
        self.held.remove(key)
        self.shown.append(key)
        self.burned.append(Burn(case=title, when=datetime.now(UTC).date().isoformat(), note=note))
