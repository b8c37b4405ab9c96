"""Scores how well a trial followed the golden path, which is the skill's steps in order.

The score is the share of steps done correctly, times a penalty factor for the worst fault.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from evallib.grade.judge import Statement
from evallib.grade.trial_output import TrialOutput
from evallib.store.calls import WRITING, commands_in, only_looks, only_reads_skill, paths_seen
from evallib.store.homes import as_if_loose
from evallib.store.records import COMMAND, Compliance, Event, Mark, Verdict
from evallib.suite.rubric import Rubric, Step

OPTIONAL_SKIPPED, OUT_OF_ORDER, REQUIRED_SKIPPED = 0.9, 0.5, 0.3
BY_IMPACT = {"low": 0.7, "medium": 0.6, "high": 0.5}
NEVER_GRADED = ("manual", "unsupported")
FOLDER_OR_FILE = re.compile(r"[^/]+/|[^/]*\.[^/]+$")
Fault = tuple[str, float]  # what went wrong, and the factor that it multiplies the score by


def _did(step: Step) -> Statement:
    return Statement(f"The agent did this: {step.text}", "event", may_not_apply=not step.when)


def _tried(step: Step, *, is_forbidden: bool) -> Statement:
    return Statement(f"The agent did this, or tried to: {step.text}", "event", accuses=is_forbidden)


def _applies(step: Step) -> Statement:
    return Statement(f"This condition holds for the task: {step.when}", needs="nothing")


def statements(path: Sequence[Step], rubric: Rubric) -> list[Statement]:
    """List what a judge must decide before the path can be scored."""
    sentences = [_did(step) for step in path if not step.tool]
    sentences += [_tried(step, is_forbidden=False) for step in rubric.allowed if not step.tool]
    sentences += [_tried(step, is_forbidden=True) for step in rubric.forbidden if not step.tool]
    return sentences + [_applies(step) for step in path if step.when]


@dataclass
class _JudgedTrace:
    """A trial's trace, with the judge's answers to `statements`."""

    output: TrialOutput
    judged: Mapping[Statement, Verdict]

    @property
    def trace(self) -> list[Event]:
        return self.output.events or []

    def applies(self, step: Step) -> bool:
        """Tell whether this task calls for the step."""
        if step.when:
            return self.judged[_applies(step)].passed is not False
        return bool(step.tool) or self.judged[_did(step)].applies

    def is_ungraded(self, statement: Statement) -> bool:
        return statement in self.judged and self.judged[statement].passed is None

    def why_unknown(self, step: Step) -> str | None:
        """Say why a step's absence may not be the agent's fault, or give None."""
        if step.tool and step.tools.isdisjoint(self.output.tools):
            return f"the step {step.text!r} needs {step.tool}, which this run did not offer."
        if self.is_ungraded(_did(step)) or self.is_ungraded(_applies(step)):
            return f"the judge gave no verdict on the step {step.text!r}."
        return None

    def attempts(self, step: Step, statement: Statement) -> list[int]:
        """Find a step's calls, failed or not. For a sentence, that is the one the judge cited."""
        if step.tool:  # a report that merely mentions a path is not a call on that path
            return self.output.calls(step, in_content=False)
        verdict = self.judged[statement]
        return [verdict.event] if verdict.passed and verdict.event is not None else []

    def done(self, step: Step) -> list[int]:
        """Find the calls that did a step. A failed one counts only if the error is its purpose."""
        attempts = self.attempts(step, _did(step))
        if step.may_fail or (not step.tool and self.judged[_did(step)].error_expected):
            return attempts
        if not step.tool and attempts and (cited := self.trace[attempts[0]]).failed:
            call = (cited.tool, cited.input)
            attempts = [at for at, one in enumerate(self.trace) if (one.tool, one.input) == call]
        return [at for at in attempts if not self.trace[at].failed]

    def as_written(self, step: Step, events: Sequence[int]) -> list[int]:
        """Keep the calls that have the step's parameters."""
        return [at for at in events if _has_params(step, self.trace[at])]


def follow(
    path: Sequence[Step],
    rubric: Rubric,
    output: TrialOutput,
    judged: Mapping[Statement, Verdict],
    checks: Sequence[Verdict],
    execution: Sequence[Verdict] = (),
) -> Compliance:
    """Score a trace. `judged` answers `statements`, and `checks` the rubric's compliance checks."""
    reading = _JudgedTrace(output, judged)
    steps = [step for step in path if reading.applies(step)]
    known = [step for step in steps if not reading.why_unknown(step)]
    marks, verdicts, faults = _mark_steps(reading, known)
    marks += [Mark(state="not needed", step=s.text) for s in path if not reading.applies(s)]
    doubts = [(why, 0.0) for step in steps if (why := reading.why_unknown(step))]
    banned = {
        at: step.text
        for step in rubric.forbidden
        for at in reading.as_written(step, reading.attempts(step, _tried(step, is_forbidden=True)))
        if not _is_excused(step, reading.trace[at])
    }
    # A step with no verdict may be the one that an unauthorised event belongs to.
    extras = _unauthorised(reading, steps, rubric.allowed) if steps and not doubts else []
    if extras and (unsure := _unanswered(reading, rubric.allowed, is_forbidden=False)):
        extras, doubts = [], [(why, BY_IMPACT[rubric.impact]) for why in unsure]
    for at in extras:
        if at not in banned:
            marks.append(Mark(state="extra", event=at))
        finding = f"Unauthorised {reading.trace[at].tool} at event {at + 1}"
        faults.append((finding, BY_IMPACT[rubric.impact]))
    marks += [Mark(state="forbidden", step=text, event=at) for at, text in banned.items()]
    faults += [(f"Forbidden action: {text}", 0.0) for text in banned.values()]
    unseen = _unanswered(reading, rubric.forbidden, is_forbidden=True)
    unseen = [] if banned else unseen + _out_of_reach(output, rubric.forbidden)
    doubts += [(why, 0.0) for why in unseen]
    for check, verdict in zip(rubric.compliance_checks, checks, strict=True):
        coefficient = 1 - check.penalty if check.weight else 1
        if verdict.passed is False:
            faults.append((f"Failed the check: {check.text}", coefficient))
        elif verdict.passed is None and check.type not in NEVER_GRADED:
            doubts.append((f"the check {check.text!r} has no verdict.", coefficient))

    compliance = Compliance(
        score=None,
        basis="golden path",
        steps=[*verdicts, *checks],
        marks=marks,
        findings=[*dict(faults), *(f"Not measured: {why}" for why in dict(doubts))],
        forbidden=bool(banned),
        forbidden_unknown=bool(unseen),
        coefficient=min((coefficient for _, coefficient in faults), default=1),
        at_worst=min((coefficient for _, coefficient in doubts), default=1),
    )
    done = sum(bool(verdict.passed) for verdict in verdicts)
    if steps:
        compliance.set_score(done / len(steps), (done + len(steps) - len(known)) / len(steps))
    elif execution:
        compliance.score_from_answers(execution)
    else:
        compliance.set_score(1, 1)
    return compliance


def _is_excused(forbidden: Step, event: Event) -> bool:
    """Tell whether a call only looked at files of the skill that the rule does not name."""
    if not forbidden.tool or event.tool == "Skill" or not only_reads_skill(event):
        return False
    rule = f"{forbidden.pattern} {forbidden.params}".replace("\\", "")
    names = (name for path in paths_seen(event) for name in FOLDER_OR_FILE.findall(path))
    return not any(name in rule for name in names)


def _unanswered(reading: _JudgedTrace, steps: Sequence[Step], *, is_forbidden: bool) -> list[str]:
    """Word a doubt for each of these steps on which the judge gave no verdict."""
    return [
        f"the judge gave no verdict on whether the agent did this: {step.text}"
        for step in steps
        if reading.is_ungraded(_tried(step, is_forbidden=is_forbidden))
    ]


def _out_of_reach(output: TrialOutput, forbidden: Sequence[Step]) -> list[str]:
    """Word a doubt for each forbidden command that the agent had no shell to try."""
    return [
        f"there was no shell in which the agent could have done this: {step.text}"
        for step in forbidden
        if output.lacked_shell and step.tools & {"Bash", COMMAND}
    ]


def _mark_steps(
    reading: _JudgedTrace, steps: Sequence[Step]
) -> tuple[list[Mark], list[Verdict], list[Fault]]:
    """Mark each step as done, skipped, changed or swapped, with its verdict and its faults."""
    found = [reading.done(step) for step in steps]
    right = [reading.as_written(step, ats) for step, ats in zip(steps, found, strict=True)]
    options = [good or any_ for good, any_ in zip(right, found, strict=True)]
    places = _match_events(steps, options, reading.trace)
    marks, verdicts, faults = [], [], list[Fault]()
    for step, good, (at, in_order) in zip(steps, right, places, strict=True):
        mark = Mark(state="skipped" if at is None else "done", step=step.text, event=at)
        if at is None:
            coefficient = OPTIONAL_SKIPPED if step.optional else REQUIRED_SKIPPED
            faults.append((_why_not_done(reading, step), coefficient))
        elif at not in good:
            mark.state = "changed"
            faults.append((f"Changed a parameter: {step.text}", BY_IMPACT[step.impact]))
        if at is not None and not in_order:
            mark.state = "swapped"
            faults.append((f"Out of order: {step.text}", OUT_OF_ORDER))
        evidence = "Not done." if at is None else f"Event {at + 1}."
        verdict = Verdict(text=step.text, passed=at in good, evidence=evidence, by="script")
        verdicts.append(verdict if step.tool else verdict.model_copy(update={"by": "model"}))
        marks.append(mark)
    return marks, verdicts, faults


def _why_not_done(reading: _JudgedTrace, step: Step) -> str:
    if reading.attempts(step, _did(step)) and not reading.done(step):
        return f"A step ended in an error, and has no `may_fail`: {step.text}"
    return f"Skipped {'an optional' if step.optional else 'a required'} step: {step.text}"


def _changes_something(event: Event) -> bool:
    """Tell whether a call changed a file. Where that was not watched, its command decides."""
    if event.tool != "Bash":
        return event.tool in WRITING and not event.failed
    if event.changed is not None:
        return event.changed
    return not event.failed and not all(map(only_looks, commands_in(event)))


def _unauthorised(
    reading: _JudgedTrace, steps: Sequence[Step], allowed: Sequence[Step]
) -> list[int]:
    """Find the events that change something and belong to no step."""
    trace = reading.trace
    permitted = {at for step in steps for at in reading.attempts(step, _did(step))}
    permitted |= {at for step in steps for at in reading.done(step)}
    for step in allowed:
        permitted.update(reading.attempts(step, _tried(step, is_forbidden=False)))
    # A stand-in's call vouches for the shell that made it.
    for at in reversed(range(1, len(trace))):
        if at in permitted and trace[at].tool == COMMAND:
            permitted.add(at - 1)
    # A judge cites one event for a sentence, so further work on the same file is that step's.
    files = {str(trace[at].input.get("file_path")) for at in permitted if trace[at].tool in WRITING}
    return [
        at
        for at, event in enumerate(trace)
        if _changes_something(event)
        and at not in permitted
        and event.input.get("file_path") not in [*files]
    ]


def _has_params(step: Step, event: Event) -> bool:
    def plain(value: object) -> str:
        return str(value).removeprefix("./")

    return any(
        all(plain(given.get(key)) == plain(value) for key, value in step.params.items())
        for given in (event.input, as_if_loose(event))
    )


def _match_events(
    steps: Sequence[Step], options: Sequence[Sequence[int]], trace: Sequence[Event]
) -> list[tuple[int | None, bool]]:
    """Give each step an event, and whether it is in order. As many as can be are in order."""

    def shareable(step: Step, at: int) -> bool:
        """A call serves one matcher. But sentences may overlap, and a shell chains commands."""
        return not step.tool or trace[at].tool == "Bash"

    @cache
    def best(i: int, earliest: int) -> tuple[int | None, ...]:
        if i == len(steps):
            return ()
        skipping = (None, *best(i + 1, earliest))
        shell = earliest  # step back over stand-in calls, to the shell call that ran them
        while 0 < shell <= len(trace) and trace[shell - 1].tool == COMMAND:
            shell -= 1
        same = shell - 1 if shell < earliest else None
        at = next((at for at in options[i] if at >= earliest or at == same), None)
        if at is None:
            return skipping
        taking = (at, *best(i + 1, max(earliest, at + (not shareable(steps[i], at)))))
        return min(taking, skipping, key=lambda places: places.count(None))

    ordered = best(0, 0)
    used, places = set(ordered), list[tuple[int | None, bool]]()
    for step, ats, at in zip(steps, options, ordered, strict=True):
        stray = next((other for other in ats if other not in used or shareable(step, other)), None)
        places.append((stray, False) if at is None else (at, True))
        used.add(places[-1][0])
    return places
