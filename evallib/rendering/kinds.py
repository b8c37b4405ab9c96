"""Tells whether a file is what its name says."""

import mimetypes
import re
import zipfile
from pathlib import Path

from evallib.rendering.images import IMAGES, MAX_BYTES, picture_of_image
from evallib.rendering.text import READERS, TYPED, lines_of, text_of

TYPES = mimetypes.MimeTypes()  # Python's own table, which is the same on every machine
OLD_OFFICE = rb"\xd0\xcf\x11\xe0|\{\\rtf|<|MIME-"  # how old Office files, RTF and markup begin
OPENINGS = {  # the first bytes of each kind of file that has no reader or must not be empty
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
OPENS_WITH = {  # the same, by suffix; a UTF-16 file is taken on trust
    f".{suffix}": re.compile(rb"(?s)\xff\xfe|\xfe\xff|(?:\xef\xbb\xbf)?\s*(?:%b)" % opening)
    for suffixes, opening in OPENINGS.items()
    for suffix in suffixes.split()
}


def is_damaged(file: Path) -> bool:
    """Tell whether the program that is meant for a file could not open it."""
    suffix = file.suffix.lower()
    if suffix in IMAGES:
        return not picture_of_image(file, MAX_BYTES)
    if suffix in (".odt", ".ods", ".odp"):
        return not zipfile.is_zipfile(file)
    if suffix == ".pdf":  # a PDF can be sound and have no text
        return not lines_of(file)
    return not text_of(file) if suffix in READERS else has_wrong_opening(file)


def has_wrong_opening(file: Path) -> bool:
    """Tell whether a file's first bytes are not those of the kind that its name says."""
    if not (opening := OPENS_WITH.get(file.suffix.lower())):
        return False
    with file.open("rb") as content:
        return not opening.match(content.read(4096))


def is_meant_as_text(file: Path) -> bool:
    """Tell whether a file's name says that it holds words."""
    suffix = file.suffix.lower()
    is_text = (TYPES.guess_type(file.name)[0] or "").startswith("text/")
    return is_text or suffix in (*READERS, *TYPED, ".json", ".yaml", ".yml")
