"""Record in, verdicts out: script checks, the judge and the golden path."""

from evallib.grade.trials import complete, grade_trials

__all__ = ["complete", "grade_trials"]
