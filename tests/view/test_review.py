"""People's scores: the screen, the sheet, feedback.json, and what they say of the judge."""

import json
from pathlib import Path

import pytest

import evallib
from evallib import view
from evallib.grade.trials import grade_trials
from evallib.runner.notebook_run import NotebookRun
from evallib.store import reviews
from evallib.store.reviews import comments, write_feedback
from evallib.view.review import ReviewScreen, review_order
from tests.cells import run_cells
from tests.fakes import make_notes_skill, put, says, uses, verdicts

JUDGED = "Mentions the export"
HOSTILE = "</script><script>document.title='run'</script><img src=x.invalid> <!-- $x$ ![a](b)"


@pytest.fixture
def run(open_run):
    grade_trials(opened := open_run())
    return opened


def answer(run, at, who, field, key, value):
    return reviews.answer(run.iteration.folder, run.iteration.trials()[at], who, field, key, value)


def test_a_person_overrules_the_judge_and_both_survive_a_regrade_and_a_colleague(run, summarise):
    answer(run, 0, "first", "verdicts", JUDGED, False)
    answer(run, 0, "second", "comment", "", "Too short.")
    grade_trials(run, again=True)

    summary, trial = summarise(run), run.iteration.trials()[0]
    verdict = trial.verdicts[1]
    assert (verdict.passed, verdict.judged, verdict.by) == (False, True, "person")
    assert summary["tasks"]["arms"]["with_skill"]["pass_rate"] == 0.75
    assert summary["review"]["feedback"] == {"eval-1": "Too short."}
    saved = json.loads((trial.folder / "grading.json").read_bytes())
    assert saved["summary"]["pass_rate"] == 1
    assert "advice.false-passes" in [one["code"] for one in summary["recommendations"]]


def test_people_are_compared_with_the_judge_and_with_each_other(run):
    for at, (first, second) in enumerate(["++", "--", "+-", "++"]):
        answer(run, at, "first", "verdicts", JUDGED, first == "+")
        answer(run, at, "second", "verdicts", JUDGED, second == "+")
    found = run_cells("05_manual_review", run=NotebookRun.reading(run.iteration))
    between, overall = found["between_people"], found["judge_on_all"]
    assert (between.rate.value, between.kappa) == (0.75, 0.5)
    assert (overall.rate.value, overall.rate.n, found["judge_on_sample"].rate.n) == (5 / 8, 2, 1)
    assert (found["false_passes"], len(found["disputed"])) == (1, 2)


def test_manual_scores_enter_the_quality_score_and_end_its_being_provisional(
    open_run, skill, summarise
):
    checks = [{"description": "Clear", "type": "manual"}]
    put(skill / "evals/eval-rubric.yaml", {"dimensions": {"quality": {"checks": checks}}})
    grade_trials(run := open_run())
    answer(run, 0, "first", "scores", "Clear", 2)
    assert summarise(run)["score"]["provisional"]
    answer(run, 2, "first", "scores", "Clear", 5)
    score = summarise(run)["score"]
    assert not score["provisional"]
    assert score["intervals"]["quality"]["value"] == pytest.approx((4 + 0.25 + 1) / 6)


def test_the_queue_starts_where_the_judge_is_unsure_and_keeps_a_random_share(
    open_run, server, tmp_path
):
    server.script["verdicts"] = lambda r: says("Hm.") if "version 3" in r.prompt else verdicts(r)
    trials = grade_trials(open_run(skill=make_notes_skill(tmp_path / "more", cases=6)))
    queue = review_order(trials)
    assert (queue[0][0].case.id, queue[0][1]) == (3, "the judge is unsure")
    assert [at for at, (_, why) in enumerate(queue) if why == "drawn at random"] == [3, 7, 11]
    assert len({trial.folder for trial, _ in queue}) == 12


def shown(widget):
    own = str(getattr(widget, "value", ""))
    return own + "".join(map(shown, getattr(widget, "children", ())))


def test_the_screen_hides_the_arm_until_all_of_a_case_is_scored(run):
    screen, scored = ReviewScreen(run.iteration, "first"), []
    for _ in screen.queue:
        assert not any(word in shown(screen.widget) for word in ("the skill", "Skill", ".claude"))
        assert "Faster export. 更快" in shown(screen.widget)
        for criterion in ("Correctness", "Usefulness", "Tone"):
            screen.answer(screen.trial, "scores", criterion, 4)
        assert ("arm: with" in screen.heading.value) == (screen.trial.case.id in scored)
        scored.append(screen.trial.case.id)
        said = screen.next_unscored()
    assert said.startswith("Every output is scored")


def test_a_second_reviewer_sees_nothing_of_the_first(run):
    for at in range(4):
        answer(run, at, "first", "verdicts", JUDGED, False)
        answer(run, at, "first", "comment", "", "Dull.")
        for criterion in ("Correctness", "Usefulness", "Tone"):
            answer(run, at, "first", "scores", criterion, 1)
    assert "first" not in shown(ReviewScreen(run.iteration, "second").widget)
    rows, counts = evallib.load(run.iteration.folder).reviews, []
    for who in ("first", "second"):
        run.settings = run.settings.but(reviewer=who)
        counts.append(len(view.revealed(run, rows)))
    assert counts == [20, 0]


def test_a_correction_or_a_deletion_in_feedback_json_stands(run):
    def after(typed):
        put(folder / "feedback.json", typed)
        for _ in range(2):
            write_feedback(folder, run.iteration.trials())
        return json.loads((folder / "feedback.json").read_bytes())

    folder = run.iteration.folder
    assert after({"eval-1": "Use metres", "eval-2": "Sign it"})["eval-1"] == "Use metres"
    assert after({"eval-1": "Use feet"}) == {"eval-1": "Use feet"}
    answer(run, 0, "first", "comment", "", "Dull.")
    assert after({"eval-1": "Use feet"}) == {"eval-1": "Use feet\nDull."}
    assert after({"eval-1": "Use yards\nDull."}) == {"eval-1": "Use yards\nDull."}
    assert after({"eval-1": "Use yards"}) == {"eval-1": "Use yards"}
    theirs = {"reviews": [{"run_id": "eval-2-with_skill-run-1", "feedback": "Long."}]}
    assert after(theirs) == {"eval-1": "Use yards", "eval-2": "Long."}
    assert after({"eval-1": "", "eval-2": "Short."}) == {"eval-1": "", "eval-2": "Short."}


def test_a_score_of_the_other_arm_alone_ticks_nothing(cli, skill, hosted, no_notebooks):
    folder = Path(cli("run", skill, "--only", "tasks", *hosted)[1]["iteration"])
    assert cli("history", skill)[1]["checklist"]["People's scores are in"] is None
    baseline = next(t for t in evallib.load(folder).records if t.arm == "without_skill")
    for criterion in ("Correctness", "Usefulness", "Tone"):
        reviews.answer(folder, baseline, "first", "scores", criterion, 3)
    cli("analyze", folder)
    assert cli("history", skill)[1]["checklist"]["People's scores are in"] is False


@pytest.mark.parametrize(
    "theirs",
    [
        {"eval-1": "Too long.", "eval-2": ""},
        {
            "reviews": [
                {"run_id": "eval-1-with_skill-run-1", "feedback": "Too long."},
                {"run_id": "eval-2-with_skill-run-1", "feedback": ""},
            ]
        },
    ],
)
def test_both_forms_of_feedback_are_read_and_kept_beside_ours(run, theirs):
    folder = run.iteration.folder
    put(folder / "feedback.json", theirs)
    assert comments(folder, run.iteration.trials()) == {"eval-1": "Too long.", "eval-2": ""}
    for text in ("No d", "No date.", "Undated."):
        answer(run, 0, "first", "comment", "", text)
        write_feedback(folder, run.iteration.trials())
    written = json.loads((folder / "feedback.json").read_bytes())
    assert written == {"eval-1": "Too long.\nUndated.", "eval-2": ""}


@pytest.mark.browser
@pytest.mark.slow
def test_scores_made_in_jupyterlab_outlive_the_kernel_and_move_the_total(lab, open_run, server):
    writes = uses("Write", file_path="outputs/notes.md", content=f"Faster export SIGNED {HOSTILE}")
    server.script["trial"] = lambda request: says(HOSTILE) if request.turn else writes
    grade_trials(run := open_run())
    command = ("review", run.iteration.folder, "--reviewer", "first")
    with lab("05_manual_review.ipynb", *command) as page:
        page.get_by_text("The quality score is 100%").wait_for()
        assert page.locator(".ev-review :is(img, script, mjx-container)").count() == 0
        for number in range(1, 5):
            page.get_by_text(f"output {number} · arm: hidden").wait_for()
            page.locator(".ev-form .mod-active").first.wait_for(state="detached")
            for criterion in ("Correctness", "Usefulness", "Tone"):
                row = page.locator(".ev-row", has_text=criterion)
                row.get_by_role("button", name="1").click()
            page.locator(".ev-form textarea").fill(f"Comment {number}")
            page.get_by_text(f"{number} of 4 scored").wait_for()
            page.get_by_role("button", name="Next unscored").click()
        page.get_by_text("Every output is scored").wait_for()

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        page.get_by_text("The quality score is 40%").wait_for()
        page.get_by_text("4 of 4 scored · output 1").wait_for()
        assert page.locator(".ev-form textarea").input_value() == "Comment 1"
        assert page.locator(".ev-form .mod-active").all_inner_texts() == ["1"] * 3
