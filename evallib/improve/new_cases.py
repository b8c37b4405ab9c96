"""Drafts cases with their input files, and keeps those that can be done and that test something."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, SkipValidation, ValidationError

from evallib.backends.replies import as_list, fenced
from evallib.grade.idle import ONLY_FORBIDS
from evallib.improve.drafts import about_skill, lists, texts_in, yes_or_no
from evallib.improve.new_queries import PASSES, tongues
from evallib.measure.run import Run
from evallib.store.drafts import FILE_NAME, DraftCase
from evallib.suite.contents import may_hold_secrets
from evallib.suite.text import clip, near_duplicates

MOST_FILES, LONGEST_FILE = 5, 20_000
ANGLES = (
    "an everyday one",
    "one whose input is messy or incomplete",
    "one from another line of business",
    "one in which a rule of the skill is easy to overlook",
    "an unusual one, at the edge of what the skill is for",
)
NAMED_FILE = re.compile(
    r"\b(?:in|from|attached|read|open|see)\s+`?([\w/-]+\.[a-z]{2,4})\b", re.IGNORECASE
)


class WrittenFile(BaseModel):
    """An input file of a case, as the model writes it."""

    name: str = Field(pattern=FILE_NAME, max_length=79)
    content: str


class WrittenCase(BaseModel):
    """A case as the model writes it. Only a malformed prompt or file spoils the whole case."""

    prompt: str
    files: Annotated[list[WrittenFile], BeforeValidator(as_list)] = []
    expected_output: SkipValidation[str] = ""
    assertions: SkipValidation[list[str]] = []


def new_cases(run: Run, known: Sequence[str], count: int) -> list[DraftCase]:
    """Up to `count`. `known` are the prompts that the suite has, or that wait."""
    found: list[DraftCase] = []
    for number in range(PASSES):
        taken = [*known, *(case.prompt for case in found)]
        if not (places := range(len(taken), len(known) + count)):
            break
        prompts = [_prompt(run, at + number, taken) for at in places]
        rows = [
            row
            for some in lists(run, "cases", "cases", WrittenCase, prompts, number)
            for row in some[:1]
        ]
        drafts = list(filter(None, map(_case, rows)))
        repeats = {later for _, later in near_duplicates([*taken, *(d.prompt for d in drafts)])}
        drafts = [draft for at, draft in enumerate(drafts, len(taken)) if at not in repeats]
        answers = yes_or_no(run, "checking cases", [_can_be_done(run, draft) for draft in drafts])
        found += [draft for draft, yes in zip(drafts, answers, strict=True) if yes]
        if not rows:
            break
    return found


def _prompt(run: Run, number: int, taken: Sequence[str]) -> str:
    """It sees no held-out case, whose likeness would put that case in the open."""
    suite = run.iteration.suite
    held = {case.prompt for case in suite.cases if case.held_out}
    shown = [text for text in taken if text not in held]
    languages = tongues(run, [*shown, *(query.text for query in suite.queries)])
    prompt = (
        f"{about_skill(run)}Write one short test task for this skill (number {number + 1}): "
        f"{ANGLES[number % len(ANGLES)]}. The prompt is the user's message, which names something "
        "particular to this task and does not repeat the instructions. Give any data that it needs "
        "as small text files. expected_output says in one sentence what a good result has. Give "
        "three assertions that a reader can check by quoting a good result, and that a poor one "
        f"would fail. {languages[number % len(languages)]}"
    )
    if shown:
        prompt += (
            f"\nThese are taken, so differ from them: {'; '.join(clip(t) for t in shown[-8:])}"
        )
    return f"{prompt}\n"


def _case(row: Any) -> DraftCase | None:
    """Give None if the case is malformed, lacks a file that it reads, or tests nothing."""
    try:
        written = WrittenCase.model_validate(row)
    except ValidationError:
        return None
    inputs = {
        file.name: file.content
        for file in written.files
        if file.content.strip() and not file.name.startswith("outputs/")
        if not may_hold_secrets(Path(file.name))
    }
    expected = " ".join(texts_in([written.expected_output]))
    assertions = texts_in(written.assertions)[:5]
    if len(inputs) > MOST_FILES or any(len(text) > LONGEST_FILE for text in inputs.values()):
        return None
    if any(other.startswith(f"{name}/") for name in inputs for other in inputs):
        return None  # a file has the name of a folder
    reads = [name for name in NAMED_FILE.findall(written.prompt) if not name.startswith("outputs/")]
    if not texts_in([written.prompt]) or (reads and not inputs):
        return None
    if all(map(ONLY_FORBIDS.match, assertions or filter(None, [expected]))):
        return None
    prompt = written.prompt.strip()
    return DraftCase(prompt=prompt, expected_output=expected, assertions=assertions, inputs=inputs)


def _can_be_done(run: Run, case: DraftCase) -> str:
    files = "".join(f"\n\n[{name}]\n{text}" for name, text in case.inputs.items())
    return (
        f"{about_skill(run)}{fenced('task', case.prompt + files)}\n\nA good result: "
        f"{case.expected_output}\n\n"
        "Do the task and its files hold all the data that this result needs?"
    )
