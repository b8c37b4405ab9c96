"""Files of format 1 are read as format 2, in memory, also beside files of format 2."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import evallib
from evallib.store import history, migrate
from evallib.store.files import FORMAT, restore
from evallib.store.iteration import Manifest
from evallib.store.records import Grading, Review, Verdict
from evallib.store.summary import Summary
from evallib.store.workspace import open_iteration
from tests.fakes import contents, put

RELEASED = Path(__file__).parents[1] / "released"
OLDEST = RELEASED / "format-1.zip"
WORKSPACE = Path("reports/notes")
SECOND = WORKSPACE / "iteration-2"


@pytest.fixture(params=sorted(RELEASED.glob("format-1*.zip")), ids=lambda file: file.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)


@pytest.fixture
def oldest(tmp_path):
    shutil.unpack_archive(OLDEST, tmp_path)


def formats(pattern):
    return {json.loads(file.read_bytes())["format"] for file in SECOND.glob(pattern)}


def rows():
    saved = evallib.load(SECOND)
    frames = (saved.probes, saved.trials, saved.verdicts, saved.reviews, *saved.behaviour)
    return [frame.to_csv() for frame in (*frames, *saved.held_out, saved.spending)]


def test_each_step_is_for_a_class_that_exists():
    classes = {kind.__name__ for model in (Manifest, Grading, Summary) for kind in model.__mro__}
    assert migrate.STEPS.keys() <= classes


def test_reading_a_workspace_writes_nothing_in_it(stored, cli, no_notebooks):
    before = contents(WORKSPACE)
    saved = evallib.load(SECOND)
    assert all(map(len, (saved.probes, saved.trials, saved.verdicts, saved.reviews)))
    assert not saved.gaps
    for folder in WORKSPACE.glob("*-[0-9]"):
        assert len(evallib.load(folder).spending)
    for folder in (*WORKSPACE.glob("iteration-*"), WORKSPACE / "catalogue-1"):
        status, summary = cli("analyze", folder, "--out", Path("elsewhere", folder.name))
        assert (status, summary["format"]) == (0, FORMAT)
    assert contents(WORKSPACE) == before


@pytest.mark.parametrize(
    "pattern",
    [
        "iteration.json",
        "snapshot/suite.json",
        "probes/*.json",
        "eval-1/with_skill/run-1/trace.json",
        "eval-1/with_skill/run-1/grading.json",
        "behaviour/*/ruling.json",
        "reviews/*/*.json",
        "../iteration-1/summary.json",
        "../workspace.json",
    ],
)
def test_a_file_of_a_newer_format_is_refused_by_name(oldest, cli, no_notebooks, pattern):
    file = min(SECOND.glob(pattern))
    put(file, json.loads(file.read_bytes()) | {"format": FORMAT + 1})
    before = contents(WORKSPACE)
    assert cli("analyze", SECOND, "--out", "elsewhere")[0] == 2
    assert f"{file.name} was written by a newer evallib" in cli.stderr
    assert contents(WORKSPACE) == before


def test_what_was_never_recorded_is_none(oldest):
    iteration = open_iteration(SECOND)
    manifest, trial = iteration.manifest, iteration.trials()[0]
    summary = restore(SECOND / "summary.json", Summary)
    assert {manifest.agent.key, manifest.judge.key, manifest.shell, trial.grading.judge} == {None}
    assert (summary.agent_key, summary.version.executable) == (None, None)
    assert not manifest.has_modes
    assert manifest.judge == manifest.agent


def test_a_manifest_gets_its_backends_traits_and_todays_names(tmp_path):
    old = {"format": 1, "skill": "a", "backend": "local", "judge_backend": "anthropic"}
    old |= {"base_url": "http://localhost:1", "candidates": ["Better."], "withheld": ["evals.json"]}
    manifest = restore(put(tmp_path / "it.json", old), Manifest)
    assert (manifest.deterministic, manifest.judge.traits.provider) == (True, "anthropic")
    assert (manifest.agent.address, manifest.judge.address) == (None, "http://localhost:1")
    assert (manifest.candidate, manifest.answer_files) == (["Better."], ["evals.json"])


def test_verdicts_and_reviews_are_filed_under_their_checks(oldest):
    iteration = open_iteration(SECOND)
    trial = iteration.trials()[0]
    assert [verdict.check for verdict in trial.verdicts] == list(iteration.checks_for(trial))
    verdicts = [Verdict(text="It is right", passed=True, check=check) for check in ("a", "b")]
    review = Review(reviewer="Ann", run_id="", verdicts={"It is right": False, "b": True})
    migrate.complete_review(review, verdicts)
    assert review.verdicts == {"a": False, "b": True}


def test_a_resumed_iteration_holds_both_formats_and_pays_only_for_what_it_lacks(
    oldest, cli, server, hosted, no_notebooks, monkeypatch
):
    monkeypatch.setattr("evallib.measure.run.sandbox", lambda: "bubblewrap")  # as they were made
    before = evallib.load(SECOND).verdicts
    next(SECOND.glob("probes/*.json")).unlink()
    (SECOND / "eval-2/with_skill/run-1/grading.json").unlink()
    assert cli("run", "skills/notes", "--resume", *hosted)[0] == 0
    assert formats("probes/*.json") == formats("eval-*/*/*/grading.json") == {1, FORMAT}
    assert formats("eval-*/*/*/trace.json") == {1}
    calls = len(server.requests)
    for flag in ("--resume", "--changed"):
        assert cli("run", "skills/notes", flag, *hosted)[0] == 0
    assert len(server.requests) == calls
    columns = ["case", "arm", "check", "passed", "by"]
    assert evallib.load(SECOND).verdicts[columns].equals(before[columns])


@pytest.mark.slow
def test_a_resume_that_is_killed_at_any_write_leaves_the_iteration_whole(
    stored, cli, no_notebooks, monkeypatch, tmp_path
):
    """Every write ends in a rename, so a kill leaves what the folder held at one of those."""
    monkeypatch.setattr("evallib.measure.run.sandbox", lambda: "bubblewrap")  # as they were made
    address = json.loads((SECOND / "iteration.json").read_bytes())["base_url"]
    server = ["--backend", "anthropic", "--base-url", address]
    resume = ["run", "skills/notes", "--resume", "--max-calls", "0", *server]
    before, states = rows(), []

    def copying_the_workspace(rename):
        def renamed(source, target):
            rename(source, target)
            if any(SECOND.name in Path(path).parts for path in (source, target)):
                states.append(shutil.copytree(WORKSPACE, tmp_path / f"killed-{len(states)}"))

        return renamed

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, copying_the_workspace(getattr(os, name)))
        assert cli(*resume)[0] == 0
    assert (formats("iteration.json"), len(states) > 5) == ({FORMAT}, True)
    for state in states:
        shutil.rmtree(WORKSPACE)
        state.rename(WORKSPACE)
        assert rows() == before
        assert cli(*resume)[0] == 0
        assert rows() == before


def test_a_history_keeps_its_old_rows_and_the_skills_that_it_zipped(stored):
    def zipped():
        with closing(sqlite3.connect(WORKSPACE / history.FILE)) as database:
            return database.execute("SELECT * FROM snapshots").fetchall()

    before = zipped()
    shutil.rmtree(WORKSPACE / "iteration-1")
    history.record(WORKSPACE)
    assert [one.name for one in history.rounds(WORKSPACE)] == ["iteration-1", "iteration-2"]
    assert zipped() == before != []


def test_a_persons_pass_in_an_old_summary_is_no_lost_check(cli, tmp_path):
    shutil.unpack_archive(RELEASED / "format-1-d74d4b0.zip", tmp_path)
    summary = json.loads(Path("reports/notes/iteration-2/summary.json").read_bytes())
    verdicts = [one for trial in summary["tasks"]["trials"] for one in trial["assertions"]]
    for verdict in verdicts:
        verdict["passed"] |= verdict["by"] == "person"
        verdict["by"] = verdict["by"].replace("person", "model")
    put(Path("before/summary.json"), summary | {"created": "2026-01-01"})
    for verdict in verdicts:
        verdict["by"] = verdict["by"].replace("model", "person")
    put(Path("reviewed/summary.json"), summary)
    status, gate = cli("gate", "reviewed/summary.json", "--baseline", "before/summary.json")
    assert (status, gate["verdict"]) == (0, "pass")
