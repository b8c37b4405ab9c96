"""Shows what one file holds: its pictures, and beside them its text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path

from markupsafe import Markup

from evallib.analyse.figures import Finding
from evallib.grade.trial_output import SHOWN_BYTES
from evallib.rendering import READERS, WEB_PAGES, DocumentLine, Drawing, FileText, is_drawn, text_of
from evallib.rendering.drawing import SHEETS
from evallib.rendering.images import IMAGES
from evallib.sandbox.proof import why_no_sandbox
from evallib.suite.tables import separator_of
from evallib.suite.text import clip, first_few
from evallib.view.file_tables import table
from evallib.view.inert_markdown import inert_markdown
from evallib.view.inert_page import inert_page
from evallib.view.linked_files import LEAST_PICTURE, LinkedFiles, picture_url
from evallib.view.omissions import MAX_TEXT, omission, omitted, size, text_box, text_within, within
from evallib.view.templates import macro

MAX_ROWS, MAX_PAGES = 200, 12
LEAST_PAGE = 40_000  # bytes, below which a page's picture cannot be read
LEAST_DOCUMENT = 1_500  # bytes, below which a document is not worth the time to read
FRAME = 400  # bytes of markup round a picture, at most
PLAIN = Markup('<pre class="whole">{}</pre>')
KINDS = dict.fromkeys(WEB_PAGES, "web_page") | dict.fromkeys(IMAGES, "image")
IN_PIECES = (*WEB_PAGES, *SHEETS)  # drawn in one long strip


@dataclass
class FileView:
    """One file, with all that is needed to show it."""

    file: Path
    place: str  # its path in the trial's folder
    draw: Callable[[int, int], Drawing]  # takes the most pictures, and the bytes of each
    beside: Callable[[], Mapping[str, Path]]  # lists the files that it may refer to
    hide: Callable[[str], str] = str  # takes out of a text what a reviewer must not see

    @property
    def suffix(self) -> str:
        return self.file.suffix.lower()

    def render(self, room: int) -> Markup:
        if not self.file.stat().st_size:
            return omitted("empty")
        if room < LEAST_DOCUMENT and (self.suffix in READERS or is_drawn(self.file)):
            return omitted("file")
        text = None if self.suffix == ".svg" else self._text()
        looks = self._looks(text, room * 3 // 4)
        words = self._words(text, room - size(looks) - 100) if text else Markup()
        if not text and self.suffix in READERS and self.suffix != ".pdf":  # a scan has no text
            words = omitted("unread")
        if not looks and not words:
            return omitted("unknown")
        return macro("views")(looks, words)

    def _text(self) -> FileText | None:
        if not (text := text_of(self.file, SHOWN_BYTES)):
            return None
        hide, lines = self.hide, text.lines
        if (plain := hide(text.plain)) != text.plain:
            lines = [
                line._replace(text=hide(line.text), cells=tuple(map(hide, line.cells)))
                for line in lines
            ]
        return replace(text, plain=plain, source=text.source and hide(text.source), lines=lines)

    def _looks(self, text: FileText | None, room: int) -> Markup:
        """Render the pictures or, of a web page that has none, the page itself."""
        if not is_drawn(self.file):  # an SVG, or an image by its content alone
            if not text and (url := picture_url(self.file, room - FRAME)):
                return macro("pages")([url], self.file.name)
            return omitted("file") if self.suffix == ".svg" else Markup()
        drawing = first_pages(self.draw, self.file, room - 2 * FRAME)
        gap = macro("omitted")(self.hide(not_drawn(drawing, self.file)))
        if urls := [picture.url for picture in drawing.pictures]:
            return macro("pages")(urls, self.file.name, self.suffix in IN_PIECES) + gap
        if text and text.source and (text.lines or re.search("(?i)<(img|svg)", text.source)):
            lacks_scripts = gap if "<script" in text.source.lower() else Markup()
            return lacks_scripts + self._framed(text.source, room - size(gap))
        return gap

    def _framed(self, source: str, room: int) -> Markup:
        if len(source) > room:
            return omitted("file")
        linked = LinkedFiles(self.beside, room * 3 // 4)
        frame = macro("web_page")(inert_page(source, self.place, linked))
        frame += macro("omitted")(_unloaded(linked.missing))
        return frame if size(frame) <= room else omitted("file")

    def _words(self, text: FileText, room: int) -> Markup:
        """Render the text as a document, Markdown, a table or plain text."""
        if self.suffix in READERS and not text.size:
            doubt = omitted("doubt", doubt=text.doubt) if text.doubt else Markup()
            return _document(text.lines, room - size(doubt)) + doubt
        if self.suffix in (".md", ".markdown"):
            return markdown(text.plain, self.place, LinkedFiles(self.beside, room * 3 // 4), room)
        plain = text.plain
        with suppress(csv.Error, ValueError, RecursionError):
            if self.suffix in (".csv", ".tsv"):
                return _csv(text, room)
            if self.suffix == ".json" and "\n" not in plain.strip():
                plain = json.dumps(json.loads(plain), ensure_ascii=False, indent=2)
        return text_within(room, plain, lambda start: text_box(PLAIN.format(start)))


# Pictures


def first_pages(draw: Callable[[int, int], Drawing], file: Path, room: int) -> Drawing:
    """Draw as many of a file's pages as can be read in `room` bytes of a page."""
    limit, is_image = (room - FRAME) * 3 // 4, file.suffix.lower() in IMAGES
    if limit < (min(LEAST_PICTURE, file.stat().st_size) if is_image else LEAST_PAGE):
        return Drawing()
    drawing = draw(1, limit)
    if (count := min(drawing.pages, MAX_PAGES)) > 1:
        drawing = draw(count, max(LEAST_PAGE, limit // count - FRAME))
    sizes = accumulate(len(picture.data) + FRAME for picture in drawing.pictures)
    kept = drawing.pictures[: sum(total <= room for total in sizes)]
    return replace(drawing, pictures=kept)


def not_drawn(drawing: Drawing, file: Path) -> str:
    """Say what a file's pictures lack, and why. Give "" if they lack nothing."""
    shown, pages, suffix = len(drawing.pictures), drawing.pages, file.suffix.lower()
    if not shown:
        lost = Finding(f"lost.{KINDS.get(suffix, 'document')}")
        cure = why_no_sandbox() if drawing.problem == "no_sandbox" else ""
        return omission(drawing.problem or "no_room", lost=lost, cure=cure)
    if suffix in IN_PIECES:
        pieces = omission("pieces", shown=shown, pages=pages) if shown < pages else ""
        return f"{pieces} {_unloaded(drawing.unloaded)}".strip()
    if shown >= pages:
        return ""
    return omission("last_page" if shown + 1 == pages else "pages", first=shown + 1, pages=pages)


def _unloaded(addresses: Iterable[str]) -> str:
    names = first_few([clip(address[:200]) for address in addresses], 3)
    return omission("unloaded", names=names) if names else ""


# Text


def markdown(text: str, place: str, linked: LinkedFiles, room: int, cut: str = "text") -> Markup:
    """Render Markdown that lies at `place`, with the pictures that it refers to."""

    def render(start: str) -> Markup:
        fresh = replace(linked, missing={})  # with its whole room, and the pictures made so far
        prose = inert_markdown(start, lambda address: fresh.picture(address, place))
        return text_box(prose) + macro("omitted")(_unloaded(fresh.missing))

    return text_within(room, text, render, cut)


def _csv(text: FileText, room: int) -> Markup:
    """Render a table. Of a huge one only the two ends were read, so its rows are not counted."""
    start = text.plain[:MAX_TEXT] if text.size else text.plain
    rows = csv.reader(io.StringIO(start), delimiter=separator_of(start[:MAX_TEXT]))
    lines = [DocumentLine("".join(row), cells=tuple(row)) for row in rows if row]
    return _document(lines, room, is_whole=not text.size)


def _document(lines: Sequence[DocumentLine], room: int, *, is_whole: bool = True) -> Markup:
    """Render tables and other text. A long table leaves room for what follows it."""

    def render(left: int) -> Markup:
        blocks, is_cut = [], not is_whole
        for is_table, group in groupby(lines, lambda line: bool(line.cells)):
            run, kept = list(group), []
            wanted = run[:MAX_ROWS] if is_table else run
            for line in wanted:
                if left > len(line.text) or (left > 0 and not is_table):
                    kept.append(line._replace(text=line.text[:left]))
                left -= len(line.text) + 1
            if kept:
                blocks.append(table([r.cells for r in kept]) if is_table else macro("lines")(kept))
            if left < 0:
                is_cut = True
                break
            if is_whole and len(run) > len(wanted):
                blocks.append(omitted("rows", first=MAX_ROWS + 1, rows=len(run)))
        return text_box(Markup().join(blocks)) + (omitted("text") if is_cut else Markup())

    return within(room, MAX_TEXT, render) if lines or not is_whole else Markup()
