"""Workspaces that other tools wrote are read as iterations."""

import json

import pytest

import evallib
from evallib import analyse
from evallib.errors import InputError
from evallib.store.workspace import open_iteration
from tests.fakes import put


def graded(*outcomes):
    return {
        "expectations": [{"text": f"a{n}", "passed": one} for n, one in enumerate(outcomes)],
        "summary": {"pass_rate": 1},
    }


@pytest.mark.parametrize(
    "layout",
    [
        "eval-1/{}/grading.json",
        "one/{}/run-1/grading.json",
        "{}/eval-1-grading.json",
        "{}/one/grading.json",
    ],
)
def test_any_layout_gives_candidate_minus_baseline_from_the_verdicts(
    cli, no_notebooks, tmp_path, layout
):
    put(tmp_path / "it" / layout.format("old_skill"), graded(False, "FAIL", None))
    put(tmp_path / "it" / layout.format("with_skill"), graded(True, "pass", "unsure"))
    status, summary = cli("analyze", tmp_path / "it")
    delta, arms = summary["tasks"]["delta"], summary["tasks"]["arms"]
    assert (status, delta["baseline"], delta["pass_rate"]) == (0, "old_skill", 1)
    assert [arm["ungraded"] for arm in arms.values()] == [1, 1]
    assert len(summary["disagreements"]) == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["notes.txt"], "no readable runs"),
        (["e/red/grading.json", "e/blue/grading.json"], "cannot tell which"),
        (["iteration-2/e/with_skill/grading.json"], "iteration-2"),
    ],
)
def test_a_workspace_that_cannot_be_read_is_an_error(tmp_path, files, cause):
    for name in files:
        put(tmp_path / "it" / name, graded(True))
    with pytest.raises(InputError, match=cause):
        open_iteration(tmp_path / "it")


def test_another_tools_verdicts_are_weighed_and_kept_to_their_arm(tmp_path):
    for arm, loaded in (("with_skill", True), ("without_skill", False)):
        rows = [
            {"text": "It is right", "passed": True, "weight": 3},
            {"text": "It is short", "passed": False},
            {"text": "The agent loads the skill", "passed": loaded},
        ]
        checks = [{"text": "The agent loads the skill", "arm": "with_skill"}]
        put(tmp_path / "theirs/eval-1/eval_metadata.json", {"assertions": checks})
        put(tmp_path / "theirs/eval-1" / arm / "grading.json", {"expectations": rows})
    trials = open_iteration(tmp_path / "theirs").trials()
    assert {t.arm: t.grading.pass_rate for t in trials} == {
        "with_skill": 0.8,
        "without_skill": 0.75,
    }


def test_public_workspaces_give_the_rates_of_their_verdicts(shared):
    items = json.loads((shared / "corpus/manifest.json").read_bytes())
    workspaces = [item for item in items if item["kind"] == "workspace"]
    assert workspaces
    for item in workspaces:
        saved = evallib.load(path := shared / "corpus" / item["path"])
        rates = analyse.trial_rates(saved.trials, saved.verdicts).dropna(subset="pass_rate")
        arms = {
            arm: {"runs": len(rows), "pass_rate": round(analyse.arm_rate(rows).seen, 6)}
            for arm, rows in rates.groupby("arm")
        }
        assert arms == item["expect"]["arms"], path
        assert bool(saved.iteration.disagreements()) == ("published" in item["expect"]), path


def test_without_a_reader_a_folder_that_is_not_ours_is_refused(tmp_path, monkeypatch):
    put(tmp_path / "it/eval-1/with_skill/grading.json", graded(True))
    monkeypatch.setattr("evallib.registry.OURS", "evallib.no_addons")
    with pytest.raises(InputError, match="no installed add-on"):
        open_iteration(tmp_path / "it")
