"""Measures and grades whatever an iteration still lacks."""

from evallib.grade.behaviour import judge_behaviour
from evallib.grade.trials import grade_trials
from evallib.measure.plan import announce
from evallib.measure.probes import probe_ablations, probe_queries
from evallib.measure.run import Run


def complete(run: Run) -> None:
    """Measure and grade the parts that were begun or, if none was, every part."""
    iteration, begun = run.iteration, run.iteration.manifest.parts
    if not (run.settings.measure and iteration.manifest.listed_as):
        return
    parts = [part for part in begun if iteration.gaps([part])] if begun else iteration.available
    announce(run, *parts)
    if "triggers" in parts:
        probe_queries(run)
        probe_ablations(run)
    if "tasks" in parts:
        grade_trials(run)
    if "behaviour" in parts:
        judge_behaviour(run)
