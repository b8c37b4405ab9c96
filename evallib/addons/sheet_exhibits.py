"""Turns a case's inputs and a trial's outputs into the texts and pictures of a review sheet."""

import base64
import io
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from evallib.grade.trial_output import SHOWN_BYTES, TrialOutput
from evallib.rendering import Drawing, drawing_of, is_drawn, text_of
from evallib.store.files import write
from evallib.store.trials import Trial
from evallib.suite.text import digest, width_of
from evallib.suite.trial_files import named_files
from evallib.view.file_views import first_pages, not_drawn
from evallib.view.omissions import absent_files, omission
from evallib.view.outputs import MAX_INPUTS, without_skill_paths

RESULT_LINES, TASK_LINES = 250, 60  # in one cell, which then stays under Excel's limit
FEW_LINES = 20


@dataclass
class Attachments:
    """The zip beside a sheet. Nothing in its names or dates tells an arm."""

    archive: Path
    contents: dict[str, Path | str] = field(default_factory=dict)

    def add(self, name: str, content: Path | str) -> str:
        """Take in a file or a text, and say where it is."""
        self.contents[name] = content
        return omission("attached", name=name, archive=self.archive.name)

    def write(self) -> list[Path]:
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for name, content in sorted(self.contents.items()):
                data = content.read_bytes() if isinstance(content, Path) else content
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return [write(self.archive, packed.getvalue())] if self.contents else []


@dataclass
class Exhibit:
    """What one column shows of one output: pictures, and under them a cell of text."""

    attached: Attachments
    folder: str  # its folder in the zip
    width: int  # of the column, in characters
    parts: list[str] = field(default_factory=list)
    pictures: list[tuple[str, bytes]] = field(default_factory=list)  # each with its caption

    @property
    def text(self) -> str:
        return "\n\n".join(self.parts)

    @property
    def lines(self) -> int:
        return lines_of(self.text, self.width)

    def add_text(
        self, head: str, name: str, text: str, lines: int, file: Path | None = None
    ) -> None:
        """Add the first lines of a text. If there are more, attach it, or the file that has it."""
        text = without_skill_paths(text)
        if cut := next(islice(_line_starts(text, self.width), lines, None), 0):
            place = self.attached.add(f"{self.folder}/{name}", file or text)
            text = f"{text[:cut].rstrip()}\n[{omission('cell')} {place}]"
        self.parts.append(f"{head}\n{text}".strip())

    def add_files(
        self,
        files: Mapping[str, Path],
        shown: Sequence[str],
        draw: Callable[[str, int, int], Drawing],
        lines: int,
        room: int,
    ) -> None:
        """Add the files that are to be `shown`, in so many lines and bytes. Attach them all."""
        places = {
            name: self.attached.add(f"{self.folder}/files/{_blind_name(name)}", file)
            for name, file in files.items()
        }
        drawn = [name for name in shown if is_drawn(files[name])]
        for name in shown:
            file, title = files[name], _blind_name(name)
            text, notes = text_of(file, SHOWN_BYTES), []
            if name in drawn:
                drawing = first_pages(partial(draw, name), file, room // len(drawn))
                for number, picture in enumerate(drawing.pictures, 1):
                    caption = f"{title}, page {number}" if drawing.pages > 1 else title
                    self.pictures.append((caption, base64.b64decode(picture.data)))
                notes = [without_skill_paths(not_drawn(drawing, file)), places[name]]
            elif not file.stat().st_size:
                notes = [omission("empty")]
            elif not text:
                notes = [omission("unknown"), places[name]]
            head = " ".join(filter(None, [f"[{title}]", *notes]))
            words = (text.annotated or text.plain) if text else ""
            self.add_text(head, f"files/{title}", words, max(2, lines // len(shown)), file)
        if rest := len(files) - len(shown):
            archive = self.attached.archive.name
            self.parts.append(omission("more", count=rest, name=self.folder, archive=archive))


def task_of(trial: Trial, inputs: Path, attached: Attachments, width: int, room: int) -> Exhibit:
    """Give what the agent was asked, and the files that it was given."""
    case, files = trial.case, named_files(inputs, limited=False)
    task = Exhibit(attached, f"case-{digest(str(case.id))[:8]}", width)
    task.add_text(
        "", "task.txt", "\n\n".join([case.prompt, *case.conditions.follow_ups]), TASK_LINES
    )

    def draw(name: str, most: int, limit: int) -> Drawing:
        return drawing_of(files[name], most, limit, files)

    task.add_files(files, list(files)[:MAX_INPUTS], draw, TASK_LINES, room)
    return task


def result_of(
    trial: Trial, name: str, inputs: Path, attached: Attachments, width: int, room: int
) -> Exhibit:
    """Give the files that the agent made, what else it changed, and its reply."""
    output, result = TrialOutput.of(trial), Exhibit(attached, name, width)
    draw, lines = partial(output.drawing, inputs=inputs), RESULT_LINES * 2 // 3
    result.add_files(output.files, output.shown, draw, lines, room)
    if other_work := "\n".join([*output.state.git_changes, absent_files(output.state)]).strip():
        result.add_text("[other work]", "other-work.txt", other_work, FEW_LINES)
    result.add_text(
        "[reply]", "reply.txt", output.reply, max(FEW_LINES, RESULT_LINES - result.lines)
    )
    return result


def lines_of(text: str, width: int) -> int:
    """Count the lines that a text takes in a column of so many characters."""
    return sum(1 for _ in _line_starts(text, width))


def _blind_name(name: str) -> str:
    """Hide a path into the skill, and still tell one such file from another."""
    return name if without_skill_paths(name) == name else digest(name)[:8] + Path(name).suffix


def _line_starts(text: str, width: int) -> Iterator[int]:
    """Give the position of each line in a column, allowing for the room that wrapping wastes."""
    used = width
    for at, character in enumerate(text):
        if used >= width * 0.9:
            yield at
            used = 0
        used += width if character == "\n" else width_of(character)
