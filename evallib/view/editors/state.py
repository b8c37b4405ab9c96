"""What both editors keep: the rows, the page that is shown, and the author's choices so far."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

from evallib.improve.editing.saving import skill_and_suite
from evallib.settings import Settings
from evallib.store.proposals import Drafts
from evallib.store.workspace import WorkspaceState, workspace_of
from evallib.suite.text import fold, plural
from evallib.system import path_from

NO_CHANGE = "Nothing has changed, so nothing was saved."


@dataclass(eq=False, kw_only=True)
class Line:
    """One row of an editor. A save leaves it alone until the author has made a `choice`."""

    source: Literal["suite", "draft", "mined", "new"]
    identity: Hashable  # the same when the row is read again
    offer: str = ""  # a digest of what is offered on it, so that it is offered only once
    is_draft: bool = False  # whether no person has accepted it yet
    note: str = ""  # what is known of it, to help the author choose
    choice: Literal["keep", "drop"] | None = None  # to edit a row is to keep it

    @property
    def words(self) -> str:
        """What a search looks in."""
        raise NotImplementedError


Kind = TypeVar("Kind", bound=Line)


class Editor(Generic[Kind]):
    """The suite's rows, below those that are offered for it. Only `save` writes to the suite.

    No line has a held-out case, or the words of its prompt.
    """

    page_size: int

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workspace = workspace_of(settings)
        self.lines: list[Kind] = []
        self.search = ""
        self.page = 0
        self._reload()

    def _read(self, drafts: Drafts) -> list[Kind]:
        """Make a line of each row of `self.suite`, and of each offer that was not dealt with."""
        raise NotImplementedError

    def _write(self, lines: list[Kind]) -> Path | None:
        """Save the choices on these lines. Gives the file, or None if that needed no change."""
        raise NotImplementedError

    def _outcome(self) -> str:
        """Say what the suite holds after a save."""
        raise NotImplementedError

    def _reload(self, settled: list[Kind] | None = None) -> None:
        """Read the files again. Choices that are not `settled` stay as they are."""
        self.skill, self.suite = skill_and_suite(self.settings)
        with WorkspaceState.editing(self.workspace) as shared:
            shared.holdout.divide(self.suite.cases)
        self.held_out = [case for case in self.suite.cases if case.held_out]
        lines = self._read(Drafts.of(self.workspace, self.suite))
        positions = {line.identity: at for at, line in enumerate(lines)}
        others = []
        for line in self.unsaved:
            if line in (settled or ()):
                continue
            if line.identity in positions:
                lines[positions[line.identity]] = line
            else:
                others.append(line)
        self.lines = others + lines
        self.turn(0)

    @property
    def not_shown(self) -> str:
        """Say which of the suite's rows are left out, if any."""
        raise NotImplementedError

    @property
    def unsaved(self) -> list[Kind]:
        return [line for line in self.lines if line.choice]

    @property
    def found(self) -> list[Kind]:
        if not (sought := fold(self.search)):
            return self.lines
        return [line for line in self.lines if sought in fold(line.words)]

    @property
    def pages(self) -> int:
        return max(1, math.ceil(len(self.found) / self.page_size))

    @property
    def shown(self) -> list[Kind]:
        return self.found[self.page * self.page_size :][: self.page_size]

    @property
    def undecided(self) -> list[Kind]:
        """The drafts that are shown, and that the author has neither accepted nor discarded."""
        return [line for line in self.shown if line.is_draft and not line.choice]

    def turn(self, pages: int) -> None:
        self.page = max(0, min(self.page + pages, self.pages - 1))

    def find(self, text: str) -> None:
        self.search, self.page = text, 0

    def decide_shown(self, choice: Literal["keep", "drop"]) -> None:
        for line in self.undecided:
            line.choice = choice

    def put_first(self, line: Kind) -> Kind:
        self.lines.insert(0, line)
        self.find("")
        return line

    def undo(self, line: Kind) -> None:
        """Forget what was typed and chosen on a line, and show its row as the file now has it."""
        self._reload([line])

    def save(self) -> str:
        """Write every choice, or raise InputError and keep them all."""
        file = self._write(lines := self.unsaved)
        if offers := [line.offer for line in lines if line.offer]:
            with Drafts.editing(self.workspace) as drafts:
                drafts.dismissed += offers
        held_before = len(self.held_out)
        self._reload(lines)
        if file:
            said = f"Saved to {path_from(self.skill.folder, file)}. {self._outcome()}"
            if (count := len(self.held_out) - held_before) > 0:
                held = plural(count, "new case")
                said += f" It holds out {held}, to test later changes on, and no longer shows that."
            return said
        if any(line.choice == "drop" and line.source != "new" for line in lines):
            return "What you discarded will not be offered again. The suite has not changed."
        return NO_CHANGE
