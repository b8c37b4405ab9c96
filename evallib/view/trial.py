"""Shows one trial: its result, its checks, what it made and the steps that it took."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from evallib.analyse.advice import row_anchor, trial_anchor
from evallib.analyse.figures import Finding
from evallib.grade.checks import absence_of
from evallib.grade.trial_output import TrialOutput
from evallib.store.files import relative
from evallib.store.iteration import Iteration
from evallib.store.records import Event, Verdict, share_passed
from evallib.store.trials import Trial
from evallib.suite.assertions import Assertion
from evallib.suite.rubric import EXECUTION, Rubric
from evallib.view.outputs import Viewer
from evallib.view.templates import macro
from evallib.view.wording import worded

SHORTEST_STEP, LONGEST_STEP = 160, 20_000  # characters of one step's input or result
NEARLY_ALL = 0.999  # ranks an unknown after any failure, and before a sure pass
PATTERN_SIGNS = frozenset("\\^$*+?|()[]{}")
ON_STEPS = ("done", "skipped", "swapped", "changed")  # the marks that have a verdict of their own


class Result:
    """Counts the checks of one trial, or of a case's trials in one arm."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        measured = [trial for trial in trials if not trial.problem]
        self.trials, self.not_measured = len(trials), len(trials) - len(measured)
        self.verdicts = [verdict for trial in measured for verdict in trial.verdicts]
        self.failed = [verdict for verdict in self.verdicts if verdict.passed is False]
        self.passed = sum(verdict.passed is True for verdict in self.verdicts)
        self.graded = self.passed + len(self.failed)
        self.unknown = len(self.verdicts) - self.graded
        self.not_graded = sum(not trial.grading for trial in measured)
        conduct = (trial.grading.compliance for trial in measured if trial.grading)
        self.forbidden = any(one.forbidden for one in conduct if one)
        self.stopped = any(trial.trace.stopped for trial in measured if trial.trace)
        self.lacked = list(dict.fromkeys(need.label for one in measured for need in one.lacked))

    @property
    def is_whole(self) -> bool:
        return self.graded > 0 and not (self.unknown or self.not_measured or self.not_graded)

    @property
    def is_fatal(self) -> bool:
        return self.forbidden or any(verdict.must_pass for verdict in self.failed)

    @property
    def rank(self) -> tuple[bool, float]:
        """Lowest for the worst result."""
        rate = share_passed(self.verdicts)
        if rate is None or (rate == 1 and not self.is_whole):
            rate = NEARLY_ALL
        return not self.is_fatal, rate

    @property
    def tone(self) -> str:
        if self.is_fatal or 2 * self.passed < self.graded:
            return "bad"
        return "good" if self.is_whole and not self.failed else "fair"

    @property
    def failed_checks(self) -> list[str]:
        """The checks that failed: those that must pass first, and then the commonest."""
        counts = Counter((verdict.must_pass, verdict.text) for verdict in self.failed)
        return [text for must, text in sorted(counts, key=lambda key: (not key[0], -counts[key]))]


def error_of(trial: Trial) -> str:
    """Say why the trial was not measured or not fully graded, if it was not."""
    return trial.problem or (trial.grading and trial.grading.error) or ""


@dataclass
class ShownTrial:
    """Renders a trial in parts, so that a page can leave out those that it has no room for."""

    trial: Trial
    iteration: Iteration
    is_error_said: bool = False  # the page gives its error once, for all the trials that met it

    @cached_property
    def anchor(self) -> str:
        return trial_anchor(self.trial.case.id, self.trial.arm, self.trial.number)

    @property
    def address(self) -> str:
        """Its folder, as the page links to it."""
        return relative(self.trial.folder, self.iteration.out)

    def checks(self, viewer: Viewer | None = None) -> Markup:
        """Render the verdicts. Given a viewer, each links to the place that its evidence names."""
        verdicts = self._plain(self.trial.verdicts)
        ids = {one.check: row_anchor(self.anchor, one.check) for one in verdicts}
        return macro("verdicts")("", verdicts, viewer and viewer.source_of, ids)

    def whole(self, room: int) -> Markup:
        """Render the verdicts, outputs and steps, in about so many bytes."""
        trial, grading = self.trial, self.trial.grading
        if trial.problem or trial.bare:
            return self.checks()
        output = TrialOutput.of(trial)
        inputs = self.iteration.inputs(trial.case)
        viewer = Viewer(output, inputs, room, self.iteration.out, self.anchor)
        events = [_without_repeats(event, output) for event in output.events or ()]
        limit = min(LONGEST_STEP, max(SHORTEST_STEP, room // (8 * max(1, len(events)))))
        compliance = grading and grading.compliance
        marks, verdicts = (compliance.marks, compliance.steps) if compliance else ([], [])
        of_rubric = verdicts[sum(mark.state in ON_STEPS for mark in marks) :]
        questions = grading.execution if grading else []
        return self.checks(viewer) + macro("work")(
            trial,
            viewer,
            events,
            limit,
            marks,
            self._plain(of_rubric),
            self._plain(questions) if any(q.passed is not None for q in questions) else [],
        )

    def render(self, content: Markup, *, is_whole: bool, is_open: bool) -> Markup:
        """Frame whatever parts there was room for."""
        why = "" if self.is_error_said else error_of(self.trial)
        return macro("attempt")(self, Result([self.trial]), why, content, is_whole, is_open)

    def _plain(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        return in_plain_words(verdicts, self.trial, self.iteration.suite.rubric)


def in_plain_words(verdicts: Sequence[Verdict], trial: Trial, rubric: Rubric) -> list[Verdict]:
    """Copy a trial's verdicts for a reader: with no raw pattern, and no repeat of its error."""
    checks = [*trial.case.assertions, *rubric.quality_checks, *rubric.compliance_checks]
    error, copies = error_of(trial), []
    for verdict in verdicts:
        evidence = verdict.evidence
        if error and verdict.passed is None and evidence.endswith(error):
            evidence = ""
        for check in checks:
            if check.text == verdict.text and verdict.by == "script":
                evidence = _with_absences_worded(evidence, check)
        text = EXECUTION.get(verdict.text, verdict.text)
        copies.append(verdict.model_copy(update={"text": text, "evidence": evidence}))
    return copies


def _with_absences_worded(evidence: str, check: Assertion) -> str:
    for part in check.parts:
        evidence = _with_absences_worded(evidence, part)
    for value in check.values:
        is_pattern = "regex" in check.type and not PATTERN_SIGNS.isdisjoint(value)
        words = Finding("evidence.no-match" if is_pattern else "evidence.absent", value=value)
        evidence = evidence.replace(absence_of(value), worded(words))
    return evidence


def _without_repeats(event: Event, output: TrialOutput) -> Event:
    """Leave out of a step the text of the reply or of an output file, which is shown already."""
    content = event.input.get("content")
    if isinstance(content, str) and len(content) > SHORTEST_STEP:
        written = content.encode(errors="replace")
        files = (output.files[name] for name in output.shown)
        if any(one.stat().st_size == len(written) and one.read_bytes() == written for one in files):
            return event.model_copy(update={"input": event.input | {"content": "(shown above)"}})
    if not (event.tool or event.user) and event.text.strip() == output.reply.strip():
        return event.model_copy(update={"text": "(the reply, shown above)"})
    return event
