"""What notebooks show: sentences, tables, charts, evidence and widgets."""

from evallib.view import charts
from evallib.view.editor import assertion_editor, query_editor
from evallib.view.parts import advice, ask, bullets, diff, overview, say, table, trials

__all__ = [
    "advice",
    "ask",
    "assertion_editor",
    "bullets",
    "charts",
    "diff",
    "overview",
    "query_editor",
    "say",
    "table",
    "trials",
]
