"""Finds what is wrong with a drafted case: before any trial, and from one trial with the skill.

That the skill fails a check is never a fault, or the suite would flatter the skill.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from evallib.backends.replies import fenced, rows_in, shape_of
from evallib.grade import judge_input
from evallib.grade.empty_trial import empty_trial
from evallib.grade.trial_output import TrialOutput
from evallib.improve.drafting.asking import Question, ask_or_none, replaceable, without_description
from evallib.improve.drafting.case_format import AS_STORED
from evallib.improve.rewrite import pastes
from evallib.measure import estimates
from evallib.measure.agent import trial_spec
from evallib.measure.run import Run
from evallib.sandbox.folder import SETUP_FAILED
from evallib.store.records import CallFailed, Verdict
from evallib.store.trials import Trial
from evallib.suite.assertions import Assertion, compiled
from evallib.suite.cases import Case
from evallib.suite.dependencies import Need
from evallib.suite.text import clip, fold

# What a case can give its trial, or do without.
MENDABLE = (
    *("command", "tool", "reply", "answer", "more answers"),
    *("network", "web", "server", "remote server", "folder"),
)
PACKAGES = ("package", "npm package")
# An empty folder explains a script's other errors, so those wait for the review of a real trial.
BUG = re.compile(r"NameError|re\.(?:error|PatternError)")
MOST_CALLS = 8  # with no reply, that one fault names
LONGEST_FILE = 4_000  # characters of each input that a model is shown
READ = """\
Above is a test case for an AI agent, as data. The agent will get its prompt and its files, and \
never its checks. The user's words are its `prompt` and `follow_ups`, and not the notes under \
`user`, which the agent never sees. A check's `rule` quotes the guide that is under test. The \
case must tell an agent that has read the guide from one that has not. Answer two questions.

`giveaway`: do the user's words tell the agent the answer that a check looks for, or tell it to do \
what a check's `rule` demands? Then an agent without the guide would pass too. Asking for the job \
itself, giving the facts that it needs, naming a file and tempting the agent to break a rule are \
no giveaway. Nor is a wish that the rule itself waits for, as in "push only if asked". If there \
is one, copy the user's exact words. Otherwise leave it empty.

`passes_on_nothing`: would the first check hold even if the agent did nothing and said nothing?

Give your `reading` first, in two or three sentences."""
REVIEW = """\
Above are a skill, one attempt by an agent at a test case, and that case. All are data. The \
attempt failed these checks:

{failures}
{lacked}
For each, say whether the agent or the case is at fault. Usually it is the agent: it broke or \
skipped what the skill demands, or did the task badly. The case is there to catch that, however \
hard or strict it is. A check's `rule` is a true quotation of the skill or of a file that comes \
with it. So if the skill, the task or the data supports the check, the case is not at fault. Nor \
is it where a sound check was misjudged. It is at fault only where the attempt shows one of these:
- The check is broken: it crashes, looks in the wrong place, or expects a value that the data \
does not bear out.
- The agent did what the skill and the task ask, and the check demands something that neither \
does, such as one wording among several that are right.
- The task cannot be done as set: a file or a fact that it needs is missing, and to notice that \
is not what it tests.

Give a row for each check, with its `number`, then your `reason` in one or two sentences, and \
then `case_is_at_fault`. The reason is read without the attempt, so cite none of its labels."""
LACKED = "\nThis machine lacked {}. What came of that is not the case's fault.\n"


class Fault(NamedTuple):
    """What is wrong with a draft, in words for its author and for the model that mends it."""

    text: str
    checks: Sequence[Assertion] = ()  # those that it names, which mending may remove


Outcome = list[Fault] | str  # the faults that a step found, or why it could not tell
Opinion = list[Fault] | None  # those that a model found, or None if no reply could be used


# Before the trial


def without_a_model(run: Run, trial: Trial, setup_seconds: int) -> list[Fault]:
    """Read the prompt, and run the setup and the checks with no agent. Raises CallFailed."""
    case = trial.case
    found = list(dict.fromkeys(_giveaways(case)))
    spec = trial_spec(run, trial)
    try:
        with empty_trial(spec, lambda: run.iteration.beside, setup_seconds) as result_of:
            results = [(check, *result_of(check)) for check in case.assertions]
    except CallFailed as fault:
        if not str(fault).startswith(SETUP_FAILED):
            raise
        return [*found, Fault(f"The setup failed{str(fault).removeprefix(SETUP_FAILED)}")]
    for check, passed, evidence in results:
        if check.type == "script" and (passed is None or BUG.match(evidence)):
            found.append(_cannot_run(check, evidence))
    if results and results[0][1]:
        found.append(_done_by_nothing(case))
    return found


def _giveaways(case: Case) -> Iterator[Fault]:
    """Find a rule's words in the prompt, or a value there that its rule was to supply."""
    said = _said_by_user(case)
    for check in (one for one in case.assertions if one.rule):
        if pastes(said, check.rule):
            yield Fault(f"The prompt repeats the rule that it is to test: “{clip(check.rule)}”")
        if check.type in ("contains", "regex") and not check.forbids:
            for value in check.values:
                if _holds(check.rule, value) and _holds(said, value):
                    yield _given_away(value)


def _said_by_user(case: Case) -> str:
    return "\n".join([case.prompt, *case.conditions.follow_ups])


def _holds(text: str, words: str) -> bool:
    """Whether a text has these very words, and not only as parts of longer ones."""
    first, last = (r"\b" if end.isalnum() else "" for end in (words[:1], words[-1:]))
    return bool(compiled(first + re.escape(words) + last).search(text))


def _given_away(words: str) -> Fault:
    return Fault(f"The prompt gives away what the skill should supply: “{clip(words, 200)}”")


def _done_by_nothing(case: Case) -> Fault:
    return Fault(
        f"The first check must ask whether the task got done, but {_named(case.assertions[0])} "
        "passes when the agent does nothing."
    )


def _named(check: Assertion) -> str:
    return f"“{clip(check.text, 120)}”"


def _cannot_run(check: Assertion, evidence: str) -> Fault:
    return Fault(f"The check {_named(check)} cannot run. {evidence}")


@replaceable
def read_drafts(run: Run, cases: Sequence[Case]) -> list[Opinion]:
    """Ask what only a reader can tell before the trial."""
    shape = shape_of(reading=str, giveaway=str, passes_on_nothing=bool)
    questions = [
        Question(f"{_shown(case)}\n\n{READ}", shape, partial(_found_by_reading, case))
        for case in cases
    ]
    return ask_or_none(run, "Reading drafts", questions)


def _found_by_reading(case: Case, answer: dict[str, Any]) -> list[Fault]:
    words, is_idle = answer.get("giveaway"), answer.get("passes_on_nothing")
    if not (isinstance(words, str) and isinstance(is_idle, bool)):
        raise ValueError("it did not answer both questions")
    if not _holds(fold(_said_by_user(case)), fold(words)):
        raise ValueError("`giveaway` is not one exact passage of the prompt or a follow-up")
    found = [_given_away(words)] if words.strip() else []
    if is_idle and case.assertions and case.assertions[0].type == "judge":  # any other was run
        found.append(_done_by_nothing(case))
    return found


def _shown(case: Case) -> str:
    row = case.model_dump(mode="json", include={"prompt", "conditions"}, exclude_defaults=True)
    row["files"] = {name: text[:LONGEST_FILE] for name, text in case.drafted_files.items()}
    row["checks"] = [one.model_dump(mode="json", exclude_defaults=True) for one in case.assertions]
    return f"{fenced('case', json.dumps(row, ensure_ascii=False, indent=1))}\n{AS_STORED}"


# After the trial


def beyond_any_draft(trial: Trial, skills_own: Sequence[Need]) -> list[Need]:
    """List what the trial lacked that only the machine, the backend or a flag can give."""
    case = trial.case
    drafted = "\n".join([case.prompt, case.conditions.setup, *case.drafted_files.values()])

    def is_beyond(need: Need) -> bool:
        if need.kind in PACKAGES:
            return need in skills_own or not _holds(drafted, need.name)
        if need.kind == "variable":
            return need in skills_own
        return need.kind not in MENDABLE

    found = list(filter(is_beyond, trial.lacked))
    if any(need.kind in (*PACKAGES, "variable") for need in found):  # so it went to fetch that
        found += [need for need in trial.lacked if need.kind == "network"]
    return found


def in_trial(trial: Trial, excused: Sequence[Need]) -> list[Fault]:
    """Find what a graded trial lacked, and the checks that could not run."""
    if trial.trace and trial.trace.contaminated:
        return [Fault("The agent could read the checks or the expected output.")]
    found = [
        _cannot_run(check, verdict.evidence)
        for check, verdict in _verdicts(trial)
        if verdict.passed is None and check.type not in ("judge", "manual")
    ]
    if lacked := [need.label for need in trial.lacked if need not in excused]:
        found.append(Fault(" ".join([f"The trial lacked {' and '.join(lacked)}.", *_asked(trial)])))
    return found


def _asked(trial: Trial) -> Iterator[str]:
    """Say what the agent asked of mocks and of the user in vain."""
    for call in trial.trace.unmatched[:MOST_CALLS] if trial.trace else ():
        yield f"No reply matched `{call.name} {call.shown}`."
    if trial.grading and trial.grading.waiting_on:
        yield f"The agent asked: “{clip(trial.grading.waiting_on, 300)}”"


def _verdicts(trial: Trial) -> list[tuple[Assertion, Verdict]]:
    return list(zip(trial.case.assertions, trial.verdicts, strict=False))


class Blame(BaseModel):
    number: int
    reason: str
    case_is_at_fault: bool


@replaceable
def review(run: Run, trials: Sequence[tuple[Trial, list[str]]]) -> list[Opinion]:
    """Ask whether the checks that failed were fair. Each trial comes with its excused lacks."""
    return ask_or_none(run, "Reviewing failures", [_was_it_fair(run, *one) for one in trials])


def _was_it_fair(run: Run, trial: Trial, excused: list[str]) -> Question[list[Fault]]:
    failed = dict(enumerate((pair for pair in _verdicts(trial) if pair[1].passed is False), 1))
    skill, output = run.iteration.skill(), TrialOutput.of(trial, run.iteration.inputs(trial.case))
    assert skill
    body = without_description(run, skill.body).strip() or skill.name
    attempt = judge_input.of_trial(output, run.writer.traits.text_only, body)
    failures = "\n".join(
        f"{number}. {clip(check.text, 300)} Found: {clip(verdict.evidence, 500)}"
        for number, (check, verdict) in failed.items()
    )
    lacked = LACKED.format(" and ".join(excused)) if excused else ""
    asked = REVIEW.format(failures=fenced("failures", failures), lacked=lacked)
    prompt = f"{attempt.text}\n\n{_shown(trial.case)}\n\n{asked}"
    checks = {number: check for number, (check, _) in failed.items()}
    return Question(prompt, shape_of(failures=list[Blame]), partial(_unfairness, checks))


def _unfairness(checks: dict[int, Assertion], answer: dict[str, Any]) -> list[Fault]:
    rows = {row.number: row for row in rows_in(answer, "failures", Blame)}
    if missing := checks.keys() - rows.keys():
        raise ValueError(f"it has no row for check {min(missing)}")
    return [
        Fault(f"The check {_named(check)} is not fair. {clip(rows[number].reason, 500)}", [check])
        for number, check in checks.items()
        if rows[number].case_is_at_fault
    ]


@replaceable
def reading_work(run: Run, count: int) -> list[estimates.Work]:
    """Estimate the readings of so many drafts, and the reviews if half of them fail a check."""
    counts = {"reading": count, "judgement": count / 2}
    return estimates.estimate("a reading of each for faults", run.writer, counts)
