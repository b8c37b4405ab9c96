"""Tells the files that evallib wrote from other people's, so that it replaces only its own."""

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from evallib.errors import InputError

PAGE = rb'<meta name="generator" content="evallib">'
VERSIONED = rb'\A\{\s*"format": \d+,\s*'
TABLE = rb"\A\xef\xbb\xbf[^\n]*,model\r?\n"
UNLABELLED = rb'\s*\{\s*"query": .*\s*"should_trigger": null,\s*"fired": \w+\s*\},?'
SHEET = rb'<sheet [^>]*name="(queries|trials|verdicts|reviews|Sheet)"[^>]*>'
MARKS = {  # by the file's name, or else its ending
    "summary.json": rb'"generator": "evallib"',
    "benchmark.json": rb'"generator": "evallib"',
    "drafts.json": rb'"generator": "evallib"',
    "tuning.json": VERSIONED + rb'"complete"',
    "catalogue.json": VERSIONED + rb'"complete"',
    "workspace.json": VERSIONED + rb'"sides"',
    "selection.json": VERSIONED + rb'"passed_over"',
    "gate.json": VERSIONED + rb'"verdict"',
    "gate.md": rb"\A### \S+ evallib gate: ",
    "gate.xml": rb'<testsuite name="evallib ',
    "report.md": rb"\[evallib's full report\]\(report\.html\)\.\s*\Z",
    "eval.md": rb"<!-- Written by evallib from the history\.",
    "odd-requests.json": rb"\A\[(%s)*\s*\]\s*\Z" % UNLABELLED,
    ".html": PAGE,
    ".csv": TABLE,
    ".ipynb": rb'"injected-parameters"',
    ".json": VERSIONED + rb'"basis"',
    ".xlsx": rb"<sheets>(%s)+</sheets>" % SHEET,
}


def may_replace(file: Path) -> bool:
    """Returns whether a file is absent, is empty, or bears the mark of one that evallib wrote."""
    if not file.exists():
        return True
    if file.is_dir():
        return False
    content = file.read_bytes()
    if zipfile.is_zipfile(file):
        listing = zipfile.Path(file, "xl/workbook.xml")
        content = listing.read_bytes() if listing.exists() else content
    return not content or bool(re.search(MARKS.get(file.name) or MARKS[file.suffix], content))


def reserve(folder: Path, names: Iterable[str], flag: str = "--out") -> None:
    """Refuses, before anything is written, if someone else's file has one of these names."""
    for name in names:
        if not may_replace(folder / name):
            raise InputError(
                f"{folder / name} was not written by evallib, so it is left alone. "
                f"Move it, or choose another folder with {flag}."
            )
