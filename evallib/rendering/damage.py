"""Tells a file that is not what its name says, such as "sorry" in report.docx."""

import mimetypes
from pathlib import Path

from evallib.rendering.pictures import is_image
from evallib.rendering.text import READERS, TYPED, opens

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
TYPES = mimetypes.MimeTypes()  # Python's own table, which is the same on every machine


def is_damaged(file: Path) -> bool:
    """Whether the program that is meant for it could not open it."""
    suffix = file.suffix.lower()
    if suffix in IMAGES:
        return not is_image(file)
    return suffix in READERS and not opens(file)


def is_meant_as_text(file: Path) -> bool:
    suffix = file.suffix.lower()
    is_text = (TYPES.guess_type(file.name)[0] or "").startswith("text/")
    return is_text or suffix in (*READERS, *TYPED, ".json", ".yaml", ".yml")
