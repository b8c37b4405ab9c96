"""Reads and checks what the author writes: the skill, and its tests, which are called its suite."""

from evallib.suite.lint import effort
from evallib.suite.split import smallest_gain
from evallib.suite.transcripts import mine

__all__ = ["effort", "mine", "smallest_gain"]
