"""The rule that gives a passage its standing, and how often it errs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallib import stats
from evallib.analyse import standings
from evallib.forecast import FOUR_LOOKS
from tests.benchmarks import standings as simulated
from tests.benchmarks.standings import DETERMINISTIC, UNTIL_SURE, World

ARMS = ["with_skill", "without_skill"]
MARKS = {"1": True, "0": False, "?": None, "x": False}  # x failed after it lacked something


def standing(ours, theirs="", *, others=0, arms=ARMS, thresholds=(), **how):
    """Of one passage, beside so many others. An arm has a word for each case, a mark a trial."""
    rows = [
        {"passage": f"SKILL.md:{line}", "case": case, "arm": arm, "run": run}
        | {"passed": MARKS[mark] if line == 0 else True, "trial_lacked": mark == "x"}
        for line in range(1 + others)
        for arm, marks in zip(arms, (ours, theirs), strict=True)
        for case, word in enumerate(marks.split())
        for run, mark in enumerate(word)
    ]
    linked = pd.DataFrame(rows).astype({"passed": "boolean"}).assign(weight=1.0, in_delta=True)
    ways = standings.both_ways(linked, arms)
    pooled = ways.set_index(["passage", "way", "case", "arm", "run"])["passed"].astype(float)
    answers = standings.passage_answers(pooled, arms, **how)
    return standings.passage_standings(ways, answers, arms, *thresholds)["SKILL.md:0"]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("111 111", "000 000", "helps"),
        ("000 000", "111 111", "harms"),  # and not ignored, which comes later
        ("1 1 1 1 1", "0 0 0 0 0", "helps"),
        ("10 00", "00 00", "ignored"),
        ("10 00", "", "ignored"),
        ("000", "000", "unsure"),
        ("110 0000", "000 0000", "unsure"),
        ("111 111", "111 111", "known"),
        ("111 11", "111 111", "unsure"),
        ("111 111", "111 11", "unsure"),
        ("111 111", "", "unsure"),
        ("11111 11110", "11111 11110", "known"),
        ("11111 1110", "11111 11111", "unsure"),
        ("?0 00", "00 00", "ignored"),
        ("?1 00", "00 00", "unsure"),
        ("xx 00", "00 00", "unsure"),
        ("111 11?", "111 111", "unsure"),
        ("111 111", "111 11?", "unsure"),
        ("11111 1111?", "11111 1111x", "known"),
        ("111 111", "xxx 000", "unsure"),
        ("000 000", "??? ???", "unsure"),  # it is ignored one way, and harms the other
        ("111 111 111 11?", "000 000 000 00?", "helps"),
    ],
)
def test_the_first_standing_that_applies_whichever_way_the_unknowns_fall(ours, theirs, expected):
    assert standing(ours, theirs) == expected


def test_a_reader_can_change_the_thresholds():
    assert standing("110", "110", thresholds=[(3, 0.7)]) == "ignored"
    assert standing("110", "110", thresholds=[(4, 0.25), (3, 0.6)]) == "known"


def test_more_passages_more_looks_and_identical_repeats_each_need_more_evidence():
    assert standing("1 1 1 1 1", "0 0 0 0 0", others=14) == "helps"
    assert standing("1 1 1 1 1", "0 0 0 0 0", others=14, quantile=FOUR_LOOKS) == "unsure"
    assert standing("1 1 1 1 1", "0 0 0 0 0", others=30) == "unsure"
    assert standing("111 111", "000 000", deterministic=True) == "unsure"


@pytest.mark.parametrize("passages", [5, 10, 50])
@pytest.mark.parametrize(("cases", "trials"), [(3, 3), (4, 3), (6, 2), (6, 1), (1, 8)])
def test_a_small_suite_shows_a_passage_that_makes_all_the_difference(cases, trials, passages):
    passing, failing = (f"{mark * trials} " * cases for mark in "10")
    assert standing(passing, failing, others=passages - 1) == "helps"
    assert standing(failing, passing, others=passages - 1) == "harms"


def test_cases_in_which_it_makes_no_difference_hide_no_steady_gain():
    assert standing("111 " * 10, "000 " * 3 + "111 " * 7, others=20) == "helps"


@pytest.mark.parametrize(
    ("arms", "baseline"),
    [
        (["with_skill"], ""),
        (["with_skill", "always_on"], ""),
        (["with_skill", "old_skill", "skill_listed"], "old_skill"),
        (["with_skill", "old_skill", "without_skill"], "without_skill"),
    ],
)
def test_the_baseline_has_no_skill_where_that_ran(arms, baseline):
    assert standings.sides(arms) == ("with_skill", baseline)


RATES = st.sampled_from([0.0, 0.25, 0.5, 1.0])


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(*[st.lists(RATES, min_size=1, max_size=4)] * 2), min_size=1, max_size=8))
def test_an_answer_is_mirrored_by_swapping_the_arms_and_is_that_of_the_range(cells):
    ours, theirs = (
        np.array([[[*one, *[np.nan] * 3][:4] for one in arm]]) for arm in zip(*cells, strict=True)
    )
    how = {"deterministic": False, "quantile": 0.9}
    [one], [other] = standings.answers(ours, theirs, **how), standings.answers(theirs, ours, **how)
    assert {one, other} in ({"unsure"}, {"better", "worse"})
    if one == "better":
        assert stats.on_these_cases(*zip(*cells, strict=True)).value > 0


@pytest.mark.parametrize(
    "world",
    [
        World(1, 3, 3),
        World(1, 5, UNTIL_SURE, checks=4, correlation=0.5),
        World(15, 1, 4),  # in this one and the next two, widened ranges alone err in over 9%
        World(50, 5, DETERMINISTIC),
        World(100, 1, 5),
        World(5, 10, 2, rate=0.95),
        World(15, 3, 3, checks=2, correlation=0.5, shared=True),
        World(500, 1, 8),
    ],
    ids=str,
)
def test_with_no_true_gain_at_most_one_run_in_twenty_calls_any_passage(world):
    assert simulated.false_alarms(1_000, world) <= 0.05


def test_a_real_gain_is_found():
    assert simulated.found(200, World(5, 5, 3, rate=0.05), gain=0.9) >= 0.95
