"""Grades each trial: its output against the assertions, and its conduct against the skill."""

from collections.abc import Sequence

from evallib.grade.grader import Grader
from evallib.measure.run import Run
from evallib.measure.trials import attempt_cases
from evallib.store.trials import Trial, checks_of
from evallib.suite.inputs import script_checks


def grade_trials(run: Run, *, again: bool = False) -> list[Trial]:
    """Attempt and grade what is missing. A judge is paid only for what it has not answered."""
    iteration = run.iteration
    if run.measuring and not again:
        # One local model gains nothing by doing both at once, and a batch must gather first.
        is_worth_it = iteration.manifest.judge_traits.parallel or run.ledger.has_cap
        overlap = is_worth_it and not iteration.manifest.batch
        attempt_cases(run, then=(lambda trial: Grader(run, trial).grade()) if overlap else None)
    trials = iteration.trials()
    if not run.measuring:
        return trials
    baselines = _baselines(run, trials)

    def is_settled(trial: Trial) -> bool:
        if not trial.grading or trial.grading.error:
            return False
        return bool(trial.grading.preference) or trial.folder not in baselines

    def work(trial: Trial) -> None:
        Grader(run, trial).grade(against=baselines.get(trial.folder))

    todo = [t for t in trials if is_gradable(run, t) and (again or not is_settled(t))]
    if todo:
        if script_checks(iteration.suite, [trial.case for trial in todo]):
            run.provide(checks_only=True)
        run.each("Grading", work, todo, run.workers(run.judge, choices=True))
        return iteration.trials()
    return trials


def _baselines(run: Run, trials: Sequence[Trial]) -> dict[object, Trial]:
    """With --compare, the baseline's trial of the same case and number, by each one's folder."""
    manifest = run.iteration.manifest
    if not manifest.compare or len(manifest.arms) < 2:
        return {}
    sound = [trial for trial in trials if not (trial.problem or trial.bare or trial.is_lost)]
    theirs = {(t.case.id, t.number): t for t in sound if t.arm == manifest.arms[1]}
    return {
        trial.folder: theirs[trial.case.id, trial.number]
        for trial in sound
        if trial.arm == manifest.arms[0] and (trial.case.id, trial.number) in theirs
    }


def is_gradable(run: Run, trial: Trial) -> bool:
    """Another tool's verdicts stay where there is no output, or nothing to grade it by."""
    if trial.foreign:
        return bool(checks_of(trial.case, run.iteration.suite.rubric) and trial.files())
    return not (trial.problem or trial.bare or trial.is_lost)
