"""`analyze` reads the aggregate-result.json of `claude plugin eval`."""

from pathlib import Path

import pytest

from tests.fakes import contents, put
from tests.test_untracked import changed, commit

GRADERS = [
    {"name": "right", "type": "regex", "weight": 3, "config": {}},
    {"name": "polite", "type": "llm", "weight": 1, "config": {}},
    {"name": "fires", "type": "tool_used", "weight": 1, "config": {"tool": "Skill"}},
]


def attempt(right, polite, fires=None, **more):
    graders = [{"name": "right", "passed": right}, {"name": "polite", "passed": polite}]
    if fires is not None:
        graders.append({"name": "fires", "passed": fires, "withOnly": True, "scored": False})
    return {"costUsd": 0.25, "durationSeconds": 4, "error": None, "graders": graders} | more


def result(ours, theirs, cases=6, **more):
    rows = [
        {"name": f"case {n}", "promptMarkdown": f"Task {n}", "graders": GRADERS}
        | {"arms": {"with": ours, "without": theirs}}
        for n in range(cases)
    ]
    suite = {"plugins": [{"name": "harbour"}], "modelOverride": "claude-sonnet-5"}
    return {"schemaVersion": 1, "costUsd": 9, "suite": suite, "cases": rows, "later": 1} | more


GOOD, POOR = attempt(True, True, True), attempt(False, True)


@pytest.fixture
def analyze(cli, no_notebooks, tmp_path):
    return lambda document: cli("analyze", put(tmp_path / "result.json", document))


@pytest.mark.slow
@pytest.mark.parametrize("given", [".", "stamp", "stamp/aggregate-result.json"])
def test_paid_runs_get_a_decision_and_a_report_and_stay_as_they_are(cli, tmp_path, given):
    home = tmp_path / "evals/results"
    totals = {"overallScore": 1, "meanDelta": 0.75}
    put(home / "stamp/aggregate-result.json", result([GOOD] * 3, [POOR] * 3, aggregates=totals))
    put(home / "stamp/report.html", "<p>Theirs.</p>")
    before = contents(home)
    status, summary = cli("analyze", home / given)
    tasks = summary["tasks"]
    assert (status, tasks["delta"]["pass_rate"], summary["disagreements"]) == (0, 0.75, [])
    assert (summary["skill"], summary["model"]) == ("harbour", "claude-sonnet-5")
    assert (summary["usage"]["cost_usd"], tasks["arms"]["with_skill"]["cost_usd"]) == (9, 0.25)
    assert summary["report"].startswith(str(tmp_path / "reports/harbour"))
    assert contents(home) == before


def test_the_report_is_kept_out_of_git(analyze, tmp_path):
    commit(put(tmp_path / "README.md", "Ours").parent)
    analyze(result([attempt(True, True)], [attempt(False, True)]))
    assert Path("reports").is_dir() and "reports" not in "".join(changed(tmp_path))


def test_a_grader_that_needs_the_plugin_is_no_gain_even_where_it_was_scored(analyze):
    ours, theirs = attempt(False, True), attempt(False, True)
    ours["graders"].append({"name": "fires", "passed": True})
    theirs["graders"].append({"name": "fires", "passed": False})
    _, summary = analyze(result([ours], [theirs], aggregates={"meanDelta": 0.2}))
    assert summary["tasks"]["delta"]["pass_rate"] == 0
    [note] = summary["disagreements"]
    assert "gain as 0.2, and evallib as 0." in note and "only the plugin can pass" in note


@pytest.mark.parametrize(
    ("run", "rate", "not_measured", "ungraded"),
    [
        ({"error": "exit 1: API Error: 429", "graders": []}, 1, 6, 0),
        (attempt(False, False, False, error="exit 1: You've hit your usage limit"), 1, 6, 0),
        (attempt(True, False, True, skippedPaidGraders=True), 1, 0, 6),
        (attempt(False, False, False, error="timed out after 300s"), 0.5, 0, 0),
        (attempt(False, False, False, error="exit 1: Reached maximum number of turns"), 0.5, 0, 0),
        ({"aborted": {"reason": "port is no string"}, "graders": []}, 0.5, 0, 0),
    ],
)
def test_a_fault_is_an_unknown_and_the_agents_own_end_a_result(
    analyze, run, rate, not_measured, ungraded
):
    arm = analyze(result([GOOD, run], [POOR] * 2))[1]["tasks"]["arms"]["with_skill"]
    assert (arm["pass_rate"], arm["not_measured"], arm["ungraded"]) == (
        rate,
        not_measured,
        ungraded,
    )


@pytest.mark.parametrize("theirs", [[POOR], [POOR] * 2])
def test_a_partial_result_is_incomplete(analyze, theirs):
    status, summary = analyze(
        result([GOOD] * 2, theirs, partial=True, partialReason="cost_ceiling")
    )
    assert (status, summary["complete"]) == (3, False)
    assert summary["tasks"]["arms"]["without_skill"]["not_measured"] == 6 * (2 - len(theirs))
    assert "--resume" not in str(summary["decision"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "document",
    [
        result([GOOD] * 2, [POOR], partial=True),
        result([GOOD, POOR], [POOR, GOOD], cases=2),
        result([GOOD], []),
    ],
)
def test_the_report_never_advises_resuming_another_tools_run(cli, tmp_path, document):
    summary = cli("analyze", put(tmp_path / "result.json", document))[1]
    page = Path(summary["report"]).read_text()
    assert "<b>Next:</b>" in page and "--resume" not in page


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (result([GOOD], [], schemaVersion=2), "`schemaVersion` 1"),
        (result([], []), "no run was made"),
        (result([{"graders": [{"passed": True}]}], []), "graders.0.name"),
        (
            result([GOOD], [], suite={"plugins": [{"name": "a", "problem": "will_not_load"}]}),
            "load",
        ),
        ({"other": "file"}, "is not a folder"),
    ],
)
def test_a_result_that_cannot_be_used_is_refused(analyze, document, cause):
    status, said = analyze(document)
    assert status == 2 and cause in said["error"]["message"]
