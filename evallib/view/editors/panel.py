"""The frame of an editor: a page of rows between its tools, with Save and the outcome below."""

from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import ipywidgets as w

from evallib.errors import Stop
from evallib.suite.text import plural
from evallib.view.editors.controls import bound, column, refill, row, styled
from evallib.view.editors.state import Editor, Line
from evallib.view.templates import FOLDER, part

State = TypeVar("State", bound=Editor[Any])
SOURCES = {"draft": "draft", "mined": "from a transcript", "new": "new", "suite": ""}


def tag_of(line: Line) -> str:
    """Say in a word or two what a save will do with a line, or else where it is from."""
    if line.choice == "drop":
        return "to be discarded" if line.is_draft or line.offer else "to be deleted"
    if line.choice == "keep" and line.source != "new":
        return "accepted" if line.is_draft or line.offer else "edited"
    return "draft" if line.is_draft else SOURCES[line.source]


class Panel(Generic[State]):
    noun: str

    def __init__(self, editor: State) -> None:
        self.editor = editor
        self.status = styled(w.HTML(), "grows")
        self.rows = column(classes="rows")
        self.position = w.Label()
        self.not_shown = w.HTML()
        self.search = styled(w.Text(placeholder="Search", continuous_update=False), "search")
        bound(self.search, lambda text: self.act(partial(editor.find, text)))
        self.earlier = self.button("‹", partial(editor.turn, -1), tooltip="The page before")
        self.later = self.button("›", partial(editor.turn, 1), tooltip="The next page")
        self.for_drafts = row(
            self.button("Accept all on this page", partial(editor.decide_shown, "keep")),
            self.button("Discard all on this page", partial(editor.decide_shown, "drop")),
        )
        self.add_button = self.button(f"Add a {self.noun}", self.add)
        self.tools = row(self.add_button, self.search, self.earlier, self.position, self.later)
        self.save_button = self.button("Save", self.save, button_style="primary")
        style = w.HTML(f"<style>{(FOLDER / 'editor.css').read_text(encoding='utf-8')}</style>")
        footer = row(self.save_button, self.status, style, classes="footer")
        self.widget = column(self.body(), footer, classes="editor")
        self.draw()

    def body(self) -> Any:
        return column(self.tools, self.rows, self.for_drafts, self.not_shown)

    def row_of(self, line: Any) -> Any:
        raise NotImplementedError

    def add(self) -> None:
        raise NotImplementedError

    def save(self) -> str:
        return self.editor.save()

    def button(self, text: str, action: Callable[[], str | None], **looks: Any) -> Any:
        made = w.Button(description=text, **looks)
        made.on_click(lambda _: self.act(action))
        return made

    def act(self, action: Callable[[], str | None]) -> None:
        """Do something and draw the result. If it is refused, say why and leave all as it is."""
        try:
            outcome = action()
        except Stop as fault:
            self.say(str(fault), tone="bad")
        else:
            self.draw()
            self.say(outcome or "", tone="good")

    def say(self, text: str = "", tone: str = "") -> None:
        if not text and (count := len(self.editor.unsaved)):
            text, tone = f"Not saved yet: {plural(count, self.noun)}.", "fair"
        self.status.value = part("status", text=text, tone=tone)

    def draw(self) -> None:
        editor = self.editor
        rows = [self.row_of(line) for line in editor.shown]
        empty = "Nothing has those words." if editor.search else f"There is no {self.noun} yet."
        refill(self.rows, rows or [w.Label(empty)])
        first = editor.page * editor.page_size
        self.position.value = f"{first + bool(rows)}–{first + len(rows)} of {len(editor.found)}"
        self.earlier.disabled = editor.page == 0
        self.later.disabled = editor.page == editor.pages - 1
        self.search.value = editor.search
        hint = editor.not_shown and f"Not shown: {editor.not_shown}"
        self.not_shown.value = part("label", text="", hint=hint)
        self.for_drafts.layout.display = None if editor.undecided else "none"

    def choices(self, line: Line) -> list[Any]:
        """Make the buttons of a row. Call `show_choices` whenever its line changes."""
        drop = "Discard" if line.is_draft or line.offer else "Delete"
        return [
            self.button("Accept", partial(setattr, line, "choice", "keep")),
            self.button("Undo", partial(self.editor.undo, line)),
            self.button(drop, partial(setattr, line, "choice", "drop")),
        ]

    def show_choices(self, line: Line, buttons: list[Any]) -> None:
        wanted = (line.is_draft and not line.choice, line.choice, line.choice != "drop")
        for button, is_wanted in zip(buttons, wanted, strict=True):
            button.layout.display = None if is_wanted else "none"
