"""Writes and reads a spreadsheet in which a colleague without Jupyter scores the outputs."""

import io
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.drawing.image import Image
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side

from evallib.addons.export import set_cell
from evallib.addons.sheet_exhibits import Attachments, Exhibit, lines_of, result_of, task_of
from evallib.errors import InputError
from evallib.rendering import drawing_time
from evallib.store import reviews
from evallib.store.files import write
from evallib.store.iteration import Iteration
from evallib.store.reviews import write_feedback
from evallib.store.trials import Trial
from evallib.suite.names import by_plain_name, plain, section
from evallib.suite.parsing import MAX_BYTES, Document, items, load
from evallib.suite.text import fold, number_repeats
from evallib.view.outputs import ROOM
from evallib.view.review import ReviewQuestion, questions, review_order

WIDTHS = {"reviewer": 12, "output": 10, "case": 36, "result": 70, "question": 34, "answer": 16}
WIDTHS |= {"options": 50}
LINE, TALL = 15, 400  # heights in points; a row can have no more than 409
PICTURE_PIXELS = 490
PICTURES = MAX_BYTES * 3 // 4  # for all the outputs, so that the sheet can be read back
AT_THE_TOP = Alignment(wrap_text=True, vertical="top")
TO_FILL_IN = PatternFill("solid", fgColor="FFF6D6")
COMMENT = ReviewQuestion(
    "comment", "Comment", {}, "What should change? Leave it empty if it is fine."
)
WITHDRAWN = "-"
ANSWERS = section("review_answers")


def _name(trial: Trial) -> str:
    """Names an output in the sheet. The letter keeps a spreadsheet from seeing a number."""
    return f"x{trial.output_digest[:8]}"


def _questions(trial: Trial, iteration: Iteration) -> dict[str, ReviewQuestion]:
    """The output's questions, each by a label that stays unique however it is retyped."""
    asked = [*questions(trial, iteration.suite.rubric, paired=False), COMMENT]
    return dict(zip(number_repeats((one.key for one in asked), same=plain), asked, strict=True))


def write_sheet(iteration: Iteration, file: Path, reviewer: str | None) -> list[Path]:
    """Writes a new workbook with each output and its questions, and no hint of its arm.

    The files, and each text that it cuts, go into a zip beside it. Returns what was written.
    """
    attached = Attachments(file.with_name(f"{file.stem}-files.zip"))
    if file.suffix.lower() != ".xlsx":
        raise InputError(f"{file} is no .xlsx file. Give a new name that ends in .xlsx.")
    if taken := next(filter(Path.exists, (file, attached.archive)), None):
        raise InputError(f"{taken} exists already. Give a new name that ends in .xlsx.")
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.append(list(WIDTHS))
    sheet.freeze_panes, row = "A2", 2
    for cell, width in zip(sheet[1], WIDTHS.values(), strict=True):
        cell.font, sheet.column_dimensions[cell.column_letter].width = Font(bold=True), width
    trials = [trial for trial, _ in review_order(iteration.unreviewed_trials())]
    room = min(ROOM, PICTURES // max(1, len(trials)))
    with drawing_time(len(trials)):
        for trial in trials:
            inputs = iteration.inputs(trial.case)
            task = task_of(trial, inputs, attached, WIDTHS["case"], room // 4)
            result = result_of(trial, _name(trial), inputs, attached, WIDTHS["result"], room)
            for column in range(1, len(WIDTHS) + 1):
                sheet.cell(row, column).border = Border(top=Side("thick"))
            set_cell(sheet, row, 2, _name(trial)).alignment = AT_THE_TOP
            first = row + max(len(task.pictures), len(result.pictures))
            asked, lines = _questions(trial, iteration), max(task.lines, result.lines)
            last = _add_questions(sheet, first, _name(trial), asked, lines)
            _add_exhibit(sheet, row, last, 3, task)
            _add_exhibit(sheet, row, last, 4, result)
            row = last + 1
    set_cell(sheet, 2, 1, reviewer).fill = TO_FILL_IN
    book.save(content := io.BytesIO())
    return [write(file, content.getvalue()), *attached.write()]


def _add_exhibit(sheet: Any, first: int, last: int, column: int, exhibit: Exhibit) -> None:
    """Fills a column of one output's rows: a row for each picture, and the rest for the text."""
    for row, (caption, content) in enumerate(exhibit.pictures, first):
        picture, height = Image(io.BytesIO(content)), sheet.row_dimensions[row].height or 0
        scale = min(1, 7 * exhibit.width / picture.width, PICTURE_PIXELS / picture.height)
        picture.width, picture.height = picture.width * scale, picture.height * scale
        sheet.add_image(picture, set_cell(sheet, row, column, caption).coordinate)
        sheet.row_dimensions[row].height = max(height, 0.75 * picture.height + 2 * LINE)
    row = first + len(exhibit.pictures)
    set_cell(sheet, row, column, exhibit.text).alignment = AT_THE_TOP
    sheet.merge_cells(start_row=row, end_row=last, start_column=column, end_column=column)


def _add_questions(
    sheet: Any, first: int, name: str, asked: dict[str, ReviewQuestion], lines: int
) -> int:
    """Gives each question a row, beside a text of so many lines. Returns the last row."""
    lacking = LINE * lines
    for row, (label, question) in enumerate(asked.items(), first):
        options = f"{' / '.join(question.options)}  {question.hint}".strip()
        for column, value in ((2, name), (5, label), (6, None), (7, options)):
            set_cell(sheet, row, column, value).alignment = AT_THE_TOP
        sheet.cell(row, 6).fill = TO_FILL_IN
        own = max(2, lines_of(label, WIDTHS["question"]), lines_of(options, WIDTHS["options"]))
        sheet.row_dimensions[row].height = height = min(LINE * own + 4, TALL)
        lacking -= height
    # A cell hides the text that it has no height for, so empty rows make up the rest.
    for height in range(lacking, 0, -TALL):
        row += 1
        sheet.row_dimensions[row].height = min(height, TALL)
    return row


def read_sheet(iteration: Iteration, file: Path, reviewer: str | None) -> int:
    """Saves every answer or, if one cannot be read, none. Returns how many there were."""
    document, trials = load(file), iteration.trials()
    by_name = {_name(trial): trial for trial in trials if trial.reviewable}
    found: dict[tuple[str, str, str, str], Any] = {}
    rows = [
        (by_plain_name(raw), place)
        for raw, place in items(document.data if isinstance(document.data, list) else [None], "")
    ]
    named = {str(row["reviewer"]) for row, _ in rows if row.get("reviewer")}
    if reviewer and (others := sorted(name for name in named if fold(name) != fold(reviewer))):
        raise InputError(
            f"{file} holds the answers of {others[0]}, but --reviewer says {reviewer}. "
            "Leave out --reviewer, or correct the sheet's `reviewer` column."
        )
    who = named.pop() if len(named) == 1 else ""  # with several, each covers the rows below it
    for row, place in rows:
        if not row.keys() >= {"output", "question", "answer"}:
            raise document.refuse(place, "keep the columns output, question and answer of --sheet.")
        who = reviewer or str(row.get("reviewer") or who)
        if row["answer"] == "":
            continue
        if not who:
            raise document.refuse(place, "nobody is named. Fill in `reviewer`, or use --reviewer.")
        if not (trial := by_name.get(name := fold(str(row["output"])))):
            raise document.refuse(
                place,
                f"{iteration.folder.name} has no output {name}. Check which iteration this is for.",
            )
        labelled = _questions(trial, iteration)
        asked = {plain(label): question for label, question in labelled.items()}
        if not (question := asked.get(plain(str(row["question"])))):
            raise document.refuse(place, "that question is not asked now. Clear its answer.")
        value = _value(document, place, question, row["answer"])
        if found.setdefault((who, name, question.field, question.key), value) != value:
            raise document.refuse(place, "this question is answered twice. Keep one answer.")
    if not found:
        raise InputError(f"{file} has no answers. Fill in its `answer` column and save it.")
    for (who, name, field, key), value in found.items():
        reviews.answer(iteration.folder, by_name[name], who, field, key, value)
    write_feedback(iteration.folder, trials)
    return len(found)


def _value(document: Document, place: str, question: ReviewQuestion, typed: Any) -> Any:
    if typed == WITHDRAWN:
        return "" if question is COMMENT else None
    if question is COMMENT:
        return str(typed)
    word = fold(str(typed)).removesuffix("/5").removesuffix(".0").removesuffix(",0").strip(". ")
    if question.field == "scores" and word in question.options:
        return question.options[word]
    if question.field != "scores" and (meaning := ANSWERS.ours(word)):
        return meaning == "agreed"
    cure = f"Use {' or '.join(question.options)}."
    raise document.refuse(place, f"the answer is {typed!r:.40}. {cure}")
