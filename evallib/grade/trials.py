"""Grades each trial: its output against the assertions, and its conduct against the skill."""

from collections.abc import Sequence
from statistics import mean

from evallib.backends.stage import stage
from evallib.grade import golden_path
from evallib.grade.checks import run_check
from evallib.grade.compare import compare
from evallib.grade.exhibit import exhibit
from evallib.grade.judge import Statement, judge
from evallib.grade.product import Product
from evallib.grade.script import run_script
from evallib.measure.run import Run
from evallib.measure.trials import attempt_cases
from evallib.store.records import Compliance, Grading, Verdict
from evallib.store.trials import Trial
from evallib.suite.assertions import Assertion
from evallib.suite.cases import Case
from evallib.suite.rubric import EXECUTION, Rubric
from evallib.suite.skill import files_under

EXPECTED = "Matches the expected output: "
SKILL_ARMS = ("with_skill", "skill_listed")


def assertions_for(case: Case, rubric: Rubric) -> list[Assertion]:
    """The case's own or else its expected output, and then the rubric's."""
    fallback = [Assertion(text=EXPECTED + case.expected_output)] if case.expected_output else []
    return (case.assertions or fallback) + rubric.quality_checks


def grade_trials(run: Run, *, again: bool = False) -> list[Trial]:
    """Attempt and grade what is missing. A judge is paid only for what it has not answered."""
    iteration, manifest = run.iteration, run.iteration.manifest
    if run.measuring and not again:
        # One local model gains nothing by doing both at once, and a batch must gather first.
        overlap = not (run.judge.small or manifest.batch)
        attempt_cases(run, then=(lambda t: t.save_grading(_grade(run, t))) if overlap else None)
    trials = iteration.trials()
    sound = {(t.case.id, t.arm, t.number): t for t in trials if not (t.problem or t.bare)}

    def rival(trial: Trial) -> Trial | None:
        twin = sound.get((trial.case.id, "".join(manifest.arms[1:2]), trial.number))
        return twin if manifest.compare and trial.arm == manifest.arms[0] else None

    def settled(trial: Trial) -> bool:
        old = trial.grading
        sound = old and not old.error and old.judge_model in (None, manifest.judge_model)
        return bool(old and sound and (old.preference or not rival(trial)))

    def work(trial: Trial) -> None:
        grading = _grade(run, trial)
        if twin := rival(trial):
            pair = map(Product.of, (trial, twin))
            grading.preference, error = compare(run.consult, *pair, small=run.judge.small)
            grading.judge_model, grading.error = run.judge.model, grading.error or error or None
        trial.save_grading(grading)

    todo = [t for t in trials if gradable(run, t) and (again or not settled(t))]
    if run.measuring and todo:
        run.each("Grading", work, todo, run.workers(run.judge, batched=False))
        return iteration.trials()
    return trials


def gradable(run: Run, trial: Trial) -> bool:
    """Another tool's verdicts stay where there is no output, or nothing to grade it by."""
    if trial.foreign:
        return bool(assertions_for(trial.case, run.iteration.suite.rubric) and trial.outputs())
    return not (trial.problem or trial.bare)


def _grade(run: Run, trial: Trial) -> Grading:
    rubric, product = run.iteration.suite.rubric, Product.of(trial)
    grading = Grading(key=run.iteration.grading_key(trial))

    def judging(statements: Sequence[Statement], skill: str | None = None) -> list[Verdict]:
        if not statements:
            return []
        shown = exhibit(product, small=run.judge.small, skill=skill)
        votes = run.iteration.manifest.votes
        judgement = judge(run.consult, shown, statements, small=run.judge.small, votes=votes)
        grading.judge_model, grading.error = run.judge.model, grading.error or judgement.error
        return judgement.verdicts

    assertions = assertions_for(trial.case, rubric)
    grading.expectations = _decide(run, trial, assertions, product, judging(_sentences(assertions)))
    skill = run.iteration.skill()
    if skill and trial.arm in SKILL_ARMS and trial.trace and trial.trace.skill_used:
        path = trial.case.golden_path or rubric.golden_path
        questions = [Statement(text, needs="nothing") for text in EXECUTION.values()]
        asked = [
            *questions,
            *golden_path.statements(path, rubric),
            *_sentences(rubric.compliance_checks),
        ]
        answers = judging(list(dict.fromkeys(asked)), skill.body or skill.description)
        judged = {verdict.text: verdict for verdict in answers}
        grading.execution = [
            judged[text].model_copy(update={"text": name}) for name, text in EXECUTION.items()
        ]
        checks = _decide(run, trial, rubric.compliance_checks, product, answers)
        grading.compliance = golden_path.follow(path, rubric, product, judged, checks)
        if not path:
            _stand_in(grading.compliance, grading.execution)
    return grading


def _wording(assertion: Assertion) -> str:
    return f"In {assertion.file}: {assertion.text}" if assertion.file else assertion.text


def _sentences(assertions: Sequence[Assertion]) -> list[Statement]:
    return [Statement(_wording(one)) for one in assertions if one.type == "judge"]


def _decide(
    run: Run,
    trial: Trial,
    assertions: Sequence[Assertion],
    product: Product,
    judged: Sequence[Verdict],
) -> list[Verdict]:
    by_text = {verdict.text: verdict for verdict in judged}

    def decide(one: Assertion) -> Verdict:
        if one.type == "judge":
            return by_text[_wording(one)].model_copy(update={"text": one.text})
        if one.type != "script":
            return run_check(one, product)
        with stage(run.shell, hidden=run.iteration.private) as folder:
            for file in files_under(home := run.iteration.inputs(trial.case), skip=None):
                folder.put(file.relative_to(home).as_posix(), file.read_bytes())
            passed, evidence = run_script(one, product, folder)
        return Verdict(text=one.text, passed=passed, evidence=evidence, by="script")

    return [decide(one) for one in assertions]


def _stand_in(compliance: Compliance, execution: Sequence[Verdict]) -> None:
    """With no golden path, the mean of the five answers takes the place of the steps done."""
    answers = [verdict.passed for verdict in execution if verdict.passed is not None]
    compliance.basis, compliance.coefficient = "execution quality", compliance.score or 0
    if not compliance.forbidden:
        compliance.score = mean(answers) * compliance.coefficient if answers else None
