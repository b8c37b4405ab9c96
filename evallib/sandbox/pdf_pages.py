"""Cuts some pages out of a PDF, for Read's `pages`. PDFium is native code, so it is sandboxed."""

import re
import shlex
import sys
import uuid
from pathlib import Path

from evallib.sandbox.folder import ToolRefused, TrialFolder, trial_folder
from evallib.sandbox.policy import CLIENT_TMP
from evallib.sandbox.proof import sandbox
from evallib.store.files import copy

MOST_PAGES = 20
PAGES = re.compile(r" *([1-9]\d{0,5}) *(?:(-) *([1-9]\d{0,5})?)? *")
CUT = """
import sys, pypdfium2
first, last = map(int, sys.argv[1:])
try:
    whole, part = pypdfium2.PdfDocument("whole.pdf"), pypdfium2.PdfDocument.new()
except pypdfium2.PdfiumError:
    sys.exit("That PDF cannot be opened.")
if first > len(whole):
    sys.exit(f"That PDF has only {len(whole)} pages.")
part.import_pages(whole, list(range(first - 1, min(last, len(whole)))))
part.save("part.pdf")
"""


def pages_of(file: Path, pages: str, folder: TrialFolder) -> Path:
    """Give a PDF of these pages, such as "3" or "1-5", that the agent in `folder` may read.

    Any other kind of file is given as it is. Raises ToolRefused.
    """
    if file.suffix.lower() != ".pdf" or not file.is_file():
        return file
    first, last = _range(pages)
    with trial_folder(sandbox()) as apart:
        if not apart.shell:
            raise ToolRefused("Pages cannot be chosen here. Read the whole file.")
        copy(file, apart.root / "whole.pdf")
        words = [sys.executable, "-I", "-c", CUT, str(first), str(last)]
        output, status = apart.shell.run(shlex.join(words))
        apart.shell.close()
        if status != 0 or (part := apart.root / "part.pdf").is_symlink():
            raise ToolRefused(output.strip() or "That PDF cannot be opened.")
        copy(part, kept := folder.base / CLIENT_TMP / uuid.uuid4().hex / file.name)
    return kept


def _range(pages: str) -> tuple[int, int]:
    if asked := PAGES.fullmatch(pages):
        first = int(asked[1])
        last = int(asked[3] or (first + MOST_PAGES - 1 if asked[2] else first))
        if 0 <= last - first < MOST_PAGES:
            return first, last
    raise ToolRefused(f'Give `pages` as "3" or "1-5", with at most {MOST_PAGES} pages.')
