"""What notebooks show: sentences, tables, charts, evidence and widgets."""

from evallib.view import charts
from evallib.view.editor import assertion_editor, edit_picker, query_editor
from evallib.view.log import log_round
from evallib.view.parts import advice, ask, bullets, diff, edits, overview, say, table, trials
from evallib.view.review import review_screen

__all__ = [
    "advice",
    "ask",
    "assertion_editor",
    "bullets",
    "charts",
    "diff",
    "edit_picker",
    "edits",
    "log_round",
    "overview",
    "query_editor",
    "review_screen",
    "say",
    "table",
    "trials",
]
