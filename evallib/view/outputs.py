"""An agent's reply and files, shown as what they are, with nothing in them that can act."""

import base64
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from markdown_it import MarkdownIt
from markupsafe import Markup

from evallib.analyse import anchors
from evallib.grade.product import SHOWN_BYTES, Product
from evallib.rendering import FileText, Picture, pictures_of, text_of
from evallib.rendering.text import READERS, DocumentLine
from evallib.store.records import SKILLS_HOME
from evallib.suite.contents import named_files
from evallib.suite.tables import separator_of
from evallib.suite.text import changed_lines
from evallib.view.templates import macro

MAX_TEXT, MAX_ROWS, MAX_PAGES, MAX_INPUTS = 100_000, 200, 6, 20
ROOM = 2_000_000  # bytes of the page for one trial's files
BRIEF = 2_000  # with no more room than this, documents and pictures are only named
INERT = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
INERT.disable(["link", "image", "autolink", "reference"])
ACTIVE = "script, link, meta, base, iframe, frame, object, embed, portal, animate, set"
POINTING = re.compile(r"(.*:)?(href|src|srcset|action|formaction|ping|poster|background)|on.*")
CUT = "\n[… cut here. The file has the rest.]"


@dataclass
class Viewer:
    """The report and the review screen both show files through this."""

    inputs: Path  # the case's, as the agent was given them
    room: int = ROOM
    home: str = ""  # the trial's folder, which a blind review must not name
    anchor: str = ""

    def outputs(self, product: Product) -> Markup:
        """The files, then the reply."""
        share = self.room // (len(product.shown) + 1)
        blocks = [self._output(product, name, share) for name in product.shown]
        notes = [f"It removed {name}." for name in product.state.removed[:MAX_INPUTS]]
        if more := len(product.files) - len(product.shown):
            notes.append(f"There are {more:,} more files in {self.home or 'its folder'}.")
        blocks += [Markup('<p class="quiet">{}</p>').format(note) for note in notes]
        if product.events is not None or not blocks:
            reply = product.reply if self.home else without_skill_paths(product.reply)
            content = _markdown(reply or "(none)", share)
            blocks.append(macro("file")("Reply", content, self.anchor_of("reply")))
        return Markup().join(blocks)

    def given(self) -> Markup:
        """The input files."""
        files = named_files(self.inputs, limited=False) if self.inputs.is_dir() else {}
        share = self.room // max(1, min(len(files), MAX_INPUTS))
        blocks = [
            _block(name, file, _content(file, share), share, self.home and f"{self.home}/{name}")
            for name, file in islice(files.items(), MAX_INPUTS)
        ]
        if len(files) > MAX_INPUTS:
            blocks.append(Markup("<p>And {} more.</p>").format(len(files) - MAX_INPUTS))
        return Markup().join(blocks)

    def anchor_of(self, name: str) -> str:
        return self.anchor and anchors.of_row(self.anchor, name)

    def _output(self, product: Product, name: str, share: int) -> Markup:
        file, place = product.files[name], product.place(name)
        content, original = _content(file, share, blind=not self.home), self.inputs / place
        if share > BRIEF and original.is_file() and (lines := _difference(original, file, share)):
            content = macro("edited")(lines, content)
        path = self.home and f"{self.home}/outputs/{name}"
        return _block(place, file, content, share, path, self.anchor_of(name))


def without_skill_paths(text: str) -> str:
    """They would tell a reviewer the arm."""
    return re.sub(rf"[\w./~-]{{0,300}}{re.escape(SKILLS_HOME)}\S*", "…", text)


def _difference(original: Path, edited: Path, room: int) -> list[str]:
    before, after = (text_of(file, MAX_TEXT) for file in (original, edited))
    if not (before and after):
        return []
    texts = ((one.source or one.plain)[:MAX_TEXT] for one in (before, after))
    return _cut("\n".join(changed_lines(*texts)), room).splitlines()


def _block(
    title: str, file: Path, content: Markup, room: int, path: str, anchor: str = ""
) -> Markup:
    """A file that fits is in the page, to be saved. Any other is named with its path."""
    size = file.stat().st_size
    fits = room > max(BRIEF, 3 * size)
    data = base64.b64encode(file.read_bytes()).decode() if fits else None
    return macro("file")(title, content, anchor, file.name, size, data, path)


def _cut(text: str, room: int) -> str:
    most = min(MAX_TEXT, room // 3)
    return text if len(text) <= most else text[:most] + CUT


def _markdown(text: str, room: int) -> Markup:
    return Markup('<div class="prose">{}</div>').format(Markup(INERT.render(_cut(text, room))))


def _content(file: Path, room: int, *, blind: bool = False) -> Markup:
    suffix = file.suffix.lower()
    if room <= BRIEF and suffix in READERS:
        return Markup()
    text = text_of(file, SHOWN_BYTES)
    if suffix == ".svg" and file.stat().st_size <= room // 2:  # in an <img>, no script of it runs
        drawing = Picture("image/svg+xml", base64.b64encode(file.read_bytes()).decode())
        return macro("pictures")([drawing], file.name)
    if room > BRIEF and (suffix == ".pdf" or not text):
        pages = min(MAX_PAGES, max(1, room // 120_000)) if suffix == ".pdf" else 1
        if pictures := pictures_of(file, pages, room // (2 * pages)):
            words = _cut(text.plain, room // 4) if text else ""
            return macro("pictures")(pictures, file.name, words)
    if not text:
        return Markup()
    if blind and SKILLS_HOME in (text.source or text.plain):
        text = _blinded(text)
    return _as_text(text, suffix, room)


def _blinded(text: FileText) -> FileText:
    hide = without_skill_paths
    lines = [
        line._replace(text=hide(line.text), cells=tuple(map(hide, line.cells)))
        for line in text.lines
    ]
    return FileText(hide(text.plain), text.marked, text.source and hide(text.source), lines=lines)


def _as_text(text: FileText, suffix: str, room: int) -> Markup:
    if text.source and len(text.source) <= room // 2:
        return macro("web_page")(_disarmed(text.source))
    if text.lines:
        return macro("document")(_blocks(text.lines, room))
    if suffix in (".md", ".markdown"):
        return _markdown(text.plain, room)
    plain = text.plain
    with suppress(csv.Error, ValueError, RecursionError):
        if suffix in (".csv", ".tsv"):
            return macro("document")(_blocks(_rows(plain[:MAX_TEXT]), room))
        if suffix == ".json" and "\n" not in plain.strip():
            plain = json.dumps(json.loads(plain), ensure_ascii=False, indent=2)
    return Markup("<pre>{}</pre>").format(_cut(plain, room))


def _rows(text: str) -> list[DocumentLine]:
    rows = csv.reader(io.StringIO(text), delimiter=separator_of(text))
    return [DocumentLine("".join(row), cells=tuple(row)) for row in rows if row]


def _blocks(lines: Sequence[DocumentLine], room: int) -> Iterator[list[DocumentLine]]:
    """Runs of a table's rows, and of other lines. A long table leaves room for what follows."""
    left = min(MAX_TEXT, room // 2)
    for is_table, run in groupby(lines, lambda line: bool(line.cells)):
        kept: list[DocumentLine] = []
        for line in run:
            left -= len(line.text) + 10 * len(line.cells)
            if left < 0 or (is_table and len(kept) == MAX_ROWS):
                start = "" if is_table else line.text[: max(0, left + len(line.text))]
                kept.append(DocumentLine(start + CUT))
                break
            kept.append(line)
        yield kept
        if left < 0:
            return


def _disarmed(source: str) -> str:
    """Its frame runs no script and loads nothing. Without its links, no click leaves it either."""
    from bs4 import BeautifulSoup

    page = BeautifulSoup(source, "html.parser")
    for tag in page.select(ACTIVE):
        tag.extract()
    for tag in page.find_all():
        tag.attrs = {
            name: value
            for name, value in tag.attrs.items()
            if not POINTING.fullmatch(name) or (name == "src" and str(value).startswith("data:"))
        }
    return str(page)
