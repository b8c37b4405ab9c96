"""Keeps the view of a file within its room on a page, and says what that leaves out."""

import re
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from evallib.analyse.figures import Finding
from evallib.store.records import FolderState
from evallib.suite.text import first_few
from evallib.view.templates import macro
from evallib.view.wording import worded

MAX_TEXT = 100_000  # characters of one text, whatever the room
PRINTED_LINES, MOST_NAMED = 100, 20


def omission(code: str, **values: Any) -> str:
    """Say what is not shown and how to get it, in the words of sentences/files.yaml."""
    return worded(Finding(f"omitted.{code}", **values))


def omitted(code: str, **values: Any) -> Markup:
    return macro("omitted")(omission(code, **values))


def absent_files(state: FolderState) -> str:
    """Name the files that the agent removed, and those that it made and that cannot be shown."""
    groups = {"removed": state.removed, "not_kept": state.left_out, "bulk": list(state.bulk)}
    return " ".join(
        omission(code, names=first_few(names, MOST_NAMED), count=sum(state.bulk.values()))
        for code, names in groups.items()
        if names
    )


def size(html: str) -> int:
    return len(html.encode(errors="replace"))


def within(room: int, most: int, render: Callable[[int], Markup]) -> Markup:
    """Render `most` characters or items, and then fewer and fewer until they fit `room` bytes."""
    most = max(0, min(most, room, MAX_TEXT))
    while size(html := render(most)) > room and most:
        most = max(0, most * room * 9 // (10 * size(html)))
    return html


def text_within(room: int, text: str, render: Callable[[str], Markup], cut: str = "text") -> Markup:
    """Render as much of a text as fits. `cut` is the code that says where the rest is."""

    def start(most: int) -> Markup:
        if len(text) <= most:
            return render(text)
        return render(f"{text[:most]}…") + omitted(cut)

    return within(room, len(text), start)


def text_box(content: Markup) -> Markup:
    """Put a text in a box that scrolls. On paper it cannot, so a long one is cut and says so."""
    wrapped = len(re.sub("<[^<>]*>", "", content)) / 100 + content.count(" data-label=") / 4
    return macro("text_box")(content, content.count("\n") + wrapped > PRINTED_LINES)
