"""evallib.load gives an iteration as four tidy frames."""

import pandas as pd

import evallib
from evallib.grade.trials import complete
from evallib.store import reviews
from tests.fakes import make_notes_skill, put, route, says, work

COLUMNS = {
    "probes": ["query", "expect", "repeat", "fired", "error"],
    "trials": ["case", "arm", "run", "seconds", "tokens", "error", "tags"],
    "verdicts": ["case", "arm", "run", "assertion", "passed", "by"],
    "reviews": ["case", "arm", "run", "reviewer", "question", "answer"],
}


def test_what_was_not_measured_is_na(open_run, server):
    server.script["probe"] = lambda r: 400 if "v2" in r.prompt else route(r)
    server.script["trial"] = lambda r: 400 if "version 2" in r.prompt else work(r)
    server.script["verdicts"] = lambda request: says("Hm.")
    complete(open_run())
    found = evallib.load("iteration-1")
    assert found.probes["fired"].isna().tolist() == [True] * 3 + [False] * 21
    assert found.probes["error"].notna().tolist() == found.probes["fired"].isna().tolist()
    assert found.trials.dropna(subset=["tokens", "seconds"])["case"].tolist() == [1, 1]
    assert found.trials.dropna(subset="error")["case"].tolist() == [2, 2]
    assert found.verdicts["passed"].tolist() == [True, pd.NA, False, pd.NA]


def test_iterations_concatenate_with_or_without_rows(open_run):
    complete(open_run())
    complete(open_run(folder="iteration-2", model="claude-haiku-5-5", quick=True))
    open_run(folder="iteration-3")
    loaded = [evallib.load(f"iteration-{n}") for n in (1, 2, 3)]
    for name, columns in COLUMNS.items():
        assert all(set(columns) <= set(getattr(one, name)) for one in loaded)
    verdicts = pd.concat([one.verdicts for one in loaded])
    rates = verdicts.groupby(["iteration", "model"])["passed"].mean().to_dict()
    assert rates == {
        ("iteration-1", "claude-sonnet-5-6"): 0.75,
        ("iteration-2", "claude-haiku-5-5"): 1,
    }


def test_held_out_cases_have_no_rows_and_their_totals_no_names(open_run, tmp_path):
    complete(open_run(skill=make_notes_skill(tmp_path / "more", cases=12)))
    found = evallib.load("iteration-1")
    assert (found.trials["case"].nunique(), found.verdicts["case"].nunique()) == (8, 8)
    trials, verdicts = found.held_out
    assert (len(trials), verdicts["passed"].sum()) == (8, 12)
    assert not any(word in verdicts.to_csv() for word in ("export", "SIGNED", "case "))


def test_answers_go_to_their_own_check_though_two_are_worded_alike(open_run, skill):
    twins = [{"text": "Mentions the export", "file": name} for name in ("notes.md", "more.md")]
    put(
        skill / "evals/evals.json",
        [{"id": "a", "prompt": "Go.", "tags": ["x"], "assertions": twins}],
    )
    complete(run := open_run())
    trial = run.iteration.trials()[0]
    second = trial.grading.expectations[1].check
    reviews.answer(run.iteration.folder, trial, "first", "verdicts", second, False)
    reviews.answer(run.iteration.folder, trial, "first", "scores", "Tone", 4)
    found = evallib.load("iteration-1")
    assert found.verdicts[["passed", "by"]][:2].values.tolist() == [
        [True, "model"],
        [False, "person"],
    ]
    assert found.reviews[COLUMNS["reviews"]].values.tolist() == [
        ["a", "with_skill", 1, "first", "Tone", 4],
        ["a", "with_skill", 1, "first", "Mentions the export", False],
    ]
    assert found.trials["tags"][0] == ("x",)
