"""The standing of each passage, from a run's records."""

import json
from pathlib import Path

import pandas as pd
import pytest

import evallib
from evallib.analyse.advice import row_anchor
from evallib.commands import Outcome
from evallib.commands.brief import brief
from evallib.compare.skill_map import skill_map_of
from evallib.runner import pipeline
from evallib.runner.notebook_run import NotebookRun
from evallib.store import reviews
from tests.cells import run_cells
from tests.fakes import bash, make_skill, put, says
from tests.verdicts.author import QUERIES, has, imports

pytestmark = pytest.mark.usefixtures("no_notebooks")
EXECUTE = pipeline.execute  # which runs the notebooks themselves
PASSAGES = {
    "helps": "Say alpha.",
    "harms": "Keep it *terse*, <b>always</b>.",
    "known": "Greet the reader.",
    "ignored": "Close with omega.",
    "untested": "Use the house style.",
}
CHECKS = {
    "helps": has("alpha", rule="Say alpha"),
    "harms": has("details", rule="Keep it terse"),
    "known": has("Hello", rule="Greet the reader"),
    "ignored": has("omega", rule="Close with omega"),
}


def agent(request):
    return says("Hello. Done. " + ("alpha" if "Say alpha" in request.instructions else "details"))


@pytest.fixture
def mapped(author, server):
    """A skill with a passage of each standing, and three cases."""
    body = "\n".join(f"- {text}" for text in PASSAGES.values())
    make_skill(author.skill, "Drafts release notes.", QUERIES, body)
    author.cases(3, list(CHECKS.values()))
    server.script["trial"] = agent
    return author


def run(author, *flags):
    return author.run("--only", "tasks", "--trials", "3", *flags)


def standings(summary):
    return [row["standing"] for row in summary["rules"]]


def advice_on(summary, row):
    """The codes of the advice that names this passage. One about a check links to its trial."""
    place = f"{row['file']}:{row['line']}"
    found = [a for a in summary["recommendations"] if f"{place} (“{row['text'][2:12]}" in a["text"]]
    for one in found:
        is_about_a_check = "The passage to look at" in one["text"]
        start = ("trial-", "checks") if is_about_a_check else row_anchor("passage", place)
        assert one["evidence"].startswith(start)
    return [one["code"].removeprefix("advice.") for one in found]


def codes(summary):
    return {one["code"].removeprefix("advice.") for one in summary["recommendations"]}


def in_notebook(summary, **names):
    """The standings from the cells that follow these names, which a reader has changed."""
    reading = NotebookRun.reading(evallib.load(summary["iteration"]).iteration)
    usual = run_cells("04_grading", run=reading)
    cells = ["counted", "linked", "pooled", "passage-answers", "standings", "skill-map"]
    changed = {name: change(usual[name]) for name, change in names.items()}
    return run_cells("04_grading", cells, **usual | changed)["skill_map"]


def test_each_passage_has_its_row_and_one_piece_of_advice(mapped):
    summary = run(mapped)
    rows, lines = summary["rules"], (mapped.skill / "SKILL.md").read_text("utf-8").splitlines()
    assert standings(summary) == list(PASSAGES)
    assert [row["text"] for row in rows] == [lines[row["line"] - 1] for row in rows]
    rates = [(row["with_skill"], row["baseline"]) for row in rows]
    assert rates == [(1, 0), (0, 1), (1, 1), (0, 0), (None, None)]
    assert [len(row["checks"]) for row in rows] == [1, 1, 1, 1, 0]
    assert [advice_on(summary, row) for row in rows] == [[], *([one] for one in [*PASSAGES][1:])]
    assert not codes(summary) & {"harm", "lost", "maybe-lost", "no-help"}
    assert summary["decision"]["next"].startswith(f"Reword SKILL.md:{rows[1]['line']} ")


def test_the_coverage_is_one_sentence_and_also_figures(mapped):
    summary = run(mapped)
    coverage, tokens = summary["coverage"], summary["rules"][2]["tokens"]
    assert (coverage["share"], coverage["unneeded_tokens"]) == (0.8, tokens)
    assert "4 of the skill's 5 instructions (80%)" in coverage["sentence"]
    assert f"about {tokens} tokens on 1 passage " in coverage["sentence"]
    short = brief(Outcome(summary, ""))
    assert short["coverage"] == coverage["sentence"]
    assert [one["standing"] for one in short["passages_to_change"]] == ["harms", "ignored", "known"]


def test_the_tokens_of_a_linked_file_count_too(mapped):
    mapped.edit("- Greet the reader.", "- See [the guide](guide.md).")
    put(mapped.skill / "guide.md", "Greet the reader.\n")
    summary = run(mapped)
    [linked] = [row for row in summary["rules"] if row["file"] == "guide.md"]
    assert summary["coverage"]["unneeded_tokens"] == linked["tokens"] > 0


def test_a_protected_passage_is_known_and_is_never_offered_for_removal(mapped):
    mapped.cases(3, [CHECKS["known"] | {"must_pass": True}])
    summary = run(mapped)
    assert (standings(summary)[2], summary["coverage"]["unneeded_tokens"]) == ("known", 0)
    assert "known" not in codes(summary)
    assert "passages_to_change" not in brief(Outcome(summary, ""))


def test_the_notebook_agrees_with_the_package_and_obeys_a_filter(mapped):
    summary = run(mapped)
    pd.testing.assert_frame_equal(
        in_notebook(summary), skill_map_of(evallib.load(summary["iteration"]))
    )
    one_case = in_notebook(summary, trial_rows=lambda rows: rows[rows["case"] == 0])
    assert one_case["with_skill_verdicts"].tolist() == [3, 3, 3, 3, 0]
    assert one_case["standing"].tolist() == ["unsure"] * 4 + ["untested"]
    fewer = in_notebook(summary, verdict_rows=lambda rows: rows[rows["passed"]])
    assert fewer["standing"].tolist() == ["unsure", "unsure", "known", "unsure", "untested"]


def test_a_run_with_no_trials_still_lists_the_passages(mapped):
    summary = mapped.run("--only", "triggers")
    assert standings(summary) == ["unsure"] * 4 + ["untested"]
    assert (summary["coverage"]["share"], summary["coverage"]["unneeded_tokens"]) == (0.8, None)


def test_a_check_of_no_weight_gives_no_standing(mapped):
    mapped.cases(3, [CHECKS["helps"], *(CHECKS[one] | {"weight": 0} for one in [*CHECKS][1:])])
    assert standings(run(mapped)) == ["helps", "unsure", "unsure", "unsure", "untested"]


def test_a_check_that_only_the_skill_has_can_only_be_ignored(mapped):
    mapped.cases(3, [check | {"arm": "with_skill"} for check in CHECKS.values()])
    assert standings(run(mapped)) == ["unsure", "ignored", "unsure", "ignored", "untested"]


def test_nothing_is_known_beside_an_old_version_alone(mapped, tmp_path):
    old = make_skill(tmp_path / "old/notes", "Drafts release notes.", QUERIES, "Say alpha.")
    summary = run(mapped, "--old-skill", old)
    assert standings(summary) == ["unsure", "ignored", "unsure", "ignored", "untested"]
    coverage = summary["coverage"]
    assert (coverage["baseline"], coverage["unneeded_tokens"]) == ("old_skill", None)
    assert standings(run(mapped, "--old-skill", old, "--arm", "without_skill")) == list(PASSAGES)


def test_held_out_cases_name_a_passage_and_give_it_no_verdict(mapped):
    secret = has("Hello", text="A secret check", rule="Use the house style")
    rows = [{"id": n, "prompt": f"Case {n}", "assertions": [CHECKS["helps"]]} for n in range(12)]
    put(mapped.skill / "evals/evals.json", {"evals": rows})
    first = mapped.run("--only", "tasks")
    for row in rows:
        if row["id"] not in {trial["case"] for trial in first["tasks"]["trials"]}:
            row["assertions"] = [CHECKS["helps"], secret]
    put(mapped.skill / "evals/evals.json", {"evals": rows})
    summary = mapped.run("--only", "tasks")
    helps, *_, held = summary["rules"]
    assert (helps["standing"], helps["with_skill_verdicts"]) == ("helps", 8)
    assert (held["standing"], held["with_skill"], held["held_out_checks"]) == ("unsure", None, 4)
    assert "A secret" not in json.dumps(summary)


def test_trials_that_lacked_something_do_not_make_a_passage_ignored(mapped, server):
    server.script["trial"] = lambda r: imports(r) if "alpha" in r.instructions else agent(r)
    assert standings(run(mapped)) == ["unsure"] * 4 + ["untested"]


def test_a_trial_that_was_not_made_is_an_unknown(mapped, cli):
    folder = Path(run(mapped)["iteration"])
    (folder / "eval-0/without_skill/run-1/trace.json").unlink()
    summary = cli("analyze", folder)[1]
    assert standings(summary) == ["helps", "harms", "unsure", "ignored", "untested"]
    assert summary["rules"][2]["baseline_verdicts"] == 8


def test_a_persons_verdict_stands_in_place_of_the_judges(mapped, cli):
    mapped.cases(3, [{"text": "It greets the reader", "rule": "Greet the reader"}])
    summary = run(mapped)
    assert standings(summary)[2] == "known"
    folder = Path(summary["iteration"])
    for trial in evallib.load(folder).records:
        if trial.arm == "without_skill":
            reviews.answer(folder, trial, "Ada", "verdicts", trial.verdicts[0].check, False)
    assert standings(cli("analyze", folder)[1])[2] == "helps"


def test_steps_forbidden_actions_and_compliance_checks_give_verdicts(mapped, server):
    def runs_ls(request):
        return agent(request) if request.turn else bash("ls")

    server.script["trial"] = runs_ls
    mapped.cases(3, [CHECKS["helps"]])
    rubric = {
        "golden_path": [
            {"tool": "Bash", "pattern": "ls", "rule": "Greet the reader"},
            {"tool": "Write", "rule": "Close with omega"},
        ],
        "forbidden": [{"tool": "Bash", "pattern": "ls", "rule": "Keep it terse"}],
        "compliance": {"checks": [has("house", rule="Use the house style")]},
    }
    put(mapped.skill / "evals/eval-rubric.yaml", rubric)
    summary = run(mapped)
    assert standings(summary) == ["helps", "ignored", "unsure", "ignored", "ignored"]
    assert [row["with_skill_passed"] for row in summary["rules"]] == [9, 0, 9, 0, 0]
    advice = [advice_on(summary, row) for row in summary["rules"]]
    assert advice == [[], ["forbidden"], [], ["ignored"], ["ignored"]]


def test_advice_on_a_check_names_its_passage_before_that_has_a_standing(mapped):
    mapped.cases(1, list(CHECKS.values()))
    put(
        mapped.skill / "evals/eval-rubric.yaml",
        {"golden_path": [{"tool": "Write", "rule": "alpha"}]},
    )
    summary = run(mapped)
    assert standings(summary) == ["unsure"] * 4 + ["untested"]
    advice = [advice_on(summary, row) for row in summary["rules"]]
    assert advice == [["departure"], ["maybe-lost"], [], ["no-help"], ["untested"]]


def test_a_failed_must_and_its_passage_are_one_piece_of_advice(mapped):
    mapped.cases(3, [CHECKS["ignored"] | {"must_pass": True}])
    summary = run(mapped)
    assert (standings(summary)[3], advice_on(summary, summary["rules"][3])) == (
        "ignored",
        ["must-pass"],
    )
    assert "no-help" not in codes(summary)


def test_a_run_of_some_tags_does_not_ask_for_cases_that_may_exist(mapped):
    mapped.cases(3, list(CHECKS.values()), tags=["some"])
    assert "untested" not in codes(run(mapped, "--tag", "some"))


@pytest.mark.slow
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_models_links_reach_the_map_under_a_cap(mapped, cli, edit, monkeypatch, is_edited):
    monkeypatch.setattr(pipeline, "execute", EXECUTE)
    mapped.cases(3, [has("alpha", text="Say alpha.")])
    put(mapped.skill / "evals/behaviour/greet.yaml", "behavioral_checks: [It greets the reader.]")
    flags = ["--trials", "3", "--max-calls", "500"]
    if is_edited:
        flags += ["--notebooks", edit("04", "trial_rows = trial_rows[trial_rows['case'] != 0]")]
    helps = mapped.run(*flags)["rules"][0]
    assert (helps["standing"], helps["with_skill_verdicts"]) == ("helps", 6 if is_edited else 9)
    assert "for its figures" not in cli.stderr
