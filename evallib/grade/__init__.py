"""Record in, verdicts out: script checks, the judge, the golden path and behaviour cases."""

from collections.abc import Callable

from evallib.grade.behaviour import judge_behaviour
from evallib.grade.trials import grade_trials
from evallib.measure import announce, probe_queries
from evallib.measure.run import Run

__all__ = ["complete", "grade_trials", "judge_behaviour"]


def complete(run: Run) -> None:
    """Measure and grade whatever is missing of the parts begun or, if none was, of them all."""
    parts = run.iteration.manifest.parts or run.iteration.available
    if run.settings.measure and run.iteration.manifest.listed_as:
        announce(run, *parts)
        steps: dict[str, Callable[[Run], object]] = {
            "triggers": probe_queries,
            "tasks": grade_trials,
            "behaviour": judge_behaviour,
        }
        for part in list(parts):
            steps[part](run)
