"""What people read and click: sentences, tables, charts, evidence, widgets and the page."""

from evallib.imports import forward_released
from evallib.view import charts
from evallib.view.editor import assertion_editor, edit_picker, query_editor
from evallib.view.parts import (
    ask,
    bullets,
    diff,
    edits,
    evidence,
    first_screen,
    recommendations,
    say,
    table,
)
from evallib.view.review import review_screen

__all__ = [
    "ask",
    "assertion_editor",
    "bullets",
    "charts",
    "diff",
    "edit_picker",
    "edits",
    "evidence",
    "first_screen",
    "query_editor",
    "recommendations",
    "review_screen",
    "say",
    "table",
]
__getattr__ = forward_released(__name__)
