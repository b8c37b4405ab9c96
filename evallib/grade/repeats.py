"""Adds trials of the same cases until the answer is sure, for --until-sure and --try-first."""

from collections.abc import Callable

from evallib.forecast import LOOKS
from evallib.grade.trials import grade_trials
from evallib.measure.run import Run

IsSure = Callable[[], bool]


def plan_next_look(run: Run, is_sure: IsSure) -> bool:
    """Plan the next batch of trials, and tell whether there is one. Unfinished work goes first."""
    iteration, manifest = run.as_begun("tasks"), run.iteration.manifest
    if manifest.deterministic or len(manifest.arms) < 2 or not (trials := iteration.trials()):
        return False
    if not any(trial.trace for trial in trials):
        count = LOOKS[0]
    elif any(trial.gap for trial in trials) or manifest.trials >= LOOKS[-1] or is_sure():
        return False
    else:
        count = next(look for look in LOOKS if look > manifest.trials)
    manifest.looked = True
    manifest.trials = max(manifest.trials, count)
    return True


def until_sure(run: Run, is_sure: IsSure) -> None:
    """Add and grade trials until the answer is sure, a cap is reached or calls fail."""
    plan_next_look(run, is_sure)
    while True:
        trials = grade_trials(run)
        is_cut_short = not run.measuring or any(trial.gap for trial in trials)
        if is_cut_short or not plan_next_look(run, is_sure):
            return
