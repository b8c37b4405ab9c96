"""Verdicts in, DataFrames out: rates, intervals, the score and what to do next."""

from evallib.analyse import behaviour, conduct, makeup, people
from evallib.analyse.answers import compare
from evallib.analyse.catalogue import Catalogue
from evallib.analyse.diagnosis import dependence, diagnose, unseen
from evallib.analyse.results import Results
from evallib.analyse.summary import save_summary, spending
from evallib.analyse.tasks import trial_table
from evallib.analyse.trend import Trend
from evallib.analyse.triggers import (
    breakdown,
    listing_table,
    query_rates,
    tier_sentence,
    trigger_metrics,
)

__all__ = [
    "Catalogue",
    "Results",
    "Trend",
    "behaviour",
    "breakdown",
    "compare",
    "conduct",
    "dependence",
    "diagnose",
    "listing_table",
    "makeup",
    "people",
    "query_rates",
    "save_summary",
    "spending",
    "tier_sentence",
    "trial_table",
    "trigger_metrics",
    "unseen",
]
