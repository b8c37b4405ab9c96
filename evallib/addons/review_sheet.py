"""Writes and reads a spreadsheet in which a colleague without Jupyter scores the outputs."""

import io
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.styles import Alignment, Font, PatternFill

from evallib.addons.export import set_cell
from evallib.errors import InputError
from evallib.grade.trial_output import TrialOutput
from evallib.store import reviews
from evallib.store.files import write
from evallib.store.iteration import Iteration
from evallib.store.reviews import write_feedback
from evallib.store.trials import Trial
from evallib.suite.names import by_plain_name, plain, section
from evallib.suite.parsing import Document, items, load
from evallib.suite.text import fold, number_repeats
from evallib.view.outputs import without_skill_paths
from evallib.view.review import ReviewQuestion, questions, review_order

WIDTHS = {"reviewer": 12, "output": 10, "case": 32, "result": 70, "question": 34, "answer": 16}
WIDTHS |= {"options": 50}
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


def write_sheet(iteration: Iteration, file: Path, reviewer: str | None) -> None:
    """Writes a new workbook with each output and its questions, and no hint of its arm."""
    if file.suffix.lower() != ".xlsx" or file.exists():
        cause = "exists already" if file.exists() else "is no .xlsx file"
        raise InputError(f"{file} {cause}. Give a new name that ends in .xlsx.")
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.append(list(WIDTHS))
    sheet.freeze_panes, row = "A2", 2
    for cell, width in zip(sheet[1], WIDTHS.values(), strict=True):
        cell.font, sheet.column_dimensions[cell.column_letter].width = Font(bold=True), width
    for trial, _ in review_order(iteration.unreviewed_trials()):
        output, first = TrialOutput.of(trial), row
        files = [f"[{n}]\n{output.texts.get(n, '(not text)')}" for n in output.shown]
        result = without_skill_paths("\n\n".join([*files, f"[reply]\n{output.reply}"]))
        for label, question in _questions(trial, iteration).items():
            options = f"{' / '.join(question.options)}  {question.hint}".strip()
            shown = (trial.case.prompt, result) if row == first else (None, None)
            values = (
                reviewer if row == 2 else None,
                _name(trial),
                *shown,
                label,
                None,
                options,
            )
            for column, value in enumerate(values, 1):
                cell = set_cell(sheet, row, column, value)
                cell.alignment = Alignment(wrap_text=True, vertical="top")
            sheet.cell(row, 6).fill = PatternFill("solid", fgColor="FFF6D6")
            sheet.row_dimensions[row].height, row = 34, row + 1
        for letter in "CD":
            sheet.merge_cells(f"{letter}{first}:{letter}{row - 1}")
    sheet["A2"].fill = PatternFill("solid", fgColor="FFF6D6")
    book.save(content := io.BytesIO())
    write(file, content.getvalue())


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
