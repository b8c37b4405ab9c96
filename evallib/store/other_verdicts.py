"""Gives the verdicts that a trial's list of checks lacks: on how it worked, and those not made."""

from collections.abc import Iterator
from typing import Any

from evallib.store.iteration import Iteration
from evallib.store.records import Compliance, Verdict
from evallib.store.trials import Trial
from evallib.suite.rubric import Rubric, Step

Row = dict[str, Any]


def other_verdicts(trial: Trial, iteration: Iteration) -> Iterator[Row]:
    """Yields them with their `source`. Those of a trial that was not graded are all unknown."""
    rubric, has_skill = iteration.suite.rubric, trial.role.has_skill
    if trial.grading:
        if has_skill and trial.grading.compliance:
            yield from _on_conduct(trial, rubric, trial.grading.compliance)
        return
    for name, check in iteration.checks_for(trial).items():
        row = {"source": "check", "check": name, "assertion": check.text, "weight": check.weight}
        yield row | {"in_delta": not iteration.requires_skill(check)}
    if has_skill and trial.case.should_trigger is not False:
        nothing_seen = Compliance(score=None, basis="golden path", forbidden_unknown=True)
        yield from _on_conduct(trial, rubric, nothing_seen)


def _on_conduct(trial: Trial, rubric: Rubric, compliance: Compliance) -> Iterator[Row]:
    """Yields the verdicts on the golden path, the compliance checks and the forbidden actions."""
    passed = {one.text: one.passed for one in sorted(compliance.steps, key=_failures_last)}
    not_needed = {mark.step for mark in compliance.marks if mark.state == "not needed"}
    lacked = bool(trial.lacked)
    for step in trial.case.golden_path or rubric.golden_path:
        if step.text in passed or step.text not in not_needed:
            yield _row("step", step.text, passed.get(step.text), lacked)
    for check in rubric.compliance_checks:
        row = _row("compliance", check.text, passed.get(check.text), lacked)
        yield row | {"weight": check.weight}
    for step in rubric.forbidden:
        yield _row("forbidden", step.text, _was_avoided(step, compliance), lacked=False)


def _failures_last(verdict: Verdict) -> bool:
    """Sorts verdicts so that, of steps which are worded alike, one that failed stands for all."""
    return not verdict.passed


def _row(source: str, text: str, passed: bool | None, lacked: bool) -> Row:
    row = {"source": source, "check": text, "assertion": text, "passed": passed}
    return row | {"weight": 1, "trial_lacked": lacked, "in_delta": False}


def _was_avoided(step: Step, compliance: Compliance) -> bool | None:
    """Returns whether the agent kept from one forbidden action, or None if no record says."""
    done = {mark.step for mark in compliance.marks if mark.state == "forbidden"}
    if step.text in done:
        return False
    if compliance.forbidden:  # then it is not recorded whether the judge answered for the others
        return True if done and step.tool else None
    return None if compliance.forbidden_unknown else True
