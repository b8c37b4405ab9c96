"""People's scores: feedback.json, and what they say of the judge."""

import json
import re
from pathlib import Path

import pytest

import evallib
from evallib import view
from evallib.grade.trials import grade_trials
from evallib.runner.notebook_run import NotebookRun
from evallib.store import reviews
from evallib.store.reviews import comments, write_feedback
from evallib.view.review import review_order
from tests.cells import run_cells
from tests.fakes import make_notes_skill, put, says, verdicts

JUDGED = "Mentions the export"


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


def test_a_notebook_shows_only_ones_own_answers_on_finished_cases(run):
    trials, folder = run.iteration.trials(), run.iteration.folder
    for at in range(4):
        answer(run, at, "first", "comment", "", "Dull.")
        answer(run, at, "second", "scores", "Tone", 1)
    rows, run.settings = evallib.load(folder).reviews, run.settings.but(reviewer="Second")
    assert view.revealed(run, rows).empty
    finished = [trial.output_digest for trial in trials if trial.case.id == 1]
    reviews.save_progress(folder, "second", reviews.Progress(finished=finished))
    assert view.revealed(run, rows)[["case", "reviewer"]].values.tolist() == [[1, "second"]] * 2


def test_the_sample_ends_where_people_have_skipped_a_drawn_output(open_run, tmp_path):
    trials = grade_trials(run := open_run(skill=make_notes_skill(tmp_path / "more", cases=6)))
    first, second, third = reviews.sample(trials)
    reviews.save_progress(run.iteration.folder, "first", reviews.Progress())
    for trial, sampled in ((third, 0), (first, 1), (second, 3)):
        reviews.answer(run.iteration.folder, trial, "first", "verdicts", JUDGED, True)
        assert evallib.load(run.iteration.folder).reviews["sampled"].sum() == sampled


@pytest.mark.parametrize("longer", ["Too long. And undated.", "Too long.\nAnd undated."])
def test_a_comment_that_starts_anothers_is_kept_and_can_be_deleted_alone(run, longer):
    folder = run.iteration.folder
    for who, text in {"first": "Too long.", "second": longer, "third": "Too long."}.items():
        answer(run, 0, who, "comment", "", text)
    write_feedback(folder, run.iteration.trials())
    written = json.loads((folder / "feedback.json").read_bytes())["eval-1"]
    assert sorted(written.split("\n")) == sorted(f"Too long.\n{longer}".split("\n"))
    put(folder / "feedback.json", {"eval-1": longer})
    left = evallib.load(folder).comments
    assert left[["reviewer", "comment"]].values.tolist() == [["second", longer]]


@pytest.mark.slow
def test_the_report_has_a_review_only_once_there_is_one_and_as_it_was_corrected(cli, skill, hosted):
    summary = cli("run", skill, "--only", "tasks", *hosted)[1]
    folder, report = Path(summary["iteration"]), Path(summary["report"])
    assert "What did people make" not in report.read_text(encoding="utf-8")
    trial = evallib.load(folder).records[0]
    given = [("comment", "", "Use meters."), ("scores", "Tone", 2), ("verdicts", JUDGED, False)]
    for field, key, value in [*given, ("preference", "", "other")]:
        reviews.answer(folder, trial, "first", field, key, value)
    write_feedback(folder, [trial])
    put(folder / "feedback.json", {"eval-1": "Use metres."})
    assert cli("analyze", folder)[0] == 0
    assert re.search(r"mean score\D+2\b", report.read_text(encoding="utf-8"))
    text = report.read_text(encoding="utf-8")
    for words in ("What did people make", "Use metres.", "the worse one", "passed 1 check that"):
        assert words in text
    assert "Use meters" not in text and "kappa" not in text.lower()
    assert "Use meters." not in list(evallib.load(folder).reviews["answer"])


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
