"""Reads skill-up's suites: evals/eval.yaml, which lists a file for each case."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from evallib.addons.other_suites.base import SuiteFiles, ToolTest, fields_of, shown
from evallib.suite import git
from evallib.suite.assertions import Assertion
from evallib.suite.names import listed
from evallib.suite.parsing import Document
from evallib.suite.trial_files import input_path, may_hold_secrets

SIGN = re.compile(rb"(?m)^cases\s*:")
LIMITS = ("max_turns", "timeout_seconds")
JUDGES = ("judge", "judges")
NAMES = {
    "must_contain": "The reply contains",
    "must_not_contain": "The reply does not contain",
    "files_exist": "These files exist:",
    "files_not_exist": "These files do not exist:",
    "file_contains": "There is",
    "output_contains": "The reply contains",
    "output_matches": "The reply matches",
    "tool_called": "The agent uses",
}
QUANTIFIERS = {"all": "", "any": "one of ", "not": "none of "}


def recognises(document: Document) -> bool:
    cases = document.data.get("cases") if isinstance(document.data, dict) else None
    return isinstance(cases, dict) and isinstance(cases.get("files"), list)


def tests(files: SuiteFiles) -> Iterator[ToolTest]:
    first, home = files.first, files.first.path.parent
    top = fields_of(first, first.data, "", "schema_version", "skills", "cases", *JUDGES)
    cases = fields_of(first, top["cases"], "cases", "files", "defaults")
    defaults = fields_of(first, cases.get("defaults"), "cases defaults", *LIMITS, "expect")
    for_all = fields_of(first, defaults.get("expect"), "cases defaults expect", *NAMES, "exit_code")
    paths = [str(one.get("path")) for one in listed(top.get("skills")) if isinstance(one, dict)]
    owners = {PurePosixPath(path).name for path in paths} - {"", ".."}
    for document in files.load(cases["files"], home.parent, home):
        used = ("id", "title", "input", "context", "constraints", "expect", "tags", *JUDGES)
        case = fields_of(document, document.data, "", *used)
        prompt, *follow_ups = _turns(document, case.get("input"))
        name = str(case.get("id") or document.path.stem)
        test = ToolTest(name, prompt, document, owners=set(owners))
        limits = defaults | fields_of(document, case.get("constraints"), "constraints", *LIMITS)
        test.case["conditions"] = {key: limits[key] for key in LIMITS if limits.get(key)}
        test.case["conditions"]["follow_ups"] = follow_ups
        test.case |= {"name": str(case.get("title") or ""), "tags": listed(case.get("tags"))}
        context = fields_of(document, case.get("context"), "context", "repo_fixture")
        if context.get("repo_fixture"):
            test.case |= _inputs(str(context["repo_fixture"]), [home.parent, home])
        own = fields_of(document, case.get("expect"), "expect", *NAMES, "exit_code")
        _add_rules(test, _merged(for_all, own))
        source, judged = (document, case) if any(map(case.get, JUDGES)) else (first, top)
        for judge in listed(judged.get("judge") or judged.get("judges")):
            _add_judge(test, source, judge)
        yield test


def _turns(document: Document, raw: Any) -> list[str]:
    """What the user says: the prompt, and then the follow-ups."""
    given = fields_of(document, raw, "input", "prompt", "turns")
    said = [given.get("prompt")]
    for turn in listed(given.get("turns")):
        said.append(fields_of(document, turn, "input turns", "role", "content").get("content"))
    return [str(text) for text in said if text] or [""]


def _inputs(fixture: str, roots: list[Path]) -> dict[str, Any]:
    """Make a fixture folder's files the case's inputs. A missing folder is a missing input."""
    for root in roots:
        if input_path(fixture, [root]) and (root / fixture).is_dir():
            kept = [one for one in (root / fixture).iterdir() if not may_hold_secrets(one)]
            names = sorted({one.name for one in kept} - {".git"})
            is_partly_ignored = git.ignored(root / fixture, names)  # if so, "." is filtered later
            return {"home": root / fixture, "files": ["."] if is_partly_ignored else names}
    return {"home": roots[-1], "files": [fixture]}


def _merged(for_all: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Join a case's expectations with those for all cases. Lists add up."""
    merged = for_all | own
    for key in for_all.keys() & own.keys() & NAMES.keys():
        shared = listed(for_all[key])
        merged[key] = shared + [one for one in listed(own[key]) if one not in shared]
    return merged


def _add_judge(test: ToolTest, source: Document, raw: Any) -> None:
    judge = fields_of(source, raw, "judge", "id", "type", "success", "failure", "criteria")
    for key in ("success", "failure"):
        for rule in listed(judge.get(key)):
            rules = fields_of(source, rule, f"judge {key}", *NAMES, "exit_code")
            _add_rules(test, rules, negated=key == "failure")
    for criterion in listed(judge.get("criteria")):
        test.judge(criterion)
    if judge.get("type") == "script":
        test.cannot_run("a script judge")


def _add_rules(test: ToolTest, rules: dict[str, Any], *, negated: bool = False) -> None:
    for key, value in rules.items():
        if key == "exit_code" and value == 0 and not negated:  # true of every measured trial
            test.unmapped.append(key)
        elif key == "exit_code":
            test.cannot_run(key)
        elif key in NAMES and value:
            name = f"{NAMES[key]} {_sought(value)}"
            parts = _parts(test, key, value)
            test.add(f"This is not so: {name}" if negated else name, parts, negated=negated)


def _sought(value: Any) -> str:
    if isinstance(value, dict) and value.keys() & QUANTIFIERS.keys():
        return " and ".join(QUANTIFIERS[k] + shown(value[k]) for k in QUANTIFIERS if value.get(k))
    if isinstance(value, list) and all(isinstance(one, dict) for one in value):
        return ", ".join(f"{shown(one.get('content'))} in {one.get('path')}" for one in value)
    return shown(value.get("name") if isinstance(value, dict) else value)


def _parts(test: ToolTest, key: str, value: Any) -> Iterator[Assertion]:
    if key.startswith("files_"):
        for name in listed(value):
            yield test.make("file_exists", file=name, exists=key == "files_exist")
    elif key == "file_contains":
        for raw in listed(value):
            sought = fields_of(test.document, raw, key, "path", "content")
            yield test.make("contains", file=sought.get("path"), values=sought.get("content"))
    elif key == "tool_called":
        call = value if isinstance(value, dict) else {"name": value}
        yield test.make("tool_used", tool=fields_of(test.document, call, key, "name").get("name"))
    elif key.startswith("must_"):
        yield test.make("contains" if key == "must_contain" else "not_contains", values=value)
    else:
        given = value if isinstance(value, dict) else {"all": value}
        sought = fields_of(test.document, given, key, *QUANTIFIERS)
        kind = "regex" if key == "output_matches" else "contains"
        yield from (test.make(kind, values=one) for one in listed(sought.get("all")))
        yield from (test.make(f"not_{kind}", values=one) for one in listed(sought.get("not")))
        if none := [test.make(f"not_{kind}", values=one) for one in listed(sought.get("any"))]:
            yield test.make("all", parts=none, negated=True)
