"""Workspaces that other tools wrote are read as iterations."""

import json
from pathlib import Path

import pytest

import evallib
from evallib import analyse
from evallib.errors import InputError
from evallib.store.workspace import open_iteration
from tests.fakes import contents, put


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


def test_grade_takes_outputs_made_by_hand(cli, skill, hosted, tmp_path, no_notebooks):
    put(tmp_path / "hand/eval-1/with_skill/outputs/notes.md", "Faster export. SIGNED")
    put(tmp_path / "hand/eval-1/without_skill/outputs/notes.md", "Faster export.")
    assert "evallib grade" in cli("analyze", "hand")[1]["error"]["message"]
    status, summary = cli("grade", "hand", "--evals", skill / "evals/evals.json", *hosted)
    assert (status, summary["tasks"]["delta"]["pass_rate"]) == (0, 0.5)
    assert (summary["model"], summary["judge_model"]) == (None, "claude-sonnet-5-6")


def test_analyze_corrects_a_published_summary_and_leaves_it_alone(cli, shared, tmp_path):
    source = shared / "corpus/japurcell+skills/skills/techdebt-workspace/iteration-1"
    for file, content in contents(source).items():
        put(tmp_path / "theirs" / file.relative_to(source), content)
    status, summary = cli("analyze", "theirs")
    assert (status, summary["tasks"]["delta"]["pass_rate"]) == (0, pytest.approx(0.5556, abs=1e-4))
    assert "wrong way round" in Path(summary["report"]).read_text(encoding="utf-8")
    assert (tmp_path / "theirs/benchmark.json").read_bytes() == (
        source / "benchmark.json"
    ).read_bytes()


def test_another_tools_workspace_loads_and_is_left_as_it_is(shared):
    folder = shared / "corpus/japurcell+skills/skills/techdebt-workspace/iteration-1"
    before, found = contents(folder), evallib.load(folder)
    by_case = found.verdicts.groupby(["arm", "case"])["passed"].mean()
    with_skill, baseline = by_case["with_skill"].mean(), by_case.drop("with_skill").mean()
    assert with_skill - baseline == pytest.approx(0.5556, abs=1e-4)
    assert (len(found.probes), len(found.reviews), contents(folder)) == (0, 0, before)


def test_verdicts_are_known_by_their_shape(tmp_path):
    findings = {"findings": [{"text": "Names high water", "passed": True}], "notes": ["Fine."]}
    put(tmp_path / "theirs/eval-1/with_skill/grading.json", findings)
    assert open_iteration(tmp_path / "theirs").trials()[0].grading.counts == (1, 1)


def test_a_published_workspace_gets_its_answer(shared, cli, no_notebooks):
    [iteration] = shared.glob("corpus/**/skillify-workspace/iteration-1")
    delta = cli("analyze", iteration, "--out", "out")[1]["tasks"]["delta"]
    assert (delta["answer"], delta["here"]["low"]) == ("better", pytest.approx(0.657, abs=1e-3))
