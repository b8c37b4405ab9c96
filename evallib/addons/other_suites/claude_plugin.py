"""Reads the case folders of `claude plugin eval`: prompt.md or case.yaml, and graders/*.md."""

import json
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite import safe_yaml
from evallib.suite.assertions import compiled
from evallib.suite.cases import read_cases
from evallib.suite.names import listed
from evallib.suite.other_tools import Imported
from evallib.suite.parsing import Document, load, read_text
from evallib.suite.queries import Query
from evallib.suite.skill import FRONT_MATTER, front_matter_fields

CASE_FILES = ("prompt.md", "case.yaml")
NOT_CASES = {"files", "results"}
BODY_FIELDS = {"regex": "pattern", "llm": "criteria", "baseline": "criteria"}  # by grader type
NOT_APPLIED = ("context", "append_system_prompt", "env")


def _case_folders(folder: Path) -> list[Path]:
    """The case folders at, in or two levels below `folder`."""
    patterns = [level + name for level in ("", "*/", "*/*/") for name in CASE_FILES]
    found = {file.parent for pattern in patterns for file in folder.glob(pattern)}
    return sorted(place for place in found if NOT_CASES.isdisjoint(place.relative_to(folder).parts))


def read_case_folders(folder: Path, aliases: set[str]) -> Imported | None:
    """Read the case folders. A grader on the Skill tool makes a query, and any other a case."""
    if not (folders := _case_folders(folder)):
        return None
    answers = {file for one in folders for file in (one / "case.yaml", *one.glob("graders/*"))}
    found = Imported(files=answers, source=folder)
    for place in folders:
        row = _row(place)
        document = Document(place, row)
        graders = listed(row.pop("graders"))
        on_skill = [grader for grader in graders if _is_trigger_test(grader)]
        row["graders"] = [grader for grader in graders if grader not in on_skill]
        [case] = read_cases(document)
        document.use(row, "", [*NOT_APPLIED, "schema_version"])
        for key in NOT_APPLIED:
            if row.get(key):
                document.warn("unread", key, "this set-up is not applied to the trial.")
        fires = _should_fire(document, on_skill, aliases)
        if fires is not None:
            found.queries.append(Query(text=case.prompt, expect="trigger" if fires else "skip"))
        if case.assertions or not on_skill:
            found.cases.append(case.model_copy(update={"should_trigger": fires}))
        found.problems += document.problems
    return found


def _is_trigger_test(grader: Any) -> bool:
    if not isinstance(grader, dict):
        return False
    return grader.get("type") == "tool_used" and grader.get("tool") == "Skill"


def _should_fire(
    document: Document, graders: list[dict[str, Any]], aliases: set[str]
) -> bool | None:
    """What the graders ask of our skill. A request that must load another skill is a negative."""
    names = [*aliases, *(f"plugin:{name}" for name in aliases if name.isascii())]
    calls = [json.dumps({"skill": name}) for name in names]
    calls += [json.dumps({"skill": name}, separators=(",", ":")) for name in names]
    fires = None
    for grader in graders:
        written = str(grader.get("input_match") or "")
        try:
            pattern = compiled(written)
        except ValueError as fault:
            raise document.refuse("input_match", f"{fault}.") from None
        named = any(f":{name}" in written for name in aliases)
        wanted = str(grader.get("max")) != "0"
        if not aliases or named or any(pattern.search(call, timeout=1) for call in calls):
            return wanted
        if wanted:
            fires = False
    if graders and fires is None:
        document.warn("unread", "graders", "its trigger test is about another skill.")
    return fires


def _row(folder: Path) -> dict[str, Any]:
    """Read case.yaml, lay prompt.md over it, and add the graders in graders/."""
    row: dict[str, Any] = {}
    if (folder / "case.yaml").exists():
        data = load(folder / "case.yaml").data
        if not isinstance(data, dict) or not isinstance(data.get("execution", {}), dict):
            keys = "`name`, `execution.prompt` and `graders`"
            raise InputError(f"{folder / 'case.yaml'} needs {keys}.")
        row = data | data.get("execution", {})
    if (folder / "prompt.md").exists():
        front, body = _front_and_body(folder / "prompt.md")
        row |= front
        if body:
            row["prompt"] = body
    graders = list(listed(row.get("graders")))
    for file in sorted(folder.glob("graders/*.md")):
        front, body = _front_and_body(file)
        grader = {"name": file.stem}
        if body and (field := BODY_FIELDS.get(str(front.get("type")))):
            grader[field] = body
        if front:
            graders.append(grader | front)
    if isinstance(context := row.get("context"), dict) and "scaffold_script" in context:
        row["setup"] = context.pop("scaffold_script")
    row.pop("execution", None)
    return row | {"id": folder.name, "graders": graders}


def _front_and_body(file: Path) -> tuple[dict[str, Any], str]:
    text = read_text(file).lstrip()
    if not (match := FRONT_MATTER.match(text)):
        return {}, text.strip()
    try:
        return front_matter_fields(match[1]), text[match.end() :].strip()
    except safe_yaml.YamlError as fault:
        raise Document(file).refuse(*fault.args) from None
