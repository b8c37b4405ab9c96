"""Reads a file as its reader would see it, for checks, the judge, the agent's tools and pages.

`text_of` gives the words of plain text, a web page, a PDF, or a Word, Excel or PowerPoint file.
`drawing_of` gives pictures of it, with LibreOffice or Chromium where they are needed.
"""

from evallib.rendering.conversion import drawing_time
from evallib.rendering.drawing import Drawing, drawing_of, is_drawn, pictures_of
from evallib.rendering.images import MAX_BYTES, Picture
from evallib.rendering.kinds import has_wrong_opening, is_damaged, is_meant_as_text
from evallib.rendering.lines import PARTLY_READ, UNCALCULATED, DocumentLine, FileText
from evallib.rendering.text import READERS, text_of
from evallib.rendering.web_page import WEB_PAGES

__all__ = [
    "MAX_BYTES",
    "PARTLY_READ",
    "READERS",
    "UNCALCULATED",
    "WEB_PAGES",
    "DocumentLine",
    "Drawing",
    "FileText",
    "Picture",
    "drawing_of",
    "drawing_time",
    "has_wrong_opening",
    "is_damaged",
    "is_drawn",
    "is_meant_as_text",
    "pictures_of",
    "text_of",
]
