"""A cap is a cap, it buys whole cases, and $2 is not passed unasked."""

import pytest

from evallib.grade.trials import grade_trials
from evallib.measure.plan import announce
from tests.fakes import put, says, uses
from tests.person import Person

DEAREST = 0.2  # one request of a long trial


@pytest.fixture
def long_cases(skill, server):
    """Eight cases whose trials cost $0.60 each, in requests that grow dearer."""
    checks = [{"type": "contains", "value": "Done"}]
    put(
        skill / "evals/evals.json",
        {"evals": [{"prompt": f"Case {n}", "assertions": checks} for n in range(8)]},
    )

    def agent(request):
        is_last = request.turn == 4 or any(case in request.context for case in agent.short)
        content = says("Done.") if is_last else uses("Glob", pattern=f"*{request.turn}")
        return {
            "content": content,
            "usage": {"input_tokens": 0, "output_tokens": 4_000 * (request.turn + 1)},
        }

    agent.short = ()
    server.script["trial"] = agent
    return agent


def graded(trials):
    return [(trial.case.id, trial.arm) for trial in trials if trial.grading and not trial.gap]


@pytest.mark.parametrize(
    "agent_run", ["anthropic", pytest.param("claude-code", marks=pytest.mark.slow)], indirect=True
)
def test_spending_passes_the_cap_by_one_request_at_most(agent_run, long_cases, server):
    long_cases.short = ("Case 0",)
    trials = grade_trials(run := agent_run(max_cost=0.5))
    assert run.iteration.usage.cost_usd <= 0.5 + DEAREST
    assert (run.iteration.usage.requests, len(graded(trials))) == (len(server.requests), 2)


@pytest.mark.parametrize(
    ("cap", "pairs"), [({"max_cost": 2.2}, 1), ({"max_cost": 5}, 4), ({"max_calls": 25}, 2)]
)
def test_a_cap_buys_whole_graded_pairs(open_run, long_cases, cap, pairs):
    trials = grade_trials(run := open_run(**cap))
    assert graded(trials) == [(t.case.id, t.arm) for t in trials[: 2 * pairs]]
    assert run.iteration.usage.cost_usd == pytest.approx(1.2 * pairs, abs=0.05)
    rest = announce(open_run(dry_run=True), "tasks")
    assert rest["cost_usd"] == pytest.approx(1.2 * (8 - pairs), rel=0.2)


def test_two_dollars_are_not_passed_unasked(cli, skill, hosted, long_cases, no_notebooks):
    cases = [{"prompt": f"Case {n}", "assertions": ["It is done."]} for n in range(3)]
    put(skill / "evals/evals.json", {"evals": cases})  # so few that the plan is under $2
    status, summary = cli("run", skill, "--only", "tasks", *hosted)
    assert (status, "--yes" in cli.stderr) == (3, True)
    assert 1.5 < summary["usage"]["cost_usd"] <= 2 + 2 * DEAREST


def test_a_yes_at_the_terminal_lets_the_trials_go_on(open_run, long_cases):
    with Person({"Go on?": "y"}) as person:
        assert len(graded(grade_trials(open_run(yes=False)))) == 16
    assert person.screen.count("Go on?") == 1
