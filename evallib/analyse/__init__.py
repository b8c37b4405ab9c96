"""Frames in; frames, estimates and findings out. Nothing here reads a file or words a sentence."""

from evallib.analyse.catalogue import collisions, crowding, fixes
from evallib.analyse.figures import Finding
from evallib.analyse.gains import (
    arm_rate,
    bounded,
    could_turn,
    gain,
    repeats,
    trial_rates,
    what_would_settle,
)
from evallib.analyse.queries import misfires, sentence_effects, set_beside, suite_lacks
from evallib.analyse.trials import loss_by_not_loading, patterns

__all__ = [
    "Finding",
    "arm_rate",
    "bounded",
    "collisions",
    "could_turn",
    "crowding",
    "fixes",
    "gain",
    "loss_by_not_loading",
    "misfires",
    "patterns",
    "repeats",
    "sentence_effects",
    "set_beside",
    "suite_lacks",
    "trial_rates",
    "what_would_settle",
]
