"""`evallib export` writes the frames as CSV files and a workbook."""

import csv
import shutil
from pathlib import Path

import openpyxl
import pytest

from evallib.grade.trials import grade_trials
from tests.fakes import contents, make_notes_skill, put, replace

RELEASED = Path(__file__).parents[1] / "released/format-1-d74d4b0.zip"
HEADINGS = {
    "queries": "query expect kind language side rate fired measured errors triggered outcome "
    "marginal rival rival_rate error threshold",
    "trials": "id case arm run passed graded ungraded pass_rate seconds tokens compliance problem "
    "outlier",
    "verdicts": "id case arm run text passed evidence by flag votes judged",
    "reviews": "case arm run reviewer Correctness Usefulness Tone prefers comment",
}


def rows_in(file):
    with file.open(encoding="utf-8-sig") as lines:
        return list(csv.DictReader(lines))


def test_each_table_has_its_headings_and_no_held_out_case(cli, tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path)
    status, result = cli("export", "reports/notes/iteration-2", "--out", "tables")
    assert (status, len(result["files"])) == (0, 5)
    book = openpyxl.load_workbook("tables/results.xlsx")
    for name, headings in HEADINGS.items():
        rows = rows_in(Path("tables", f"{name}.csv"))
        assert list(rows[0]) == [cell.value for cell in book[name][1]]
        assert list(rows[0]) == [*headings.split(), "model"]
    assert len({row["id"] for row in rows_in(Path("tables/trials.csv"))}) == 8


@pytest.mark.parametrize("name", ["trials.csv", "results.xlsx"])
def test_a_file_that_we_did_not_write_is_never_replaced(cli, tmp_path, name):
    shutil.unpack_archive(RELEASED, tmp_path)
    command = ["export", "reports/notes/iteration-2", "--out"]
    assert [cli(*command, "ours")[0] for _ in range(2)] == [0, 0]
    file = put(tmp_path / "theirs" / name, "What I think of evallib.")
    status, refusal = cli(*command, "theirs")
    assert (status, "not written by evallib" in refusal["error"]["message"]) == (2, True)
    assert contents(tmp_path / "theirs") == {file: b"What I think of evallib."}


def test_no_text_becomes_a_formula(cli, open_run):
    trials = grade_trials(run := open_run())
    replace(trials[0].folder / "grading.json", "Mentions", "=1+1")
    folder = run.iteration.folder
    assert cli("export", folder)[0] == 0
    assert rows_in(folder / "verdicts.csv")[1]["text"] == "'=1+1 the export"
    cell = openpyxl.load_workbook(folder / "results.xlsx")["verdicts"]["E3"]
    assert (cell.value, cell.data_type) == ("=1+1 the export", "s")


def test_no_file_names_a_held_out_case(cli, open_run, tmp_path):
    trials = grade_trials(run := open_run(skill=make_notes_skill(tmp_path / "more", cases=12)))
    held = {trial.case.id for trial in trials if trial.case.held_out}
    assert (cli("export", run.iteration.folder, "--out", "tables")[0], len(held)) == (0, 4)
    text = "".join(file.read_text(encoding="utf-8") for file in Path("tables").glob("*.csv"))
    named = {n for n in range(1, 13) if f"version {n}." in text or f"case {n}," in text}
    assert named == set(range(1, 13)) - held
