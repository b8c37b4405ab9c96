from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from evallib.suite.queries import Query
from evallib.suite.split import smallest_gain, split


def queries(positives, negatives):
    counts = {"trigger": positives, "skip": negatives}
    return [
        Query(text=f"{label} w{n}", expect=label)
        for label, count in counts.items()
        for n in range(count)
    ]


def test_shares_by_label():
    for size, shares in {10: [6, 4, 0], 25: [12, 8, 5]}.items():
        sides = split(some := queries(size, size), {})
        counts = Counter((query.expect, sides[query.key]) for query in some)
        assert [
            [counts[label, side] for side in ("train", "validation", "test")]
            for label in ("trigger", "skip")
        ] == [shares] * 2


@given(st.integers(2, 30), st.integers(2, 30), st.integers(0, 30))
def test_both_sides_get_both_labels_and_growth_moves_nothing(positives, negatives, more):
    sides = split(some := queries(positives, negatives), {})
    assert sides == split(some[::-1], {})
    assert len({(q.expect, sides[q.key]) for q in some if sides[q.key] != "test"}) == 4
    assert split(queries(positives + more, negatives), sides).items() >= sides.items()


def test_near_duplicates_join_and_train_is_never_left():
    some = [
        Query(text=f"summarise the long quarterly sales report{end}", expect="trigger")
        for end in ("", " today")
    ]
    assert split(some, {some[0].key: "validation"})[some[1].key] == "validation"
    stated = some[0].model_copy(update={"split": "validation"})
    assert split([stated], {})[stated.key] == "validation"
    assert split([stated], split([], {stated.key: "train"}))[stated.key] == "train"


def test_smallest_gain():
    assert [smallest_gain(n) for n in (4, 5, 20)] == [None, 100, 25]
