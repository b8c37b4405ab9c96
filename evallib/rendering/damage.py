"""Tells a file that is not what its name says, such as "sorry" in report.docx."""

import mimetypes
import re
from pathlib import Path

from evallib.rendering.pictures import is_image
from evallib.rendering.text import READERS, TYPED, opens

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
TYPES = mimetypes.MimeTypes()  # Python's own table, which is the same on every machine
OLD_OFFICE = rb"\xd0\xcf\x11\xe0|\{\\rtf|<|MIME-"  # or RTF or markup, which Office opens too
OPENINGS = {  # of the kinds that have no reader, or that must not be empty
    "zip odt ods odp epub jar whl docm dotx xltx potx": rb"PK",
    "doc xls ppt": OLD_OFFICE,
    "rtf": rb"\{\\rtf",
    "svg xml": rb"<",
    "json": rb'[\[{"/0-9-]|true|false|null',
    "ipynb": rb"\{",
    "parquet": rb"PAR1",
    "sqlite sqlite3": rb"SQLite format",
    "gz tgz": rb"\x1f\x8b",
    "mp4 m4a mov": rb"....(?:ftyp|moov|mdat|wide|free)",
    "mp3": rb"ID3|\xff",
    "wav avi": rb"RIFF|RF64",
    "md csv tsv": rb".",
}
OPENS_WITH = {  # UTF-16 is taken on trust
    f".{suffix}": re.compile(rb"(?s)\xff\xfe|\xfe\xff|(?:\xef\xbb\xbf)?\s*(?:%b)" % opening)
    for suffixes, opening in OPENINGS.items()
    for suffix in suffixes.split()
}


def is_damaged(file: Path) -> bool:
    """Whether the program that is meant for it could not open it."""
    suffix = file.suffix.lower()
    if suffix in IMAGES:
        return not is_image(file)
    return not opens(file) if suffix in READERS else has_wrong_opening(file)


def has_wrong_opening(file: Path) -> bool:
    if not (opening := OPENS_WITH.get(file.suffix.lower())):
        return False
    with file.open("rb") as content:
        return not opening.match(content.read(4096))


def is_meant_as_text(file: Path) -> bool:
    suffix = file.suffix.lower()
    is_text = (TYPES.guess_type(file.name)[0] or "").startswith("text/")
    return is_text or suffix in (*READERS, *TYPED, ".json", ".yaml", ".yml")
