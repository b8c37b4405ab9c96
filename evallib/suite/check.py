"""`evallib check`: what a path holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evallib.errors import InputError
from evallib.suite.behaviour import Behaviour, read_behaviour
from evallib.suite.cases import Case, read_cases
from evallib.suite.documents import Document, Problem, error, load, warning
from evallib.suite.find import (
    PLACEHOLDER,
    Suite,
    behaviour_documents,
    input_roots,
    kind_of,
    read_suite,
)
from evallib.suite.leakage import lint_leakage
from evallib.suite.lint_skill import effort, lint_skill
from evallib.suite.lint_suite import capped, lint_cases, lint_queries
from evallib.suite.plugin_cases import case_folders, read_plugin_cases
from evallib.suite.queries import Query, read_queries
from evallib.suite.rubric import read_rubric
from evallib.suite.skill import Skill, read_skill, skill_file

COUNTS = ("positive", "negative", "borderline", "cases", "assertions", "checks", "anti_checks")


def lint(skill: Skill, suite: Suite, sides: Mapping[str, str] | None = None) -> list[Problem]:
    return lint_skill(skill) + _lint_suite(skill, suite, sides)


def _lint_suite(skill: Skill, suite: Suite, sides: Mapping[str, str] | None) -> list[Problem]:
    roots = input_roots(suite.sources.get("evals", skill.folder), skill)
    queries = [query.model_copy(update={"skill": None}) for query in suite.queries]
    cases = lint_cases([case for case in suite.cases if not case.held_out], roots)
    unseen = lint_cases([case for case in suite.cases if case.held_out], roots)
    cases += [problem for problem in unseen if problem.severity == "error"]
    return suite.problems + lint_queries(queries, skill, sides) + cases + _leaks(skill, suite)


def _leaks(skill: Skill, suite: Suite) -> list[Problem]:
    said = {f"Case {case.id}": case.prompt for case in suite.cases if not case.held_out}
    for behaviour in suite.behaviours:
        if not behaviour.held_out:
            turns = [text for _, text in behaviour.turns]
            said[f"Case {behaviour.name}"] = "\n".join([behaviour.scenario, *turns])
    return capped(lint_leakage(skill, said))


def check(path: Path) -> dict[str, Any]:
    """One entry of the command's output. A skill's folder is checked with its suite."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    entry: dict[str, Any] = {
        "path": str(path.absolute()),
        "kind": None,
        "name": None,
        "description": None,
        "counts": dict.fromkeys(COUNTS, 0),
        "problems": [],
    }
    try:
        if skill_file(path):
            _check_skill(path, entry)
        elif path.is_dir():
            _check_case_folders(path, entry)
        else:
            _check_file(load(path.absolute()), entry)
    except InputError as fault:
        entry["problems"].append(error("unreadable", str(fault)))
    return entry | {"problems": [problem.model_dump() for problem in entry["problems"]]}


def _count(entry: dict[str, Any], queries: Sequence[Query], cases: Sequence[Case]) -> None:
    labels = Counter(query.expect for query in queries)
    entry["counts"] |= {
        "positive": labels["trigger"],
        "negative": labels["skip"],
        "borderline": labels["borderline"],
        "cases": len(cases),
        "assertions": sum(len(case.assertions) for case in cases),
    }
    if len(skills := {query.skill for query in queries} - {None}) > 1:
        entry["counts"]["skills"] = len(skills)


def _count_checks(entry: dict[str, Any], behaviours: Sequence[Behaviour]) -> None:
    kinds = Counter(check.anti for one in behaviours for check in one.checks)
    entry["counts"] |= {"checks": kinds[False], "anti_checks": kinds[True]}


def _check_skill(path: Path, entry: dict[str, Any]) -> None:
    skill = read_skill(path)
    entry |= {"kind": "skill", "name": skill.stated_name, "description": skill.description or None}
    entry |= {"problems": lint_skill(skill), "advice": effort(skill)}
    if path.is_dir():
        suite = read_suite(skill)
        _count(entry, suite.queries, suite.cases)
        _count_checks(entry, suite.behaviours)
        entry["problems"] += _lint_suite(skill, suite, None)
        if not suite.sources:
            entry["advice"] += " It has no suite yet: use `evallib init`."


def _owner(path: Path) -> Skill | None:
    """The skill that a file lies in."""
    folder = next((parent for parent in path.absolute().parents[:3] if skill_file(parent)), None)
    try:
        return read_skill(folder) if folder else None
    except InputError:
        return None


def _check_case_folders(path: Path, entry: dict[str, Any]) -> None:
    if documents := behaviour_documents(path, strict=False):
        behaviours = [read_behaviour(document, _owner(path)) for document in documents]
        entry["kind"] = "behaviour"
        entry["problems"] = [problem for document in documents for problem in document.problems]
        _count_checks(entry, behaviours)
        return
    if not case_folders(path):
        cure = f"Name a skill or a file or, for a folder of skills, {path / '*'}."
        raise InputError(f"{path} holds no SKILL.md and no case folders. {cure}")
    skill = _owner(path)
    queries, cases, problems = read_plugin_cases(path, skill.aliases if skill else set())
    problems += lint_queries(queries, skill) + lint_cases(cases, input_roots(path, skill))
    entry |= {"kind": "evals" if cases else "triggers", "problems": problems}
    _count(entry, queries, cases)


def _check_file(document: Document, entry: dict[str, Any]) -> None:
    kind = kind_of(document)
    skill = _owner(document.path)
    problems = document.problems
    top = document.data if isinstance(document.data, dict) else {}
    queries = read_queries(document) if kind == "triggers" else []
    cases = read_cases(document) if kind == "evals" else []
    if kind == "rubric":
        rubric = read_rubric(document)
        queries = rubric.queries
        entry["counts"]["checks"] = len(rubric.compliance_checks + rubric.quality_checks)
    elif kind == "behaviour":
        behaviour = read_behaviour(document, skill)
        _count_checks(entry, [behaviour])
        if skill:
            problems += _leaks(skill, Suite(behaviours=[behaviour]))
        entry["description"] = top.get("description")
    elif not queries and not cases:
        problems.append(
            error("empty", f"{document.path.name} holds no queries or cases. Add some.")
        )
    texts = [query.text for query in queries] + [case.prompt for case in cases]
    if any(PLACEHOLDER in text for text in texts):
        problems.append(warning("placeholder", f"Fill in the rows marked {PLACEHOLDER}."))
    problems += lint_queries(queries, skill) + lint_cases(cases, input_roots(document.path, skill))
    name = document.names.text(top, "skill") or document.names.text(top, "name")
    entry |= {"kind": kind, "name": name, "problems": problems}
    _count(entry, queries, cases)
