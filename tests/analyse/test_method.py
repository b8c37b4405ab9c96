"""The method's worked figures, as the notebooks' cells make them, and its intervals' properties."""

import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from evallib import stats
from evallib.runner.notebook_run import NotebookRun
from evallib.settings import Settings
from evallib.store.iteration import Iteration, Manifest
from evallib.store.records import Compliance, Grading, Probe, Verdict
from evallib.store.trials import Trial
from evallib.suite.cases import Case
from evallib.suite.listing import ListingEntry
from evallib.suite.queries import Query
from evallib.suite.rubric import Rubric
from evallib.suite.suite import Suite
from evallib.view.wording import worded
from tests.benchmarks.coverage import coverage
from tests.cells import run_cells

ARMS = ["with_skill", "without_skill"]


def notebook_run(**rubric):
    manifest = Manifest(skill="s", listed_as="s", listing={"s": "Does."}, arms=ARMS)
    manifest.entries, manifest.parts = (
        [ListingEntry(name="s", description="Does.")],
        ["triggers", "tasks"],
    )
    iteration = Iteration(Path("absent"), manifest, Suite(rubric=Rubric(**rubric)))
    return NotebookRun(Settings(measure=False), iteration, agreed=True)


def triggering(tier="core", **fired):
    """For each label, how many of three probes fired on each of its queries."""
    run = notebook_run(tier=tier)
    run.saved.asked = [
        (
            Query(text=f"{label}{n}", expect=label),
            [Probe(loaded=["s"] * (k < count)) for k in range(3)],
        )
        for label, counts in fired.items()
        for n, count in enumerate(counts)
    ]
    run.manifest.parts = ["triggers"]
    run_cells("02_trigger_testing", run=run)
    return run.figures.triggers


def verdicts(marks):
    return [
        Verdict(text=str(n), check=str(n), passed={"+": True, "-": False, "?": None}[mark])
        for n, mark in enumerate(marks)
    ]


def trial(case, marks="", arm="with_skill", seconds=None, tokens=None, **grading):
    graded = Grading(expectations=verdicts(marks), **grading)
    return Trial(Case(id=case, prompt=""), arm, 1, Path(), None, graded, seconds, tokens, True)


def grading(*trials):
    run = notebook_run()
    for number, one in enumerate(trials, 1):
        one.number = number
    run.saved.records = list(trials)
    run.manifest.parts = ["tasks"]
    for notebook in ("04_grading", "05_manual_review"):
        run_cells(notebook, run=run)
    return run.figures.tasks


def test_recall_precision_and_f1():
    fired = {"trigger": [3, 3, 3, 2, 1], "skip": [3, 2, 1, 0, 0], "borderline": [3, 3, 2, 0, 0]}
    m = triggering(**fired)
    figures = (m.recall, m.precision, m.f1, m.precision_with_borderline, m.f1_with_borderline)
    assert [round(figure.value, 3) for figure in figures] == [0.8, 0.667, 0.727, 0.444, 0.571]
    assert m.queries["query"][m.queries["marginal"]].tolist() == ["trigger3", "skip2"]
    for tier, is_missed in (("core", False), ("safety", True)):
        codes = [finding.code for finding in triggering(tier, **fired).missed_targets]
        assert ("trigger.tier" in codes) == is_missed


def test_the_trigger_score():
    found = triggering(trigger=[3] * 12 + [0] * 2, skip=[0] * 4 + [3] * 2)
    assert round(100 * found.trigger_score.value, 1) == 76.2


def test_there_is_no_precision_without_negatives():
    assert triggering(trigger=[3]).precision.value is None


def test_compliance_and_execution_quality():
    scores = [Compliance(score=score, basis="golden path") for score in (1, 0.85, 0.75)]
    scored = [trial(n, compliance=score) for n, score in enumerate(scores)]
    assert round(100 * grading(*scored).compliance.value, 1) == 86.7
    answers = ["+++++", "+++--", "++++-", "+++--", "", "+++??"]
    asked = [trial(n, execution=verdicts(marks)) for n, marks in enumerate(answers)]
    assert grading(*asked).execution.value == 0.5


def test_the_delta_and_its_cost():
    found = grading(trial(1, "+++++-", ARMS[0], 45, 3800), trial(1, "++----", ARMS[1], 32, 2100))
    assert (found.delta.value, found.extra_seconds, found.extra_tokens) == (0.5, 13, 1700)
    assert found.too_few
    assert (found.answer, "worth" in worded(found.findings)) == ("unsure", False)


def test_pass_rate_is_a_mean_of_means_and_quality_a_mean_of_checks():
    found = grading(trial(1, "+?"), trial(1, "-"), trial("1", "++++"), trial(3, "?"))
    assert found.arms["pass_rate"][0].value == 0.75
    assert found.quality.value == pytest.approx(5 / 6)


def test_patterns_and_outliers():
    found = grading(
        trial(1, "+-+-+", seconds=20),
        trial(1, "+-+--", seconds=20),
        trial(1, "+-+-+", seconds=60),
        trial(1, "+--++", ARMS[1]),
    )
    assert found.patterns["pattern"].tolist() == [
        "passes in both",
        "fails in both",
        "only with the skill",
        "only without it",
        "flaky",
    ]
    assert found.trials["outlier"].tolist() == [False, False, True, False]


def test_a_trial_that_takes_a_moment_longer_is_no_outlier():
    found = grading(*(trial(1, "+", seconds=seconds) for seconds in (0.1, 0.1, 0.9)))
    assert not found.trials["outlier"].any()


def scored(points, kind="default"):
    rates = [stats.wilson(p, 100) if p else stats.Estimate() for p in points]
    run = notebook_run(kind=kind)
    run.manifest.parts = []
    triggers, tasks = run.figures.triggers, run.figures.tasks
    triggers.trigger_score, tasks.compliance, tasks.quality = rates
    cells = ["dimensions", "score", "grade", "unmeasured"]
    return run_cells("06_analysis", cells, run=run, triggers=triggers, tasks=tasks)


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
    found = scored(points, kind)
    assert (round(100 * found["overall"].value, 1), found["grade"]) == (overall, grade)
    assert bool(found["unmeasured"]) == (None in points)


def test_grade_boundaries():
    grades = [scored([points] * 3)["grade"] for points in (90, 89.9, 75, 60, 40, 39.9)]
    assert "".join(grades) == "SAABCD"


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
