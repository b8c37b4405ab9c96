"""The small widgets that the editors are made of."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w

from evallib.suite.text import HAN
from evallib.view.templates import part

WIDE_LETTER = re.compile(f"[{HAN}]")
LETTERS_A_ROW, MOST_ROWS = 60, 14


def styled(widget: Any, classes: str) -> Any:
    for name in classes.split():
        widget.add_class(f"ev-{name}")
    return widget


def row(*children: Any, classes: str = "") -> Any:
    return styled(w.HBox(children), f"line {classes}")


def column(*children: Any, classes: str = "") -> Any:
    return styled(w.VBox(children), f"stack {classes}")


def label(text: str, hint: str = "", *, strong: bool = False) -> Any:
    return w.HTML(part("label", text=text, hint=hint, strong=strong))


def bound(control: Any, change: Callable[[Any], object]) -> Any:
    """Have a control hand on each new value."""
    control.observe(lambda event: change(event.new), "value")
    return control


def text_box(text: str, change: Callable[[str], object], hint: str = "", classes: str = "") -> Any:
    """Make a box that is as tall as its text.

    It sends the text when it loses the focus, so that a click on Save never overtakes the typing.
    """
    widths = (len(line) + len(WIDE_LETTER.findall(line)) for line in text.split("\n"))
    rows = min(MOST_ROWS, sum(width // LETTERS_A_ROW + 1 for width in widths))
    box = w.Textarea(text, placeholder=hint, rows=rows, continuous_update=False)
    return bound(styled(box, f"grows {classes}"), change)


def refill(box: Any, children: Sequence[Any]) -> None:
    """Give a box new children, and close the old ones, which the kernel would keep for ever."""
    old, box.children = list(box.children), children
    while old:
        widget = old.pop()
        old += [*getattr(widget, "children", ()), *filter(None, [getattr(widget, "style", None)])]
        old += filter(None, [getattr(widget, "layout", None)])
        widget.close()
