"""Drafts tests with a small model, which is asked for one simple thing at a time.

Each function here replaces the `@replaceable` one of that name in `evallib.improve.drafting`.
"""

from evallib.addons.local.drafting.cases import (
    case_work,
    cases_for_untested,
    mend_cases,
    mending_work,
    new_cases,
)
from evallib.addons.local.drafting.checks import (
    draft_golden_path,
    golden_path_work,
    write_assertions,
)
from evallib.addons.local.drafting.faults import read_drafts, reading_work, review
from evallib.addons.local.drafting.queries import query_work, second_labels, write_queries

__all__ = [
    "case_work",
    "cases_for_untested",
    "draft_golden_path",
    "golden_path_work",
    "mend_cases",
    "mending_work",
    "new_cases",
    "query_work",
    "read_drafts",
    "reading_work",
    "review",
    "second_labels",
    "write_assertions",
    "write_queries",
]
