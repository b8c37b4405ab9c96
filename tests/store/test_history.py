"""The history, the held-out set, and what comes back from real use."""

import json
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from evallib.store.history import baseline_for, baselines_under
from tests.fakes import contents, make_notes_skill, put, replace, says, uses, work

WORKSPACE = Path("reports/notes")


def recorded():
    with closing(sqlite3.connect(WORKSPACE / "history.sqlite")) as database:
        return database.execute("SELECT name, note FROM iterations ORDER BY name").fetchall()


def test_it_outlives_its_folders_and_is_rebuilt_from_them(cli, skill, hosted, no_notebooks):
    cli("run", skill, *hosted)
    replace(skill / "SKILL.md", "log", "journal")
    cli("run", skill, "--note", "Their word.", *hosted)
    put(WORKSPACE / "history.sqlite", "damaged")
    status, history = cli("history", skill, "--pin", "2")
    assert recorded() == [("iteration-1", ""), ("iteration-2", "Their word.")]
    assert (status, history["baseline"], history["ready"]) == (0, "iteration-2", False)
    assert "both changed" in history["warnings"][0]
    assert "**Why:** Their word." in (WORKSPACE / "eval.md").read_text(encoding="utf-8")
    shutil.rmtree(WORKSPACE / "iteration-1")
    assert cli("history", skill)[1]["iterations"] == history["iterations"]


def test_a_deleted_iteration_does_not_give_up_its_number(cli, skill, hosted, no_notebooks):
    shutil.rmtree(cli("run", skill, "--only", "triggers", *hosted)[1]["iteration"])
    assert cli("run", skill, "--only", "triggers", *hosted)[1]["name"] == "iteration-2"


def test_two_passing_rounds_are_ready_and_three_flat_ones_say_stop(
    cli, skill, hosted, no_notebooks
):
    for _ in range(3):
        advice = cli("run", skill, "--trials", "3", "--yes", *hosted)[1]["recommendations"]
    assert "advice.stalled" in [one["code"] for one in advice]
    labels = {"Draft release notes": True, "Explain this stack trace": False}
    put(skill / "evals/triggers.json", [{"query": q, "label": b} for q, b in labels.items()])
    cli("run", skill, "--trials", "3", "--yes", *hosted)
    assert not cli("history", skill, "--pin", "4")[1]["ready"]
    cli("run", skill, "--trials", "3", "--yes", *hosted)
    assert cli("history", skill)[1]["ready"]


@pytest.mark.slow
def test_two_runs_at_once_do_not_collide(skill, hosted):
    command = [sys.executable, "-m", "evallib", "run", skill, "--only", "triggers", *hosted]
    runs = [subprocess.Popen(command) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert [name for name, _ in recorded()] == ["iteration-1", "iteration-2"]


@pytest.mark.slow
def test_held_out_cases_show_in_totals_alone_until_one_is_burned(cli, server, hosted, tmp_path):
    skill = make_notes_skill(tmp_path / "skills", cases=12)
    flags = ["--only", "tasks", "--yes", *hosted]

    def signs_only(numbers):
        def agent(request):
            known = any(f"version {n}." in request.prompt for n in numbers)
            without_skill = json.loads(json.dumps(request).replace("SIGNED", ""))
            return work(request if known else type(request)(without_skill))

        server.script["trial"] = agent

    signs_only(range(1, 10))
    first = cli("run", skill, *flags)[1]
    shown = {trial["case"] for trial in first["tasks"]["trials"]}
    held = set(range(1, 13)) - shown
    assert (len(held), first["tasks"]["arms"]["with_skill"]["runs"]) == (4, 12)
    for file in (*Path(first["iteration"]).glob("*.*"), WORKSPACE / "eval.md"):
        text = file.read_bytes().decode(errors="ignore")
        assert not any(f"version {n}." in text or f'"case {n}"' in text for n in held), file

    signs_only(shown)
    second = cli("run", skill, *flags)[1]
    report = Path(second["report"]).read_text(encoding="utf-8")
    assert "could be chance, or the edits may fit only" in report
    assert "used 2 times" in report

    assert cli("burn", skill, min(shown))[0] == 2
    assert cli("burn", skill, min(held), "--note", "It keeps failing.")[0] == 0
    third = cli("run", skill, "--changed", *flags)[1]
    assert {trial["case"] for trial in third["tasks"]["trials"]} == shown | {min(held)}
    assert (third["held_out"]["lacking"], len(third["held_out"]["burned"])) == (1, 1)


def transcript(file, requests):
    lines = []
    for text, fired in requests:
        reply = uses("Skill", skill="notes") if fired else says("Done.")
        for role, content in (("user", text), ("assistant", reply)):
            lines.append(json.dumps({"type": role, "message": {"content": content}}))
    return put(file, "\n".join(lines))


@pytest.mark.parametrize(("fired", "status"), [(7, 0), (5, 1)])
def test_real_use_that_drifts_rings_and_odd_requests_are_offered(
    cli, skill, hosted, tmp_path, no_notebooks, fired, status
):
    cli("run", skill, "--only", "triggers", *hosted)
    requests = [(f"Draft release notes for build {n}", n < fired) for n in range(10)]
    transcript(tmp_path / "logs/a.jsonl", [*requests, ("Fix my bicycle", True), ("Hi you", False)])
    before = contents(skill)
    found, result = cli("monitor", skill, "logs")
    assert (found, result["expected"], result["rate"]["value"]) == (status, 0.75, fired / 10)
    assert (result["odd"][-1]["query"], len(result["odd"])) == ("Fix my bicycle", 11 - fired)
    assert contents(skill) == before


def test_a_real_miss_becomes_a_case_with_fresh_names(cli, skill, tmp_path):
    said = "Notes on sync_orders() in billing/ledger.py, token=hunter2"
    source = transcript(tmp_path / "a.jsonl", [(said, True)])
    assert cli("capture", skill, source)[0] == 2
    file = Path(cli("capture", skill, source, "--check", "It names sync_orders.")[1]["file"])
    text = file.read_text(encoding="utf-8")
    assert not any(name in text for name in ("sync_orders", "ledger", "hunter2"))
    assert text.count("sync_parcel") == 2
    assert cli("check", skill)[1][0]["counts"]["checks"] == 1


def test_the_latest_of_a_skills_summaries_is_its_baseline_whatever_the_order_of_keys(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "released/format-1-d74d4b0.zip") as stored:
        summary = json.loads(stored.read("reports/notes/iteration-2/summary.json"))
    for month in ("01", "02"):
        dated = summary | {"created": f"2026-{month}-01T00:00:00+00:00"}
        put(tmp_path / f"old/notes-{month}.json", json.dumps(dated, sort_keys=True))
    put(tmp_path / "old/other.json", {"runs": [summary]})
    found = baselines_under(tmp_path / "old")
    assert (len(found), baseline_for(found, "notes", summary["model"]).name) == (2, "notes-02.json")
