"""The two promises: the manual's names keep working, and old workspaces open whole."""

import json
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pytest

import evallib
from evallib.bundled import NOTEBOOKS
from evallib.improve import BodySearch, Search
from evallib.improve.body import Attempt, Revision
from evallib.improve.rewrite import Candidates
from tests.fakes import contents, replace

RELEASED = Path(__file__).with_name("released")
DECLARED = {}
for line in (RELEASED.parents[1] / "docs/api.txt").read_text(encoding="utf-8").splitlines():
    if words := line.partition("#")[0].split():
        DECLARED.setdefault(words[0], set()).update(words[1:])
WORKSPACE = Path("reports/notes")


def test_the_declared_names_are_the_exported_ones_and_all_exist(skill, monkeypatch):
    monkeypatch.setenv("EVALLIB_BACKEND", "anthropic")
    for owner in (name for name in DECLARED if name.startswith("evallib")):
        assert DECLARED[owner] == set(resolve_name(owner).__all__)
    run = evallib.start({"skill": skill}, job="tuning")
    owners = {"run": run, "run.saved": run.saved, "search": Search(run)}
    owners |= {"candidates": Candidates(()), "best": Revision(None, None), "attempt": Attempt()}
    for owner, thing in (owners | {"view.charts": resolve_name("evallib.view.charts")}).items():
        body = dir(BodySearch(evallib.start({}, job="body"))) if owner == "search" else []
        assert DECLARED[owner] <= {*dir(thing), *body}


@pytest.mark.parametrize("notebook", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda file: file.stem)
def test_our_notebooks_keep_to_the_declared_names_and_say_their_release(notebook):
    cells = [
        cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    code = "\n".join("".join(cell["source"]) for cell in cells)
    for owner, names in DECLARED.items():
        prefix = re.escape(owner.removeprefix("evallib."))
        assert set(re.findall(rf"(?<!from )(?<![\w.]){prefix}\.(\w+)", code)) <= names, owner
    assert (
        json.loads(notebook.read_bytes())["metadata"]["evallib"]["release"] == evallib.__version__
    )


@pytest.fixture(params=sorted(RELEASED.glob("format-*.zip")), ids=lambda file: file.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)


@pytest.mark.slow
def test_a_released_workspace_gives_the_figures_and_keys_that_it_stored(stored, cli):
    as_released = contents(WORKSPACE)
    files = ["iteration-2/summary.json", "tuning-1/tuning.json", "catalogue-1/catalogue.json"]
    for file in [*(WORKSPACE / name for name in files), *WORKSPACE.glob("body-*/tuning.json")]:
        before = json.loads(file.read_bytes())
        status, now = cli("analyze", file.parent, "--out", file.parent.name)
        assert contents(WORKSPACE) == as_released
        assert (status, before.keys() - now.keys()) == (0, set())
        assert "for its figures" not in cli.stderr  # no notebook had to run twice
        figures = before.keys() & {"score", "tasks", "review", "usage", "decision", "skills"}
        figures |= before.keys() & {"triggers", "behaviour", "held_out", "figures", "collisions"}
        for misfire in (before.get("triggers") or {}).get("misfires", ()):
            del misfire["evidence"], misfire["cure"]  # wording is free to change
        for arm in before.get("tasks", {}).get("arms", {}).values():
            if arm.get("hindered"):  # those trials were left out of the count, and of its ranges
                assert (
                    now["tasks"]["arms"]["without_skill"]["runs"] == arm["runs"] + arm["hindered"]
                )
                figures.remove("tasks")
                del before["score"]["here"]  # it is now kept within the range for new cases
                assert_within(before["tasks"]["trials"], now["tasks"]["trials"], file.name)
        if isinstance(before.get("decision"), dict):
            for wording in ("why", "next", "evidence"):  # which is free to change
                del before["decision"][wording]
        if "score" in before:  # it gave this advice without knowing that the skill helps
            del before["score"]["withheld"]
        assert_within({key: before[key] for key in figures}, now, file.name)


def assert_within(old, new, place):
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key], f"{place} {key}")
    elif isinstance(old, list):
        for at, pair in enumerate(zip(old, new, strict=True)):
            assert_within(*pair, f"{place} {at}")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), place


@pytest.mark.slow
def test_copies_of_the_last_releases_notebooks_run_and_count_as_edited(cli, tmp_path):
    shutil.unpack_archive(RELEASED / "format-1-d74d4b0.zip", tmp_path)
    status, summary = cli("analyze", WORKSPACE / "iteration-2", "--notebooks", "lab")
    assert (status, summary["edited"]) == (0, True)
    assert summary["unedited"]["delta"] == pytest.approx(
        summary["tasks"]["delta"]["pass_rate"], abs=0.01
    )
    status, refused = cli("analyze", WORKSPACE / "body-1", "--notebooks", "lab")
    assert (status, "09_body_tuning" in refused["error"]["message"]) == (2, True)


def test_its_reviews_history_and_gate_are_whole(stored, cli, no_notebooks):
    saved = evallib.load(WORKSPACE / "iteration-2")
    summary = cli("analyze", WORKSPACE / "iteration-2", "--out", "again")[1]
    assert summary["review"]["feedback"] == {"eval-1": "太短 Too short."}
    assert saved.verdicts["by"].tolist().count("person") == 1
    assert all(len(frame) for frame in (saved.probes, saved.trials, saved.reviews))
    before = json.loads((WORKSPACE / "iteration-2/gate.json").read_bytes())
    shutil.rmtree(WORKSPACE / "iteration-1")  # it is then in the database alone
    history = cli("history", "skills/notes")[1]
    assert history["iterations"][0]["note"] == "The first draft."
    gate = cli("gate", WORKSPACE / "iteration-2")[1]
    assert (gate["verdict"], gate.keys() >= before.keys()) == (before["verdict"], True)


@pytest.mark.parametrize("flag", ["--changed", "--resume"])
def test_its_records_are_not_paid_for_again(stored, cli, no_notebooks, monkeypatch, flag):
    monkeypatch.setattr("evallib.measure.run.sandbox", lambda: "bubblewrap")  # as they were made
    address = json.loads((WORKSPACE / "iteration-2/iteration.json").read_bytes())["base_url"]
    server = ["--backend", "anthropic", "--base-url", address]
    assert cli("run", "skills/notes", flag, "--max-calls", "0", *server)[0] == 0


def test_its_summary_is_a_baseline_for_a_new_run(stored, cli, hosted, no_notebooks):
    replace(Path("skills/notes/SKILL.md"), "SIGNED", "LOVE")
    current = cli("run", "skills/notes", *hosted)[1]["iteration"]
    gate = cli("gate", current, "--baseline", WORKSPACE / "iteration-2", "--strict")[1]
    verdicts = {check["name"]: check["verdict"] for check in gate["checks"]}
    assert (verdicts["quality"], "the baseline's items" in verdicts) == ("regression", False)


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_baseline_with_the_rubrics_rules_under_rules_still_guards_them(
    stored, cli, stored_format
):
    current = WORKSPACE / "iteration-2"
    summary = json.loads((WORKSPACE / "iteration-1/summary.json").read_bytes())
    summary |= {"format": stored_format, "rules": {"forbidden": ["Never push."]}}
    Path("baseline.json").write_text(json.dumps(summary), encoding="utf-8")
    gate = cli("gate", current, "--baseline", "baseline.json")[1]
    assert "Never push." in json.dumps(gate["checks"])
