"""What people read and click: sentences, tables, charts, evidence, widgets and the page."""

from evallib.view import charts
from evallib.view.cases import before_and_after, evidence
from evallib.view.decisions import apply_button, label_editor, tuning_answer
from evallib.view.diffs import diff, file_diffs, skill_changes
from evallib.view.editors.opening import assertion_editor, case_editor, query_editor
from evallib.view.overview import first_screen, linked_evidence, recommendations, verdict
from evallib.view.parts import ask, bullets, replies_to_add, say
from evallib.view.proposals import edit_picker, edits
from evallib.view.requests import misfires, request_results
from evallib.view.review_widget import revealed, review_screen
from evallib.view.skill_map import skill_map
from evallib.view.tables import table

__all__ = [
    "apply_button",
    "ask",
    "assertion_editor",
    "before_and_after",
    "bullets",
    "case_editor",
    "charts",
    "diff",
    "edit_picker",
    "edits",
    "evidence",
    "file_diffs",
    "first_screen",
    "label_editor",
    "linked_evidence",
    "misfires",
    "query_editor",
    "recommendations",
    "replies_to_add",
    "request_results",
    "revealed",
    "review_screen",
    "say",
    "skill_changes",
    "skill_map",
    "table",
    "tuning_answer",
    "verdict",
]
