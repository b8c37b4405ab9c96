"""A review goes out as a spreadsheet, and its answers are read back."""

import zipfile

import openpyxl
import pytest

from evallib.addons.review_sheet import read_sheet, write_sheet
from evallib.errors import InputError
from evallib.grade.trials import grade_trials
from evallib.store.reviews import comments
from tests.fakes import put
from tests.view import documents

JUDGED = "Mentions the export"


@pytest.fixture
def run(open_run):
    grade_trials(opened := open_run())
    return opened


def filled(run, file, answers):
    write_sheet(run.iteration, file, None)
    sheet = (book := openpyxl.load_workbook(file)).active
    assert not any("_skill" in str(cell.value) for row in sheet for cell in row)
    sheet["A2"] = "colleague"
    for row in sheet.iter_rows(min_row=2):
        row[5].value = answers.get(row[4].value)
    book.save(file)
    return file


def test_a_sheet_is_read_back(run, tmp_path):
    answers = {"Correctness": 5, "Usefulness": " 3 ", "Tone": "1/5", JUDGED: "FAIL"}
    file = filled(run, tmp_path / "review.xlsx", answers | {"Comment": "太短"})
    assert read_sheet(run.iteration, file, None) == 20
    [review] = run.iteration.trials()[0].reviews
    assert (review.reviewer, review.comment, review.verdicts) == (
        "colleague",
        "太短",
        {JUDGED: False},
    )
    assert review.scores == {"Correctness": 5, "Usefulness": 3, "Tone": 1}
    said = comments(run.iteration.folder, run.iteration.trials())
    assert said["eval-1"] == "太短\n(without_skill) 太短"
    read_sheet(run.iteration, filled(run, tmp_path / "again.xlsx", {JUDGED: "-"}), None)
    assert run.iteration.trials()[0].reviews == [review.model_copy(update={"verdicts": {}})]


def test_a_sheet_is_not_saved_under_another_name(run, tmp_path):
    file = filled(run, tmp_path / "review.xlsx", {"Tone": 2})
    with pytest.raises(InputError, match="answers of colleague, but --reviewer says first"):
        read_sheet(run.iteration, file, "first")
    assert read_sheet(run.iteration, file, "Colleague") == 4


def test_a_sheet_with_one_bad_answer_saves_none(run, tmp_path):
    file = filled(run, tmp_path / "review.xlsx", {"Correctness": 5, "Tone": 7})
    with pytest.raises(InputError, match=r"row 4.*Use 1 or 2"):
        read_sheet(run.iteration, file, None)
    assert not any(trial.reviews for trial in run.iteration.trials())


def test_a_sheet_has_the_pictures_and_inputs_and_says_where_the_rest_is(run, tmp_path):
    log = documents.by_case()["log"]["log.txt"]
    trial = run.iteration.trials()[0]
    made = {"chart.png": documents.chart(), "log.txt": log, "raw.bin": b"\0\1"}
    made["note.txt"] = "=1+1 from /work/.claude/skills/notes/SKILL.md"
    for name, content in made.items():
        put(trial.folder / "outputs" / name, content)
    put(run.iteration.inputs(trial.case) / "given.txt", "What the agent was given.")
    file = filled(run, tmp_path / "review.xlsx", {"Tone": 2})
    sheet = openpyxl.load_workbook(file).active
    cells = [cell for row in sheet for cell in row if isinstance(cell.value, str)]
    assert {cell.data_type for cell in cells} == {"s"}
    assert len(sheet._images) == 1
    [result] = (cell for cell in cells if "[log.txt]" in cell.value)
    assert "[given.txt]\nWhat the agent was given." in result.offset(column=-1).value
    assert "=1+1 from …" in result.value
    assert "[reply]" in result.value
    [merged] = (one for one in sheet.merged_cells.ranges if result.coordinate in one)
    height = sum(sheet.row_dimensions[row].height for row, _ in merged.cells)
    assert height >= 15 * result.value.count("\n")

    name = f"{result.offset(column=-2).value}/files"
    assert f"cut here. All of it is in review-files.zip, as {name}/log.txt." in result.value
    with zipfile.ZipFile(tmp_path / "review-files.zip") as archive:
        assert archive.namelist() == [
            f"{name}/{one}" for one in ("chart.png", "log.txt", "raw.bin")
        ]
        assert archive.read(f"{name}/log.txt").decode() == log
    assert read_sheet(run.iteration, file, None) == 4
    file.unlink()
    with pytest.raises(InputError, match=r"review-files\.zip exists already"):
        write_sheet(run.iteration, file, None)
