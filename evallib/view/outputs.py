"""Shows the replies and files of a trial, within a given room, as HTML in which no script runs."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from markupsafe import Markup

from evallib.analyse.advice import row_anchor
from evallib.grade.trial_output import TrialOutput
from evallib.rendering import drawing_of, is_drawn, text_of
from evallib.rendering.images import IMAGES
from evallib.store.homes import INSTALLED
from evallib.suite.text import changed_lines
from evallib.suite.trial_files import named_files
from evallib.view.downloads import Downloads
from evallib.view.file_views import FileView, markdown
from evallib.view.linked_files import LinkedFiles
from evallib.view.omissions import MAX_TEXT, absent_files, size, text_within, within
from evallib.view.templates import macro

ROOM = 2_000_000  # bytes of the page for one trial's files
BRIEF = 2_000  # a room that is enough for the start of a reply, and for links to the files
LEAST_BLOCK = 1_000  # bytes, below which a file is only named
MAX_INPUTS, MAX_NAMED = 20, 500


@dataclass
class Viewer:
    """Renders a trial's output within `room` bytes, for the report and the review form."""

    output: TrialOutput
    inputs: Path  # the folder of the case's input files, as the agent was given them
    room: int = ROOM
    page: Path | None = None  # the report's folder; without one, nothing may tell the arm
    anchor: str = ""
    serve: Callable[[Path], str] | None = None  # gives a file's address on the form's server

    def render(self) -> Markup:
        """Render the output files, and then the reply."""
        output, downloads = self.output, Downloads(self.page, self.serve)
        beside = cache(partial(output.by_place, self.inputs))

        def block(name: str, room: int) -> Markup:
            file, place = output.files[name], output.place(name)
            draw = partial(output.drawing, name, inputs=self.inputs)
            view = FileView(file, place, draw, beside, self._hide)
            show = partial(self._with_changes, view)
            return _block(self._hide(place), file, show, room, downloads, self._anchor_of(name))

        closing = self._other_work(self.room // 4)
        if output.events is not None or not (output.files or closing):
            closing += self._reply(beside, self.room // 3 if output.files else self.room * 3 // 4)
        room = self.room - size(closing)
        wanted = sorted(output.shown, key=_reading_order)
        return _files(output.files, wanted, block, room, downloads, self._hide) + closing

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

    def _hide(self, text: str) -> str:
        return text if self.page else without_skill_paths(text)

    def _reply(self, beside: Callable[[], Mapping[str, Path]], room: int) -> Markup:
        text, room = self._hide(self.output.reply) or "(none)", room - 100
        content = markdown(text, "", LinkedFiles(beside, room), room, cut="reply")
        return macro("file")("Reply", content, self._anchor_of("reply"))

    def _other_work(self, room: int) -> Markup:
        """Render the work that no file shows, and what the agent did in git."""
        state = self.output.state
        html = macro("omitted")(self._hide(absent_files(state)))
        if state.git:
            git = partial(macro("git"), [*map(self._hide, state.git_changes)])
            html += text_within(room, self._hide(state.git), git, cut="git")
        return html

    def _with_changes(self, view: FileView, room: int) -> Markup:
        """Render a file, after the lines that the agent changed in it if it was there before."""
        folders = filter(None, [self.output.before, self.inputs])
        original = next(filter(Path.is_file, (folder / view.place for folder in folders)), None)
        if room <= BRIEF or not original or not (diff := self._hide(_diff(original, view.file))):
            return view.render(room)
        patch = text_within(room // 2, diff, lambda text: macro("patch")(text.splitlines()))
        return macro("edited")(patch, view.render(room - size(patch) - 100))


def render_inputs(
    folder: Path,
    room: int = ROOM,
    page: Path | None = None,
    serve: Callable[[Path], str] | None = None,
) -> Markup:
    """Render a case's input files. The other arguments are those of a `Viewer`."""
    files = named_files(folder, limited=False)
    downloads = Downloads(page, serve)

    def block(name: str, room: int) -> Markup:
        draw = partial(drawing_of, files[name], beside=files)
        view = FileView(files[name], name, draw, lambda: files)
        return _block(name, view.file, view.render, room, downloads)

    return _files(files, list(files)[:MAX_INPUTS], block, room, downloads)


def without_skill_paths(text: str) -> str:
    """Hide the paths into skills and plugins, which could tell a reviewer the arm."""
    if not INSTALLED.search(text):
        return text
    return re.sub(rf"[\w./~-]{{0,300}}{INSTALLED.pattern}\S*", "…", text)


def _reading_order(name: str) -> tuple[bool, bool, bool]:
    """Put a site's front page first, then documents, and then the pictures that they may hold."""
    path = Path(name.lower())
    is_image = path.suffix in (*IMAGES, ".svg")
    is_document = path.suffix == ".md" or (is_drawn(path) and not is_image)
    return path.name != "index.html", not is_document, not is_image


def _files(
    files: Mapping[str, Path],
    wanted: Sequence[str],
    block: Callable[[str, int], Markup],
    room: int,
    downloads: Downloads,
    hide: Callable[[str], str] = str,
) -> Markup:
    """Share a room among files. The first of those `wanted` get a block, and the rest a link."""
    is_roomy = len(files) == len(wanted) <= room // LEAST_BLOCK
    shown = wanted if is_roomy else wanted[: room // 2 // LEAST_BLOCK]
    rest = [name for name in dict.fromkeys([*wanted, *files]) if name not in shown]
    link = cache(lambda name: downloads.link(files[name], 0))

    def links(most: int) -> Markup:
        named = [(hide(name), link(name)) for name in rest[:most]]
        folder = downloads.place_of(files[rest[most]]) if rest[most:] else ""
        return macro("more_files")(named, len(rest) - most, posixpath.dirname(folder))

    most = min(len(rest), MAX_NAMED, room // 100)
    listing = within(room // 2 if shown else room, most, links) if rest else Markup()
    room -= size(listing)

    blocks: dict[str, Markup] = {}  # the least needy go first, and leave the others what is over
    for name in sorted(shown, key=lambda name: (is_drawn(files[name]), files[name].stat().st_size)):
        blocks[name] = block(name, room // (len(shown) - len(blocks)))
        room -= size(blocks[name])
    return Markup().join(blocks[name] for name in shown) + listing


def _block(
    title: str,
    file: Path,
    show: Callable[[int], Markup],
    room: int,
    downloads: Downloads,
    anchor: str = "",
) -> Markup:
    """Frame the view of a file. The file itself goes into the page if the view leaves it room."""
    room -= 400 + 6 * size(title)  # for the frame, and for a link into the workspace
    content = show(room)
    link = downloads.link(file, room - size(content))
    return macro("file")(title, content, anchor, link, file.stat().st_size)


def _diff(original: Path, edited: Path) -> str:
    before, after = (text_of(file, MAX_TEXT) for file in (original, edited))
    if not (before and after):
        return ""
    texts = ((one.source or one.plain)[:MAX_TEXT] for one in (before, after))
    return "\n".join(changed_lines(*texts))
