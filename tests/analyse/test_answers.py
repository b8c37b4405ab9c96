"""Getting to an answer: its two ranges, its price, and adding trials until it is sure."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evallib import stats
from evallib.analyse.advice import recommend
from evallib.analyse.commands import Commands
from evallib.analyse.figures import Score
from evallib.grade.trials import grade_trials
from evallib.runner.notebook_run import NotebookRun
from tests.benchmarks import answers
from tests.cells import analysed
from tests.fakes import put, says


@pytest.mark.parametrize(
    ("ours", "theirs", "here", "new"),
    [
        (
            [[1, 0.75, 1], [0.75, 0.75, 1], [1, 1, 0.5]],
            [[0.5, 0.25, 0.5], [0.25, 0.5, 0.25], [0.5, 0.75, 0.25]],
            (0.444, 0.154, 0.735),
            (-0.666, 1),
        ),
        (
            [[1], [0.75], [1], [1], [0.75]],
            [[0.5], [0.25], [0.5], [0.25], [0.5]],
            (0.5, 0.094, 0.906),
            (-0.238, 0.952),
        ),
    ],
)
def test_the_worked_values(ours, theirs, here, new):
    found = stats.on_these_cases(ours, theirs)
    wide = stats.paired(
        sum(a) / len(a) - sum(b) / len(b) for a, b in zip(ours, theirs, strict=True)
    )
    assert (found.value, found.low, found.high, wide.low, wide.high) == pytest.approx(
        (*here, *new), abs=1e-3
    )
    assert stats.answer(found, wide) == ("better", "these_cases")


CELL = st.lists(st.floats(0, 1), min_size=1, max_size=4)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6))
def test_swapping_the_arms_mirrors_the_range(cells):
    ours, theirs = zip(*cells, strict=True)
    one, other = stats.on_these_cases(ours, theirs), stats.on_these_cases(theirs, ours)
    assert (one.low, one.high) == pytest.approx((-other.high, -other.low))
    assert one.low < one.high


def test_the_simulated_promises_hold():
    assert sum(answers.until_sure(300, 5, (0.5, 5, 0.5), 0)[:2]) <= 0.07
    assert answers.until_sure(200, 5, (0.4, 5, 0.1), 0.3)[0] >= 0.95
    settled = [ok for said, ok in answers.forecasts(400, 1) if said and said.is_probable]
    assert sum(settled) / len(settled) >= 0.7


def cases(skill, count):
    checks = [{"type": "contains", "value": word} for word in "abcd"]
    rows = [{"prompt": f"Case {n}", "assertions": checks} for n in range(count)]
    put(skill / "evals/evals.json", {"evals": rows})


def test_an_identical_copy_is_seldom_called_better_or_worse(open_run, skill, server):
    """A thousand runs of a noisy agent. The first twenty also go through a whole report."""
    cases(skill, 5)
    server.script["trial"] = lambda request: says("ab")
    trials = grade_trials(run := open_run(old_skill=skill, trials=3))
    rng, claims = np.random.default_rng(0), []
    for number in range(1_000):
        passes = rng.random((5, 2, 3, 4)) < rng.uniform(0.2, 0.9, (5, 2, 3, 1))
        answer = answers.answer(passes.mean(axis=3).swapaxes(0, 1), 3, 0.975)
        claims.append(answer in ("better", "worse"))
        if number < 20:
            verdicts = (one for trial in trials for one in trial.grading.expectations)
            for verdict, passed in zip(verdicts, passes.ravel().tolist(), strict=True):
                verdict.passed = passed
            notebook_run = NotebookRun(run.settings.but(measure=False), run.iteration, agreed=True)
            notebook_run.saved.records = trials
            notebook_run.complete = lambda: None  # which would read the records from disk again
            analysed(notebook_run)
            score = notebook_run.recorded.gathered(Score)
            advice = recommend(
                notebook_run.figures, score, notebook_run.history_so_far(), Commands()
            )
            codes = {one.finding.code for one in advice}
            assert (notebook_run.figures.tasks.answer, "advice.harm" in codes) == (answer, False)
    assert sum(claims) <= 50


def test_one_trial_is_not_called_harm(open_run, skill, server, summarise):
    cases(skill, 6)
    server.script["trial"] = lambda r: says(
        ("abc", "abd")["SIGNED" in r.instructions]
        if r.prompt == "Case 0"
        else "abcd" * ("SIGNED" in r.instructions)
    )
    grade_trials(run := open_run())
    codes = [advice["code"] for advice in summarise(run)["recommendations"]]
    assert ("advice.harm" in codes, "advice.maybe-lost" in codes) == (False, True)


def test_an_unsure_run_is_priced_and_then_settled(cli, skill, server, hosted, no_notebooks):
    given = ["run", skill, "--only", "tasks", *hosted]
    first = cli(*given)[1]
    delta = first["tasks"]["delta"]
    assert (delta["answer"], delta["scope"], "Can show  hardly any" in cli.stderr) == (
        "unsure",
        None,
        True,
    )
    per_trial = sum(row["cost_usd"] for row in first["spent"] if row["stage"] != "linking") / 4
    assert delta["forecast"]["cost_usd"] == pytest.approx(
        delta["forecast"]["more_trials"] * per_trial
    )
    assert "--resume --until-sure" in first["decision"]["next"]

    status, settled = cli(*given, "--resume", "--until-sure")
    delta, runs = settled["tasks"]["delta"], settled["tasks"]["arms"]["with_skill"]["runs"]
    assert (status, settled["name"], delta["answer"], runs) == (0, "iteration-1", "better", 2 * 3)
    wanted = stats.on_these_cases([[1] * 3] * 2, [[0.5] * 3] * 2, quantile=0.9875)
    assert delta["here"]["low"] == pytest.approx(wanted.low)
    assert settled["score"]["here"]["low"] > settled["score"]["low"]
    asked = len(server.requests)
    assert (cli(*given, "--resume", "--until-sure")[0], len(server.requests)) == (0, asked)


def test_until_sure_ends_at_eight_or_at_a_cap(cli, skill, server, hosted, no_notebooks):
    cases(skill, 2)
    turns = {True: itertools.count(), False: itertools.count()}
    server.script["trial"] = lambda r: says(
        "abcd" * (next(turns["SIGNED" in r.instructions]) % 4 < 2) or "x"
    )
    given = ["run", skill, "--only", "tasks", "--until-sure", "--concurrency", "1", *hosted]
    assert cli(*given, "--max-calls", "20")[0] == 3
    status, summary = cli(*given, "--resume")
    assert (status, summary["tasks"]["delta"]["answer"], len(server.of("trial"))) == (
        0,
        "unsure",
        32,
    )
    assert "evallib grow" in summary["recommendations"][0]["text"]
