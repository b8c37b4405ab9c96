"""The method's worked figures, and the properties of its intervals and test."""

import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from evallib.analyse import stats, tasks
from evallib.analyse.score import Score, grade_of
from evallib.analyse.triggers import rate_table, trigger_metrics
from evallib.store.records import Compliance, Grading, Probe, Verdict
from evallib.store.trials import Trial
from evallib.suite.cases import Case
from evallib.suite.queries import Query
from evallib.suite.rubric import Rubric
from tests.benchmarks.coverage import coverage

ARMS = ["with_skill", "without_skill"]


def rates(**fired):
    """For each label, how many of three probes fired on each of its queries."""
    queries = [
        Query(text=f"{label}{n}", expect=label) for label in fired for n in range(len(fired[label]))
    ]
    counts = itertools.chain(*fired.values())
    probes = {
        q.text: [Probe(loaded=["s"] * (n < count)) for n in range(3)]
        for q, count in zip(queries, counts, strict=True)
    }
    return rate_table(queries, probes, "s", {})


def verdicts(marks):
    return [
        Verdict(text=str(n), passed={"+": True, "-": False, "?": None}[mark])
        for n, mark in enumerate(marks)
    ]


def trial(case, marks="", arm="with_skill", seconds=None, tokens=None, **grading):
    graded = Grading(expectations=verdicts(marks), **grading)
    return Trial(
        Case(id=case, prompt=""), arm, 1, Path(), None, graded, seconds, tokens, foreign=True
    )


def test_recall_precision_and_f1():
    table = rates(trigger=[3, 3, 3, 2, 1], skip=[3, 2, 1, 0, 0], borderline=[3, 3, 2, 0, 0])
    m = trigger_metrics(table)
    figures = (m.recall, m.precision, m.f1, m.precision_with_borderline, m.f1_with_borderline)
    assert [round(figure.value, 3) for figure in figures] == [0.8, 0.667, 0.727, 0.444, 0.571]
    assert table["query"][table["marginal"]].tolist() == ["trigger3", "skip2"]
    assert (m.meets("core"), m.meets("safety")) == (True, False)


def test_the_trigger_score():
    table = rates(trigger=[3] * 12 + [0] * 2, skip=[0] * 4 + [3] * 2)
    assert round(100 * trigger_metrics(table).score.value, 1) == 76.2


def test_there_is_no_precision_without_negatives():
    assert trigger_metrics(rates(trigger=[3])).precision.value is None


def test_compliance_and_execution_quality():
    scored = [
        trial(n, compliance=Compliance(score=s, basis="golden path"))
        for n, s in enumerate([1, 0.85, 0.75])
    ]
    assert round(100 * tasks.compliance(tasks.trial_table(scored), "with_skill").value, 1) == 86.7
    asked = [
        trial(n, execution=verdicts(marks))
        for n, marks in enumerate(["+++++", "+++--", "++++-", "+++--", ""])
    ]
    assert tasks.execution_quality(asked).value == 0.5


def test_the_delta_and_its_cost():
    table = tasks.trial_table(
        [trial(1, "+++++-", ARMS[0], 45, 3800), trial(1, "++----", ARMS[1], 32, 2100)]
    )
    delta = tasks.delta(table, ARMS)
    assert (delta.pass_rate.value, delta.seconds, delta.tokens, delta.too_few) == (
        0.5,
        13,
        1700,
        True,
    )
    assert delta.worth == "If the gain holds, it is worth that cost."


def test_pass_rate_is_a_mean_of_means_and_quality_a_mean_of_checks():
    some = [trial(1, "+?"), trial(1, "-"), trial(2, "++++"), trial(3, "?")]
    table = tasks.trial_table(some)
    assert tasks.arm_table(table, ARMS[:1])["pass_rate"][0].value == 0.75
    assert tasks.quality(some).value == pytest.approx(5 / 6)


def test_patterns_and_outliers():
    some = [
        trial(1, "+-+-+", seconds=1),
        trial(1, "+-+--", seconds=1),
        trial(1, "+-+-+", seconds=3),
        trial(1, "+--++", ARMS[1]),
    ]
    expected = [
        "passes in both",
        "fails in both",
        "only with the skill",
        "only without it",
        "flaky",
    ]
    assert tasks.assertion_patterns(some, ARMS)["pattern"].tolist() == expected
    assert tasks.trial_table(some)["outlier"].tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("points", "kind", "overall", "grade"),
    [
        ((75, 82, 77), "default", 77.9, "A"),
        ((77, 87, 75), "default", 79.2, "A"),
        ((50, 90, 90), "default", 78, "A"),
        ((50, 90, 90), "experimental", 70, "B"),
        ((100, None, 30), "default", 60, "B"),
    ],
)
def test_the_overall_score(points, kind, overall, grade):
    estimates = [stats.wilson(p, 100) if p else stats.Estimate() for p in points]
    score = Score.of(
        dict(zip(("trigger", "compliance", "quality"), estimates, strict=True)), Rubric(kind=kind)
    )
    assert (round(100 * score.overall.value, 1), score.grade, bool(score.missing)) == (
        overall,
        grade,
        None in points,
    )


def test_grade_boundaries():
    assert "".join(grade_of(rate) for rate in (0.9, 0.899, 0.75, 0.6, 0.4, 0.399)) == "SAABCD"


@given(st.integers(0, 50), st.integers(1, 50))
def test_wilson_agrees_with_scipy(hits, misses):
    ours, theirs = (
        stats.wilson(hits, hits + misses),
        binomtest(hits, hits + misses).proportion_ci(method="wilson"),
    )
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=1e-6)


@given(st.lists(st.integers(-6, 6), max_size=9))
def test_sign_flip_agrees_with_enumeration(sixths):
    totals = [sum(signed) for signed in itertools.product(*((d, -d) for d in sixths))]
    assert stats.sign_flip([d / 6 for d in sixths]) == pytest.approx(
        sum(t >= sum(sixths) for t in totals) / len(totals)
    )


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=40))
def test_the_paired_interval_holds_its_estimate(differences):
    estimate = stats.paired(differences)
    assert -1 <= estimate.low <= estimate.value <= estimate.high <= 1


@pytest.mark.parametrize("truth", [0.1, 0.5, 0.9])
def test_intervals_cover_the_truth_with_five_items(truth):
    chance = random.Random(0).random
    samples = [[float(chance() < truth) for _ in range(5)] for _ in range(500)]
    deltas = [stats.paired(sample) for sample in samples]
    f1s = [stats.f1(int(sum(sample)), 0, 5 - int(sum(sample))) for sample in samples]
    assert sum(one.low <= truth <= one.high for one in deltas) >= 450
    assert sum(one.low <= 2 * truth / (1 + truth) <= one.high for one in f1s) >= 450


def test_intervals_of_five_items_with_correlated_repeats_hold_the_truth():
    assert min(worst for _, worst, _ in coverage(5, 300, [(0.7, 0.7)]).values()) >= 0.9
