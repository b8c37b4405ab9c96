"""Tells what in a skill or a suite needs a shell, for a machine that has none.

An agent that is offered no shell seldom calls for one, so no failed call shows the lack.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from evallib.store.iteration import Iteration
from evallib.store.records import COMMAND
from evallib.store.trials import checks_of
from evallib.suite.assertions import COMMANDS, Assertion, Matcher
from evallib.suite.cases import Case
from evallib.suite.dependencies import scanned_text
from evallib.suite.trial_files import named_files

# File tools write only text. Beside text, they read only PDFs and images.
UNREADABLE = """.docx .doc .xlsx .xlsm .xls .pptx .ppt .odt .ods .odp .epub .zip .gz .tar .sqlite
.db .parquet .mp3 .wav .mp4 .mov"""
UNWRITABLE = {*UNREADABLE.split(), ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp"}
ENDING = re.compile(r"\.\w+", re.ASCII)
CODE_TO_RUN = re.compile(
    r"(?m)^[ \t]*```(?:bash|sh|shell|zsh|console|powershell|python|javascript|js)[ \t]*$"
    r"|^allowed-tools:.*\bBash\b"
)


def is_essential(iteration: Iteration, case: Case) -> bool:
    """Say whether, with no shell, a trial could not be set up, or nothing of it could be graded."""
    checks = checks_of(case, iteration.suite.rubric).values()
    are_commands = bool(checks) and all(check.type in COMMANDS for check in checks)
    return case.conditions.needs_shell or (are_commands and not iteration.manifest.compare)


def is_needed_by_skill(iteration: Iteration) -> bool:
    """Say whether the skill has scripts, or code in its instructions that an agent may run."""
    files = named_files(iteration.staged(), limited=False)
    instructions = (file for name, file in files.items() if PurePosixPath(name).name == "SKILL.md")
    has_code = any(CODE_TO_RUN.search(scanned_text(file)) for file in instructions)
    return has_code or bool(iteration.scripts())


def is_needed_by_case(iteration: Iteration, case: Case) -> bool:
    """Say whether the task has a repo, expects a command, or has files beyond the file tools."""
    rubric = iteration.suite.rubric
    checks = list(
        _with_parts([*case.assertions, *rubric.quality_checks, *rubric.compliance_checks])
    )
    calls = [*(case.golden_path or rubric.golden_path), *_calls_expected(checks)]
    if case.conditions.repo or any(call.tools <= {"Bash", COMMAND} for call in calls):
        return True
    inputs = [PurePosixPath(name) for name in named_files(iteration.inputs(case))]
    if any(one.suffix.lower() in UNREADABLE.split() for one in inputs):
        return True
    asked = " ".join([case.prompt, *(f"{check.file or ''} {check.text}" for check in checks)])
    for one in inputs:
        asked = asked.replace(one.name, "")
    return not UNWRITABLE.isdisjoint(ENDING.findall(asked.lower()))


def _with_parts(checks: Iterable[Assertion]) -> Iterator[Assertion]:
    """Yield the checks that ask for something, with those within them."""
    for check in checks:
        if not (check.forbids or check.negated):
            yield check
            yield from _with_parts(check.parts)


def _calls_expected(checks: Iterable[Assertion]) -> Iterator[Matcher]:
    for check in checks:
        if check.type == "tool_used":
            yield check.call
        yield from filter(None, (check.before, check.after))
