"""Asks a model for something better: a description, queries, assertions and edits."""

from evallib.improve.drafts import draft_assertions, draft_queries
from evallib.improve.proposer import propose
from evallib.improve.tuning import Tuning

__all__ = ["Tuning", "draft_assertions", "draft_queries", "propose"]
