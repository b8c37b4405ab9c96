"""Brings an iteration's assertions up to date, so that its saved outputs can be graded again."""

from evallib.errors import InputError
from evallib.grade.trials import is_gradable
from evallib.measure.run import Run
from evallib.settings import Settings
from evallib.store.iteration import Iteration
from evallib.store.workspace import included_in, set_beside, source_digest
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case, read_cases
from evallib.suite.documents import load
from evallib.suite.find import read_suite
from evallib.suite.inputs import beside_scripts, input_roots
from evallib.suite.other_tools import reader_of
from evallib.suite.rubric import read_rubric
from evallib.suite.skill import read_skill
from evallib.suite.text import fold, plural, slug
from evallib.suite.whole import Suite


def revise(run: Run) -> list[str]:
    """Take assertions and rubric from the given files, or else from where they first came."""
    iteration = run.iteration
    current = _current(iteration, run.settings)
    notes = [problem.message for problem in current.problems]
    if "rubric" in current.sources:
        iteration.suite.rubric = current.rubric
    for case in iteration.suite.cases if current.cases else ():
        if twin := _twin(case, current.cases):
            case.assertions, case.expected_output = twin.assertions, twin.expected_output
            case.golden_path, case.prompt = twin.golden_path, case.prompt or twin.prompt
        else:
            notes.append(f"No case now has the prompt of {case.title}, so it keeps its assertions.")
    for trial in iteration.trials():
        if (
            trial.foreign
            and trial.grading
            and not (trial.case.assertions or trial.case.expected_output)
        ):
            verdicts = trial.grading.expectations
            trial.case.assertions = [
                Assertion(text=one.text, weight=one.weight) for one in verdicts
            ]
    for kind in iteration.manifest.paths.keys() & {"evals", "rubric"}:
        if source := iteration.source(kind):
            iteration.manifest.digests[f"{kind} file"] = source_digest(source)
    if current.beside:
        set_beside(iteration, current.beside, {path.resolve() for path in current.private})
    if lost := sum(trial.is_lost for trial in iteration.trials() if not trial.problem):
        notes.append(
            f"The saved outputs of {plural(lost, 'trial')} are gone, so they are not graded again. "
            "Their verdicts stand as long as their assertions are unchanged."
        )
    elif not any(is_gradable(run, trial) for trial in iteration.trials()):
        cure = "It needs outputs, and assertions from --evals, --skill or eval_metadata.json."
        raise InputError(f"{iteration.folder} has nothing to grade. {cure}")
    return notes


def _current(iteration: Iteration, given: Settings) -> Suite:
    evals = given.evals or iteration.source("evals")
    rubric = given.rubric or iteration.source("rubric")
    folder = given.skill or iteration.source("skill")
    beside = iteration.folder.parent.parent / (iteration.manifest.skill or "_")
    if not folder and (beside / "SKILL.md").exists():
        folder = beside
    if folder:
        suite = read_suite(skill := read_skill(folder), evals=evals, rubric=rubric)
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


def _twin(case: Case, cases: list[Case]) -> Case | None:
    """The same case today. An output answers one prompt, so where that is known it must match."""
    if case.prompt:
        alike = [other for other in cases if fold(other.prompt) == fold(case.prompt)]
        return next((other for other in alike if other.id == case.id), alike[0] if alike else None)
    names = {slug(str(case.id)), slug(case.name)}
    return next((o for o in cases if names & {slug(str(o.id)), slug(o.name or str(o.id))}), None)
