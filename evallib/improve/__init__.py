"""Asks a model for something better: a description, queries, cases and assertions."""

from evallib.improve.drafts import draft_assertions, draft_cases, draft_golden_path, draft_queries
from evallib.improve.proposer import propose
from evallib.improve.scaffold import save_assertions
from evallib.improve.tuning import Tuning

__all__ = [
    "Tuning",
    "draft_assertions",
    "draft_cases",
    "draft_golden_path",
    "draft_queries",
    "propose",
    "save_assertions",
]
