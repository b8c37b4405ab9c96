"""Every graded trial counts, and no answer rests on an unknown."""

import json
import random

import pytest

from evallib.analyse.gate import Gate
from tests.benchmarks import real_trials
from tests.benchmarks.gate import result
from tests.fakes import needs_sandbox, verdicts
from tests.verdicts.author import (
    asks,
    decided,
    has,
    hears_the_question,
    imports,
    in_turn,
    obeys,
    summary_of,
)

pytestmark = pytest.mark.usefixtures("no_notebooks")


@pytest.mark.parametrize("failing", [asks, pytest.param(imports, marks=needs_sandbox)])
def test_hindered_failures_stay_in_the_rate_and_the_gate_does_not_pass(author, server, failing):
    author.cases(6, [has("alpha")])
    flags = ["--only", "tasks", "--trials", "3", "--concurrency", "1"]
    author.run(*flags)
    author.edit("Say", "Do say")
    server.script["trial"] = in_turn(obeys, failing, failing)
    hears_the_question(server)
    second = author.run(*flags)
    arm = second["tasks"]["arms"]["with_skill"]
    assert (arm["pass_rate"], arm["runs"], arm["hindered"]) == (pytest.approx(1 / 3), 18, 12)
    for strictness in ([], ["--strict"]):
        gate = author.gate(second, *strictness)
        assert (gate["verdict"], "lacked" in json.dumps(gate["checks"])) == ("inconclusive", True)


def test_a_skill_that_asks_first_is_in_doubt_and_gets_no_more_trials(author, server):
    author.cases(6, [has("Done")])
    server.script["trial"] = in_turn(asks)
    hears_the_question(server)
    summary = author.run("--until-sure")
    delta = summary["tasks"]["delta"]
    assert (delta["pass_rate"], delta["answer"], delta["withheld"]) == (-1, "unsure", True)
    assert (summary["decision"]["verdict"], len(server.of("trial"))) == ("not_sure", 24)
    assert "Add `user`" in summary["decision"]["next"]


def test_checks_with_no_verdict_withhold_ship_and_meet_no_target(author, server):
    author.cases(6, [has("alpha"), "It is kind", "It is brief"])
    usual = server.script["verdicts"]
    server.script["verdicts"] = lambda r: (
        verdicts(r, verdict="?") if "It is kind" in r.prompt else usual(r)
    )
    summary = author.run("--trials", "2")
    assert decided(summary) == ("not_sure", ["some results are unknown"])
    assert summary["with_unknowns"]["pass_rate"] == pytest.approx(
        {"seen": 1, "least": 1 / 3, "most": 1}
    )
    wanted = ["pass_rate=0.3", "pass_rate=0.9"]
    assert [author.gate(summary, "--require", one)["verdict"] for one in wanted] == [
        "pass",
        "inconclusive",
    ]


def test_an_unknown_that_cannot_change_the_answer_is_no_doubt(author, server):
    author.cases(8, [has("alpha"), has("beta"), "It is kind"])
    usual = server.script["verdicts"]
    server.script["verdicts"] = lambda r: (
        verdicts(r, verdict="maybe") if "Case 0" in r.prompt and "kind" in r.prompt else usual(r)
    )
    summary = author.run("--trials", "2")
    assert summary["tasks"]["arms"]["with_skill"]["ungraded"] == 2
    assert decided(summary) == ("ship", [])


def spoiled(rng, trial):
    """As a worse output leaves it: a check fails or cannot be graded, or it lacked something."""
    passes = [verdict.passed for verdict in trial.assertions]
    at = rng.randrange(len(passes))
    passes[at] = rng.choice([False, None]) if passes[at] else passes[at]
    return result(trial.key, trial.run, passes, bool(trial.lacked) or rng.random() < 0.4)


def test_spoiling_a_trial_never_turns_a_gate_to_pass():
    rng, seen = random.Random(0), set()
    for _ in range(300):
        cases, repeats, chance = rng.randint(1, 6), rng.randint(1, 3), rng.uniform(0.7, 1)
        before, after = (
            [
                result(str(case), run + 1, [rng.random() < chance for _ in range(3)])
                for case in range(cases)
                for run in range(repeats)
            ]
            for _ in range(2)
        )
        found = []
        for _ in range(4):
            gate = Gate(summary_of("old", before), summary_of("new", after), strict=True)
            found.append(gate.verdict == "pass")
            at = rng.randrange(len(after))
            after[at] = spoiled(rng, after[at])
        assert found == sorted(found, reverse=True)
        seen.add(tuple(found))
    assert len(seen) == 5


def test_on_real_trials_the_targets_are_met(shared):
    recorded = json.loads((shared / "recorded/gke-trials.json").read_bytes())
    found = real_trials.measure(recorded, 25)
    ends = {name: shares for name, (shares, _) in found.items()}
    assert ends["no gain"]["better"] + ends["no gain"]["worse"] <= 0.04
    assert (ends["true gain"]["better"], ends["one check lost"]["regression"]) == (1, 1)
    assert ends["a tenth lack"]["better"] >= 0.9
    assert (ends["no change"]["regression"], found["no change"][1][0] <= 20) == (0, True)
