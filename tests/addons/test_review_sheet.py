"""A review goes out as a spreadsheet, and its answers are read back."""

import io
import os
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from evallib.addons.review_sheet import read_sheet, write_sheet
from evallib.addons.sheet_exhibits import Attachments, result_of
from evallib.errors import InputError
from evallib.grade.trials import grade_trials
from evallib.store.frames import load
from evallib.store.records import FolderState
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
    task = result.offset(row=-1, column=-1)  # beside the picture, and not under it
    assert "[given.txt]\nWhat the agent was given." in task.value
    assert "=1+1 from …" in result.value
    assert "[reply]" in result.value
    [merged] = (one for one in sheet.merged_cells.ranges if result.coordinate in one)
    height = sum(sheet.row_dimensions[row].height for row, _ in merged.cells)
    assert height >= 15 * result.value.count("\n")

    name = f"{result.offset(column=-2).value}/files"
    assert f"cut here. All of it is in review-files.zip, as {name}/log.txt." in result.value
    with zipfile.ZipFile(tmp_path / "review-files.zip") as archive:
        assert {f"{name}/{one}" for one in made} < set(archive.namelist())
        assert archive.read(f"{name}/log.txt").decode() == log
    assert read_sheet(run.iteration, file, None) == 4
    file.unlink()
    with pytest.raises(InputError, match=r"review-files\.zip exists already"):
        write_sheet(run.iteration, file, None)


def test_a_long_question_has_the_height_to_be_read(open_run, skill, tmp_path):
    check = "Names each of the changes that a customer of the product would notice. " * 4
    put(skill / "evals/evals.json", {"evals": [{"prompt": "Go.", "assertions": [check]}]})
    grade_trials(run := open_run())
    sheet = openpyxl.load_workbook(filled(run, tmp_path / "review.xlsx", {})).active
    cell = next(cell for cell in sheet["E"] if cell.value == check.strip())
    lines = len(check) / sheet.column_dimensions["E"].width
    assert sheet.row_dimensions[cell.row].height >= 15 * lines


def test_a_sheet_full_of_pictures_is_small_enough_to_be_read_back(open_run, tmp_path):
    trials = grade_trials(run := open_run(trials=4))
    Image.frombytes("RGB", (330, 330), os.urandom(3 * 330**2)).save(noise := io.BytesIO(), "PNG")
    for trial in trials:
        for number in range(4):
            put(trial.folder / f"outputs/{number}.png", noise.getvalue())
    assert read_sheet(run.iteration, filled(run, tmp_path / "review.xlsx", {"Tone": 2}), None)


def test_a_sheet_that_the_release_wrote_is_read_back(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-1-d74d4b0.zip", tmp_path)
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["reviewer", "output", "case", "result", "question", "answer", "options"])
    sheet.append(["Earlier", "x02f54d8f", "The task.", "[reply]", "Correctness", 4])
    sheet.append([None, "x02f54d8f", None, None, JUDGED, "fail"])
    sheet.append([None, "x02f54d8f", None, None, "Resources real and used", "no"])
    book.save(file := tmp_path / "review.xlsx")
    assert read_sheet(load(tmp_path / "reports/notes/iteration-2").iteration, file, None) == 3


def test_a_sheet_says_what_the_agent_removed_and_did_in_git(run, tmp_path):
    trial = run.iteration.trials()[0]
    trial.trace.folder = FolderState(removed=["old.txt"], git_changes=["It committed a fix."])
    text = result_of(trial, "x1", tmp_path, Attachments(tmp_path / "a.zip"), 70, 0).text
    assert "It committed a fix.\nThe agent removed old.txt." in text
