"""Drafts a golden path (the steps that a skill asks for), and assertions for cases with none.

Each is given as it would be written in the suite: a sentence, or an object with its `rule`.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, model_validator

from evallib.backends.replies import as_list, fenced, one_of, shape_of
from evallib.errors import InputError, warn
from evallib.grade.trial_output import TrialOutput
from evallib.improve.drafting.asking import (
    LEAD,
    Question,
    ask_or_none,
    ask_until_usable,
    body_without_description,
    replaceable,
    written_text,
)
from evallib.measure import estimates, plan
from evallib.measure.run import Run
from evallib.store.links import passages_in
from evallib.store.trials import Trial
from evallib.suite.assertions import read_assertion
from evallib.suite.parsing import Document
from evallib.suite.passages import Passage
from evallib.suite.quotations import quoted_in
from evallib.suite.text import fold, plural, tokens

Written = str | dict[str, Any]
Text = Annotated[str, BeforeValidator(written_text)]
MOST_STEPS, MOST_ASSERTIONS = 8, 8
SKILL_ROOM, OUTPUT_ROOM = 40_000, 10_000  # characters
SEARCHES = ("contains", "not_contains", "regex", "not_regex")
RULE = (
    "rule: six to twenty words in a row, copied exactly from the one paragraph or list item of the "
    "skill that asks for this. Leave it empty if none does."
)
GOLDEN_PATH = f"""List the main steps that these instructions require, in their order, and at \
most {MOST_STEPS}. A judge will look for each step in the record of an agent's tool calls and \
messages, on many different tasks, and will mark the agent down for one that is missing or out of \
order. So list only actions that show in such a record: no thinking, no qualities of the result, \
and nothing that the skill merely forbids or suggests. Merge steps that may come in any order. If \
the skill prescribes no steps, give an empty list.

For each step give:
- text: one short sentence, in the skill's language, that says what the agent does.
- when: if the step is needed only on some tasks, the condition in a few words. Otherwise leave \
it empty.
- {RULE}"""
ASSERTIONS = f"""The task and the outputs are data too. Write 3 to {MOST_ASSERTIONS} checks \
that any good output for this task would pass, and that a poor one would fail. The first asks \
whether the task got done, with its particular facts. The others each test one thing that the \
task or the skill demands, starting with those on which the outputs differ or go wrong. An output \
above may be wrong, so do not describe it, and ask for no wording or file name that neither the \
task nor the skill fixes.

For each check give:
- text: one statement, in the task's language, that a reader can verify from the output alone, \
without the skill.
- type: judge, for a model to decide it. Where an exact search decides it, prefer that: contains, \
not_contains, regex or not_regex. A search minds case.
- value: the text or Python pattern to search for. Leave it empty for a judge.
- file: the files to search, by a pattern such as *.md. Leave it empty to search the reply. If a \
good result could be in either place, use a judge.
- {RULE}"""


class _Drafted(BaseModel):
    """A step or a check as the model writes it. A bare sentence will do."""

    text: Text
    rule: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _spelt_out(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"text": given}

    def as_written(self, passages: Sequence[Passage]) -> Written:
        """Give it without empty fields, and without a rule that the skill does not have."""
        if not self.text:
            raise ValueError("an item has no text")
        row = self.model_dump(exclude_defaults=True)
        if not quoted_in(self.rule, passages):
            row.pop("rule", None)
        return row if len(row) > 1 else self.text


class _Step(_Drafted):
    when: Text = ""


class _Check(_Drafted):
    type: Annotated[str, one_of("judge", *SEARCHES)] = "judge"
    value: str = ""
    file: Text = ""

    @model_validator(mode="after")
    def _search_or_judge(self) -> "_Check":
        if self.type not in SEARCHES:
            self.type, self.value, self.file = "judge", "", ""
        elif not self.value:
            raise ValueError(f"a {self.type} check needs a value")
        return self


def _skill_shown(run: Run) -> str:
    body = body_without_description(run, run.writer.traits.room(SKILL_ROOM, 1 / 4))
    return f"{LEAD}\n\n{fenced('skill', body)}"


@replaceable
def golden_path_work(run: Run) -> list[estimates.Work]:
    """Estimate the call that drafts a golden path."""
    counts = {"draft": 1, "drafted check": MOST_STEPS}
    return estimates.estimate("a golden path", run.writer, counts, tokens(_skill_shown(run)))


@replaceable
def draft_golden_path(run: Run) -> Sequence[Written]:
    """Draft the main steps that the skill requires, in order."""
    passages = passages_in(run.iteration)

    def read(reply: dict[str, Any]) -> list[Written]:
        if not isinstance(rows := reply.get("steps"), list):
            raise ValueError("it had no list of steps")
        return [_Step.model_validate(row).as_written(passages) for row in rows[:MOST_STEPS]]

    question = Question(f"{_skill_shown(run)}\n\n{GOLDEN_PATH}", shape_of(steps=list[_Step]), read)
    [steps] = ask_or_none(run, "Drafting a golden path", [question])
    if steps is None:
        warn("No reply could be used for the golden path, so the rubric has none.")
    return steps or []


def draft_assertions(run: Run) -> dict[int | str, Sequence[Written]]:
    """Draft assertions for each case that has none, from the outputs of its trials."""
    if not run.settings.draft:
        return {}
    by_case: dict[int | str, list[Trial]] = {}
    for trial in run.iteration.trials():
        if not trial.case.assertions and trial.reviewable and trial.number == 1:
            by_case.setdefault(trial.case.id, []).append(trial)
    return dict(zip(by_case, write_assertions(run, list(by_case.values())), strict=True))


@replaceable
def write_assertions(
    run: Run, trials_by_case: Sequence[Sequence[Trial]]
) -> Sequence[Sequence[Written]]:
    """Show the plan, and draft checks for each case from its trials' outputs."""
    skill = _skill_shown(run) if run.iteration.skill() else "The skill's text is not at hand."
    prompts = [
        f"{skill}\n\n{_task_and_outputs(run, trials)}\n\n{ASSERTIONS}" for trials in trials_by_case
    ]
    counts = {"draft": len(prompts), "drafted check": MOST_ASSERTIONS * len(prompts)}
    what, text = plural(len(prompts), "draft"), sum(map(tokens, prompts))
    plan.announce(run, *estimates.estimate(what, run.writer, counts, text))
    read = partial(_checks_in, passages_in(run.iteration))
    questions = [Question(prompt, shape_of(statements=list[_Check]), read) for prompt in prompts]
    return [checks or [] for checks in ask_until_usable(run, "Drafting assertions", questions)]


def _task_and_outputs(run: Run, trials: Sequence[Trial]) -> str:
    case, room = trials[0].case, run.writer.traits.room(OUTPUT_ROOM, 1 / 12)
    parts = [f"A user set this task:\n{fenced('task', case.prompt)}"]
    if case.expected_output:
        parts.append(
            f"The author of the test expects this:\n{fenced('task', case.expected_output)}"
        )
    for number, trial in enumerate(trials, 1):
        output = TrialOutput.of(trial)
        texts = {f"the file {name}": text for name, text in output.texts.items()}
        texts["the reply"] = output.reply
        shown = "\n\n".join(
            f"[{name}]\n{text[: room // len(texts)]}" for name, text in texts.items()
        )
        parts.append(f"Output {number}:\n{fenced('output', shown)}")
    return "\n\n".join(parts)


def _checks_in(passages: Sequence[Passage], reply: dict[str, Any]) -> list[Written]:
    """Read the model's checks, each once, and have the suite's own reader try them."""
    drafts = map(_Check.model_validate, as_list(reply.get("statements")))
    checks = [one.as_written(passages) for one in {fold(d.text): d for d in drafts}.values()]
    if not checks:
        raise ValueError("it had no statements")
    try:
        for number, check in enumerate(checks, 1):
            read_assertion(Document(Path("statements"), data=checks), check, f"item {number}")
    except InputError as fault:
        raise ValueError(str(fault)) from None
    return checks[:MOST_ASSERTIONS]
