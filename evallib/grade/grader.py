"""Grades each trial: its output against the assertions, and its conduct against the skill."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from evallib.grade import exhibit, golden_path
from evallib.grade.checks import ON_TEXT, CheckResult, run_check
from evallib.grade.judge import Statement, ask_if_waiting, compare, judge, waiting_on
from evallib.grade.judge_prompts import FOR_CONDUCT, FOR_OUTPUT
from evallib.grade.product import Product
from evallib.grade.script import names_file, run_script
from evallib.measure.run import Run
from evallib.measure.trials import may_be_waiting
from evallib.sandbox.packages import home_of
from evallib.sandbox.stage import stage
from evallib.store.calls import OwnWork, without_reads
from evallib.store.records import CallFailed, Grading, Preference, Trace, Verdict
from evallib.store.trials import Trial, wording
from evallib.suite.assertions import Assertion
from evallib.suite.contents import named_files
from evallib.suite.rubric import EXECUTION
from evallib.suite.skill import Skill, read_skill

Answers = Mapping[Statement, Verdict]
MAY_NOT_APPLY = ("All steps done", "Format as defined", "Resources real and used")


def _sentences(assertions: Iterable[Assertion]) -> list[Statement]:
    return [Statement(wording(one)) for one in assertions if one.type == "judge"]


class Grader:
    def __init__(self, run: Run, trial: Trial) -> None:
        self.run = run
        self.trial = trial
        self.consult = partial(run.consult, trial_number=trial.number)
        self.rubric = run.iteration.suite.rubric
        self.product = Product.of(trial, run.iteration.inputs(trial.case))
        self.product.skill_folders = run.iteration.versions
        self.grading = Grading()
        self.may_be_waiting = may_be_waiting(run.iteration, trial)
        self.first_answer: dict[str, Any] | None = None  # None until the judge has been asked

    def grade(self, against: Trial | None = None) -> None:
        trial, iteration = self.trial, self.run.iteration
        checks = iteration.checks_for(trial)
        answers = self._judge_output(list(checks.values()))
        self.grading.expectations = [
            self._decide(check, answers).model_copy(update={"check": identity})
            for identity, check in checks.items()
        ]
        if _is_blank(self.product):
            self._fail_absences(checks)
        if self.skill and self._was_to_follow_skill():
            self._grade_conduct(self.skill)
        self._find_question()
        if against:
            self._compare(against)
        trial.save_grading(iteration.grading_slot(trial), self.grading)

    def _fail_absences(self, checks: Mapping[str, Assertion]) -> None:
        """Or silence would be praised for being brief, and for all that it did not say."""
        for verdict in self.grading.expectations:
            if verdict.passed and (_is_on_reply(checks[verdict.check]) or verdict.found_nothing):
                verdict.passed = False
                verdict.evidence = "The agent gave no answer, and made no file."

    @cached_property
    def skill(self) -> Skill | None:
        """The version that its arm had."""
        if self.trial.arm == "without_skill" or not self.trial.trace:
            return None
        if self.trial.arm == "old_skill":
            return read_skill(self.run.iteration.staged("old_skill"))
        return self.run.iteration.skill()

    def _was_to_follow_skill(self) -> bool:
        """An agent that was told to use the skill does not escape grading by ignoring it."""
        trace = self.trial.trace
        return bool(trace and trace.skill_used) or not self.run.iteration.only_offered(self.trial)

    def _judge_output(self, checks: Sequence[Assertion]) -> Answers:
        """Blind to the arm, but for the sentences that are about using the skill."""
        if not self.skill:
            return self._ask(_sentences(checks), checks)
        answers = self._ask(_sentences(one for one in checks if one.arm != "with_skill"), checks)
        again = [one for one in _sentences(checks) if one not in answers or answers[one].skill_only]
        sighted = self._ask(again, checks, self.skill)
        for verdict in sighted.values():
            verdict.skill_only = True
        return {**answers, **sighted}

    def _ask(
        self,
        statements: Sequence[Statement],
        checks: Sequence[Assertion],
        skill: Skill | None = None,
    ) -> Answers:
        """With `skill`, the judge sees it, and sees it being loaded and read."""
        if not (distinct := list(dict.fromkeys(statements))):
            return {}
        run, traits = self.run, self.run.judge.traits
        if skill:
            job = FOR_CONDUCT
            shown = exhibit.of_trial(self.product, traits, skill.body or skill.description)
        else:
            job = FOR_OUTPUT
            shown = exhibit.of_trial(self.product, traits, note=self._about_guide())
        if self.may_be_waiting and self.first_answer is None:
            job = job.asking_if_waiting
        vital = _sentences(one for one in checks if one.must_pass)
        vital += [one for one in distinct if one.accuses]
        if traits.deterministic:  # it would only repeat itself
            vital = []
        judgement = judge(self.consult, shown, distinct, job, run.votes, to_confirm=vital)
        if self.first_answer is None:
            self.first_answer = judgement.answer
        self._sign(judgement.error)
        return dict(zip(distinct, judgement.verdicts, strict=True))

    def _about_guide(self) -> str:
        """A small judge gets no such note: it is asked about each statement alone."""
        iteration = self.run.iteration
        if self.run.judge.traits.lenient or not (skill := iteration.skill()):
            return ""
        return exhibit.about_guide(skill.name, list(named_files(iteration.staged(), limited=False)))

    def _find_question(self) -> None:
        """A failure may be for want of an answer. The judge is asked, unless it has said so."""
        grading, answer = self.grading, self.first_answer or {}
        fell_short = grading.has_failed_check or _has_skipped_step(grading)
        if grading.error or not (fell_short and self.may_be_waiting):
            return
        if "waiting_on" not in answer:
            try:
                answer = ask_if_waiting(self.consult, self.product, self.run.judge.traits)
            except CallFailed as fault:
                grading.error = str(fault)
            self._sign(None)
        grading.waiting_on = waiting_on(answer, self.product)

    def _sign(self, error: str | None) -> None:
        manifest = self.run.iteration.manifest
        self.grading.judge_model = manifest.judge_model
        self.grading.judge = manifest.judge_key
        self.grading.error = self.grading.error or error

    def _decide(self, check: Assertion, answers: Answers) -> Verdict:
        trace = self.trial.trace
        if check.type == "judge":
            verdict = answers[Statement(wording(check))]
        elif trace and self.trial.arm != "without_skill" and self._reads_trace(check):
            verdict = self._run_apart_from_skill(check, trace)
        else:
            verdict = self._run(check, trace)
        return verdict.model_copy(update=check.model_dump(include={"text", "weight", "must_pass"}))

    def _reads_trace(self, check: Assertion) -> bool:
        if check.type == "script":
            return names_file("trace.json", check, self.run.iteration.beside)
        is_search = check.on_trace or (bool(check.values) and not check.file)
        return is_search or check.type in ("tool_used", "tool_order", "all")

    def _run_apart_from_skill(self, check: Assertion, trace: Trace) -> Verdict:
        """To read the skill's files is no fault, and a pass that needs them is marked so."""
        verdict = self._run(check, trace)
        if verdict.passed is False and (excused := without_reads(trace, check)) != trace:
            verdict = self._run(check, excused)
        if verdict.passed:
            verdict.needed_skill = self._run(check, self.own_work).passed is False
        return verdict

    @cached_property
    def own_work(self) -> Trace | None:
        trace = self.trial.trace
        return trace and OwnWork(trace, self.run.iteration.scripts()).trace

    def _run(self, check: Assertion, trace: Trace | None) -> Verdict:
        """As if this were the trial's trace."""
        product = self.product
        if check.type != "script":
            seen = replace(product, events=trace.events, reply=trace.reply) if trace else product
            return run_check(check, seen)
        try:
            trace = trace or Trace(prompt=product.prompt, reply=product.reply)
            passed, evidence = self._run_script(check, trace, product)
            while passed is False and (longer := product.without_last_user_turn()):
                if not names_file("reply.md", check, self.run.iteration.beside):
                    break
                product = longer
                passed, evidence = self._run_script(check, trace, product)
        except CallFailed as fault:  # a full disk or a dead sandbox, so it is graded again
            passed, evidence = None, str(fault)
            self.grading.error = self.grading.error or evidence
        return Verdict(text=check.text, passed=passed, evidence=evidence, by="script")

    def _run_script(self, check: Assertion, trace: Trace, product: Product) -> CheckResult:
        run, trial = self.run, self.trial
        key = run.supplies.packages
        walls = {"hidden": run.iteration.private, "mounts": run.supplies.mounts}
        packages = home_of(key) if key else None
        staged = stage(run.shell, trial.case.conditions.env, packages=packages, **walls)
        with staged as folder, folder.watched():
            return run_script(check, product, trace, run.iteration.beside, folder)

    def _grade_conduct(self, skill: Skill) -> None:
        rubric, grading = self.rubric, self.grading
        path = self.trial.case.golden_path or rubric.golden_path
        questions = {
            name: Statement(text, "nothing", may_not_apply=name in MAY_NOT_APPLY)
            for name, text in EXECUTION.items()
        }
        asked = [*questions.values(), *golden_path.statements(path, rubric)]
        asked += _sentences(rubric.compliance_checks)
        answers = self._ask(asked, rubric.compliance_checks, skill)
        grading.execution = [
            answers[question].model_copy(update={"text": name, "skill_only": False})
            for name, question in questions.items()
        ]
        if _left_nothing(self.product):  # or it would be praised for inventing nothing
            failure = {"passed": False, "evidence": "The agent left no result.", "by": "script"}
            grading.execution = [Verdict.model_validate({"text": n} | failure) for n in questions]
        checks = [self._decide(check, answers) for check in rubric.compliance_checks]
        grading.compliance = golden_path.follow(
            path, rubric, self.product, answers, checks, grading.execution
        )

    def _compare(self, baseline: Trial) -> None:
        run, error = self.run, None
        theirs = Product.of(baseline, run.iteration.inputs(baseline.case))
        try:
            preference = compare(self.consult, run.judge.traits, self.product, theirs)
        except CallFailed as fault:
            error, preference = str(fault), Preference(evidence=f"The judge's call failed: {fault}")
        self.grading.preference = preference
        self._sign(error)


def _is_on_reply(check: Assertion) -> bool:
    if check.type == "all":
        return all(map(_is_on_reply, check.parts))
    return check.type in ON_TEXT and not (check.file or check.on_trace)


def _has_skipped_step(grading: Grading) -> bool:
    marks = grading.compliance.marks if grading.compliance else []
    return any(mark.state == "skipped" for mark in marks)


def _is_blank(product: Product) -> bool:
    is_silent = not "".join(product.messages(every_turn=True)).strip()
    return not product.files and (is_silent or product.was_cut_short())


def _left_nothing(product: Product) -> bool:
    """It made no file, and was stopped or else did and said nothing."""
    if product.files:
        return False
    has_acted = any(event.tool not in (None, "Skill") for event in product.events or [])
    return bool(product.stopped) or not (has_acted or product.reply.strip())
