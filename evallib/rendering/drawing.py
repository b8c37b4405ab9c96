"""Gives pictures of a file: an image, a PDF's or an Office file's pages, or a web page."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evallib.rendering import programs
from evallib.rendering.conversion import Conversion, Converted, Problem, converted, python, run
from evallib.rendering.images import IMAGES, LONGEST_SIDE, MAX_BYTES, Picture, picture_of_image
from evallib.rendering.web_page import WEB_PAGES, source_of
from evallib.rendering.workbook import WORKBOOKS, with_results

MOST_DRAWN = 30  # pages of one file
MAX_FILE, MOST_BESIDE = 50_000_000, 500  # bytes of a file, or of a web page with its neighbours
SHEETS = (*WORKBOOKS, ".xls", ".ods")
OFFICE = (*SHEETS, ".pptx", ".ppt", ".odp", ".docx", ".doc", ".odt")
# Zip and OLE. LibreOffice would draw any text so named, and for RTF it follows links to pictures.
OPENINGS = (b"PK", b"\xd0\xcf\x11\xe0")
WHOLE_SHEETS = 'pdf:calc_pdf_Export:{"SinglePageSheets":{"type":"boolean","value":"true"}}'
HIDDEN_SLIDES = 'pdf:impress_pdf_Export:{"ExportHiddenSlides":{"type":"boolean","value":"true"}}'
EXPORTS = dict.fromkeys(SHEETS, WHOLE_SHEETS) | dict.fromkeys(
    (".pptx", ".ppt", ".odp"), HIDDEN_SLIDES
)
IN_SANDBOX = Path(__file__).with_name("in_sandbox")
DRAW_PDF = (IN_SANDBOX / "draw_pdf.py").read_text(encoding="utf-8")
DRAW_WEB_PAGE = (IN_SANDBOX / "draw_web_page.py").read_text(encoding="utf-8")
PROFILE = (IN_SANDBOX / "libreoffice.xcu").read_text(encoding="utf-8")
ALWAYS, NEVER = 0, 1  # LibreOffice's codes for when to calculate a workbook


@dataclass(frozen=True)
class Drawing:
    """The first pictures of a file. A long web page or sheet is cut, top down, into pages."""

    pictures: list[Picture] = field(default_factory=list)
    pages: int = 0  # how many it has in all, if that is known
    problem: Problem = ""  # why there are no pictures
    unloaded: tuple[str, ...] = ()  # what a web page asked for, and did not get


def is_drawn(file: Path) -> bool:
    """Tell whether a file's name says that there can be pictures of it."""
    return file.suffix.lower() in (*IMAGES, ".pdf", *OFFICE, *WEB_PAGES)


def drawing_of(
    file: Path, most: int, limit: int = MAX_BYTES, beside: Mapping[str, Path] | None = None
) -> Drawing:
    """Give up to `most` pictures of a file, each within about `limit` bytes.

    A web page can load the files in `beside`, by their paths, and is itself among them.
    """
    suffix = file.suffix.lower()
    if most <= 0:
        return Drawing()
    if suffix not in (".pdf", *OFFICE, *WEB_PAGES):
        if picture := picture_of_image(file, limit):
            return Drawing([picture], 1)
        return Drawing(problem="failed" if suffix in IMAGES else "")
    if file.stat().st_size > MAX_FILE:
        return Drawing(problem="failed")
    if suffix == ".pdf":
        return _drawing(converted(_of_pdf(file, MOST_DRAWN)), most, limit)
    return _drawing(
        _office(file) if suffix in OFFICE else _web_page(file, beside or {}), most, limit
    )


def pictures_of(file: Path, most: int, limit: int = MAX_BYTES) -> list[Picture]:
    """Give the pictures of an image or a PDF alone, as an agent's Read tool does. None is kept."""
    if most <= 0:
        return []
    if file.suffix.lower() != ".pdf":
        return [picture] if (picture := picture_of_image(file, limit)) else []
    is_small = file.stat().st_size <= MAX_FILE
    return _drawing(run(_of_pdf(file, most)), most, limit).pictures if is_small else []


def _drawing(result: Converted, most: int, limit: int) -> Drawing:
    pages = [content for name, content in result.files.items() if name.endswith(".png")]
    pictures = [picture for page in pages[:most] if (picture := picture_of_image(page, limit))]
    if not pictures:
        return Drawing(problem=result.problem or "failed")
    about = json.loads(result.files["out.json"])
    return Drawing(pictures, about["pages"], unloaded=tuple(about.get("unloaded", ())))


def _of_pdf(file: Path, most: int) -> Conversion:
    return Conversion("PDF", python(DRAW_PDF, most, LONGEST_SIDE), {"in.pdf": file.read_bytes()})


def _office(file: Path) -> Converted:
    """Have LibreOffice make a PDF, with a fresh profile that runs no macro and follows no link."""
    suffix = file.suffix.lower()
    if not (program := programs.find("libreoffice")):
        return Converted(problem="no_libreoffice")
    content = file.read_bytes()
    if not content.startswith(OPENINGS):
        return Converted(problem="failed")
    ready = with_results(file) if suffix in WORKBOOKS else content
    profile = PROFILE.format(calculate=NEVER if ready else ALWAYS).encode()
    export = shlex.join(["--headless", "--convert-to", EXPORTS.get(suffix, "pdf"), f"in{suffix}"])
    draw = python(DRAW_PDF, MOST_DRAWN, LONGEST_SIDE, *(["sheets"] if suffix in SHEETS else []))
    command = f'{shlex.quote(str(program))} "-env:UserInstallation=file://$PWD/profile" {export}'
    files = {"profile/user/registrymodifications.xcu": profile, f"in{suffix}": ready or content}
    return converted(Conversion("Office", f"{command} && {draw}", files, program))


def _web_page(file: Path, beside: Mapping[str, Path]) -> Converted:
    """Have Chromium draw a page. It is handed these files, and can open no other."""
    if not (program := programs.find("chromium")):
        return Converted(problem="no_chromium")
    own = next((name for name, one in beside.items() if one == file), file.name)
    contents, room = {own: source_of(file).encode(errors="replace")}, MAX_FILE
    for name in sorted(beside.keys() - {own})[:MOST_BESIDE]:
        if (size := beside[name].stat().st_size) <= room:
            contents[name], room = beside[name].read_bytes(), room - size
    files = {f"in-{number}": content for number, content in enumerate(contents.values())}
    files["in.json"] = json.dumps(list(contents)).encode()
    return converted(Conversion("web", python(DRAW_WEB_PAGE, program, MOST_DRAWN), files, program))
