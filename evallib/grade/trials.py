"""Decides which trials are attempted and graded: those missing, more of them, or all again."""

from collections.abc import Callable, Sequence
from pathlib import Path

from evallib.errors import InputError
from evallib.forecast import LOOKS
from evallib.grade.behaviour import judge_behaviour
from evallib.grade.grader import Grader
from evallib.grade.links import link_when_measured, linking_after
from evallib.measure.agent import attempt_cases, probe_queries
from evallib.measure.plan import announce
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.iteration import Iteration
from evallib.store.snapshot import included_in, set_script_files, source_digest
from evallib.store.trials import Trial, checks_of
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case, read_cases
from evallib.suite.find import read_suite
from evallib.suite.other_tools import reader_of
from evallib.suite.parsing import load
from evallib.suite.rubric import read_rubric
from evallib.suite.suite import Suite
from evallib.suite.text import fold, plural, slug
from evallib.suite.trial_files import beside_scripts, input_roots, script_checks
from evallib.suite.unit import read_unit

IsSure = Callable[[], bool]


def complete(run: Run, *, with_links: bool = False) -> None:
    """Measure and grade the parts that were begun or, if none was, every part."""
    iteration, begun = run.iteration, run.iteration.manifest.parts
    if not (run.settings.measure and iteration.manifest.listed_as):
        return
    parts = [part for part in begun if iteration.gaps([part])] if begun else iteration.available
    linking = linking_after(run, parts) if with_links else []
    announce(run, *parts, *linking)
    if "triggers" in parts:
        probe_queries(run)
    if "tasks" in parts:
        grade_trials(run)
    if "behaviour" in parts:
        judge_behaviour(run)
    if linking:
        link_when_measured(run)


def grade_trials(run: Run, *, again: bool = False, checks_only: bool = False) -> list[Trial]:
    """Attempt and grade what is missing. A judge is paid only for what it has not answered.

    With `checks_only`, it is not graded how well the skill's steps were followed.
    """

    def grade(trial: Trial, against: Trial | None = None) -> None:
        Grader(run, trial).grade(against, checks_only=checks_only)

    iteration = run.iteration
    if not run.measuring:
        return iteration.trials()
    if not again:
        # One local model gains nothing by doing both at once, and a batch must gather first.
        is_worth_it = iteration.manifest.judge.traits.parallel or run.ledger.has_cap
        overlap = is_worth_it and not iteration.manifest.batch
        attempt_cases(run, then=grade if overlap else None)
    trials = iteration.trials()
    baselines = _baselines(run, trials)

    def is_settled(trial: Trial) -> bool:
        if not trial.grading or trial.grading.error:
            return False
        return bool(trial.grading.preference) or trial.folder not in baselines

    def work(trial: Trial) -> None:
        grade(trial, baselines.get(trial.folder))

    todo = [t for t in trials if is_gradable(run, t) and (again or not is_settled(t))]
    if not todo:
        return trials
    if script_checks(iteration.suite, [trial.case for trial in todo]):
        run.provide(checks_only=True)
    run.each("Grading", work, todo, run.workers(run.judge, choices=True))
    return iteration.trials()


def _baselines(run: Run, trials: Sequence[Trial]) -> dict[Path, Trial]:
    """With --compare, map each trial's folder to the same attempt in the baseline's arm."""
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
    """Tell whether a trial can be graded. One from another tool needs outputs and checks."""
    if trial.foreign:
        return bool(checks_of(trial.case, run.iteration.suite.rubric) and trial.files())
    return not (trial.problem or trial.bare or trial.is_lost)


# More trials, for --until-sure and --try-first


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


# Grading again, by today's checks


def revise(run: Run) -> list[str]:
    """Bring an iteration's checks up to date, so that its saved outputs can be graded again.

    They come from the files that the settings name, or else from where they first came. Give the
    notes to show the user.
    """
    iteration = run.iteration
    current = _current_suite(iteration, run.settings)
    notes = [problem.message for problem in current.problems]
    if "rubric" in current.sources:
        iteration.suite.rubric = current.rubric
    for case in iteration.suite.cases if current.cases else ():
        if revised := _same_case(case, current.cases):
            case.assertions, case.expected_output = revised.assertions, revised.expected_output
            case.golden_path, case.prompt = revised.golden_path, case.prompt or revised.prompt
            case.labelled_by = revised.labelled_by or case.labelled_by  # for its drafted scripts
        else:
            notes.append(f"No case now has the prompt of {case.title}, so it keeps its assertions.")
    rules = {(case.name, one.text): one.rule for case in current.behaviours for one in case.checks}
    for behaviour in iteration.suite.behaviours:
        for check in behaviour.checks:
            check.rule = rules.get((behaviour.name, check.text), check.rule)
    for trial in iteration.trials():  # another tool's verdicts can stand in for its lost suite
        case = trial.case
        if trial.foreign and not (case.assertions or case.expected_output):
            case.assertions = [Assertion(text=v.text, weight=v.weight) for v in trial.verdicts]
    for kind in iteration.manifest.paths.keys() & {"evals", "rubric"}:
        if source := iteration.source(kind):
            iteration.manifest.digests[f"{kind} file"] = source_digest(source)
    if current.beside:
        set_script_files(iteration, current.beside, {path.resolve() for path in current.private})
    if lost := sum(trial.is_lost for trial in iteration.trials() if not trial.problem):
        notes.append(
            f"The saved outputs of {plural(lost, 'trial')} are gone, so they are not graded again. "
            "Their verdicts stand as long as their assertions are unchanged."
        )
    elif not any(is_gradable(run, trial) for trial in iteration.trials()):
        cure = "It needs outputs, and assertions from --evals, --skill or eval_metadata.json."
        raise InputError(f"{iteration.folder} has nothing to grade. {cure}")
    return notes


def _current_suite(iteration: Iteration, given: Settings) -> Suite:
    """Read the suite as it is now on disk."""
    evals = given.evals or iteration.source("evals")
    rubric = given.rubric or iteration.source("rubric")
    folder = given.skill or iteration.source("skill")
    beside = iteration.folder.parent.parent / (iteration.manifest.skill or "_")
    if not folder and (beside / "SKILL.md").exists():
        folder = beside
    if folder:
        skill = read_unit(folder, as_plugin=bool(iteration.manifest.plugin))
        suite = read_suite(skill, evals=evals, rubric=rubric)
        suite.included = included_in(iteration)
        suite.beside = beside_scripts(suite, input_roots(suite.sources.get("evals", folder), skill))
        return suite
    suite = Suite()
    if evals:
        if reader := reader_of(document := load(evals)):
            found = reader.read_file(document, None)
            suite.cases, suite.problems = found.cases, found.problems
        else:
            suite.cases, suite.problems = read_cases(document), document.problems
        suite.beside, suite.private = beside_scripts(suite, input_roots(evals, None)), {evals}
    if rubric:
        suite.rubric, suite.sources["rubric"] = read_rubric(load(rubric)), rubric
    return suite


def _same_case(case: Case, cases: list[Case]) -> Case | None:
    """Find a saved case among today's. Its prompt must match if known, since outputs answer it."""
    if case.prompt:
        alike = [other for other in cases if fold(other.prompt) == fold(case.prompt)]
        return next((other for other in alike if other.id == case.id), alike[0] if alike else None)
    names = {slug(str(case.id)), slug(case.name)}
    return next((o for o in cases if names & {slug(str(o.id)), slug(o.name or str(o.id))}), None)
