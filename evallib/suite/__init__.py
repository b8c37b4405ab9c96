"""What the author writes: the skill, its queries, cases and rubric, and their lint."""

from evallib.suite.lint import effort
from evallib.suite.split import smallest_gain
from evallib.suite.transcripts import mine

__all__ = ["effort", "mine", "smallest_gain"]
