"""Train, validation and test sides that stay put as a query set grows."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from evallib.suite.queries import Query, Side
from evallib.suite.text import digest, near_duplicates

TEST_FROM = 40  # labelled queries
TRAIN_SHARE = 0.6
TEST_SHARE = 0.2
CONFIRMING_FLIPS = 5  # the fewest changes, all one way, that chance gives under 5% of the time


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
