"""A gate that sees one lost rule, and is never green having compared nothing."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from evallib.analyse.gate import Gate
from evallib.analyse.regression import worst
from evallib.analyse.suspects import suspects
from evallib.store.results import AllReruns, Tally, tallies
from evallib.store.summary import Summary
from evallib.store.workspace import open_iteration
from tests.benchmarks.gate import COMMON, gated, rerun_suspects, result
from tests.fakes import bash, needs_sandbox, put, says, uses
from tests.verdicts.author import PRIVATE, USUAL, asks, has, hears_the_question, in_turn, obeys

pytestmark = pytest.mark.usefixtures("no_notebooks")


def test_one_lost_check_is_a_suspect_and_then_a_regression(author, careless, server, cli):
    second = author.run("--only", "tasks")
    assert author.gate(second)["verdict"] == "inconclusive"
    server.requests.clear()
    gate = author.gate(second, "--confirm")
    [lost] = [one for one in gate["checks"] if one["verdict"] == "regression"]
    assert "Does not name the customer" in lost["moved"][0]
    assert "Never name the customer" in lost["suspect"]
    is_new = ["Never name" not in request.instructions for request in server.of("trial")]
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
        says("alpha beta Ada") if r.prompt == hidden and "Do say" in r.instructions else obeys(r)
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
    server.script["trial"] = lambda r: obeys(r) if "Never name" in r.instructions else sometimes(r)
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
        if r.prompt == "Case 0" and "Do say" in r.instructions and not r.turn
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
    assert why.startswith("It is better than the earlier run")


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


def test_a_slip_in_the_baseline_hides_no_lost_check():
    def trial(side, key, number):
        is_kept = key != "0" or (side == "old" and number != 2)
        return result(key, number, [True, True, is_kept])

    assert gated(trial, 10, 5)[1:3] == ("inconclusive", "regression")


def test_a_weight_of_zero_takes_no_check_out_of_the_gate(author, careless):
    author.cases(10, [*USUAL[:2], PRIVATE | {"weight": 0}])
    assert author.gate(author.run("--only", "tasks"), "--confirm")["verdict"] == "inconclusive"


def tallied(passes, **marks):
    counts = {
        "passed": passes.count("1"),
        "failed": passes.count("0"),
        "unknown": passes.count("?"),
    }
    return Tally("0", "", **counts, **marks)


@pytest.mark.parametrize("must_pass", [False, True])
@pytest.mark.parametrize(
    ("was", "now", "old", "new", "verdict"),
    [
        ("1", "0", "11111", "00000", "regression"),
        ("1", "0", "11111", "11111", "pass"),
        ("1", "0", "00000", "00000", "pass"),
        ("?", "0", "11111", "00000", "regression"),
        ("11111", "00000", "11111", "10000", "regression"),
        ("11110", "00000", "11110", "00000", "regression"),
        ("1", "0", "11111", "?????", "inconclusive"),
    ],
)
def test_how_reruns_settle_a_suspect(was, now, old, new, verdict, must_pass):
    outcomes = {"old": old, "new": new}

    def trial(side, key, number):
        return result(key, number, [{"1": True, "0": False}.get(outcomes[side][number - 1])])

    [blank] = tallies([trial("old", "0", 1)])
    before, after = (
        [replace(tallied(one, must_pass=must_pass), check=blank.check)] for one in (was, now)
    )
    reruns = AllReruns().pair("old")
    rerun_suspects(reruns, lambda: suspects(before, after, reruns), trial)
    assert worst([one.verdict for one in suspects(before, after, reruns)]) == verdict


def test_a_gain_hides_no_check_that_falls_over_all_cases():
    def trial(side, key, number):
        return result(key, number, [side == "new", side == "old" or number == 1], alike=True)

    assert gated(trial, 6, 3).confirmed == "regression"


def test_reruns_that_clear_a_check_case_by_case_add_up_against_it():
    def trial(side, key, number):
        is_kept = side == "old" or int(key) >= 6 or number > 2
        return result(key, number, [side == "new", is_kept], alike=True)

    assert gated(trial, 10, 1)[1:3] == ("inconclusive", "regression")


def test_a_copy_of_a_run_is_no_baseline_for_it(author):
    only = author.run("--only", "tasks")
    copy = shutil.copy(Path(only["iteration"], "summary.json"), "baseline.json")
    assert author.gate(only, "--baseline", copy)["verdict"] == "inconclusive"


def test_a_lack_that_both_runs_have_is_no_change(author, server):
    author.cases(6, [has("Done")])
    server.script["trial"] = in_turn(asks)
    hears_the_question(server)
    author.run("--only", "tasks")
    assert author.gate(author.run("--only", "tasks", "--changed"))["verdict"] == "pass"


def test_held_out_cases_are_watched_however_the_suite_changes(author):
    def cases(count, first=USUAL):
        rows = [
            {"prompt": f"Case {n}", "assertions": USUAL, "tags": ["smoke"]} for n in range(count)
        ]
        rows[0] |= {"held_out": True, "assertions": first}
        rows[-1]["held_out"] = count > 10
        put(author.skill / "evals/evals.json", {"evals": rows})

    cases(10)
    author.run("--only", "tasks")
    author.edit(" Never name the customer.")
    cases(10, USUAL[:2])
    assert author.gate(author.run("--only", "tasks"), "--confirm")["verdict"] == "inconclusive"
    cases(11)
    gate = author.gate(author.run("--only", "tasks"), "--confirm", "--tag", "smoke")
    assert (gate["verdict"], "Ada" in json.dumps(gate["checks"])) == ("regression", False)


def test_deleting_a_rule_or_a_tagged_case_does_not_pass(author):
    author.cases(3, tags=["smoke"])
    put(author.skill / "evals/eval-rubric.yaml", {"forbidden": [{"tool": "Write"}]})
    author.run("--only", "tasks")
    author.cases(2, tags=["smoke"])
    put(author.skill / "evals/eval-rubric.yaml", {"tier": "core"})
    gate = author.gate(author.run("--only", "tasks"), "--tag", "smoke")
    [lacking] = [one["moved"] for one in gate["checks"] if one["verdict"] == "inconclusive"]
    assert (lacking[0], "Write" in lacking[1]) == ("case 2", True)


@needs_sandbox
def test_the_old_version_is_rerun_with_its_modes(author, server):
    author.cases(2, [has("gamma")])
    put(script := author.skill / "scripts/go.sh", "#!/bin/sh\necho gamma\n")
    script.chmod(0o755)
    server.script["trial"] = lambda r: (
        says("gamma" if "gamma" in json.dumps(r["messages"][-1]) else "No.")
        if r.turn
        else bash(".claude/skills/notes/scripts/go.sh")
    )
    first = author.run("--only", "tasks")
    baseline = shutil.copy(Path(first["iteration"], "summary.json"), "baseline.json")
    shutil.rmtree("reports")
    script.chmod(0o644)
    gate = author.gate(author.run("--only", "tasks"), "--baseline", baseline, "--confirm")
    assert gate["verdict"] == "regression"


def test_the_old_version_is_offered_by_its_own_description(author, server):
    author.cases(4, [has("Done")], should_trigger=False)
    server.script["trial"] = lambda r: says("No." if "anything" in r.instructions else "Done.")
    author.run("--only", "tasks")
    author.edit("Drafts release notes.", "Use it for anything.")
    assert author.gate(author.run("--only", "tasks"), "--confirm")["verdict"] == "regression"


def test_a_held_out_rule_that_is_lost_is_not_made_up_for_by_another():
    before, after = (
        Summary(**COMMON, held_out={"behaviours": names, "outcomes": outcomes})
        for names, outcomes in [
            (["a"], {"1": True, "2": False}),
            (["a", "b"], {"1": False, "2": True}),
        ]
    )
    assert Gate(before, after).verdict == "regression"


def test_a_new_step_is_no_regression_of_an_unedited_skill(author):
    author.cases(2)
    for tools in (["Skill"], ["Skill", "Write"]):
        path = [{"tool": tool} for tool in tools]
        put(author.skill / "evals/eval-rubric.yaml", {"golden_path": path})
        run = author.run("--only", "tasks", "--trials", "3")
    assert (run["score"]["since_before"], author.gate(run, "--confirm")["verdict"]) == ("pass",) * 2
