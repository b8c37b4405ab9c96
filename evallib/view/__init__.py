"""What people read and click: sentences, tables, charts, evidence, widgets and the page."""

from evallib.imports import forward_released
from evallib.view import charts
from evallib.view.attempts import evidence
from evallib.view.diffs import diff, skill_changes
from evallib.view.editor import (
    assertion_editor,
    case_editor,
    edit_picker,
    label_editor,
    query_editor,
)
from evallib.view.parts import (
    ask,
    bullets,
    edits,
    first_screen,
    recommendations,
    say,
    table,
)
from evallib.view.review import revealed, review_screen

__all__ = [
    "ask",
    "assertion_editor",
    "bullets",
    "case_editor",
    "charts",
    "diff",
    "edit_picker",
    "edits",
    "evidence",
    "first_screen",
    "label_editor",
    "query_editor",
    "recommendations",
    "revealed",
    "review_screen",
    "say",
    "skill_changes",
    "table",
]
__getattr__ = forward_released(__name__)
