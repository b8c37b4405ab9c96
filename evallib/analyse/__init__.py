"""Verdicts in, DataFrames out: rates, intervals, the score and what to do next."""

from evallib.analyse import conduct, makeup
from evallib.analyse.answers import compare
from evallib.analyse.catalogue import Catalogue
from evallib.analyse.diagnosis import dependence, diagnose, unseen
from evallib.analyse.results import Results
from evallib.analyse.summary import save_summary
from evallib.analyse.tasks import trial_table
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
    "breakdown",
    "compare",
    "conduct",
    "dependence",
    "diagnose",
    "listing_table",
    "makeup",
    "query_rates",
    "save_summary",
    "tier_sentence",
    "trial_table",
    "trigger_metrics",
    "unseen",
]
