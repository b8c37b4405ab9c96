"""Queries that are kept in an Excel workbook."""

import openpyxl
import pytest

from evallib.errors import InputError
from evallib.suite.parsing import load
from evallib.suite.queries import read_queries
from evallib.suite.skill import read_skill
from tests.fakes import make_skill, put
from tests.improve.test_editing import edit, opened, refused
from tests.suite.test_queries import BOTH, pairs


def test_a_workbook_with_a_title_and_a_sheet_for_each_label(tmp_path):
    book = openpyxl.Workbook()
    for title, (text, _) in zip(("Positive", "Negative"), BOTH, strict=True):
        sheet = book.create_sheet(title)
        for row in (["Our queries"], [], [None, "Query"], [None, text]):
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert pairs(read_queries(load(tmp_path / "a.xlsx"))) == BOTH


def test_a_workbook_is_refused(tmp_path):
    notes = read_skill(make_skill(tmp_path / "notes", "Writes notes."))
    book = openpyxl.Workbook()
    for row in (["query", "label"], ["one", "yes"]):
        book.active.append(row)
    book.save(notes.folder / "triggers.xlsx")
    edit(editor := opened(notes), "one", label="skip")
    refused(editor, notes, "cannot update triggers.xlsx")


def test_what_is_no_workbook_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.xlsx.*not a readable workbook"):
        load(put(tmp_path / "a.xlsx", b"not a zip"))
