"""The calculations that notebooks call. They take DataFrames, and give figures and findings.

A finding is a code with values, which `view/` words. Nothing here reads a file or calls a model.
"""

from evallib.analyse.catalogue import catalogue_answer, collisions, fixes
from evallib.analyse.decision import Reason
from evallib.analyse.figures import Finding
from evallib.analyse.gains import (
    against_no_skill,
    arm_rate,
    bounded,
    could_turn,
    gain,
    loss_by_not_loading,
    patterns,
    placement,
    repeats,
    trial_rates,
    what_would_settle,
)
from evallib.analyse.queries import (
    crowding,
    misfires,
    sentence_effects,
    set_beside,
    suite_lacks,
)
from evallib.analyse.scores import (
    breakdown,
    compliance,
    faults,
    mean_score,
    missed_targets,
    overall,
    quality,
    with_worth,
)
from evallib.analyse.standings import (
    both_ways,
    links_by_case,
    passage_answers,
    passage_standings,
    sides,
    skill_map,
)

__all__ = [
    "Finding",
    "Reason",
    "against_no_skill",
    "arm_rate",
    "both_ways",
    "bounded",
    "breakdown",
    "catalogue_answer",
    "collisions",
    "compliance",
    "could_turn",
    "crowding",
    "faults",
    "fixes",
    "gain",
    "links_by_case",
    "loss_by_not_loading",
    "mean_score",
    "misfires",
    "missed_targets",
    "overall",
    "passage_answers",
    "passage_standings",
    "patterns",
    "placement",
    "quality",
    "repeats",
    "sentence_effects",
    "set_beside",
    "sides",
    "skill_map",
    "suite_lacks",
    "trial_rates",
    "what_would_settle",
    "with_worth",
]
