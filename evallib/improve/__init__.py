"""Asks a model for something better: a description, queries, assertions and edits."""

from evallib.improve.body import BodySearch
from evallib.improve.drafts import draft_assertions
from evallib.improve.growing import draft_cases, draft_queries
from evallib.improve.proposer import propose
from evallib.improve.tuning import Search

__all__ = ["BodySearch", "Search", "draft_assertions", "draft_cases", "draft_queries", "propose"]
