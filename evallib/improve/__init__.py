"""Asks a model for something better: a description, queries, assertions and edits."""

from evallib.improve.body import BodySearch, has_fallen
from evallib.improve.description import Search, queries_needed, scores_by_side
from evallib.improve.drafting.checks import draft_assertions
from evallib.improve.growing import draft_cases, draft_queries
from evallib.improve.proposer import propose

__all__ = [
    "BodySearch",
    "Search",
    "draft_assertions",
    "draft_cases",
    "draft_queries",
    "has_fallen",
    "propose",
    "queries_needed",
    "scores_by_side",
]
