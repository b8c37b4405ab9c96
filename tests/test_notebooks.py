"""Each notebook alone under plain papermill, and in JupyterLab."""

import asyncio
import json

import pytest

import evallib
from evallib.bundled import NOTEBOOKS
from evallib.measure.agent import probe_queries
from evallib.settings import Settings
from tests.fakes import contents, put, says


@pytest.fixture
def given(skill, server):
    return {"skill": skill, "backend": "anthropic", "base_url": server.url}


@pytest.mark.slow
@pytest.mark.parametrize("number", ["01", "03", "05", "06", "07", "08"])
def test_each_runs_alone_and_stays_out_of_the_history(papermill, given, server, number, tmp_path):
    server.script["description"] = lambda request: says("Writes release notes for customers.")
    put(given["skill"] / "evals/behaviour/sign.yaml", "behavioral_checks: [It signs off.]")
    given = (
        {"skill": given["skill"], "backend": "anthropic"}
        if number == "05"
        else given | {"yes": True}
    )
    done = papermill(
        number, **given | {"skill": given["skill"].parent} if number == "08" else given
    )
    assert done.returncode == 0, done.stderr
    assert bool(server.requests) == (number not in ("01", "05"))
    assert [folder.name for folder in tmp_path.glob("reports/*/*") if folder.is_dir()] == [
        "scratch"
    ]


@pytest.mark.slow
def test_notebooks_share_an_iteration_and_pay_for_nothing_twice(papermill, given, server, tmp_path):
    for number in ("02", "04"):
        done = papermill(number, **given, iteration="ours", ablate=True)
        assert done.returncode == 0, done.stderr
    server.requests.clear()
    assert papermill("06", iteration="ours").returncode == 0
    summary = json.loads((tmp_path / "ours/summary.json").read_bytes())
    assert (summary["score"]["partial"], server.requests) == (False, [])


def test_a_misspelt_parameter_fails_before_any_call(papermill, given, server):
    done = papermill("02", **given, prbes=5)
    assert (done.returncode, server.requests) == (1, [])
    assert "Did you mean 'probes'?" in done.stderr


@pytest.mark.slow
def test_an_incomplete_run_fails_after_saving(papermill, given, tmp_path):
    done = papermill("02", **given, max_calls=4)
    assert (done.returncode, "cap on calls" in done.stderr) == (1, True)
    assert len(list(tmp_path.glob("reports/notes/scratch/*/probes/*.json"))) == 4


@pytest.mark.parametrize(
    ("number", "file", "words"),
    [
        ("01", "triggers.json", "under five labelled"),
        ("02", "triggers.json", "There are no queries"),
        ("04", "evals.json", "There are no cases"),
        ("07", "absent", "There are no behaviour cases"),
    ],
)
@pytest.mark.slow
def test_a_notebook_with_no_data_for_it_says_so(papermill, given, tmp_path, number, file, words):
    (given["skill"] / "evals" / file).unlink(missing_ok=True)
    done = papermill(number, **given)
    assert done.returncode == 0, done.stderr
    assert words in shown(tmp_path)


def shown(folder):
    """What the notebook that papermill last ran put out, without its source."""
    cells = json.loads((folder / "out.ipynb").read_bytes())["cells"]
    return json.dumps([cell.get("outputs") for cell in cells], ensure_ascii=False)


@pytest.mark.slow
def test_notebooks_keep_each_others_settings_and_find_each_others_outputs(
    papermill, given, server, tmp_path
):
    assert papermill("04", **given, trials=3, arm="skill_listed", yes=True).returncode == 0
    assert papermill("02", **given).returncode == 0
    assert papermill("05", skill=given["skill"]).returncode == 0
    assert "Outputs to review: 18." in shown(tmp_path)
    server.requests.clear()
    assert papermill("06", **given).returncode == 0
    [file] = tmp_path.glob("reports/notes/scratch/*/summary.json")
    assert (len(json.loads(file.read_bytes())["tasks"]["trials"]), server.requests) == (18, [])


@pytest.mark.slow
def test_an_edit_under_plain_papermill_reaches_the_summary_until_the_records_change(
    papermill, edit, given, tmp_path
):
    def analysed():
        assert papermill("06", iteration="ours").returncode == 0
        summary = json.loads((tmp_path / "ours/summary.json").read_bytes())
        return summary["edited"], summary["triggers"]["recall"]

    lab = edit("02", 'probe_rows = probe_rows[probe_rows["query"].str.isascii()]')
    assert papermill("02", lab, **given, iteration="ours").returncode == 0
    assert analysed() == (True, pytest.approx(2 / 3))
    assert "edited notebooks" in shown(tmp_path)
    probe_queries(evallib.start({"iteration": "ours", "probes": 4}))
    assert analysed() == (False, 0.75)
    assert "its edits are left out" in shown(tmp_path)


def test_only_looking_at_a_run_changes_nothing_in_it(papermill, open_run, tmp_path):
    probe_queries(open_run())
    before = contents(tmp_path / "iteration-1")
    assert papermill("02", iteration="iteration-1", measure=False).returncode == 0
    assert contents(tmp_path / "iteration-1") == before


def test_the_functions_work_inside_a_running_event_loop(given):
    async def cell():
        return probe_queries(evallib.start(given))

    assert asyncio.run(cell())["Draft release notes for v2"][0].loaded == ["notes"]


@pytest.mark.parametrize("notebook", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda file: file.stem)
def test_notebooks_are_clean_and_their_parameters_are_settings(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    assert not any(cell.get("outputs") for cell in cells)
    [parameters] = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    assert {line.split(" = ")[0] for line in parameters["source"]} <= Settings.model_fields.keys()


@pytest.mark.browser
@pytest.mark.slow
def test_lab_opens_copies_whose_editor_saves_to_the_suite(lab, skill, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALLIB_BACKEND", "anthropic")
    put(tmp_path / "lab/04_grading.ipynb", "my edits")
    with lab("01_dataset_design.ipynb", "lab", skill) as page:
        queries = page.locator(".ev-editor").nth(1)
        queries.locator("select").nth(7).select_option(label="should not")
        queries.get_by_text("Not saved yet").wait_for()
        queries.get_by_role("button", name="Save").click()
        queries.get_by_text("The suite has 8 queries").wait_for()
    assert json.loads((skill / "evals/triggers.json").read_bytes())[7]["should_trigger"] is False
    assert (tmp_path / "lab/04_grading.ipynb").read_bytes() == b"my edits"
