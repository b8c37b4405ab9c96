"""Reads waza's suites: eval.yaml, with graders for all its tasks, and a file for each task."""

import re
from collections.abc import Iterator
from typing import Any

from evallib.addons.other_suites.base import SuiteFiles, ToolTest, fields_of, shown
from evallib.suite.assertions import Assertion
from evallib.suite.names import listed
from evallib.suite.parsing import Document, read_text

SIGN = re.compile(rb"(?m)^tasks\s*:")
OF_A_TASK = ("id", "name", "tags", "inputs", "expected", "graders")
OF_TEXT = {  # our check type and regex flags for each of waza's text checks
    "contains": ("contains", "i"),
    "not_contains": ("not_contains", "i"),
    "contains_cs": ("contains", ""),
    "not_contains_cs": ("not_contains", ""),
    "regex_match": ("regex", ""),
    "regex_not_match": ("not_regex", ""),
    "must_match": ("regex", ""),
    "must_not_match": ("not_regex", ""),
}
EXPECTED = {
    "output_contains": ("contains", "contains"),
    "output_not_contains": ("not_contains", "does not contain"),
    "output_contains_any": ("contains_any", "contains one of"),
}


def recognises(document: Document) -> bool:
    tasks = listed(document.data.get("tasks")) if isinstance(document.data, dict) else []
    are_files = (isinstance(one, str) and re.search(r"\.ya?ml$|\*", one) for one in tasks)
    return bool(tasks) and all(are_files)


def tests(files: SuiteFiles) -> Iterator[ToolTest]:
    first = files.first
    top = fields_of(first, first.data, "", "name", "skill", "graders", "tasks")
    skill = str(top.get("skill") or "")
    for document in files.load(top["tasks"]):
        task = fields_of(document, document.data, "", *OF_A_TASK)
        inputs = fields_of(document, task.get("inputs"), "inputs", "prompt", "prompt_file", "files")
        expected = fields_of(
            document, task.get("expected"), "expected", "should_trigger", *EXPECTED
        )
        for file in files.find(str(inputs.get("prompt_file", "")), document.path.parent)[:1]:
            inputs["prompt"] = read_text(file)
        name = str(task.get("id") or document.path.stem)
        test = ToolTest(name, str(inputs.get("prompt") or ""), document, owners={skill} - {""})
        test.case["files"] = [_input_path(document, one) for one in listed(inputs.get("files"))]
        test.case["tags"] = list(map(str, listed(task.get("tags"))))
        test.case["name"] = task.get("name") or ""
        test.case["home"] = first.path.parent / "fixtures"
        if isinstance(expected.get("should_trigger"), bool):
            test.loads[skill] = expected["should_trigger"]
        for key, (kind, verb) in EXPECTED.items():
            if values := expected.get(key):
                search = test.make(kind, values=values, flags="i")
                test.add(f"The reply {verb} {shown(values)}", [search])
        for source, node in ((first, top), (document, task)):
            for raw in listed(node.get("graders")):
                grader = fields_of(source, raw, "graders", "type", "name", "config", "weight")
                with test.weighing(grader.get("weight") or None):  # to waza, 0 is the usual weight
                    _add_grader(test, source, grader, skill)
        yield test


def _input_path(document: Document, raw: Any) -> str:
    entry = raw if isinstance(raw, dict) else {"path": raw}
    return str(fields_of(document, entry, "inputs files", "path").get("path"))


def _add_grader(test: ToolTest, source: Document, grader: dict[str, Any], skill: str) -> None:
    kind, config = grader.get("type"), grader.get("config")
    name = str(grader.get("name") or kind)
    if kind in ("text", "regex"):
        test.add(name, _searches(test, fields_of(source, config, name, *OF_TEXT)))
    elif kind == "file":
        keys = ("must_exist", "must_not_exist", "content_patterns")
        test.add(name, _on_files(test, source, fields_of(source, config, name, *keys)))
    elif kind in ("prompt", "llm"):
        config = fields_of(source, config, name, "prompt", "rubric")
        test.judge(config.get("prompt") or config.get("rubric"))
    elif kind == "skill_invocation":
        keys = ("required_skills", "forbidden_skills", "allow_extra")
        config = fields_of(source, config, name, *keys)
        test.loads |= dict.fromkeys(map(str, listed(config.get("required_skills"))), True)
        test.loads |= dict.fromkeys(map(str, listed(config.get("forbidden_skills"))), False)
        if config.get("allow_extra") is False:
            test.loads.setdefault(skill, False)
    else:
        test.cannot_run(f"{kind} ({name})")


def _searches(
    test: ToolTest, config: dict[str, Any], file: str | None = None
) -> Iterator[Assertion]:
    for key, (kind, flags) in OF_TEXT.items():
        for value in listed(config.get(key)):
            yield test.make(kind, values=value, flags=flags, file=file)


def _on_files(test: ToolTest, source: Document, config: dict[str, Any]) -> Iterator[Assertion]:
    for key, exists in (("must_exist", True), ("must_not_exist", False)):
        for name in listed(config.get(key)):
            yield test.make("file_exists", file=name, exists=exists)
    for raw in listed(config.get("content_patterns")):
        patterns = fields_of(source, raw, "content_patterns", "path", *OF_TEXT)
        yield from _searches(test, patterns, patterns.get("path"))
