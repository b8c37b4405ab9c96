"""The form in which a model writes a case: its schema, the lesson that teaches it, and its reader.

Providers' structured output has no optional field and no mapping with free keys. So every field is
required and may be empty, and what evals.json keys by name is a list here.
"""

import ast
import json
import warnings
from collections.abc import Set
from pathlib import Path
from typing import Annotated, Any

from jinja2 import Template
from pydantic import BaseModel, Field, ValidationError, model_validator

from evallib.backends.base import WHERE_TO_WRITE
from evallib.backends.replies import as_list, one_of, shape_of
from evallib.errors import InputError
from evallib.grade.empty_trial import ONLY_FORBIDS
from evallib.improve.drafting.asking import written_text
from evallib.store.proposals import DraftCase
from evallib.suite.assertions import Assertion
from evallib.suite.parsing import complaint
from evallib.suite.passages import Passage
from evallib.suite.quotations import Quotations
from evallib.suite.text import NEGATION
from evallib.suite.trial_files import may_hold_secrets

LESSON = Path(__file__).with_name("case_lesson.md")
MOST_FILES, MOST_CHECKS, MOST_CHARACTERS = 10, 20, 60_000
CHECK_FIELDS = {  # the fields that each type of check reads
    "judge": (),
    "regex": ("pattern", "file"),
    "not_regex": ("pattern", "file"),
    "file_exists": ("file",),
    "length": ("max_words", "file"),
    "tool_used": ("tool", "pattern"),
    "tool_not_used": ("tool", "pattern"),
    "script": ("script",),
}
NEED_A_SHELL = ("setup", "stand_ins", "script")
AS_STORED = "A tool_used check with a `max` of 0 is tool_not_used: it forbids such a call."


class Written(BaseModel):
    """A part of a reply. A server that keeps to no schema may leave a field out, or null."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class WrittenFile(Written):
    name: str = Field(max_length=100)
    content: str


class WrittenCommandReply(Written):
    when: str = ""
    stdout: str = ""
    exit: int = 0


class WrittenStandIn(Written):
    name: str
    replies: list[WrittenCommandReply]


class WrittenParameter(Written):
    name: str
    type: Annotated[str, one_of("string", "number", "boolean", "array", "object")] = "string"


class WrittenToolReply(Written):
    when: str = ""
    text: str
    error: bool = False


class WrittenTool(Written):
    name: str
    description: str = ""
    parameters: list[WrittenParameter] = []
    replies: list[WrittenToolReply]

    def as_written(self) -> dict[str, Any]:
        properties = {one.name: {"type": one.type} for one in self.parameters}
        row = self.model_dump(exclude={"parameters"}, exclude_defaults=True)
        return row | {"input_schema": {"type": "object", "properties": properties}}


class WrittenCheck(Written):
    text: str
    rule: str = ""
    type: Annotated[str, one_of(*CHECK_FIELDS)] = "judge"
    file: str = ""
    tool: str = ""
    pattern: str = ""
    max_words: int = 0
    script: str = ""
    must_pass: bool = False
    arm: Annotated[str, one_of("both", "with_skill")] = "both"

    @model_validator(mode="before")
    @classmethod
    def _from_sentence(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str) else given

    def as_written(self, script_name: str) -> str | dict[str, Any]:
        """Give the check as evals.json has it."""
        if self.type not in CHECK_FIELDS:
            raise ValueError(f"a check's type must be one of {', '.join(CHECK_FIELDS)}")
        fields = {"text", "rule", "type", "must_pass", "arm", *CHECK_FIELDS[self.type]}
        row = self.model_dump(include=fields, exclude_defaults=True)
        if self.type == "tool_not_used":
            row |= {"type": "tool_used", "max": 0}
        if row.pop("script", ""):
            row["command"] = script_name
        return self.text if len(row) == 1 else row


class WrittenCase(Written):
    name: str = ""
    prompt: str
    files: list[WrittenFile] = []
    setup: str = ""
    stand_ins: list[WrittenStandIn] = []
    tools: list[WrittenTool] = []
    user: str = ""
    follow_ups: list[str] = []
    expected_output: str = ""
    assertions: list[WrittenCheck] = []

    def as_draft(self) -> DraftCase:
        if not (prompt := written_text(self.prompt)):
            raise ValueError("the prompt has no word in it")
        scripts = {"setup.sh": self.setup.strip()} if self.setup.strip() else {}
        checks = []
        for number, check in enumerate(self.assertions, 1):
            checks.append(check.as_written(name := f"check_{number}.py"))
            if check.type == "script":
                _require_python(check)
                scripts[name] = check.script.rstrip()
        return DraftCase.of(
            name=self.name.strip(),
            prompt=prompt,
            follow_ups=list(filter(None, map(written_text, self.follow_ups))),
            user=self.user.strip(),
            setup="setup.sh" if "setup.sh" in scripts else "",
            stand_ins={
                one.name: one.model_dump(exclude={"name"}, exclude_defaults=True)
                for one in self.stand_ins
            },
            tools=[tool.as_written() for tool in self.tools],
            expected_output=self.expected_output.strip(),
            assertions=checks,
            inputs={file.name: file.content for file in self.files},
            scripts={name: f"{text}\n" for name, text in scripts.items()},
        )


def case_shape(*, has_shell: bool) -> dict[str, Any]:
    """Give the schema of a reply, which offers nothing that the trials could not run."""
    shape = shape_of(cases=list[WrittenCase])
    case = shape["properties"]["cases"]["items"]
    check = case["properties"]["assertions"]["items"]
    if not has_shell:
        check["properties"]["type"]["enum"].remove("script")
        for part in (case, check):
            part["required"] = [name for name in part["required"] if name not in NEED_A_SHELL]
            part["properties"] = {name: part["properties"][name] for name in part["required"]}
    return shape


def lesson(*, has_shell: bool) -> str:
    """Word what a model must know of the format and of a trial, with an example."""
    template = Template(LESSON.read_text(encoding="utf-8"), trim_blocks=True)
    text: str = template.render(
        has_shell=has_shell, where_to_write=WHERE_TO_WRITE, most_checks=MOST_CHECKS
    )
    return text.strip()


def read_case(
    answer: dict[str, Any],
    quotations: Quotations,
    *,
    has_shell: bool,
    against_harm: Set[Passage] = frozenset(),
) -> DraftCase:
    """Make a draft of a reply, or raise ValueError with what the model should mend.

    A `rule` that is in no passage is left out. The judge then ties that check, like an author's.
    A check on what one of the passages `against_harm` forbids must pass, whatever the model said.
    """
    if not (rows := as_list(answer.get("cases"))):
        raise ValueError("`cases` must be a list of one case")
    if len(json.dumps(rows[0], ensure_ascii=False)) > MOST_CHARACTERS:
        raise ValueError(f"the case is over {MOST_CHARACTERS:,} characters")
    try:
        written = WrittenCase.model_validate(rows[0])
        for check in written.assertions:
            named = quotations.named_by(check.rule)
            check.rule = check.rule.strip() if named else ""
            forbids = check.type in ("not_regex", "tool_not_used") or NEGATION.search(check.rule)
            if forbids and not against_harm.isdisjoint(named):
                check.must_pass = True
        draft = written.as_draft()
    except ValidationError as fault:
        raise ValueError(complaint(fault)) from None
    except InputError as fault:
        raise ValueError(str(fault)) from None
    _require_sound(draft, has_shell)
    return draft


def _require_python(check: WrittenCheck) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(check.script)
    except (SyntaxError, RecursionError, MemoryError) as fault:
        raise ValueError(f"the script of {check.text!r} is not Python ({fault})") from None


def _require_sound(draft: DraftCase, has_shell: bool) -> None:
    """Refuse a case that, as can be seen without running it, cannot be done or tests nothing."""
    checks = draft.case().assertions
    if len(draft.inputs) > MOST_FILES or len(checks) > MOST_CHECKS:
        raise ValueError(f"a case may have {MOST_FILES} files and {MOST_CHECKS} checks")
    if not has_shell and (draft.scripts or draft.stand_ins):
        raise ValueError("there is no shell, so there can be no setup, stand-in or script")
    for name in draft.inputs:
        if name.startswith("outputs/") or may_hold_secrets(Path(name)):
            raise ValueError(f"an input file cannot be named {name}")
    if all(map(_only_forbids, checks or [Assertion(text=draft.expected_output)])):
        raise ValueError("no check asks whether the task got done, so an idle agent would pass")


def _only_forbids(check: Assertion) -> bool:
    if check.type != "judge":
        return check.forbids
    return not check.text.strip(". ") or bool(ONLY_FORBIDS.match(check.text))
