"""Frames in; frames, estimates and findings out. Nothing here reads a file or words a sentence."""

from evallib.analyse.catalogue import collisions, crowding, fixes
from evallib.analyse.figures import Finding
from evallib.analyse.queries import misfires, sentence_effects, set_beside, suite_lacks
from evallib.analyse.trials import (
    could_turn,
    loss_by_not_loading,
    patterns,
    repeats,
    what_would_settle,
)
from evallib.imports import forward_released

__all__ = [
    "Finding",
    "collisions",
    "could_turn",
    "crowding",
    "fixes",
    "loss_by_not_loading",
    "misfires",
    "patterns",
    "repeats",
    "sentence_effects",
    "set_beside",
    "suite_lacks",
    "what_would_settle",
]
__getattr__ = forward_released(__name__, "behaviour", "conduct", "makeup", "people")
