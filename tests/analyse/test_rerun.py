"""Any computing cell can be run again, at once or after the last, and changes no figure."""

import json
from pathlib import Path

import pytest

from evallib.bundled import NOTEBOOKS
from evallib.runner.notebook_run import NotebookRun
from evallib.store.workspace import open_iteration
from tests.cells import COMPUTING, IMPORTS, analysed
from tests.fakes import make_notes_skill, put

pytestmark = pytest.mark.usefixtures("no_notebooks")


def computing_cells(notebook):
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_bytes())["cells"]
    return {
        cell["id"]: "".join(cell["source"])
        for cell in cells
        if COMPUTING & set(cell["metadata"].get("tags", ()))
    }


def state(names):
    """Each variable and recorded figure as text, which a later change to it leaves as it was."""
    values = names | {f"recorded {name}": one for name, one in names["run"].recorded.values.items()}
    return {
        name: value.to_csv() if hasattr(value, "to_csv") else repr(value)
        for name, value in values.items()
        if not name.startswith("__") and not hasattr(value, "ngroups")  # a groupby shows an address
    }


def assert_cells_repeat(notebook, run):
    names, cells = IMPORTS | {"run": run}, computing_cells(notebook)
    for cell, code in cells.items():
        before = state(names)
        exec(code, names)
        once = state(names)
        assert before.items() <= once.items(), f"{notebook}: {cell} changes an earlier name"
        exec(code, names)
        assert state(names) == once, f"{notebook}: {cell} differs the second time"
    for cell, code in reversed(cells.items()):
        exec(code, names)
        assert state(names) == once, f"{notebook}: {cell} differs after the end"


def test_the_cells_of_a_run(cli, hosted, tmp_path):
    skill = make_notes_skill(tmp_path / "more", cases=3)
    put(skill / "evals/behaviour/sign.yaml", "behavioral_checks: [It signs off.]")
    summary = cli("run", skill, "--hold-out", "1", "--probes", "1", *hosted)[1]
    run = analysed(NotebookRun.reading(open_iteration(Path(summary["iteration"]))))
    for notebook in ("02_trigger_testing", "04_grading", "05_manual_review", "07_behaviour"):
        assert_cells_repeat(notebook, NotebookRun.reading(run.iteration))
    assert_cells_repeat("06_analysis", run)

    assert run.figures.people.false_passes == 0
    run.record(false_passes=1)
    assert run.figures.people.false_passes == 1


def test_the_cells_of_a_catalogue(cli, skill, hosted):
    summary = cli("catalogue", skill.parent, "--probes", "1", *hosted)[1]
    iteration = open_iteration(Path(summary["report"]).parent)
    assert_cells_repeat("08_catalogue", NotebookRun.reading(iteration))
