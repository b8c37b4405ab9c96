"""Gives the link by which a reader gets a file that a page shows."""

import base64
import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from evallib.store.files import relative, write
from evallib.suite.trial_files import file_digest

ZIPS = "downloads"  # the folder beside a report
NEVER_RUN = """.pdf .doc .docx .ppt .pptx .xls .xlsx .xlsm .odt .odp .ods .rtf .epub
.png .jpg .jpeg .gif .webp .bmp .tif .tiff .mp3 .mp4 .mov .wav .zip .gz .tgz .parquet .sqlite
.txt .md .log .csv .tsv .json .jsonl .yaml .yml .css .py""".split()  # noqa: SIM905


class Link(NamedTuple):
    address: str
    name: str  # under which a browser saves it
    place: str = ""  # the file's path from the report, if the link needs the workspace


@dataclass(frozen=True)
class Downloads:
    """Where a page's links lead: into the workspace round a report, or to the form's server."""

    page: Path | None = None  # the report's folder
    serve: Callable[[Path], str] | None = None

    def link(self, file: Path, room: int) -> Link:
        """Link to a file. It goes into the link itself if it fits the room, or has no other way."""
        if self.serve:
            return Link(self.serve(file), file.name)
        if self.page and file.stat().st_size * 4 // 3 > room:
            target = _harmless(file, self.page / ZIPS)
            address = quote(relative(target, self.page), errors="surrogateescape")
            return Link(address, target.name, self.place_of(file))
        return Link(data_url("application/octet-stream", file.read_bytes()), file.name)

    def place_of(self, file: Path) -> str:
        """Give a file's path from the report. The form gives none, since it names the arm."""
        return relative(file, self.page) if self.page else ""


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _harmless(file: Path, folder: Path) -> Path:
    """Give the file, or a zip of it in `folder` if a browser might run it.

    A browser opens a link to a local web page or SVG, scripts and all, even if told to save it.
    """
    if file.resolve().suffix.lower() in NEVER_RUN:
        return file
    zipped = folder / file_digest(file)[:16] / f"{file.name[-60:]}.zip"
    if not zipped.exists():
        with zipfile.ZipFile(content := io.BytesIO(), "w", strict_timestamps=False) as archive:
            archive.write(file, file.name, zipfile.ZIP_DEFLATED)
        write(zipped, content.getvalue())
    return zipped
