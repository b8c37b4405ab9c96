"""The index of several skills or models, as a page and in the terminal."""

import re
from pathlib import Path

import pytest

from evallib.analyse.models import across_models
from evallib.store.summary import Summary
from evallib.view.index import Index
from evallib.view.wording import worded
from tests.fakes import make_skill, put

HEADLINES = {"ship": "Ship it.", "not_sure": "Not sure yet.", "do_not_ship": "Do not ship it yet."}


def run(model, ours, theirs, answer="better", *, cost=1, baseline="without_skill", **more):
    """The summary of a run with these pass rates, on ten cases."""
    rates, verdict = {"with_skill": ours, baseline: theirs}, more.pop("verdict", "ship")
    trials = [
        {"case": case, "key": str(case), "arm": arm, "run": number}
        | {"assertions": [{"text": "", "passed": n < 10 * rate, "by": "model"} for n in range(10)]}
        for case in range(10)
        for number in range(more.get("trials", 8))
        for arm, rate in rates.items()
    ]
    arms = {arm: {"pass_rate": rate, "cost_usd": cost} for arm, rate in rates.items()}
    delta = {"baseline": baseline, "answer": answer, "pass_rates": rates}
    skill = more.get("skill", "s")
    return {
        **{"complete": True, "skill": skill, "backend": "", "model": model},
        "report": str(Path(skill, model, "report.html").absolute()),
        "tasks": {"arms": arms, "delta": delta, "trials": trials},
        "decision": {"verdict": verdict, "headline": HEADLINES[verdict], "why": "Because."}
        | {"next": f"Mend {skill} for {model}."},
        "answers": [{"question": f"Better than {baseline}?", "headline": answer}] * 6,
        "score": {"overall": 100 * ours},
    } | more


def compared(*runs):
    [comparison] = across_models(list(map(Summary.model_validate, runs)))
    return worded(comparison.findings).replace("**", "")


@pytest.fixture
def index(page):
    def opened(*entries):
        made = Index(entries, Path.cwd(), {})
        page.goto(made.write().as_uri())
        return "\n".join(made.lines())

    return opened


def test_it_says_which_model_is_better_or_that_it_cannot_tell():
    assert compared(run("a", 0.5, 0.1), run("b", 0.9, 0.1)) == "b does better work with s than a."
    assert compared(run("a", 0.9, 0.1), run("b", 0.9, 0.1)).startswith("Neither a nor b")
    few = [run("a", 0.9, 0.1, trials=1), run("b", 0.8, 0.1, trials=1)]
    assert compared(*few).startswith("These results cannot tell whether a or b")
    judged_apart = run("a", 0.5, 0.1, judge_model="a"), run("b", 0.9, 0.1, judge_model="b")
    assert "--judge-model" in compared(*judged_apart)


def test_unknown_results_decide_nothing():
    unlucky = run("a", 0.5, 0.1)
    for trial in unlucky["tasks"]["trials"]:
        for check in trial["assertions"][:-1]:
            check["passed"] = check["passed"] or None
    assert "cannot tell" in compared(unlucky, run("b", 0.9, 0.1))


def test_with_no_cases_the_models_are_compared_on_loading():
    def loading(model, fired):
        rows = [
            {"query": str(n), "expect": "trigger", "fired": fired, "measured": 3} for n in range(9)
        ]
        return run(model, 1, 1, tasks=None, triggers={"queries": rows})

    assert compared(loading("a", 0), loading("b", 3)).startswith("b is better at loading s")


def test_which_model_needs_the_skill_and_no_praise_for_one_not_to_ship():
    large = run("large", 0.9, 0.9, "same", cost=5)
    said = compared(run("small", 0.9, 0.3), large)
    assert "large does not need the skill" in said
    assert "small with the skill matches or beats large without it, at 20% of the cost" in said
    assert "match" not in compared(run("small", 0.5, 0.1), large)
    assert "match" not in compared(run("small", 0.9, 0.3, verdict="do_not_ship"), large)


@pytest.mark.browser
def test_two_rows_have_the_worst_first_and_only_columns_that_differ(index, page):
    old = {"baseline": "old_skill"}
    terminal = index(
        run("large", 0.9, 0.6, cost=0.5, **old),
        run("small", 0.5, 0.3, cost=0.000021, verdict="do_not_ship", **old),
    )
    text = page.inner_text("main")
    for shown in (terminal, text):
        assert shown.startswith("Do not ship s on small yet.")
        assert "large does better work with s than small" in shown
        assert re.search(r"30%\s+with the old version", shown) and "without" not in shown
    assert "$0.000021" in text
    rows = [row.locator("td").all_inner_texts() for row in page.locator("tr:has(td + td)").all()]
    assert len(rows) == 2 and all(len(set(column)) == 2 for column in zip(*rows, strict=True))
    links = [link.get_attribute("href") for link in page.locator("tbody th a").all()]
    assert links == ["s/small/report.html", "s/large/report.html"]
    assert "Next: Mend s for large." in text


@pytest.mark.browser
def test_a_hundred_rows_stay_short(index, page):
    runs = [
        run(model, rate, 0.1, skill=f"s{n}", trials=2, verdict=list(HEADLINES)[n % 3])
        for n in range(50)
        for model, rate in (("a", 0.3), ("b", 1))
    ]
    terminal = index(*runs, {"skill": "<i>", "error": {"message": "It cannot be read."}})
    assert terminal.startswith("Do not ship 32 of the 101 runs yet. Start with s2 on a.")
    assert ("b does best on 50 of the 50" in terminal, terminal.count("\n") < 30) == (True, True)
    assert page.evaluate("document.documentElement.scrollHeight") < 2_000
    assert (page.locator("tbody").count(), page.locator("tbody th i").count()) == (101, 0)
    assert "Decision" not in page.locator("thead").first.inner_text()  # the same in those rows
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.browser
def test_a_row_has_the_figures_and_step_of_its_report(cli, skill, hosted, page):
    models = ["--model", "claude-haiku-4-5", "--model", "claude-sonnet-4-5"]
    result = cli("run", skill, "--only", "tasks", "--yes", *models, *hosted)[1]
    page.goto(Path(result["index"]).as_uri())
    text = page.inner_text("main")
    assert ("$0.0045" in text, "$0.01" in text) == (True, True)
    assert "100% with the skill, 50% without the skill" in text
    assert result["runs"][0]["decision"]["next"].replace("`", "") in text
    page.locator("tbody th a").first.click()
    assert re.search(r"(?s)average case.*100%.*50%", page.inner_text("#answers"))


def test_it_has_no_path_of_a_skill_that_was_not_run(cli, skill, hosted, tmp_path):
    put(make_skill(skill.with_name("broken"), "Breaks.") / "evals/triggers.json", "[{")
    make_skill(skill.with_name("untested"), "Has no tests.")
    flags = ["--only", "triggers", "--yes", "--workspace", "runs"]
    index = Path(cli("run", skill.parent, *flags, *hosted)[1]["index"]).read_text(encoding="utf-8")
    assert str(Path("broken/evals/triggers.json")) in index
    assert ("to run for untested." in index, str(tmp_path) in index) == (True, False)
