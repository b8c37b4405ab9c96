"""Shows the replies and files that trials produced, as HTML in which no script can run."""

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

from evallib.analyse.advice import row_anchor
from evallib.grade.trial_output import SHOWN_BYTES, TrialOutput
from evallib.rendering import READERS, DocumentLine, FileText, Picture, pictures_of, text_of
from evallib.store.homes import INSTALLED
from evallib.suite.tables import separator_of
from evallib.suite.text import changed_lines
from evallib.suite.trial_files import named_files
from evallib.view.templates import macro

MAX_TEXT, MAX_ROWS, MAX_PAGES, MAX_INPUTS = 100_000, 200, 6, 20
ROOM = 2_000_000  # bytes of the page for one trial's files
BRIEF = 2_000  # with no more bytes of room than this, documents and pictures are only named
INERT = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
INERT.disable(["link", "image", "autolink", "reference"])
ACTIVE = "script, link, meta, base, iframe, frame, object, embed, portal, animate, set"
POINTING = re.compile(r"(.*:)?(href|src|srcset|action|formaction|ping|poster|background)|on.*")
CUT = "\n[… cut here. The file has the rest.]"


@dataclass
class Viewer:
    """Renders a trial's output within a budget of bytes, for the report and the review screen."""

    output: TrialOutput
    inputs: Path  # the folder of the case's input files, as the agent was given them
    room: int = ROOM
    home: str = ""  # the trial's folder, which a blind review must not name
    anchor: str = ""

    def render(self) -> Markup:
        """Render the output files, and then the reply."""
        output, share = self.output, self.room // (len(self.output.shown) + 1)
        blocks = [self._file(name, share) for name in output.shown]
        notes = [f"It removed {name}." for name in output.state.removed[:MAX_INPUTS]]
        if more := len(output.files) - len(output.shown):
            notes.append(f"There are {more:,} more files in {self.home or 'its folder'}.")
        blocks += [Markup('<p class="quiet">{}</p>').format(note) for note in notes]
        if output.state.git:
            hide = str if self.home else without_skill_paths
            changes, log = map(hide, output.state.git_changes), hide(output.state.git)
            blocks.append(macro("git")(list(changes), _cut(log, share)))
        if output.events is not None or not blocks:
            reply = output.reply if self.home else without_skill_paths(output.reply)
            content = _markdown(reply or "(none)", share)
            blocks.append(macro("file")("Reply", content, self._anchor_of("reply")))
        return Markup().join(blocks)

    def source_of(self, evidence: str) -> str:
        """Find the id of the step, file or reply that a verdict's evidence begins by naming."""
        events, shown = self.output.events, self.output.shown
        if step := re.match(r"(?i)(?:\w+ )?events? (\d+)", evidence):
            return f"{self.anchor}-step-{step[1]}" if 0 < int(step[1]) <= len(events or ()) else ""
        named = evidence.removeprefix("file ").removeprefix("outputs/")
        if name := max(filter(named.startswith, shown), default="", key=len):
            return self._anchor_of(name)
        is_reply = events is not None and re.match(r"(The )?reply\b", evidence)
        return self._anchor_of("reply") if is_reply else ""

    def _anchor_of(self, name: str) -> str:
        return self.anchor and row_anchor(self.anchor, name)

    def _file(self, name: str, share: int) -> Markup:
        file, place = self.output.files[name], self.output.place(name)
        content, original = _render_file(file, share, blind=not self.home), self.inputs / place
        if self.output.before and (self.output.before / place).is_file():
            original = self.output.before / place
        if share > BRIEF and original.is_file() and (lines := _diff_lines(original, file, share)):
            content = macro("edited")(lines, content)
        path = self.home and f"{self.home}/outputs/{name}"
        return _file_block(place, file, content, share, path, self._anchor_of(name))


def render_inputs(folder: Path, room: int = ROOM, home: str = "") -> Markup:
    """Render a case's input files. `home` is how the page names their folder, if it may."""
    files = named_files(folder, limited=False) if folder.is_dir() else {}
    share = room // max(1, min(len(files), MAX_INPUTS))
    blocks = [
        _file_block(name, file, _render_file(file, share), share, home and f"{home}/{name}")
        for name, file in islice(files.items(), MAX_INPUTS)
    ]
    if len(files) > MAX_INPUTS:
        blocks.append(Markup("<p>And {} more.</p>").format(len(files) - MAX_INPUTS))
    return Markup().join(blocks)


def without_skill_paths(text: str) -> str:
    """Hide the paths into skills and plugins, which could tell a reviewer the arm."""
    return re.sub(rf"[\w./~-]{{0,300}}{INSTALLED.pattern}\S*", "…", text)


def _diff_lines(original: Path, edited: Path, room: int) -> list[str]:
    """List the lines that the agent changed in an input file."""
    before, after = (text_of(file, MAX_TEXT) for file in (original, edited))
    if not (before and after):
        return []
    texts = ((one.source or one.plain)[:MAX_TEXT] for one in (before, after))
    return _cut("\n".join(changed_lines(*texts)), room).splitlines()


def _file_block(
    title: str, file: Path, content: Markup, room: int, path: str, anchor: str = ""
) -> Markup:
    """Frame a rendered file. If it fits it can be saved from the page; else its path is given."""
    size = file.stat().st_size
    fits = room > max(BRIEF, 3 * size)
    data = base64.b64encode(file.read_bytes()).decode() if fits else None
    return macro("file")(title, content, anchor, file.name, size, data, path)


def _cut(text: str, room: int) -> str:
    most = min(MAX_TEXT, room // 3)
    return text if len(text) <= most else text[:most] + CUT


def _markdown(text: str, room: int) -> Markup:
    return Markup('<div class="prose">{}</div>').format(Markup(INERT.render(_cut(text, room))))


def _render_file(file: Path, room: int, *, blind: bool = False) -> Markup:
    """Render a file as pictures or as text, or as nothing if there is no room or no way."""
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
    if blind and INSTALLED.search(text.source or text.plain):
        text = _hide_skill_paths(text)
    return _render_text(text, suffix, room)


def _hide_skill_paths(text: FileText) -> FileText:
    hide = without_skill_paths
    lines = [
        line._replace(text=hide(line.text), cells=tuple(map(hide, line.cells)))
        for line in text.lines
    ]
    return FileText(hide(text.plain), text.marked, text.source and hide(text.source), lines=lines)


def _render_text(text: FileText, suffix: str, room: int) -> Markup:
    """Render text as a web page, a document, Markdown, a table or plain text."""
    if text.source and len(text.source) <= room // 2:
        return macro("web_page")(_without_active_parts(text.source))
    if text.lines:
        return macro("document")(_runs_of_lines(text.lines, room))
    if suffix in (".md", ".markdown"):
        return _markdown(text.plain, room)
    plain = text.plain
    with suppress(csv.Error, ValueError, RecursionError):
        if suffix in (".csv", ".tsv"):
            table = plain[:MAX_TEXT]
            rows = csv.reader(io.StringIO(table), delimiter=separator_of(table))
            lines = [DocumentLine("".join(row), cells=tuple(row)) for row in rows if row]
            return macro("document")(_runs_of_lines(lines, room))
        if suffix == ".json" and "\n" not in plain.strip():
            plain = json.dumps(json.loads(plain), ensure_ascii=False, indent=2)
    return Markup("<pre>{}</pre>").format(_cut(plain, room))


def _runs_of_lines(lines: Sequence[DocumentLine], room: int) -> Iterator[list[DocumentLine]]:
    """Group lines into tables and other text. A long table leaves room for what follows."""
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


def _without_active_parts(source: str) -> str:
    """Strip a web page of its scripts and links. Its frame also forbids it to load anything."""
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
