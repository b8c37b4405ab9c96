"""Checks read a document as its reader would, in any alphabet."""

import io

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given
from hypothesis import strategies as st

from evallib.grade.checks import run_check
from evallib.grade.trial_output import TrialOutput, shares
from evallib.suite.assertions import read_assertion
from evallib.suite.parsing import Document
from tests.fakes import on_disk, put


def saved(document):
    document.save(content := io.BytesIO())
    return content.getvalue()


def contract():
    document = docx.Document()
    document.add_heading("Terms", 1)
    paragraph = document.add_paragraph("Pay in ")
    for tag, text in (("del", "<w:delText>30</w:delText>"), ("ins", "<w:t>60</w:t>")):
        paragraph._p.append(parse_xml(f"<w:{tag} {nsdecls('w')}><w:r>{text}</w:r></w:{tag}>"))
    paragraph.add_run(" days")
    document.add_paragraph("# Not a heading")
    document.add_table(1, 2).cell(0, 1).text = "In a cell"
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    return saved(document)


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["Total", 40, "=B1+2"])
    return saved(book)


def slides():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = "Plan", "Sail at noon"
    return saved(deck)


PAGE = "<title>T</title><style>p {}</style><h2>Fares</h2><p><b>Total:</b>\n 5 &amp; tax</p>"
FILES = on_disk({"a.docx": contract(), "a.xlsx": workbook(), "a.pptx": slides(), "a.html": PAGE})
DATE = {"properties": {"d": {"format": "date"}}}


@pytest.mark.parametrize(
    ("where", "check", "passed"),
    [
        ("a.docx", {"contains": ["Pay in 60 days", "In a cell", "Confidential"]}, True),
        ("a.docx", {"sections": "Terms"}, True),
        ("a.docx", {"sections": "Not a heading"}, False),
        ("a.xlsx", {"contains": ["Total\t40", "=B1+2"]}, True),
        ("a.xlsx", {"contains": "Profit"}, False),
        ("a.pptx", {"sections": "Plan"}, True),
        ("a.html", {"contains": ["Total: 5 & tax", "<title>"]}, True),
        ("a.html", {"sections": "Fares"}, True),
        ("a.html", {"type": "length", "max_words": 5}, True),
        ("```sh\n# Install\nmake\n```", {"sections": "Install"}, False),
        ("Install\n=======\n```sh\n# make\n```", {"sections": "Install"}, True),
        ("# Итоговый\nтекст", {"sections": "Итог"}, False),
        ("# 一、风险分析\n很高", {"sections": "风险"}, True),
        ("cafe\u0301 10\u00a0km", {"contains": "café 10 km"}, True),
        ("STRASSE", {"type": "contains", "value": "straße", "flags": "i"}, True),
        ("级别是P1的", {"regex": r"\bP1\b"}, True),
        ("ภาษาไทยไม่มีช่องว่างระหว่างคำเลย", {"type": "length", "max_words": 2}, None),
        ('{"d": "next Tuesday"}', {"type": "json_schema", "schema": DATE}, False),
        ('{"d": "2026-03-03"}', {"type": "json_schema", "schema": DATE}, True),
    ],
)
def test_a_check_reads_what_a_person_would(where, check, passed, tmp_path):
    if "type" not in check:
        [(kind, values)] = check.items()
        check = {"type": kind, "values": values}
    if where in FILES:
        check |= {"file": where}
    assertion = read_assertion(Document(tmp_path / "evals.json", {}), check, "")
    verdict = run_check(assertion, TrialOutput(reply=where, files=FILES))
    assert verdict.passed is passed, verdict.evidence


@given(st.lists(st.integers(0, 1000), max_size=20), st.integers(0, 5000))
def test_everything_gets_its_share_of_the_judges_room(sizes, room):
    given = shares(sizes, room)
    assert sum(given) <= room
    assert all(
        min(size, room // len(sizes)) <= own <= size for size, own in zip(sizes, given, strict=True)
    )


@pytest.mark.parametrize(
    ("checks", "warned"),
    [
        ([{"type": "not_contains", "value": "sorry"}, {"type": "length", "max_words": 200}], True),
        (
            [
                "Does not apologise",
                {"type": "contains", "value": "Faster", "file": "evals/log.txt"},
            ],
            True,
        ),
        ([{"type": "not_contains", "value": "sorry"}, "Names the release"], False),
        ([{"type": "not_contains", "value": "sorry", "file": "notes.md"}], False),
        ([{"type": "script", "command": "test -s reply.md"}], False),
    ],
)
def test_a_case_that_passes_on_nothing_is_named(cli, skill, hosted, checks, warned):
    case = {"prompt": "Go.", "files": ["evals/log.txt"], "assertions": checks}
    put(skill / "evals/evals.json", {"evals": [case]})
    for entry in cli("check", skill, skill / "evals/evals.json")[1]:
        assert ("passes-on-nothing" in [one["rule"] for one in entry["problems"]]) is warned
    cli("run", skill, "--dry-run", *hosted)
    assert ("does nothing" in cli.stderr) is warned
