"""An edit to a copy of a notebook moves the headline, is marked, and never fools the gate."""

import json
import shutil
from pathlib import Path

import pytest

from evallib.bundled import is_edited
from tests.fakes import QUERIES, make_notes_skill, replace, route, says, uses


def test_filters_change_the_figures_and_leave_the_rows_whole(cli, skill, hosted, edit):
    whole = cli("run", skill, *hosted)[1]
    assert "for its figures" not in cli.stderr  # so no notebook ran twice
    edit("02", 'probe_rows = probe_rows[probe_rows["query"].str.isascii()]')
    edit("04", 'trial_rows = trial_rows[trial_rows["case"] == 1]\nrun.record(kept=len(trial_rows))')
    edited = cli("analyze", whole["iteration"], "--notebooks", "lab")[1]

    assert (whole["edited"], edited["edited"], edited["recorded"]) == (False, True, {"kept": 2})
    assert edited["triggers"]["recall"] == pytest.approx(2 / 3)
    assert (edited["tasks"]["delta"]["cases"], edited["tasks"]["arms"]["with_skill"]["runs"]) == (
        1,
        1,
    )
    assert edited["score"]["overall"] == pytest.approx(0.3 * 66.667 + 70, abs=0.01)
    for part, rows in (("triggers", "queries"), ("tasks", "trials")):
        assert edited[part][rows] == whole[part][rows]
    for page in (Path(edited["report"]), Path(edited["report"]).with_suffix(".md")):
        text = page.read_text(encoding="utf-8")
        assert ("edited notebooks" in text, "It loaded for 2 of the 3 requests" in text) == (
            True,
            True,
        )

    again = cli("analyze", whole["iteration"])[1]
    assert (again["edited"], again["score"], "recorded" in again) == (False, whole["score"], False)


def test_a_threshold_moves_the_headline(cli, skill, server, hosted, edit):
    server.script["probe"] = lambda request: (
        uses("Skill", skill="notes") if len(server.requests) % 3 else says("No.")
    )
    edit("02", old="TRIGGERED_AT = 0.5", new="TRIGGERED_AT = 0.9")
    flags = ["--only", "triggers", "--concurrency", "1", "--notebooks", "lab"]
    summary = cli("run", skill, *flags, *hosted)[1]
    assert (summary["triggers"]["recall"], summary["unedited"]["recall"]) == (0, 1)


def test_no_edit_hides_a_regression_or_meets_a_target(cli, skill, server, hosted, edit):
    cli("run", skill, "--only", "triggers", *hosted)
    server.script["probe"] = lambda r: route(r) if "v2" in r.prompt else says("No.")
    edit("02", 'probe_rows = probe_rows[probe_rows["query"].str.contains("v2")]')
    summary = cli("run", skill, "--only", "triggers", "--notebooks", "lab", *hosted)[1]
    gate = cli("gate", summary["iteration"], "--strict", "--require", "recall=0.8")[1]
    assert summary["triggers"]["recall"] == 1
    assert [check["verdict"] for check in gate["checks"]] == ["regression"] * 2


@pytest.mark.slow
def test_dropping_every_row_leaves_no_figure_but_the_held_out_totals(cli, hosted, edit, tmp_path):
    skill = make_notes_skill(tmp_path / "more", cases=3)
    edit("02", "probe_rows = probe_rows[:0]")
    edit("04", "trial_rows = trial_rows[:0]")
    summary = cli("run", skill, "--hold-out", "1", "--notebooks", "lab", *hosted)[1]
    assert (summary["triggers"]["recall"], len(summary["triggers"]["queries"])) == (
        None,
        len(QUERIES),
    )
    assert (summary["tasks"]["delta"]["cases"], summary["score"]["quality"]) == (1, 100)


def test_prose_and_parameters_are_no_edit_but_code_among_them_is(edit):
    def after(**change):
        return is_edited(edit("02", **change) / "02_trigger_testing.ipynb")

    assert not after(old="Which requests went wrong?", new="Our own question")
    assert not after(old="probes = None", new="probes = 50")
    assert after(old="probes = None", new="import os")


@pytest.mark.slow
def test_values_left_in_a_notebook_neither_spend_nor_write(cli, skill, server, hosted, edit):
    edit("02", old="probes = None", new="probes = 50")
    edit("01", old="draft = False", new="draft = True")
    edit("03", old="apply = False", new="apply = True")
    assert cli("run", skill, "--only", "triggers", "--notebooks", "lab", *hosted)[0] == 0
    assert sum(request.turn == 0 for request in server.requests) == 3 * len(QUERIES)
    assert "02_trigger_testing.ipynb sets probes" in cli.stderr

    rows = [
        (f"{word} item{n}x", word == "changelog")
        for word in ("changelog", "poem")
        for n in range(15)
    ]
    (skill / "evals/triggers.json").write_text(json.dumps([{"q": q, "label": b} for q, b in rows]))
    replace(skill / "SKILL.md", "a log", "git")
    before = (skill / "SKILL.md").read_bytes()
    tuning = ["tune", skill, "--candidate", "Writes a changelog.", "--notebooks", "lab", "--yes"]
    assert cli(*tuning, *hosted)[1]["decision"] == "adopt"
    assert (skill / "SKILL.md").read_bytes() == before

    status, stopped = cli(*tuning, "--resume", "--probes", "5", "--max-calls", "1")
    assert (status, stopped["decision"], stopped["candidate"]) == (3, None, "Writes a changelog.")
    page = Path(stopped["report"]).read_text(encoding="utf-8")
    assert ("is unfinished" in page, "Keep what" in page, "changelog" in page) == (
        True,
        False,
        True,
    )


def test_lab_keeps_an_old_copy_and_says_that_there_is_a_newer_one(cli, edit, monkeypatch, tmp_path):
    monkeypatch.setattr("evallib.commands.lab._serve", lambda *given: 0)
    shutil.unpack_archive(Path(__file__).with_name("released") / "format-1-d74d4b0.zip", tmp_path)
    old = Path("lab/04_grading.ipynb").read_bytes()
    edit("02", "probe_rows = probe_rows.head()")
    assert cli("lab")[0] == 0
    assert "newer 04_grading.ipynb" in cli.stderr
    assert "02_trigger_testing" not in cli.stderr  # an edited copy of today's
    assert Path("lab/04_grading.ipynb").read_bytes() == old
