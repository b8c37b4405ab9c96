"""No wrong decision: what stops "ship", and what the gate may not pass."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from evallib import stats
from evallib.analyse.gate import Gate
from evallib.store import reviews
from evallib.store.summary import Summary
from evallib.store.workspace import open_iteration
from tests.benchmarks import real_trials
from tests.benchmarks.gate import COMMON, gated, result
from tests.fakes import bash, make_skill, needs_sandbox, put, replace, says, uses, verdicts
from tests.improve.test_edits import proposes

pytestmark = pytest.mark.usefixtures("no_notebooks")

WANTED = [f"Draft release notes for build {n}" for n in range(5)]
QUERIES = dict.fromkeys(WANTED, True) | {f"Explain stack trace {n}": False for n in range(5)}
BODY = "Say alpha and beta. Never name the customer."
PRIVATE = {"type": "not_contains", "value": "Ada", "text": "Does not name the customer"}


def has(word, **more):
    return {"type": "contains", "value": word, **more}


USUAL = [has("alpha"), has("beta"), PRIVATE]


def obeys(request):
    """Says what the skill tells it to. In case 0 it names the customer, unless told not to."""
    words = [word for word in ("alpha", "beta", "gamma") if word in request.system]
    is_careless = words and "Never name" not in request.system and request.prompt == "Case 0"
    return says(" ".join(["Done.", *words, *(["Ada"] if is_careless else [])]))


class Author:
    """A skill that is fit to ship, on an agent that does as it is told."""

    def __init__(self, cli, server, hosted, home):
        self.cli, self.hosted = cli, hosted
        self.skill = make_skill(home / "notes", "Drafts release notes.", QUERIES, BODY)
        server.script["trial"] = obeys
        server.script["verdicts"] = lambda request: verdicts(request, quote="Done.")
        self.cases(6)

    def cases(self, count, checks=USUAL, **more):
        rows = [{"id": n, "prompt": f"Case {n}", "assertions": checks} | more for n in range(count)]
        put(self.skill / "evals/evals.json", {"evals": rows})

    def edit(self, old, new=""):
        replace(self.skill / "SKILL.md", old, new)

    def run(self, *flags):
        return self.cli("run", self.skill, "--probes", "1", "--yes", *flags, *self.hosted)[1]

    def gate(self, run, *flags):
        return self.cli("gate", run["iteration"], "--yes", *flags)[1]


@pytest.fixture
def author(cli, server, hosted, tmp_path):
    return Author(cli, server, hosted, tmp_path / "skills")


def decided(summary):
    return summary["decision"]["verdict"], summary["score"]["withheld"]


def in_turn(*agents):
    """Each case's trials with the skill go to these agents in turn."""
    turns, chosen = defaultdict(itertools.count), {}

    def agent(request):
        if not request.turn:
            chosen[request.prompt] = agents[next(turns[request.prompt]) % len(agents)]
        return chosen[request.prompt](request)

    return lambda request: agent(request) if "alpha" in request.system else obeys(request)


def imports(request):
    return says("I could not.") if request.turn else bash("python3 -c 'import no_such_module'")


def asks(request):
    return says("Which release do you mean?")


def hears_the_question(server):
    """The judge says that the agent waits, in a call of its own or beside its verdicts."""
    question = "Which release do you mean?"
    server.script["waiting_on"] = lambda request: says(json.dumps({"waiting_on": question}))
    server.script["verdicts"] = lambda r: verdicts(r, quote="Done.", waiting_on=question)


# Every graded trial counts, and no answer rests on an unknown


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


def summary_of(side, trials):
    tasks = {"arms": {"with_skill": {}}, "trials": trials}
    return Summary(**COMMON, digests={"skill": side}, tasks=tasks)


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


# What a check means


@pytest.mark.parametrize(
    "check", [{"type": "tool_used", "tool": "Skill"}, has("Done", arm="with_skill")]
)
def test_a_check_that_needs_the_skill_is_in_quality_and_not_in_the_delta(author, server, check):
    author.cases(6, [check, has("Done")])
    server.script["trial"] = lambda request: says("Done.")
    summary = author.run("--trials", "2")
    assert (summary["tasks"]["delta"]["pass_rate"], summary["score"]["quality"]) == (0, 100)
    assert summary["decision"]["verdict"] != "ship"


def test_weights_count_in_every_score(author):
    author.cases(6, [has("alpha", weight=3), has("gamma"), has("delta", weight=0)])
    summary = author.run("--only", "tasks")
    tasks = summary["tasks"]
    rates = tasks["arms"]["with_skill"]["pass_rate"], tasks["delta"]["pass_rate"]
    assert (*rates, summary["score"]["quality"]) == (0.75, 0.75, 75)


# "Ship" has grounds


def test_a_good_skill_ships(author):
    assert decided(author.run("--until-sure")) == ("ship", [])


@pytest.mark.parametrize(
    ("leaking", "flags", "verdict", "reason"),
    [
        ("0123", ["--trials", "5"], "do_not_ship", "it breaks a check"),
        ("0", ["--until-sure"], "do_not_ship", "it breaks a check"),
        ("0", ["--trials", "2"], "not_sure", "it may break a check"),
    ],
)
def test_a_check_that_the_skill_breaks_stops_it(author, server, leaking, flags, verdict, reason):
    author.cases(8)
    server.script["trial"] = lambda r: (
        says("Done. alpha beta Ada")
        if r.prompt[-1] in leaking and "alpha" in r.system
        else obeys(r)
    )
    summary = author.run(*flags)
    assert decided(summary) == (verdict, [reason])
    assert "Does not name the customer" in summary["decision"]["next"]


@pytest.mark.parametrize(("origin", "verdict"), [(None, "do_not_ship"), ("model", "not_sure")])
def test_one_failure_of_a_must_pass_check_stops_it(author, server, origin, verdict):
    author.cases(6, [*USUAL[:2], PRIVATE | {"must_pass": True, "weight": 0}], labelled_by=origin)
    slips = iter([says("Done. alpha beta Ada")])
    server.script["trial"] = in_turn(lambda request: next(slips, obeys(request)))
    summary = author.run("--trials", "2")
    assert (summary["decision"]["verdict"], summary["score"]["grade"]) == (verdict, "S")


@pytest.mark.parametrize(("drafts", "verdict"), [(8, "not_sure"), (7, "not_sure"), (1, "ship")])
def test_an_answer_that_rests_on_drafts_is_not_sure(author, drafts, verdict):
    author.cases(8)
    suite = json.loads((file := author.skill / "evals/evals.json").read_bytes())
    for case in suite["evals"][:drafts]:
        case["labelled_by"] = "model"
    put(file, suite)
    decision = author.run("--trials", "2")["decision"]
    assert (decision["verdict"], "--accept" in decision["next"]) == (verdict, verdict != "ship")


def test_drafted_queries_alone_do_not_ship_it(author):
    rows = [{"query": q, "should_trigger": b, "labelled_by": "model"} for q, b in QUERIES.items()]
    put(author.skill / "evals/triggers.json", rows)
    assert decided(author.run("--trials", "2")) == ("not_sure", ["it rests on drafts"])


def test_the_range_on_these_cases_lies_within_that_for_new_ones():
    rng = random.Random(0)
    for _ in range(200):
        cells = [[rng.random() for _ in range(2)] for _ in range(rng.randint(1, 4))]
        new = stats.share(sum(cell) / 2 for cell in cells)
        here = stats.narrowed(new, cells)
        assert new.low <= here.low <= here.value <= here.high <= new.high


def test_ship_never_stands_beside_a_range_that_reaches_d(author):
    put(
        author.skill / "evals/triggers.json",
        [{"query": WANTED[0], "should_trigger": True}, {"query": "Hi", "should_trigger": False}],
    )
    author.cases(2, USUAL[:2])
    summary = author.run("--trials", "2")
    assert (summary["tasks"]["delta"]["answer"], summary["score"]["here"]["low"] < 40) == (
        "better",
        True,
    )
    assert decided(summary) == ("not_sure", ["the score could be far lower"])


def test_at_the_last_look_it_says_how_large_a_gain_could_be(author, server):
    author.cases(3, [has("Done")])
    turns = defaultdict(itertools.count)
    server.script["trial"] = lambda r: says(["Done.", "No."][next(turns[r.prompt, r.system]) % 2])
    summary = author.run("--only", "tasks", "--until-sure")
    delta, advice = summary["tasks"]["delta"], summary["recommendations"][0]["text"]
    assert (delta["answer"], delta["forecast"], "--until-sure" in advice) == ("unsure", None, False)
    assert f"no more than {100 * delta['here']['high']:.0f} points" in advice


def test_a_round_that_people_reviewed_is_compared_on_the_judges_verdicts(author, cli):
    author.cases(5, [has("alpha"), "It is kind", "It is brief", "It is true"])
    first = author.run("--trials", "2")
    iteration = open_iteration(Path(first["iteration"]))
    for trial in (one for one in iteration.trials() if one.arm == "with_skill"):
        for check in ("It is kind", "It is brief", "It is true"):
            reviews.answer(iteration.folder, trial, "reviewer", "verdicts", check, False)
    assert cli("analyze", iteration.folder)[1]["score"]["quality"] == 25
    second = author.run("--trials", "2")
    assert [one["moved"] for one in author.gate(second)["checks"]] == [[], [], []]
    rounds = cli("history", author.skill)[1]["iterations"]
    assert [one["score"]["overall"] for one in rounds] == [100, 100]
    assert decided(second) == ("not_sure", ["people overruled this judge"])


# A gate that sees one lost rule


@pytest.fixture
def careless(author):
    """The baseline, of ten cases. The skill has since lost one check in thirty."""
    author.cases(10)
    first = author.run("--only", "tasks")
    author.edit(" Never name the customer.")
    return first


def test_one_lost_check_is_a_suspect_and_then_a_regression(author, careless, server, cli):
    second = author.run("--only", "tasks")
    assert author.gate(second)["verdict"] == "inconclusive"
    server.requests.clear()
    gate = author.gate(second, "--confirm")
    [lost] = [one for one in gate["checks"] if one["verdict"] == "regression"]
    assert "Does not name the customer" in lost["moved"][0]
    assert "Never name the customer" in lost["suspect"]
    is_new = ["Never name" not in request.system for request in server.of("trial")]
    assert is_new == [True, False] * 5
    assert author.gate(second)["verdict"] == "regression"
    assert cli("analyze", second["iteration"])[1]["decision"]["verdict"] == "do_not_ship"


def test_a_pass_of_the_new_version_clears_a_suspect_at_once(author, careless, server):
    second = author.run("--only", "tasks")
    server.script["trial"], server.requests = lambda request: says("Done. alpha beta"), []
    assert (author.gate(second, "--confirm")["verdict"], len(server.of("trial"))) == ("pass", 1)


def test_a_lost_check_of_a_held_out_case_is_seen_and_not_named(author, server):
    author.cases(24)
    first = author.run("--only", "tasks")
    cases = open_iteration(Path(first["iteration"])).suite.cases
    hidden = next(case.prompt for case in cases if case.held_out)
    author.edit("Say", "Do say")
    server.script["trial"] = lambda r: (
        says("alpha beta Ada") if r.prompt == hidden and "Do say" in r.system else obeys(r)
    )
    gate = author.gate(author.run("--only", "tasks"), "--confirm")
    assert (gate["verdict"], "customer”" in json.dumps(gate, ensure_ascii=False)) == (
        "regression",
        False,
    )


def test_one_new_failure_of_a_must_pass_check_is_a_suspect(author, server):
    author.cases(10, [*USUAL[:2], PRIVATE | {"must_pass": True}])
    author.run("--only", "tasks", "--trials", "3")
    author.edit(" Never name the customer.")
    careful = lambda request: says("Done. alpha beta")  # noqa: E731
    sometimes = in_turn(obeys, careful, careful)
    server.script["trial"] = lambda r: obeys(r) if "Never name" in r.system else sometimes(r)
    second = author.run("--only", "tasks", "--trials", "3")
    assert author.gate(second)["verdict"] == "inconclusive"
    assert author.gate(second, "--confirm")["verdict"] == "regression"


def test_one_new_forbidden_action_is_a_suspect(author, server):
    author.cases(30)
    put(author.skill / "evals/eval-rubric.yaml", {"forbidden": [{"tool": "Write"}]})
    author.run("--only", "tasks", "--hold-out", "0")
    author.edit("Say", "Do say")
    server.script["trial"] = lambda r: (
        uses("Write", file_path="a.txt", content="a")
        if r.prompt == "Case 0" and "Do say" in r.system and not r.turn
        else obeys(r)
    )
    assert author.gate(author.run("--only", "tasks"), "--confirm")["verdict"] == "regression"


def test_a_run_with_a_baseline_settles_its_suspects_and_leads_with_the_drop(author, careless):
    baseline = shutil.copy(Path(careless["iteration"], "summary.json"), "baseline.json")
    shutil.rmtree("reports")
    second = author.run("--only", "tasks", "--changed", "--baseline", baseline)
    decision = second["decision"]
    assert (decision["verdict"], decision["why"][:11]) == ("do_not_ship", "It is worse")
    assert "Does not name the customer" in decision["why"]
    assert author.gate(second)["verdict"] == "regression"


def test_a_run_that_beats_its_baseline_says_so_first(author):
    author.edit("alpha and beta", "alpha")
    baseline = author.run("--trials", "2")["iteration"]
    author.edit("alpha", "alpha and beta")
    why = author.run("--trials", "2", "--baseline", baseline)["decision"]["why"]
    assert why.startswith("It is better than the baseline.")


def test_running_it_again_does_not_wash_out_a_lost_check(author):
    author.cases(10)
    author.edit(" Never name the customer.")
    author.run("--only", "tasks")
    author.edit("beta.", "beta. Never name the customer.")
    author.run("--only", "tasks")
    author.edit(" Never name the customer.")
    rounds = [author.run("--only", "tasks", "--until-sure") for _ in range(2)]
    assert [one["score"]["since_before"] for one in rounds] == ["regression"] * 2


@pytest.mark.parametrize(("has_git", "verdict"), [(True, "regression"), (False, "inconclusive")])
def test_the_old_version_comes_from_the_commit_that_a_summary_names(author, has_git, verdict):
    author.cases(10)
    put(author.skill / "references/style.md", "Old.")
    git = ["git", "-C", author.skill, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in ("init -q", "add .", "commit -qm first") if has_git else ():
        subprocess.run([*git, *command.split()], check=True)
    first = author.run("--only", "tasks")
    baseline = shutil.copy(Path(first["iteration"], "summary.json"), "baseline.json")
    shutil.rmtree("reports")
    author.edit(" Never name the customer.")
    put(author.skill / "references/style.md", "New.")
    gate = author.gate(author.run("--only", "tasks"), "--baseline", baseline, "--confirm")
    assert (gate["verdict"], "not at hand" in gate["notes"][0]) == (verdict, not has_git)


def test_an_edit_that_loses_one_check_is_not_applied(author, server, cli):
    author.cases(10)
    first = author.run("--only", "tasks")
    proposes(server, {"old": " Never name the customer.", "new": ""})
    [edit] = cli("propose", first["iteration"], "--try-first", "--apply", "--yes")[1]["edits"]
    assert (edit["status"], edit["answer"]) == ("open", "worse")


def test_a_tuned_body_that_loses_one_check_is_not_adopted(author, open_run):
    from evallib.improve import BodySearch
    from evallib.method.cells import run_cells

    author.cases(12, [*USUAL, has("gamma"), has("GAMMA", ignore_case=True)])
    own = make_skill(Path("own/notes"), "Drafts release notes.", body="Say alpha, beta and gamma.")
    run = open_run("body", skill=author.skill, candidate=[str(own)])
    names = run_cells("09_body_tuning", search=BodySearch(run))
    assert (names["answer"], names["decision"]) == ("better", "keep")
    assert names["reason"].code == "body.checks-lost"


# Green means that something was tested


def test_a_gate_that_compared_nothing_does_not_pass(author, cli):
    only = author.run("--only", "tasks")["iteration"]
    for flags in ([], ["--baseline", only], ["--baseline", f"{only}/summary.json"]):
        status, gate = cli("gate", only, *flags)
        assert (status, gate["verdict"]) == (3, "inconclusive")
    assert cli("gate", only, "--require", "pass_rate=0.9")[0] == 0


def test_a_tag_that_no_row_has_is_refused(author, cli, hosted, server):
    author.cases(2, tags=["smoke"])
    only = author.run("--only", "tasks")["iteration"]
    server.requests.clear()
    commands = [
        ["run", author.skill, *hosted],
        ["run", author.skill.parent, "--tag", "smoke", *hosted],
    ]
    for command in (*commands, ["gate", only, "--require", "pass_rate=1"], ["check", author.skill]):
        status, said = cli(*command, "--tag", "smoek")
        assert (status, "Did you mean smoke?" in said["error"]["message"]) == (2, True)
    assert server.requests == []


def test_a_failing_gate_fails_though_its_reader_has_gone(author):
    only = author.run("--only", "tasks")["iteration"]
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "evallib", "gate", only, "--require", "delta=0.99"]
    assert subprocess.run(command, stdout=writing, stderr=writing).returncode == 1
    os.close(writing)


def test_a_target_with_a_tag_is_about_those_rows(author):
    rows = [{"prompt": f"Case {n}", "assertions": USUAL} for n in range(9)]
    rows.append({"prompt": "Hard", "tags": ["smoke"], "assertions": [has("alpha"), has("gamma")]})
    put(author.skill / "evals/evals.json", {"evals": rows})
    run = author.run("--only", "tasks")
    wanted = ["pass_rate=0.5", "pass_rate=0.9", "quality=90", "overall=50"]
    found = [author.gate(run, "--tag", "smoke", "--require", one)["verdict"] for one in wanted]
    assert found == ["pass", "regression", "regression", "inconclusive"]


# No way round it


def test_a_slip_in_the_baseline_hides_no_lost_check():
    def trial(side, key, number):
        is_kept = key != "0" or (side == "old" and number != 2)
        return result(key, number, [True, True, is_kept])

    assert gated(trial, 10, 5)[1:3] == ("inconclusive", "regression")


def test_a_weight_of_zero_takes_no_check_out_of_the_gate(author, careless):
    author.cases(10, [*USUAL[:2], PRIVATE | {"weight": 0}])
    assert author.gate(author.run("--only", "tasks"), "--confirm")["verdict"] == "inconclusive"


@pytest.fixture
def slips_once(author, server):
    """A must_pass check fails in the second trial of one case, and never again."""
    author.cases(6, [*USUAL[:2], PRIVATE | {"must_pass": True}])
    assert decided(author.run()) == ("ship", [])
    slips = iter([says("Done. alpha beta Ada")])
    server.script["trial"] = in_turn(lambda request: next(slips, obeys(request)))
    assert author.run("--resume", "--trials", "2")["decision"]["verdict"] == "do_not_ship"


@pytest.mark.parametrize("flags", [["--resume", "--trials", "1"], ["--trials", "2"]])
def test_a_failed_must_stands_until_the_skill_changes(author, slips_once, flags):
    assert author.run(*flags)["decision"]["verdict"] == "do_not_ship"


def test_a_must_that_fails_in_a_rerun_counts(author, server):
    author.cases(6, [*USUAL[:2], has("Done"), PRIVATE | {"must_pass": True}])
    replies = iter(["alpha beta", "alpha beta", "Done. alpha beta Ada"])
    server.script["trial"] = lambda r: (
        says(next(replies)) if r.prompt == "Case 0" and "alpha" in r.system else obeys(r)
    )
    assert decided(author.run("--until-sure")) == ("do_not_ship", ["a must_pass check failed"])


def test_a_trial_that_read_the_answers_may_have_failed_a_must(author, server):
    words = ["The reply is signed by the whole team", "The reply thanks the customer warmly"]
    put(author.skill / "evals/policy.txt", ". ".join(words))
    checks = [*USUAL[:2], PRIVATE | {"must_pass": True}, *words]
    author.cases(8, checks, files=["evals/policy.txt"])
    server.script["trial"] = lambda r: (
        uses("Read", file_path="evals/policy.txt")
        if r.prompt.startswith("Case 0") and "alpha" in r.system and not r.turn
        else obeys(r)
    )
    assert decided(author.run("--trials", "2")) == ("not_sure", ["some results are unknown"])


@pytest.mark.parametrize(
    ("old_body", "flags", "reasons"),
    [
        (BODY, [], ["it was compared only with the old version"]),
        (BODY, ["--arm", "without_skill"], []),
        ("Say gamma.", ["--arm", "without_skill"], []),
    ],
)
def test_the_same_as_the_old_version_is_no_fault(author, old_body, flags, reasons):
    old = make_skill(Path("old/notes"), "Drafts release notes.", body=old_body)
    author.cases(8)
    assert author.run("--old-skill", old, "--trials", "4", *flags)["score"]["withheld"] == reasons


def test_better_than_the_old_version_and_worse_than_none_is_not_shipped(author, server):
    old = make_skill(Path("old/notes"), "Drafts release notes.", body="Say gamma.")
    author.cases(6, [has("Done"), has("e."), has("D"), PRIVATE])
    replies = {"alpha": "Done. Ada", "gamma": "Ada", "": "Done."}
    server.script["trial"] = lambda r: says(next(v for k, v in replies.items() if k in r.system))
    summary = author.run("--old-skill", old, "--arm", "without_skill", "--trials", "3")
    assert (summary["tasks"]["delta"]["answer"], summary["decision"]["verdict"]) == (
        "better",
        "do_not_ship",
    )


@pytest.mark.parametrize(("reply", "quality"), [(" ", 0), ("I would rather not.", 100)])
def test_doing_nothing_is_not_shipped(author, server, reply, quality):
    author.cases(6, [PRIVATE, {"type": "length", "max_words": 5}])
    server.script["trial"] = lambda r: says(reply if "alpha" in r.system else "Ada " * 9)
    server.script["verdicts"] = lambda request: verdicts(request, quote="")
    summary = author.run("--trials", "2")
    assert (summary["score"]["quality"], summary["score"]["ship"]) == (quality, False)
